//! Bad input, and a driver that fails.

use crate::route::{Route, on_every_route};
use crate::row::{Row, case};

const BAD_INPUT: [&str; 9] = [
    "negative_count",
    "null_type",
    "uncommitted_type",
    "bad_rank",
    "bad_tag",
    "short_pack_buffer",
    "short_pack_buffer_is_not_overrun",
    "negative_pack_buffer",
    "truncation",
];

pub fn rows() -> Vec<Row> {
    // The library may say what went wrong, as well as return it.
    let failure = |name| case("failures", name).ranks(1).env("TEMPI_OUTPUT_LEVEL=FATAL");
    let mut rows = Vec::from(BAD_INPUT.map(|name| case("bad_input", name).everywhere()));
    rows.extend([Route::Staged, Route::Device].map(|route| route.force(case("bad_input", "truncation"))));
    rows.extend([
        failure("launches_refused").everywhere(),
        failure("pinning_refused"),
        failure("all_memory_exhausted").everywhere(),
    ]);
    rows.extend(on_every_route(move || {
        ["each_call_of_a_first_use", "each_call_of_a_later_use"].map(failure)
    }));
    rows.push(Route::Staged.force(failure("device_memory_exhausted")));
    rows
}
