//! Replays: the sends that they hold, and what a halo then costs.

use anyhow::ensure;

use crate::host;
use crate::route::Route;
use crate::row::{Row, case};

const HELD: [&str; 8] = [
    "run_shares_one_launch",
    "no_send_overtakes_a_held_one",
    "communicator_freed_while_held",
    "requests_freed_while_held",
    "bad_tag_fails_only_its_own_send",
    "nothing_is_held_under_a_handler_of_the_applications",
    "pause_splits_a_run",
    "one_late_wake_up_splits_nothing",
];

const POSTING: [&str; 5] =
    ["messages_and_probes", "completions", "collectives_and_constructors", "windows", "files"];

const HALOS: [&str; 13] = [
    "plain",
    "sends_first",
    "swapped_buffers",
    "phases",
    "remade_types",
    "changing_tags",
    "host_messages_in_between",
    "single_starts",
    "startall",
    "waitany",
    "waitsome",
    "testall",
    "all_at_once",
];

fn counted(row: Row, holds: bool) -> Row {
    row.counters(move |output| {
        ensure!((output.counter(0, "held_sends")? > 0) == holds, "expected held sends: {holds}");
        for counter in ["replayed_calls", "replayed_launches", "markers"].iter().filter(|_| holds) {
            ensure!(output.counter(1, counter)? + output.counter(0, counter)? > 0, "expected some {counter}");
        }
        Ok(())
    })
}

fn held_sends() -> Vec<Row> {
    let held = |name| case("held", name).ordinary();
    let mut rows = Vec::from(HELD.map(|name| held(name).everywhere()));
    rows.extend(HELD[..5].iter().map(|name| held(name).variant("thread_multiple").threaded()));
    rows.extend(HELD[..4].iter().map(|name| Route::Device.force(held(name))));
    rows.extend(POSTING.map(|name| case("held_progress", name).variant("post_them").ordinary().everywhere()));
    let undeferred = || case("held", "knob_defers_nothing").env("TEMPI_NO_DEFER=");
    rows.extend([
        held("run_ends_where_it_stopped_short"),
        held("finalize_posts_what_is_held").alone(),
        held("failure_reaches_every_held_send").env("TEMPI_OUTPUT_LEVEL=FATAL"),
        held("no_other_thread_overtakes_a_held_send").threaded(),
        held("timer_posts_what_is_held").threaded(),
        held("timer_posts_what_is_held").variant("by_the_knob").env("TEMPI_BURST="),
        counted(held("run_shares_one_launch").variant("counted"), true),
        counted(undeferred().variant("no_direct").ordinary(), false),
        undeferred().variant("direct").counting_tickets(),
    ]);
    if host::flag("TEST_ALL") {
        rows.push(held("long_hold_is_reported").warns(&["TEMPI_NO_DEFER"]));
    }
    rows
}

fn halos() -> Vec<Row> {
    let halo = |name| case("replay", name).variant("halo").needs_direct();
    let on_a_node = |name| halo(name).variant("on_a_node").counting_tickets();
    let between_nodes = |name| halo(name).variant("between_nodes").env("TEMPI_RANKS_PER_NODE=1");
    let mut rows = Vec::new();
    rows.extend(HALOS.map(on_a_node));
    rows.extend(HALOS.map(between_nodes));
    for name in ["plain", "all_at_once"] {
        rows.extend(
            [on_a_node(name), between_nodes(name)].map(|row| row.variant("thread_multiple").threaded()),
        );
        rows.push(Route::Staged.force(between_nodes(name)));
    }
    rows
}

pub fn rows() -> Vec<Row> {
    held_sends().into_iter().chain(halos()).collect()
}
