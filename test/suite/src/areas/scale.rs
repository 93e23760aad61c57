//! Very many requests, and very many rounds.

use crate::host;
use crate::job::Preload;
use crate::row::{Row, case};

pub fn rows() -> Vec<Row> {
    let scale = |name| case("scale", name);
    let mut rows = vec![
        scale("many_receives_complete_last_first"),
        // A million rounds take minutes on the simulator.
        scale("rounds_of_new_types_leave_memory_flat").ranks(1).timeout(1200),
        scale("rounds_of_new_communicators_leave_memory_flat").ranks(1),
    ];
    for flat in ["recordings_leave_memory_flat", "recordings_leave_slabs_flat"] {
        rows.extend([scale(flat).ranks(1), scale(flat).variant("no_direct").ranks(1).ordinary()]);
    }
    let counted = [Preload::Tempi, Preload::Source("test/mpi/preload/count_tests.c")];
    let few_tests = [
        "freed_receives_are_seldom_tested",
        "testall_stops_at_a_pending_receive",
        "waitany_stops_at_an_early_receive",
    ];
    rows.extend(few_tests.map(|name| scale(name).ranks(1).preloads(&counted)));
    if host::flag("TEST_ALL") || !host::simulated() {
        rows.extend(["many_receives_complete_together", "many_sends"].map(scale));
    }
    rows
}
