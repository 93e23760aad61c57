//! Sends that are held so that they share a launch.

use anyhow::ensure;

use crate::route::Route;
use crate::row::{Row, case};

const KNOB: &str = "TEMPI_BURST=";

const BURSTS: [&str; 6] = [
    "run_shares_one_launch",
    "receives_and_type_calls_do_not_end_a_run",
    "timer_posts_what_is_held",
    "no_send_overtakes_a_burst",
    "communicator_freed_while_held",
    "requests_freed_while_held",
];

fn counted(row: Row, any: bool) -> Row {
    row.counters(move |output| {
        ensure!(
            (output.counter(0, "bursts")? > 0) == any,
            "expected {} bursts",
            if any { "some" } else { "no" }
        );
        Ok(())
    })
}

pub fn rows() -> Vec<Row> {
    let burst = |name| case("bursts", name).ordinary();
    let mut rows = Vec::from(BURSTS.map(|name| burst(name).threaded().everywhere()));
    rows.extend(BURSTS.map(|name| Route::Device.force(burst(name).variant("by_the_knob").env(KNOB))));
    rows.extend([
        burst("no_other_thread_overtakes_a_burst").threaded(),
        burst("failure_reaches_every_held_send").threaded().env("TEMPI_OUTPUT_LEVEL=FATAL"),
        counted(burst("run_shares_one_launch").variant("counted").env(KNOB), true),
        counted(burst("nothing_is_held_without_a_timer"), false),
    ]);
    rows
}
