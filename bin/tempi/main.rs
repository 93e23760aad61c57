//! The `tempi` command.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../crates/formats/src/config.rs"]
#[allow(dead_code, reason = "doctor only checks the knobs")]
mod config;
#[path = "../../crates/engine/src/topology/gpus/deal.rs"]
mod deal;
#[path = "../../crates/formats/src/report/format.rs"]
#[allow(dead_code, reason = "only the library names reasons by their variants")]
mod format;
#[path = "../../crates/formats/src/report/file.rs"]
mod report_file;
#[path = "../../crates/engine/src/topology/runs.rs"]
mod runs;

mod bench;
mod binding;
mod doctor;
mod errand;
mod gpu_list;
mod job;
mod report;
mod run;
mod topology;

use clap::{Parser, Subcommand};
use common::profile;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

#[derive(Parser)]
#[command(name = "tempi", version, propagate_version = true, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs one rank of a program, with the library preloaded and its own GPU
    ///
    /// It goes after the launcher: mpirun -n 4 tempi run ./app. The rank's GPU becomes device 0, and the node's
    /// others stay visible.
    Run(run::Options),
    /// Under a launcher, prints the nodes, their GPUs, and the ranks that `tempi run` puts on each
    Topology(topology::Options),
    /// Checks the MPI, the driver, the GPUs and the environment, and says how to fix what is wrong
    ///
    /// Run it alone, or under a launcher to check every node of a job. It exits with 1 if it finds a problem.
    Doctor(doctor::Options),
    /// Renders a job's report as one HTML page
    Report(report::Options),
    /// Runs the benchmarks without and with the library
    Bench(bench::Options),
    #[command(hide = true, subcommand)]
    Errand(errand::Errand),
}

/// A mistake on the command line that only shows once it has been parsed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

fn main() -> ExitCode {
    let outcome = match Arguments::parse_from(gpu_list::rejoin(std::env::args_os())).command {
        Command::Run(options) => run::run(options),
        Command::Topology(options) => topology::run(options),
        Command::Doctor(options) => doctor::run(options),
        Command::Report(options) => report::run(options),
        Command::Bench(options) => bench::run(options),
        Command::Errand(errand) => errand::run(errand),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    complain(format_args!("{error:#}"));
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

/// One write, so that the lines of different ranks don't mix.
fn complain(message: impl Display) {
    let _ = io::stderr().write_all(format!("tempi: {message}\n").as_bytes());
}

/// Likewise. A reader such as `head` may leave early.
fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn host() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}
