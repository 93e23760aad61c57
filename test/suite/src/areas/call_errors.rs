//! Bad input and a failing driver, in each form of point-to-point call.

use anyhow::ensure;

use crate::route::Route;
use crate::row::{Row, case, cases};

const MISTAKES: [&str; 8] = [
    "negative_count",
    "null_type",
    "uncommitted_type",
    "bad_rank",
    "bad_tag",
    "truncation",
    "buffered_send_with_no_buffer",
    "start_of_an_active_or_ordinary_request",
];

const FAILURES: [&str; 5] = ["sends", "receives", "exchanges", "external_packing", "partitions"];

/// The library may say what went wrong, but must have nothing left over at the end.
///
/// The other side of each message is a call straight to the MPI, which could not take a ticket.
fn failing(name: &str, names: &[&'static str]) -> Row {
    cases(&format!("driver_fails::{name}"), "form_failures", names).ranks(1).ordinary().check(|output| {
        ensure!(!output.stderr.contains("still pending"), "a failed operation was left pending");
        Ok(())
    })
}

pub fn rows() -> Vec<Row> {
    let mistake = |name| case("form_mistakes", name);
    let mut rows = Vec::from(MISTAKES.map(|name| mistake(name).env("TEMPI_OUTPUT_LEVEL=FATAL").everywhere()));
    rows.push(mistake("pending_at_finalize").warns(&["3 operations", "MPI_Finalize"]).everywhere());
    rows.extend(FAILURES.map(|name| failing(name, &[name])));
    rows.push(Route::Staged.force(failing("messages", &FAILURES[..3])));
    rows.push(failing("sends_at_thread_multiple", &["sends"]).threaded());
    rows
}
