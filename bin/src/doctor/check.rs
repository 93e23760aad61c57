//! One line of the doctor's findings.

use crate::child;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Fine,
    /// Everything works, but there is something to gain.
    Note,
    Problem,
}

#[derive(Serialize, Deserialize)]
pub struct Check {
    pub verdict: Verdict,
    pub subject: String,
    text: String,
    fix: String,
}

impl Check {
    fn new(verdict: Verdict, subject: &str, text: impl Display, fix: impl Display) -> Self {
        Self { verdict, subject: subject.into(), text: format!("{text:#}"), fix: fix.to_string() }
    }

    pub fn fine(subject: &str, text: impl Display) -> Self {
        Self::new(Verdict::Fine, subject, text, "")
    }

    pub fn note(subject: &str, text: impl Display, fix: impl Display) -> Self {
        Self::new(Verdict::Note, subject, text, fix)
    }

    pub fn problem(subject: &str, text: impl Display, fix: impl Display) -> Self {
        Self::new(Verdict::Problem, subject, text, fix)
    }

    /// From a child process, at once, so that a later crash doesn't lose it.
    pub fn reply(self) {
        child::reply(&self);
    }
}

impl Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let verdict = ["ok", "note", "PROBLEM"][self.verdict as usize];
        let indent = format!("\n{:21}", "");
        write!(out, "{verdict:9}{:12}{}", self.subject, self.text.replace('\n', &indent))?;
        if !self.fix.is_empty() {
            write!(out, "{indent}fix: {}", self.fix)?;
        }
        writeln!(out)
    }
}
