//! The benchmarks, at small sizes. Their times are not looked at.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::host;
use crate::job::{Job, Preload};
use crate::language::Language;
use crate::mpi::Mpi;
use crate::output::Output;
use crate::row::{NO_DIRECT, Row, Verdict, custom};

pub const HALO_KERNEL: &str = "crates/harness/src/floor/fused.ptx";
const HALO: &str = "bench-halo-exchange 2 12 10 8 --quantities 2";
/// On three ranks, the parts differ in size.
const HALO_BY_HAND: &str = "bench-halo-exchange 2 13 10 8 --quantities 2 --mode persistent,by-hand-split,by-hand-ipc --floor oneshot";
/// Often enough for the library to have seen that they repeat.
const HALO_IN_OTHER_WAYS: &str = "bench-halo-exchange 12 7 6 5 --radius 2 --quantities 2 --budget 1000 \
    --mode waitany,waitsome,testall,swapped,phases,remade,mixed,shuffled,overlap,empty";
const COLLECTIVES: &str = "bench-mpi-collectives --max-bytes 8 --samples 1";
const OVERHEADS: &str = "bench-mpi-overheads --max-bytes 1KiB --samples 1";
const HALO_BY_NEIGHBOURS: &str = "bench-halo-exchange 2 12 10 8 --quantities 2 --mode neighbor";
const ALLTOALL: &str = "bench-mpi-alltoall --max-bytes 256KiB --samples 1";
const PACK: &str = "bench-mpi-pack --set all --max-bytes 64KiB --samples 1";
const PINGPONG_1D: &str = "bench-mpi-pingpong-1d --floor oneshot --max-bytes 64KiB --samples 1";
const PINGPONG_ND: &str = "bench-mpi-pingpong-nd --max-bytes 64KiB --samples 1";

/// `command` may start with variables. At `DEBUG`, the library prints its counters if it is there at all.
fn run(mpi: &Mpi, command: &str, memory: &str, ranks: usize, preloads: &[Preload]) -> Result<Output> {
    let mut program = shell_words::split(&format!("{command} --memory {memory} --skip-over 1000"))?;
    let mut variables = vec![(None, "TEMPI_OUTPUT_LEVEL=DEBUG".to_owned())];
    while program[0].contains('=') {
        variables.push((None, program.remove(0)));
    }
    program[0] = host::path(&format!("target/release/{}", program[0]));
    if mpi.name == "abi" {
        // It shares its launcher with the ordinary MPICH, which a benchmark would load.
        variables.push((
            None,
            format!("TEMPI_MPI_LIBRARY={}", host::path("target/conda/mpich/lib/libmpi_abi.so.1")),
        ));
    }
    Job { ranks, variables, preloads: preloads.to_vec(), ..Job::default() }.run(mpi, &program)
}

fn every_row_is_ok(output: &Output) -> Result<()> {
    let rows: Vec<_> = output.stdout.lines().skip_while(|line| !line.starts_with("case,")).skip(1).collect();
    ensure!(!rows.is_empty() && rows.iter().all(|row| row.ends_with(",ok")), "expected rows that end in ok");
    Ok(())
}

fn with_us(name: &str, command: &str, ranks: usize) -> Row {
    let command = command.to_owned();
    custom(name, move |mpi| {
        run(mpi, &command, "device", ranks, &[Preload::Tempi])?.require(|output| {
            ensure!(output.counter(0, "kernel_launches").is_ok(), "the library was not called");
            ensure!(
                !output.stderr.contains("no CUDA IPC") || !host::simulated(),
                "the direct floor gave way"
            );
            every_row_is_ok(output)
        })?;
        Ok(Verdict::Passed)
    })
}

fn without_us(name: &str, command: &'static str, ranks: usize) -> Row {
    custom(name, move |mpi| {
        run(mpi, command, "host", ranks, &[])?
            .require(|output| output.is_silent().and(every_row_is_ok(output)))?;
        Ok(Verdict::Passed)
    })
    .variant("runs_none_of_our_code_without_the_preload")
}

fn with_lost_data(name: &str, command: &'static str) -> Row {
    custom(name, move |mpi| {
        let output = run(mpi, command, "host", 1, &[Preload::Source("test/mpi/preload/lose_data.c")])?;
        ensure!(!output.status.success() && output.stdout.contains(",wrong"), "it did not notice\n{output}");
        Ok(Verdict::Passed)
    })
    .variant("notices_wrong_bytes")
}

/// The benchmarks in test/fortran and test/python, which check their own bytes.
pub fn through_a_binding(language: Language) -> [Row; 5] {
    let cases = [
        ("pingpong", "pingpong-cuda 1"),
        ("halo", "halo 1 5 2 2"),
        ("halo_floors", "halo-floors 1 33 1 2"),
        ("host_halo", "halo-host 1 5 2 2"),
        ("pack", "pack-host 1 50 2"),
    ];
    cases.map(|(name, arguments)| {
        custom(&format!("{name}_benchmark"), move |mpi| {
            let mut program = match language.command(mpi, "bench", false)? {
                Ok(program) => program,
                Err(reason) => return Ok(Verdict::Skipped(reason)),
            };
            program.extend(arguments.split(' ').map(String::from));
            program.extend((name == "halo_floors").then(|| host::path(HALO_KERNEL)));
            Job::default().run(mpi, &program)?.require(every_row_is_ok)?;
            Ok(Verdict::Passed)
        })
    })
}

/// Each answers on stdout, and takes a bad option for a mistake, before it looks for an MPI.
fn every_program_has_help_and_a_version(_: &Mpi) -> Result<Verdict> {
    let run = |command: &[String], option| -> Result<Output> {
        let mut process = Command::new(&command[0]);
        process.args(&command[1..]).arg(option).env("TEMPI_MPI_LIBRARY", "none");
        Ok(Output::new(format!("{process:?}"), process.output()?))
    };
    let names = include_str!("../../../../bin/links.txt").lines().chain(["tempi"]);
    let mut commands: Vec<_> =
        names.map(|name| vec![host::path(&format!("target/release/{name}"))]).collect();
    let tempi = [host::path("target/release/tempi")];
    let help = run(&tempi, "--help")?.stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let subcommands = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    commands.extend(subcommands.map(|name| vec![tempi[0].clone(), name.into()]));
    ensure!(commands.len() >= 15, "found only {commands:?}");
    for command in commands {
        let name = Path::new(&command[0]).file_name().unwrap_or_default().to_string_lossy();
        let version = format!(" {}\n", env!("CARGO_PKG_VERSION"));
        run(&command, "--help")?.require(|Output { stdout, stderr, .. }| {
            ensure!(stdout.contains(&format!("\nUsage: {name}")) && stderr.is_empty());
            Ok(())
        })?;
        run(&command, "--version")?.require(|Output { stdout, .. }| {
            ensure!(stdout.starts_with(&*name) && stdout.ends_with(&version));
            Ok(())
        })?;
        let mistake = run(&command, "--no-such-option")?;
        let is_named = mistake.stdout.is_empty() && mistake.stderr.contains("--no-such-option");
        ensure!(mistake.status.code() == Some(2) && is_named, "{mistake}");
    }
    Ok(Verdict::Passed)
}

/// Otherwise it would be its own preload, and could not time the MPI alone.
fn the_binary_defines_no_mpi_call(_: &Mpi) -> Result<Verdict> {
    let symbols = host::stdout_of(Command::new("nm").arg(host::path("target/release/tempi")))?;
    let names: Vec<_> = symbols.lines().filter_map(|line| line.split_whitespace().last()).collect();
    ensure!(names.contains(&"main"), "nm lists no main");
    let is_mpi = |name: &&&str| ["MPI_", "PMPI_", "MPIX_"].iter().any(|prefix| name.starts_with(prefix));
    let found: Vec<_> = names.iter().filter(is_mpi).collect();
    ensure!(found.is_empty(), "it has {found:?}");
    Ok(Verdict::Passed)
}

/// As a launcher's broadcast leaves it.
fn a_renamed_binary_takes_subcommands(_: &Mpi) -> Result<Verdict> {
    let mut renamed = Command::new(host::path("target/release/bench-placement"));
    std::os::unix::process::CommandExt::arg0(&mut renamed, "slurm_bcast_1.0_node");
    let rows = host::stdout_of(renamed.args(["bench-placement", "4", "4", "--case", "faces-open"]))?;
    ensure!(rows.contains("\n4x4-faces-open,16,"), "{rows}");
    Ok(Verdict::Passed)
}

pub fn rows() -> Vec<Row> {
    let mut rows = vec![
        with_us("halo_exchange_on_1_rank", HALO, 1),
        with_us("halo_exchange_on_2_ranks", HALO, 2).everywhere(),
        with_us("halo_exchange_on_8_ranks", HALO, 8),
        with_us("halo_exchange_by_neighbours", HALO_BY_NEIGHBOURS, 4),
        with_us("halo_exchange_by_hand", HALO_BY_HAND, 3),
        with_us("halo_exchange_in_other_ways", HALO_IN_OTHER_WAYS, 3),
        with_us("halo_exchange_in_other_ways::no_direct", &format!("{NO_DIRECT} {HALO_IN_OTHER_WAYS}"), 2),
        with_us("collectives", COLLECTIVES, 3),
        with_us("overheads", OVERHEADS, 2),
        without_us("halo_exchange", HALO, 2),
        with_lost_data("halo_exchange", HALO),
        with_lost_data("pack", PACK),
        custom("the_binary_defines_no_mpi_call", the_binary_defines_no_mpi_call).only_on(&["openmpi"]),
        custom("a_renamed_binary_takes_subcommands", a_renamed_binary_takes_subcommands)
            .only_on(&["openmpi"]),
        custom("every_program_has_help_and_a_version", every_program_has_help_and_a_version)
            .only_on(&["openmpi", "site"]),
    ];
    for (name, command, ranks) in [
        ("pack", PACK, 1),
        ("pingpong_1d", PINGPONG_1D, 2),
        ("pingpong_nd", PINGPONG_ND, 2),
        ("alltoall", ALLTOALL, 3),
    ] {
        rows.extend([with_us(name, command, ranks), without_us(name, command, ranks)]);
    }
    rows
}
