//! The `tempi` command. Under one of the names in `links.txt`, it is that subcommand.
#![forbid(unsafe_code)]

mod bench;
mod benchmarks;
mod binding;
mod child;
mod console;
mod doctor;
mod gpu_list;
mod job;
mod measure;
mod report;
mod run;
mod topology;

use benchmarks::{alltoall, collectives, halo, overheads, pack, pingpong_1d, pingpong_nd};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use console::Usage;
use std::env;
use std::path::Path;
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
    #[command(flatten)]
    Program(Program),
    #[command(hide = true, subcommand)]
    Child(Task),
}

/// The subcommands that are programs in their own right too.
#[derive(Subcommand)]
enum Program {
    MeasureSystem(measure::Arguments),
    BenchMpiPack(pack::Arguments),
    #[command(name = "bench-mpi-pingpong-1d")]
    BenchMpiPingpong1d(pingpong_1d::Arguments),
    BenchMpiPingpongNd(pingpong_nd::Arguments),
    BenchHaloExchange(halo::Arguments),
    BenchMpiAlltoall(alltoall::Arguments),
    BenchMpiCollectives(collectives::Arguments),
    BenchMpiOverheads(overheads::Arguments),
    BenchPlacement(benchmarks::placement::Arguments),
}

impl Program {
    fn run(self) -> ExitCode {
        match self {
            Self::MeasureSystem(arguments) => measure::main(arguments),
            Self::BenchMpiPack(arguments) => pack::main(arguments),
            Self::BenchMpiPingpong1d(arguments) => pingpong_1d::main(arguments),
            Self::BenchMpiPingpongNd(arguments) => pingpong_nd::main(arguments),
            Self::BenchHaloExchange(arguments) => halo::main(arguments),
            Self::BenchMpiAlltoall(arguments) => alltoall::main(arguments),
            Self::BenchMpiCollectives(arguments) => collectives::main(arguments),
            Self::BenchMpiOverheads(arguments) => overheads::main(arguments),
            Self::BenchPlacement(arguments) => benchmarks::placement::main(arguments),
        }
    }
}

/// What `child::send` asks for.
#[derive(Subcommand)]
enum Task {
    Gpus,
    Driver,
    ReadShared { device: usize, handle: String },
    SelfTest,
}

impl Task {
    fn run(self) -> anyhow::Result<()> {
        child::limit_time();
        match self {
            Self::Gpus => child::reply(&cuda::inventory::initialise_and_list()?),
            Self::Driver => doctor::driver::examine()?,
            Self::ReadShared { device, handle } => doctor::driver::read_shared(device, &handle)?,
            Self::SelfTest => doctor::self_test::run()?,
        }
        Ok(())
    }
}

fn parse() -> Command {
    let first = env::args_os().next().unwrap_or_default();
    let is_link =
        Program::has_subcommand(&Path::new(&first).file_name().unwrap_or_default().to_string_lossy());
    let words = gpu_list::rejoin(env::args_os());
    let matches = Arguments::command().multicall(is_link).get_matches_from(words);
    if let Some(name) = matches.subcommand_name().filter(|name| Program::has_subcommand(name)) {
        console::set_program(name);
    }
    Command::from_arg_matches(&matches).unwrap_or_else(|mistake| mistake.exit())
}

fn main() -> ExitCode {
    let outcome = match parse() {
        Command::Run(options) => run::run(options),
        Command::Topology(options) => topology::run(options),
        Command::Doctor(options) => doctor::run(options),
        Command::Report(options) => report::run(options),
        Command::Bench(options) => bench::run(options),
        Command::Program(program) => return program.run(),
        Command::Child(task) => task.run(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    console::complain(&error);
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_program_has_a_link() {
        let programs = Program::augment_subcommands(clap::Command::new("tempi"));
        let names: Vec<_> = programs.get_subcommands().map(clap::Command::get_name).collect();
        assert_eq!(names, Vec::from_iter(include_str!("../links.txt").lines()));
    }
}
