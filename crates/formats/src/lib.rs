//! What users set and read: knobs, `perf.json` and reports.
#![forbid(unsafe_code)]

pub mod config;
pub mod profile;
pub mod report;
mod unknown;
pub mod way;
