//! Exchanges that repeat until they are replayed as a whole, and then change or end.
//!
//! No row asks for counters, since a report turns those replays off.

use crate::row::{Row, case};

const STYLES: [&str; 5] =
    ["new_requests", "single_starts", "startall", "collective", "nonblocking_collective"];

const ENDINGS: [&str; 9] = [
    "freed_memory_is_unmapped",
    "long_message_is_truncated",
    "communicator_and_type_freed_while_pending",
    "messages_to_oneself",
    "receives_freed",
    "sender_runs_ahead",
    "later_work_is_not_waited_for",
    "reallocated_after_another_call",
    "peer_finishes_while_we_are_elsewhere",
];

pub fn rows() -> Vec<Row> {
    let changes = |style| case("replay_changes", style);
    let ending = |name| case("replay_endings", name);
    let mut rows = Vec::from(STYLES.map(changes));
    rows.extend(ENDINGS.map(ending));
    rows.extend([
        changes("new_requests").variant("thread_multiple").threaded().env("TEST_SEED=11"),
        // Ranks have tickets on one side and held sends on the other.
        changes("new_requests")
            .variant("two_nodes")
            .ranks(3)
            .env("TEMPI_RANKS_PER_NODE=2")
            .env("TEST_TREES=1")
            .needs_direct(),
        // MPICH 4.0 gives that handler the errors of any completion call.
        ending("truncation_waits_for_its_own_call")
            .ordinary()
            .everywhere()
            .only_on(&["openmpi", "openmpi5", "mpich5", "abi"]),
        ending("context_is_reset").alone(),
        ending("finalize_with_freed_sends").alone(),
        ending("session_ends_holding").alone().ordinary(),
        ending("host_send_stays_behind_a_held_one").threaded().ordinary(),
        ending("threads_with_a_halo_each").threaded(),
        ending("another_thread_listens").threaded(),
        ending("another_thread_makes_empty_collectives").threaded().ranks(1),
        ending("threads_with_a_collective_each").threaded().ranks(1),
    ]);
    rows
}
