//! Pairs each time with the library with the time that it is judged against.

use super::machine::Machine;
use super::plan::{Benchmark, Side};
use super::rows::{Results, Row};

/// One table and one plot.
pub struct Comparison {
    /// Of its plot's file.
    pub name: String,
    pub title: String,
    /// What `Line::without` is the time of.
    pub baseline: String,
    pub lines: Vec<Line>,
}

/// One case. Times are in microseconds, and missing if it was skipped or wrong.
pub struct Line {
    pub label: String,
    pub without: Option<f64>,
    pub with: Option<f64>,
    pub floor: Option<f64>,
    pub floor_name: String,
    pub status: String,
}

impl Line {
    pub fn speed_up(&self) -> Option<f64> {
        Some(self.without? / self.with?)
    }

    pub fn over_floor(&self) -> Option<f64> {
        Some(self.with? / self.floor?)
    }
}

impl Comparison {
    /// The cases that have this ratio, the highest first.
    pub fn ranked(&self, ratio: impl Fn(&Line) -> Option<f64>) -> Vec<(&str, f64)> {
        let mut ratios: Vec<_> =
            self.lines.iter().filter_map(|line| Some((&*line.label, ratio(line)?))).collect();
        ratios.sort_by(|one, other| other.1.total_cmp(&one.1));
        ratios
    }
}

pub fn geometric_mean(ratios: &[(&str, f64)]) -> f64 {
    (ratios.iter().map(|(_, ratio)| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

/// Every comparison that these benchmarks can give. Those that did not run have no lines.
pub fn all(chosen: &[Benchmark], results: &Results, machine: &Machine) -> Vec<Comparison> {
    let mut comparisons = Vec::new();
    for &(benchmark, name, title) in SUBJECTS.iter().filter(|subject| chosen.contains(&subject.0)) {
        let table = benchmark.tables()[0];
        let (alone, by_hand) = (results.rows(table, Side::Alone), name == "halo-by-hand");
        for (side, suffix, note) in
            [(Side::Tempi, "", ""), (Side::Ordinary, "-ordinary", ", no direct route")]
        {
            let cases = results.rows(table, side).chunk_by(Row::is_same_case);
            let cases = cases.filter(|rows| benchmark != Benchmark::Pack || rows[0].operation == name);
            let line = |rows: &[Row]| {
                let without = match benchmark {
                    Benchmark::Halo if by_hand => halo_time(alone, &rows[0], packs_by_hand),
                    Benchmark::Halo => halo_time(alone, &rows[0], |mode| mode == "isend"),
                    _ => {
                        own_call(rows).or_else(|| alone.iter().find(|row| row.is_same_case(&rows[0]))?.time())
                    }
                };
                line(benchmark, &rows[0], without)
            };
            comparisons.push(Comparison {
                name: format!("{name}{suffix}"),
                title: format!("{title}{note}"),
                baseline: match benchmark {
                    Benchmark::Halo if by_hand => "packing by hand".into(),
                    Benchmark::Halo => format!("isend on {} alone", machine.mpi),
                    _ => format!("{} alone", machine.mpi),
                },
                lines: cases.map(line).collect(),
            });
        }
    }
    comparisons
}

const SUBJECTS: [(Benchmark, &str, &str); 8] = [
    (Benchmark::Pack, "pack", "MPI_Pack"),
    (Benchmark::Pack, "unpack", "MPI_Unpack"),
    (Benchmark::Pingpong1d, "pingpong-1d", "Contiguous messages"),
    (Benchmark::PingpongNd, "pingpong-nd", "Strided messages"),
    (Benchmark::Alltoall, "alltoall", "All-to-all"),
    (Benchmark::Collectives, "collectives", "Collectives"),
    (Benchmark::Halo, "halo", "Halo exchange"),
    (Benchmark::Halo, "halo-by-hand", "Halo exchange"),
];

fn line(benchmark: Benchmark, row: &Row, without: Option<f64>) -> Line {
    let label = match benchmark {
        Benchmark::Halo => {
            format!("{}, {} ranks, {}", row.case.trim_start_matches("halo-"), row.ranks, row.operation)
        }
        _ => row.case.clone(),
    };
    let (floor_name, status) = (row.floor.clone(), row.status.clone());
    Line { label, without, with: row.time(), floor: row.floor_time(), floor_name, status }
}

/// The MPI's own call on the same memory. It took turns with ours, so it is fairer than another run.
fn own_call(rows: &[Row]) -> Option<f64> {
    let is_own = |row: &&Row| row.floor == "library" || row.floor == format!("library-{}", row.memory);
    rows.iter().find(is_own)?.floor_time()
}

/// The fastest of the modes that `counts`, on the same grid.
fn halo_time(alone: &[Row], ours: &Row, counts: impl Fn(&str) -> bool) -> Option<f64> {
    let rows = alone.iter().filter(|row| row.case == ours.case && row.ranks == ours.ranks);
    rows.filter(|row| counts(&row.operation)).filter_map(Row::time).min_by(f64::total_cmp)
}

/// `by-hand-ipc` sends no messages: it is the floor.
fn packs_by_hand(mode: &str) -> bool {
    mode.starts_with("by-hand") && mode != "by-hand-ipc"
}
