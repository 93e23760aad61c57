//! What users set and read: knobs, `perf.json` and reports.

pub mod config;
pub mod profile;
pub mod report;
pub mod way;
