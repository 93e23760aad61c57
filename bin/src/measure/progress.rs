//! Shares the time among the tables, and says how far the run has got.
//!
//! It prints plain lines, since a launcher gives its ranks no terminal to draw a bar on.

use bytesize::ByteSize;
use std::fmt::Display;
use std::time::{Duration, Instant};

const LONGEST_SILENCE: Duration = Duration::from_secs(3);
/// More than this gains nothing.
const LONGEST_BUDGET: f64 = 0.1;

pub struct Progress {
    speaks: bool,
    start: Instant,
    last_line: Instant,
    seconds: f64,
    /// These count series.
    planned: usize,
    begun: usize,
    done: usize,
    measured: usize,
    passed: usize,
}

/// The time for one survey.
pub struct Allowance {
    start: Instant,
    seconds: f64,
    pub for_each_series: f64,
}

impl Allowance {
    pub fn covers(&self, more_seconds: f64) -> bool {
        self.start.elapsed().as_secs_f64() + more_seconds <= self.seconds
    }
}

impl Progress {
    pub fn new(speaks: bool, seconds: f64, planned: usize) -> Self {
        let now = Instant::now();
        Self {
            speaks,
            start: now,
            last_line: now,
            seconds,
            planned,
            begun: 0,
            done: 0,
            measured: 0,
            passed: 0,
        }
    }

    /// What one survey leaves unspent goes to the later ones.
    pub fn begin(&mut self, title: &str, series: usize) -> Allowance {
        self.done = self.begun;
        self.begun += series;
        self.line(title);
        let share = (self.seconds - self.start.elapsed().as_secs_f64()) / (self.planned - self.done) as f64;
        // The other half is for the large sizes, whose fewest samples overrun any budget.
        let for_each_series = (share / 2.0).min(LONGEST_BUDGET);
        Allowance { start: Instant::now(), seconds: share * series as f64, for_each_series }
    }

    pub fn count(&mut self, bytes: usize, iid: bool) {
        self.done += 1;
        self.measured += 1;
        self.passed += usize::from(iid);
        if self.last_line.elapsed() > LONGEST_SILENCE {
            self.note(format_args!("at {}", Self::size(bytes)));
        }
    }

    pub fn note(&mut self, text: impl Display) {
        self.line(format_args!("  {text}"));
    }

    pub fn size(bytes: usize) -> ByteSize {
        ByteSize(bytes as u64)
    }

    pub fn summary(&self) -> String {
        let seconds = self.start.elapsed().as_secs_f64();
        format!("{} times in {seconds:.0} s, of which {} passed as IID", self.measured, self.passed)
    }

    fn line(&mut self, text: impl Display) {
        self.last_line = Instant::now();
        if self.speaks {
            eprintln!("[{:3}%] {text}", 100 * self.done / self.planned);
        }
    }
}
