//! Messages follow the default stream's earlier work, and overlap its later work.

use crate::route::Route;
use crate::row::{Row, case};

const MESSAGES: [&str; 8] = [
    "exchange_overlaps_later_work",
    "exchange_follows_earlier_work",
    "work_after_a_send_may_wait_for_the_reply",
    "work_after_a_receive_may_wait_for_the_sender",
    "tests_do_not_wait_for_earlier_work",
    "tests_of_sends_do_not_wait_for_earlier_work",
    "tests_never_synchronise",
    "sender_finishes_after_a_test_and_a_barrier",
];

pub fn rows() -> Vec<Row> {
    let overlap = |name| case("overlap", name);
    let on_any_route = || MESSAGES.into_iter().chain(["collectives_overlap_later_work"]).map(overlap);
    let mut rows: Vec<_> = on_any_route().map(|row| row.variant("direct").counting_tickets()).collect();
    rows.extend(["file_access_overlaps_later_work", "partitions_overlap_later_work"].map(overlap));
    for route in Route::ORDINARY {
        rows.extend(on_any_route().map(|row| route.force(row)));
    }
    rows.extend(MESSAGES[..2].iter().map(|name| overlap(name).variant("thread_multiple").threaded()));
    rows
}
