//! Seeded random traffic, whose rounds repeat until they replay and then deviate.

use anyhow::{Result, ensure};

use crate::host;
use crate::output::Output;
use crate::route::Route;
use crate::row::{Row, case};

fn total(output: &Output, ranks: usize, counter: &str) -> Result<u64> {
    (0..ranks).map(|rank| output.counter(rank, counter)).sum()
}

/// The counters must show some of each of `some`, and none of `none`.
fn showing(row: Row, ranks: usize, some: &'static [&str], none: &'static [&str]) -> Row {
    row.ranks(ranks).counters(move |output| {
        for counter in some {
            ensure!(total(output, ranks, counter)? > 0, "expected some {counter}");
        }
        for counter in none {
            ensure!(total(output, ranks, counter)? == 0, "expected no {counter}");
        }
        Ok(())
    })
}

pub fn rows() -> Vec<Row> {
    const HELD: &[&str] = &["replayed_calls", "held_sends"];
    const DIRECT: &[&str] = &["replayed_calls", "direct"];
    let one = |variant| case("traffic", "one_thread").variant(variant);
    let several = |variant| case("traffic", "several_threads").variant(variant).threaded();
    let rows = [
        showing(one("direct").needs_direct(), 2, DIRECT, &[]).everywhere(),
        one("direct_on_four_ranks").needs_direct().ranks(4),
        showing(one("no_direct").ordinary(), 2, HELD, &["direct"]).everywhere(),
        Route::Staged.force(one("three_ranks")).ranks(3),
        showing(one("thread_multiple").ordinary().threaded(), 2, HELD, &[]),
        showing(one("cuda_aware").ordinary().cuda_aware(), 2, HELD, &[]),
        Route::Device.force(one("cuda_aware")),
        showing(
            one("two_nodes").needs_direct().env("TEMPI_RANKS_PER_NODE=2"),
            3,
            &["held_sends", "direct"],
            &[],
        ),
        showing(one("no_defer").ordinary().env("TEMPI_NO_DEFER="), 2, &[], &["held_sends"]),
        one("no_defer_on_one_rank").needs_direct().env_on(0, "TEMPI_NO_DEFER="),
        one("small_slabs")
            .needs_direct()
            .env("TEMPI_RANKS_PER_NODE=2")
            .env("TEMPI_SLAB_LIMIT=64KiB")
            .ranks(3),
        several("direct").needs_direct(),
        several("no_direct").ordinary(),
    ];
    // Each row has seeds of its own, unless one is being looked into.
    let with_seeds = |(index, row): (usize, Row)| match host::flag("TEST_SEED") {
        true => row,
        false => row.env(&format!("TEST_SEED={}", 1000 * index + 1)),
    };
    rows.into_iter()
        .map(|row| row.timeout(if host::flag("TEST_ALL") { 1200 } else { 240 }))
        .enumerate()
        .map(with_seeds)
        .collect()
}
