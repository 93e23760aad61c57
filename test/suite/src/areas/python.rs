//! The cases of test/python, through mpi4py.

use crate::language::Language;
use crate::row::{Row, case, cases};

const POINT_TO_POINT: [&str; 10] = [
    "cuda_array_interface",
    "dlpack",
    "records_with_padding",
    "every_completion_call",
    "persistent_requests",
    "buffered_send_through_device_memory",
    "pack_and_unpack",
    "objects_between_device_messages",
    "truncation_raises",
    "threads",
];
const COLLECTIVE: [&str; 3] = ["alltoallw_of_subarrays", "operator_written_in_python", "file_round_trip"];

pub fn rows() -> Vec<Row> {
    let each = POINT_TO_POINT.into_iter().chain(COLLECTIVE).map(|name| case("cases", name).everywhere());
    let alone = ["cuda_array_interface", "every_completion_call", "threads", "operator_written_in_python"];
    let rows = each.chain([
        cases("with_no_launcher", "cases", &alone).without_launcher(),
        cases("with_the_timer", "cases", &POINT_TO_POINT).env("TEMPI_BURST=1"),
    ]);
    let benchmarks = super::benchmarks::through_a_binding(Language::Python);
    rows.map(|row| row.written_in(Language::Python)).chain(benchmarks).collect()
}
