//! Many pending operations: what they cost other calls, and how many there can be.

use crate::host;
use crate::job::Preload;
use crate::row::{Row, case};

const COSTS: [&str; 6] = [
    "receives_cost_other_calls_nothing",
    "sends_cost_other_calls_nothing",
    "freed_receives_cost_other_calls_little",
    "freed_sends_cost_other_calls_nothing",
    "array_of_receives_takes_few_calls",
    "array_of_sends_takes_few_calls",
];

pub fn rows() -> Vec<Row> {
    let pending = |name| case("pending", name);
    let counted = [Preload::Tempi, Preload::Source("test/mpi/preload/count_tests.c")];
    let mut rows = vec![pending("barrier_delivers_one_of_many_freed_receives")];
    rows.extend(COSTS.map(|name| pending(name).preloads(&counted)));
    // Alone, so that nothing has been called by its other name.
    rows.extend(
        ["by_mpi_names", "by_pmpi_names"].map(|name| case("replayed", name).preloads(&counted).alone()),
    );
    let mut most = vec!["most_host_receives", "most_persistent_host_receives", "most_host_sends"];
    if host::flag("TEST_ALL") || !host::simulated() {
        most.extend(["most_device_receives", "most_persistent_device_receives"]);
        most.extend(["most_device_sends", "most_persistent_device_sends"]);
    }
    // The others have no such limit.
    rows.extend(most.into_iter().map(|name| pending(name).only_on(&["mpich", "site"]).timeout(600)));
    rows
}
