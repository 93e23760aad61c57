//! Completing, cancelling and freeing requests.

use crate::route::Route;
use crate::row::{Row, case};

const COMPLETIONS: [&str; 17] = [
    "wait",
    "waitany",
    "waitall",
    "waitsome",
    "test",
    "testany",
    "testall",
    "testsome",
    "tests_leave_a_pending_request_alone",
    "testall_completes_all_or_none",
    "waitany_does_not_wait_for_the_others",
    "arrays_of_null_requests",
    "get_status_delivers_the_data_once",
    "cancelled_receive_takes_no_message",
    "cancel_comes_too_late",
    "freed_sends_still_arrive",
    "freed_receive_still_arrives",
];

const SHARED_LAUNCHES: [&str; 8] = [
    "one_launch_for_wait",
    "one_launch_for_waitany",
    "one_launch_for_waitall",
    "one_launch_for_waitsome",
    "one_launch_for_test",
    "one_launch_for_testany",
    "one_launch_for_testall",
    "one_launch_for_testsome",
];

pub fn rows() -> Vec<Row> {
    let request = |name| case("requests", name);
    let mut rows = vec![request("type_freed_while_pending").everywhere()];
    rows.extend(COMPLETIONS.map(request).map(Row::everywhere));
    rows.extend(SHARED_LAUNCHES.map(request));
    for route in [Route::Staged, Route::Device] {
        rows.extend(COMPLETIONS.map(request).map(|row| route.force(row)));
        rows.push(route.force(request("one_launch_for_waitall")));
    }
    rows
}
