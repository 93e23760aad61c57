//! Kinds of memory, devices and contexts.

use crate::route::{Route, on_every_route};
use crate::row::{Row, case};

pub fn rows() -> Vec<Row> {
    let memory = |name| case("memory", name);
    let mut rows = vec![
        memory("packs_between_every_two_kinds").threaded(),
        memory("packs_from_one_device_to_another").threaded(),
        memory("contexts_that_the_application_creates_and_destroys").threaded(),
        memory("memory_allocated_before_init").alone(),
        memory("device_chosen_after_init").alone(),
        Route::Oneshot.force(memory("device_reset")).alone(),
        Route::Staged.force(memory("device_reset")).alone(),
    ];
    rows.extend(on_every_route(move || {
        [
            "sends_between_every_two_kinds",
            "interior_of_a_pitched_allocation",
            "addresses_are_reused",
            "two_devices_in_one_call",
            "thread_with_no_context",
        ]
        .map(|name| memory(name).threaded())
    }));
    rows
}
