//! `MPI_THREAD_MULTIPLE`.

use crate::route::Route;
use crate::row::{Row, case};

const THREADS: [&str; 7] = [
    "threads_exchange_at_once",
    "requests_and_types_are_handed_between_threads",
    "threads_are_first_to_use_one_type_at_once",
    "thread_blocked_in_mpi_holds_up_no_other",
    "thread_blocked_on_a_stream_holds_up_no_host_message",
    "thread_blocked_on_a_stream_holds_up_no_other_device",
    "cancel_ends_another_threads_wait",
];

pub fn rows() -> Vec<Row> {
    let threaded = |name| case("threads", name).threaded();
    let mut rows = Vec::from(THREADS.map(|name| threaded(name).everywhere()));
    rows.extend(THREADS.map(|name| Route::Staged.force(threaded(name))));
    rows
}
