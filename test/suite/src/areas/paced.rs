//! The paced driver's own rules, and the benchmarks and scripts that run on it. No time is looked at.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::benchmarks::HALO_KERNEL;
use crate::job::Job;
use crate::language::Language;
use crate::mpi::Mpi;
use crate::output::Output;
use crate::row::{NO_DIRECT, Row, Verdict, custom};
use crate::{compile, host};

const ONE_MPI: &[&str] = &["openmpi", "site"];
const WITH_DATATYPES: &str =
    "isend,persistent,neighbor,waitany,waitsome,testall,swapped,phases,remade,mixed,shuffled,overlap";
const FREE: &str = "PACEDGPU_FREE=1";

/// A job whose ranks load the paced driver, whichever one the suite runs on.
pub fn job(variables: &[&str]) -> Result<Job> {
    let mut command = Command::new(host::path("scripts/with-paced-gpu"));
    let folders = host::stdout_of(command.args(["printenv", "LD_LIBRARY_PATH"]))?;
    let search_path = format!("LD_LIBRARY_PATH={}", folders.trim_end());
    let variables = variables.iter().copied().chain([search_path.as_str()]);
    Ok(Job { variables: variables.map(|variable| (None, variable.into())).collect(), ..Job::default() })
}

/// A function of `test/paced/tests/rules.c`.
fn rule(name: &'static str, variables: &'static [&'static str]) -> Row {
    custom(name, move |mpi| {
        let job = Job { ranks: 1, launcher: false, preloads: Vec::new(), ..job(variables)? };
        let inputs = ["test/paced/tests/rules.c", "target/paced-gpu/libcuda.so.1"].map(host::path);
        let program = mpi.build_path("paced-rules");
        compile::if_stale(&program, &inputs, |output| {
            let flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", output];
            host::stdout_of(Command::new("cc").args(flags).args(&inputs)).map(drop)
        })?;
        job.run(mpi, &[program, name.into()])?.require(|output| output.is_silent())?;
        Ok(Verdict::Passed)
    })
    .only_on(ONE_MPI)
}

/// The rows of a benchmark's CSV, each of which must be labelled as the host's share.
fn host_shares(output: &Output) -> Result<Vec<HashMap<&str, &str>>> {
    let mut lines = output.stdout.lines().skip_while(|line| !line.starts_with("case,"));
    let names = lines.next().context("there is no CSV")?;
    let rows: Vec<HashMap<_, _>> =
        lines.map(|line| names.split(',').zip(line.split(',')).collect()).collect();
    ensure!(rows.iter().all(|row| row.get("status") == Some(&"host-share")), "a row is not labelled");
    Ok(rows)
}

fn benchmark(mpi: &Mpi, variables: &[&str], arguments: &str) -> Result<Output> {
    let words = arguments.split(' ').chain(["--skip-over", "1000"]).map(String::from);
    job(variables)?
        .run(mpi, &[host::path("target/release/tempi")].into_iter().chain(words).collect::<Vec<_>>())
}

fn every_halo_mode_has_its_floors(mpi: &Mpi, variables: &[&str]) -> Result<Verdict> {
    let modes = format!("{WITH_DATATYPES},by-hand,by-hand-split,by-hand-ipc,empty");
    let output =
        benchmark(mpi, variables, &format!("bench-halo-exchange 3 8 8 8 --quantities 2 --mode {modes}"))?;
    output.require(|output| {
        let rows = host_shares(output)?;
        let of = |mode, column| {
            Vec::from_iter(rows.iter().filter(|row| row["operation"] == mode).map(|row| row[column]))
        };
        for mode in WITH_DATATYPES.split(',') {
            let extra: &[_] = match mode {
                "remade" => &["types-alone"],
                "mixed" => &["host-messages-alone"],
                "overlap" => &["kernel-alone"],
                _ => &[],
            };
            ensure!(
                of(mode, "floor") == [&["by-hand", "by-hand-split", "empty"], extra].concat(),
                "floors of {mode}"
            );
            ensure!(of(mode, "launches")[0].parse::<f64>()? > 0.0, "{mode} launched nothing");
        }
        for (mode, launches) in
            [("by-hand", "2.000"), ("by-hand-split", "2.000"), ("by-hand-ipc", "1.000"), ("empty", "0.000")]
        {
            ensure!(of(mode, "launches") == [launches], "launches of {mode}");
        }
        Ok(())
    })?;
    Ok(Verdict::Passed)
}

fn a_pingpong_has_its_floors(mpi: &Mpi) -> Result<Verdict> {
    benchmark(mpi, &[], "bench-mpi-pingpong-nd --case vector-1K-b8- --samples 2")?.require(|output| {
        ensure!(host_shares(output)?.iter().map(|row| row["floor"]).eq(["direct", "one-shot", "empty"]));
        Ok(())
    })?;
    Ok(Verdict::Passed)
}

fn halo_through(name: &str, language: Language) -> Row {
    custom(name, move |mpi| {
        let program = match language.command(mpi, "bench", false)? {
            Ok(program) => program,
            Err(reason) => return Ok(Verdict::Skipped(reason)),
        };
        for (case, more, rows) in [("halo", None, 1), ("halo-floors", Some(host::path(HALO_KERNEL)), 3)] {
            let mut program = program.clone();
            program.extend([case, "2", "5", "2", "2"].map(String::from).into_iter().chain(more));
            job(&[])?.run(mpi, &program)?.require(|output| {
                ensure!(host_shares(output)?.len() == rows);
                Ok(())
            })?;
        }
        Ok(Verdict::Passed)
    })
    .only_on(ONE_MPI)
}

/// A script that prints a line for each of `labels`, whose first figure is positive.
fn script(name: &'static str, arguments: &'static str, labels: &'static [&'static str]) -> Row {
    custom(&format!("{}_script", name.replace('-', "_")), move |mpi| {
        let script = host::path(&format!("scripts/{name}"));
        if !Path::new(&script).exists() {
            return Ok(Verdict::Skipped("needs a checkout".into()));
        }
        let mut command = mpi.command(&script);
        command.args(arguments.split(' ')).args(["--library", &host::library()]);
        let table = host::stdout_of(command.env("MPIRUN", shell_words::join(&mpi.mpirun)))?;
        for label in labels {
            let line = table.lines().find_map(|line| line.strip_prefix(label));
            let figure =
                line.and_then(|line| line.split_whitespace().find_map(|word| word.parse::<f64>().ok()));
            ensure!(figure > Some(0.0), "no figure for {label} in\n{table}");
        }
        Ok(Verdict::Passed)
    })
    .only_on(&["openmpi"])
}

pub fn rows() -> Vec<Row> {
    vec![
        rule("launches_cost_more_with_more_parameters", &[]),
        rule("other_calls_are_charged", &[]),
        rule("only_blocking_streams_follow_the_default_stream", &[]),
        rule("the_default_stream_waits_for_blocking_streams", &[]),
        rule("a_freed_address_returns_with_a_new_id", &[]),
        rule("threads_lose_no_call", &[]),
        rule("free_calls_never_wait", &[FREE]),
        custom("every_halo_mode_has_its_floors", |mpi| every_halo_mode_has_its_floors(mpi, &[])),
        custom("every_halo_mode_has_its_floors::no_direct", |mpi| {
            every_halo_mode_has_its_floors(mpi, &[NO_DIRECT])
        }),
        custom("a_pingpong_has_its_floors", a_pingpong_has_its_floors).only_on(ONE_MPI),
        halo_through("halo_through_fortran", Language::Fortran("mpi")),
        halo_through("halo_through_mpi4py", Language::Python),
        script("host-times", "isend pingpong --cube 8,1,1 --budget 0.001", &["isend", "pingpong"]),
        script("count-instructions", "--only between --cube 4,1,1 --warm-up 1", &["between nodes"]),
    ]
}
