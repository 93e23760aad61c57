//! Which jobs to run on this machine.

use std::fmt;

use clap::ValueEnum;

use super::machine::Machine;

const HALOS: [&str; 3] = ["32 32 32 --radius 1 --quantities 1", "64 64 64", "256 256 256 --quantities 1"];
const SMALL_HOST_MESSAGE: &str = "bench-mpi-pingpong-1d --memory host --case contiguous-8";
const LARGE_HALO_RANKS: usize = 8;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Benchmark {
    Pack,
    #[value(name = "pingpong-1d")]
    Pingpong1d,
    PingpongNd,
    Alltoall,
    Collectives,
    Overhead,
    Halo,
}

impl Benchmark {
    /// The names of its CSV files, the main one first.
    pub fn tables(self) -> &'static [&'static str] {
        match self {
            Self::Pack => &["pack"],
            Self::Pingpong1d => &["pingpong-1d"],
            Self::PingpongNd => &["pingpong-nd"],
            Self::Alltoall => &["alltoall"],
            Self::Collectives => &["collectives"],
            Self::Overhead => &["overhead", "overhead-cuda", "overhead-device"],
            Self::Halo => &["halo"],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// No preload.
    Alone,
    Tempi,
    /// Preloaded, without the direct route.
    Ordinary,
}

impl Side {
    pub const ALL: [Self; 3] = [Self::Alone, Self::Tempi, Self::Ordinary];
}

impl fmt::Display for Side {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(["alone", "tempi", "ordinary"][*self as usize])
    }
}

pub struct Job {
    pub benchmark: Benchmark,
    pub table: &'static str,
    pub side: Side,
    pub ranks: usize,
    /// A program and the arguments that make it this job, separated by spaces.
    pub command: String,
    /// How long to sample, unless the user's options say otherwise.
    pub effort: &'static str,
}

impl fmt::Display for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}, -n {}: {}", self.side, self.ranks, self.command)
    }
}

#[derive(Default)]
pub struct Plan {
    pub jobs: Vec<Job>,
    /// What can't run here, and why.
    pub left_out: Vec<String>,
}

impl Plan {
    pub fn new(chosen: &[Benchmark], machine: &Machine) -> Self {
        let mut plan = Self::default();
        for &benchmark in Benchmark::value_variants().iter().filter(|benchmark| chosen.contains(benchmark)) {
            plan.add(benchmark, machine);
        }
        // Host memory has no routes.
        plan.jobs.retain(|job| machine.gpus > 0 || job.side != Side::Ordinary);
        plan
    }

    fn add(&mut self, benchmark: Benchmark, machine: &Machine) {
        let table = benchmark.tables()[0];
        let job = |side, command: &str| {
            let effort = "--budget 0.05";
            Job { benchmark, table, side, ranks: 2, command: command.into(), effort }
        };
        match benchmark {
            Benchmark::Pack => {
                self.compare(machine, |side| Job { ranks: 1, ..job(side, "bench-mpi-pack --set all") });
            }
            Benchmark::Pingpong1d | Benchmark::PingpongNd | Benchmark::Alltoall => {
                let program = format!("bench-mpi-{table}");
                let floor = if benchmark == Benchmark::Alltoall { "" } else { " --floor oneshot" };
                self.compare(machine, |side| job(side, &program));
                self.jobs.push(job(Side::Ordinary, &(program + floor)));
            }
            // Their floor is the MPI's own call, so they need no run of it alone.
            Benchmark::Collectives => {
                let jobs = [
                    job(Side::Tempi, "bench-mpi-collectives"),
                    job(Side::Ordinary, "bench-mpi-collectives --case alltoall,neighbor"),
                ];
                self.jobs.extend(jobs.map(|job| Job { effort: "--budget 0.02", ..job }));
            }
            Benchmark::Overhead => {
                let message =
                    |command| Job { effort: "--budget 0.05 --samples 20000", ..job(Side::Tempi, command) };
                let with_cuda = format!("{SMALL_HOST_MESSAGE} --init-cuda");
                self.jobs.extend([
                    job(Side::Alone, "bench-mpi-overheads --memory host --case init"),
                    job(Side::Tempi, "bench-mpi-overheads --memory host"),
                    message(SMALL_HOST_MESSAGE),
                ]);
                if machine.gpus > 0 {
                    self.jobs.extend([
                        Job { table: "overhead-cuda", ..message(&with_cuda) },
                        Job { table: "overhead-device", ..job(Side::Tempi, "bench-mpi-overheads") },
                    ]);
                }
            }
            Benchmark::Halo => {
                self.add_halos(machine, job);
                if machine.cores >= LARGE_HALO_RANKS {
                    self.add_halos(machine, |side, command| Job {
                        ranks: LARGE_HALO_RANKS,
                        ..job(side, command)
                    });
                } else {
                    self.left_out.push(format!("halos on {LARGE_HALO_RANKS} ranks: there are fewer cores"));
                }
            }
        }
    }

    fn compare(&mut self, machine: &Machine, job: impl Fn(Side) -> Job) {
        let alone = job(Side::Alone);
        if machine.works_alone() {
            self.jobs.push(alone);
        } else {
            self.left_out.push(format!("{} without tempi-rs: the MPI is not CUDA-aware", alone.table));
        }
        self.jobs.push(job(Side::Tempi));
    }

    fn add_halos(&mut self, machine: &Machine, job: impl Fn(Side, &str) -> Job) {
        let alone = [
            ("by-hand,by-hand-split", true),
            ("by-hand-ipc", machine.gpus > 0),
            ("by-hand-device,by-hand-device-split", machine.gpus > 0 && machine.cuda_aware),
            ("isend", machine.works_alone()),
        ];
        let alone: Vec<_> = alone.into_iter().filter_map(|(modes, works)| works.then_some(modes)).collect();
        for size in HALOS {
            let command = format!("bench-halo-exchange 50 {size} --per-rank --mode");
            self.jobs.extend([
                job(Side::Alone, &format!("{command} {}", alone.join(","))),
                job(Side::Tempi, &format!("{command} isend,persistent,neighbor")),
                job(Side::Ordinary, &format!("{command} isend,persistent,neighbor --floor oneshot")),
            ]);
        }
    }
}
