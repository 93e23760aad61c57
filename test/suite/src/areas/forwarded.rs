//! Calls that only pass through our boundary.

use super::host::without_a_driver;
use crate::row::{Row, case};

const FREED_RECEIVES: [&str; 6] = [
    "freed_receive_and_fence",
    "freed_receive_and_lock",
    "freed_receive_and_post",
    "freed_receive_and_file_collective",
    "freed_receive_and_intercommunicator",
    "freed_receive_and_duplicate",
];
const POLLING: [&str; 2] = ["request_is_complete", "poll_function_is_not_reentered"];

pub fn rows() -> Vec<Row> {
    let forwarded = |name| case("forwarded", name);
    let by_the_cpu =
        |row: Row| without_a_driver(row.env("TEST_IN_HOST_MEMORY=1").env("TEST_FORCE_THE_ENGINE=1"));
    let polling = |name| forwarded(name).everywhere().only_on(&["mpich5", "site"]);
    let mut rows = vec![
        forwarded("agreement_without_fault_tolerance").only_on(&["openmpi", "abi", "site"]).everywhere(),
        forwarded("large_count_window").everywhere(),
        forwarded("missing_call_fails_on_its_communicator").ranks(1).env("TEMPI_OUTPUT_LEVEL=FATAL"),
    ];
    rows.extend(FREED_RECEIVES.map(|name| forwarded(name).everywhere()));
    rows.extend(FREED_RECEIVES.map(|name| by_the_cpu(forwarded(name))));
    rows.extend(POLLING.map(polling));
    rows.extend(POLLING.map(|name| by_the_cpu(polling(name).threaded())));
    rows
}
