//! The cases of test/fortran, through each of the three bindings.

use crate::language::Language;
use crate::row::{Row, case, cases};

const POINT_TO_POINT: [&str; 12] = [
    "every_send_mode",
    "short_host_message",
    "sendrecv_and_replace",
    "probes_and_matched_receives",
    "truncation_is_returned",
    "every_completion_call",
    "persistent_requests",
    "cancelled_and_freed_requests",
    "packed_subarrays",
    "fortran_basic_types",
    "array_sections",
    "struct_from_bottom",
];
const COLLECTIVE: [&str; 5] =
    ["reductions_in_place", "gather_in_place", "transpose_by_alltoallw", "user_operator", "file_round_trip"];

fn through(binding: &'static str, row: Row) -> Row {
    row.written_in(Language::Fortran(binding)).variant(binding)
}

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for binding in ["mpif", "mpi", "f08"] {
        let each =
            POINT_TO_POINT.into_iter().chain(COLLECTIVE).map(|name| through(binding, case("main", name)));
        // Each binding costs a compilation. This one needs no modules, so it suits any compiler.
        rows.extend(each.map(|row| if binding == "mpif" { row.everywhere() } else { row }));
    }
    rows.extend([
        through("mpi", case("main", "narrow_faces_of_a_large_grid")),
        through("f08", cases("linked_ahead_of_the_mpi", "main", &POINT_TO_POINT).linked()),
        through("f08", cases("with_the_timer", "main", &POINT_TO_POINT).threaded().env("TEMPI_BURST=1")),
    ]);
    rows.extend(super::benchmarks::through_a_binding(Language::Fortran("mpi")));
    rows
}
