//! Bad input, and a driver that fails.

use crate::language::Language;
use crate::route::Route;
use crate::row::{Row, case};

pub const BAD_INPUT: [&str; 9] = [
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
    // The library may say what went wrong, as well as return it. The other side of each message is a call
    // straight to the MPI, which could not take a ticket.
    let failure = |name| case("failures", name).ranks(1).ordinary().env("TEMPI_OUTPUT_LEVEL=FATAL");
    let mut rows = Vec::from(BAD_INPUT.map(|name| case("bad_input", name).everywhere()));
    rows.extend([Route::Staged, Route::Device].map(|route| route.force(case("bad_input", "truncation"))));
    rows.extend([
        failure("launches_refused").everywhere(),
        failure("pinning_refused"),
        failure("all_memory_exhausted").everywhere(),
    ]);
    // A disabled library takes no device memory, and `TEST_CONTROL` keeps the case from making any.
    let throwing = || case("exceptions", "handler_that_throws").written_in(Language::Cpp).ranks(1);
    rows.extend([
        throwing().everywhere(),
        throwing().variant("disabled").env("TEMPI_DISABLE=").env("TEST_CONTROL=1"),
    ]);
    // Not the device route, where the failures would also strike the MPI's own driver calls.
    for route in [Route::Oneshot, Route::Staged] {
        rows.extend(
            ["each_call_of_a_first_use", "each_call_of_a_later_use"].map(|name| route.force(failure(name))),
        );
    }
    for route in [Route::Staged, Route::Device] {
        rows.extend(["launches_refused", "device_memory_exhausted"].map(|name| route.force(failure(name))));
    }
    rows
}
