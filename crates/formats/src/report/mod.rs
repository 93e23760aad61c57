//! What we tell the user: messages on stderr, labelled with the rank, counters, and the job's report.

mod counters;
pub mod file;
pub mod format;
mod job;
mod runs;
mod text;
mod work;

use std::io::Write;
use std::sync::OnceLock;

pub use counters::{
    Counter, Via, count_call, count_sent, counters, is_watching, note_handled, start_watching, take_handled,
};
pub use job::{Share, complete};
pub use runs::runs;
pub use text::summary;
pub use work::{Piece, Range, Timing, is_profiled};

static RANK: OnceLock<i32> = OnceLock::new();

struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        // A program that uses only sessions has no world rank.
        let who = RANK.get().map_or_else(|| format!("pid {}", std::process::id()), i32::to_string);
        // One write, so that the lines of different ranks don't mix.
        let _ = std::io::stderr().write_all(format!("[tempi {who}] {}\n", record.args()).as_bytes());
    }

    fn flush(&self) {}
}

pub fn start_logging(level: log::LevelFilter) {
    let _ = log::set_logger(&Stderr);
    log::set_max_level(level);
}

pub fn set_rank(rank: i32) {
    let _ = RANK.set(rank);
}

pub fn log_counters() {
    if log::log_enabled!(log::Level::Debug) {
        text::in_full(&counters()).iter().for_each(|line| log::debug!("{line}"));
    }
}
