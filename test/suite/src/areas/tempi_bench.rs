//! `tempi bench`, with a real MPI and with a stand-in for a GPU node. No measured time is judged.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::host;
use crate::mpi::Mpi;
use crate::output::Output;
use crate::row::{Row, Verdict, custom};

const STAND_IN: &str = "bash launcher.sh";
/// Notes each request, and where its pipes are.
const MPS_CONTROL: &str = "#!/bin/sh\necho \"${1:-$(cat)} $CUDA_MPS_PIPE_DIRECTORY\" >>mps.log\n";

/// A folder to run in, with the stand-ins.
struct Desk<'a> {
    folder: TempDir,
    mpi: &'a Mpi,
    tempi: PathBuf,
}

impl<'a> Desk<'a> {
    fn new(mpi: &'a Mpi) -> Result<Self> {
        let desk =
            Self { folder: tempfile::tempdir()?, mpi, tempi: host::path("target/release/tempi").into() };
        fs::write(desk.path("launcher.sh"), include_str!("../../fixtures/launcher.sh"))?;
        fs::write(desk.path("nvidia-cuda-mps-control"), MPS_CONTROL)?;
        fs::set_permissions(desk.path("nvidia-cuda-mps-control"), PermissionsExt::from_mode(0o755))?;
        Ok(desk)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> Result<String> {
        fs::read_to_string(self.path(name)).with_context(|| format!("no {name}"))
    }

    fn command(&self, launcher: &str, arguments: &str) -> Command {
        let mut command = self.mpi.command(&self.tempi.to_string_lossy());
        let path = format!("{}:{}", self.folder.path().display(), std::env::var("PATH").unwrap_or_default());
        command.current_dir(&self.folder).env("PATH", path).env("MPIRUN", launcher);
        command.env_remove("CUDA_MPS_PIPE_DIRECTORY").arg("bench").args(arguments.split_whitespace());
        command
    }

    fn with_stand_in(&self, variables: &[(&str, &str)], arguments: &str) -> Result<Output> {
        finish(self.command(STAND_IN, arguments).envs(variables.iter().copied()))
    }

    fn with_mpi(&self, arguments: &str) -> Command {
        self.command(&shell_words::join(&self.mpi.mpirun), &format!("--time-limit 120 {arguments}"))
    }
}

fn finish(command: &mut Command) -> Result<Output> {
    Ok(Output::new(format!("{command:?}"), command.output()?))
}

/// Each is in `text`, whatever the padding of its tables.
fn has(text: &str, parts: &[&str]) -> Result<()> {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    parts.iter().try_for_each(|part| {
        ensure!(squeezed.contains(part), "expected {part:?} in:\n{text}");
        Ok(())
    })
}

fn fails(output: &Output, parts: &[&str]) -> Result<()> {
    ensure!(output.status.code() == Some(1), "expected a failure\n{output}");
    has(&(output.stdout.clone() + &output.stderr), parts)
}

fn a_gpu_node_gets_every_table_and_plot(desk: Desk) -> Result<()> {
    let output = desk.with_stand_in(&[("TEMPI_BURST", "1")], "out -- --budget 7")?;
    output.require(|output| {
        has(&output.stderr, &["[1/", "tempi, -n 2: bench-mpi-alltoall", "with \"a quote"])
    })?;
    let summary = desk.read("out/summary.txt")?;
    ensure!(summary.starts_with(&output.stdout));
    let expected = [
        "(CUDA-aware); GPU memory, GPU TEMPI_BURST=1",
        "| MPI_Pack | Some <MPI> & 1.0 alone | 2 of 3 | 8.00 | 4.00 | 2.00 | 2.00 |",
        "| Strided messages, no direct route | Some <MPI> & 1.0 alone | 1 of 1 | 2.00 | 2.00 | 4.00 | 4.00 |",
        "| Collectives | its floor only |",
        "| init | host | 2.0 ms | +1.5 ms |",
        "| two | 160 | 10.00 | 16.00 | kernel | 5.00 | 2.00 | ok |",
        "| a, 2 ranks, neighbor | 40.00 | 10.00 | 4.00 |",
        "| a, 2 ranks, neighbor | 30.00 | 10.00 | 3.00 |",
    ];
    has(&summary, &expected)?;
    has(
        &desk.read("out/pack.svg")?,
        &["Some &lt;MPI&gt; &amp; 1.0", "16.0×", "4.00×", "2 of 3 cases: 8.00×"],
    )?;
    has(&desk.read("out/collectives.svg")?, &["share of its floor", "0.50×"])?;
    ensure!(desk.read("out/halo-ordinary.csv")?.matches("case,").count() == 1);

    let (jobs, mps) = (desk.read("jobs.log")?, desk.read("mps.log")?);
    let pipes =
        mps.lines().next().and_then(|line| line.strip_prefix("-d ")).context("MPS was not started")?;
    ensure!(mps == format!("-d {pipes}\nquit {pipes}\n") && !fs::exists(pipes)?, "MPS is left: {mps}");
    for job in jobs.lines() {
        let served = job.ends_with(&format!("mps={pipes}"));
        ensure!(served != job.starts_with("-n 1 ") && job.contains("env TEMPI_BURST=1"), "{job}");
    }
    has(
        &jobs,
        &[
            "--skip-over 0.3 --budget 0.02 --budget 7",
            "by-hand-ipc,by-hand-device,by-hand-device-split,isend",
        ],
    )
}

fn an_unaware_mpi_is_not_given_device_datatypes(desk: Desk) -> Result<()> {
    desk.with_stand_in(&[], "out --only pack")?.require(|_| desk.read("out/pack-alone.csv").map(drop))?;
    fs::write(desk.path("out/notes.csv"), "the user's")?;
    fs::remove_file(desk.path("jobs.log"))?;
    let output =
        desk.with_stand_in(&[("AWARE", "0"), ("CUDA_MPS_PIPE_DIRECTORY", "theirs")], "out --only halo,pack")?;
    output.require(|output| {
        has(&output.stdout, &["left out: pack without tempi-rs: the MPI is not CUDA-aware"])
    })?;
    let jobs = desk.read("jobs.log")?;
    let mut alone = jobs.lines().filter(|job| !job.contains("libtempi") && !job.contains("--describe"));
    ensure!(alone.all(|job| job.ends_with("--mode by-hand,by-hand-split,by-hand-ipc mps=theirs")), "{jobs}");
    ensure!(desk.read("out/pack-alone.csv").is_err(), "an earlier run's times are left");
    ensure!(desk.read("out/notes.csv").is_ok() && desk.read("mps.log").is_err());
    Ok(())
}

fn failed_jobs_are_named_and_wrong_bytes_have_no_time(desk: Desk) -> Result<()> {
    let output = desk.with_stand_in(&[("FAULT", "wrong")], "out --only pack")?;
    fails(&output, &["FAILED: tempi, -n 1: bench-mpi-pack --set all: wrong bytes", "1 of 2 jobs failed"])?;
    has(&desk.read("out/summary.txt")?, &["| bad | - | - | - | kernel | - | - | wrong |"])?;
    ensure!(!desk.read("out/pack.svg")?.contains("bad"));
    let output =
        desk.with_stand_in(&[("FAULT", "hang"), ("AWARE", "0")], "out --only pack --time-limit 3")?;
    fails(&output, &["FAILED", "--time-limit of 3 s"])
}

fn it_refuses_what_would_not_be_a_comparison(desk: Desk) -> Result<()> {
    for (variables, arguments, complaint) in [
        (&[("TEMPI_DISABLE", "1")][..], "", "unset it"),
        (&[("PRELOADED", "1")], "", "can't be timed alone"),
        (&[("PRELOADED", "0")], "", "did not load libtempi_rs.so"),
        (&[], "--launcher ./no-such-launcher", "cannot run ./no-such-launcher"),
        (&[], "--launcher false", "false could not run bench-mpi-pack"),
        (&[], "launcher.sh/out", "cannot write in launcher.sh/out"),
    ] {
        fails(&desk.with_stand_in(variables, arguments)?, &[complaint])?;
    }
    ensure!(desk.read("jobs.log")?.lines().all(|job| job.contains("--describe")));
    // A module file may have preloaded it for the whole shell.
    desk.with_stand_in(&[("LD_PRELOAD", &host::library())], "--only pack")?.require(|_| Ok(()))?;
    has(&desk.read("jobs.log")?, &["env LD_PRELOAD= /"])
}

fn ctrl_c_stops_mps(desk: Desk) -> Result<()> {
    let wait_for = |file, text| {
        let start = Instant::now();
        while !desk.read(file).is_ok_and(|log| log.contains(text)) {
            ensure!(start.elapsed().as_secs() < 50, "{file} never had {text}");
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    };
    let mut command = desk.command(STAND_IN, "--only alltoall");
    let mut bench = command.env("FAULT", "hang").stderr(Stdio::null()).process_group(0).spawn()?;
    let started = wait_for("jobs.log", "bench-mpi-alltoall");
    host::stdout_of(Command::new("bash").args(["-c", &format!("kill -INT -- -{}", bench.id())]))?;
    bench.wait()?;
    started.and_then(|()| wait_for("mps.log", "quit"))
}

/// From a copy that is laid out as an install, in a folder with a space.
fn host_memory_is_timed_and_plotted(mut desk: Desk) -> Result<()> {
    for (folder, name) in [("bin", "tempi"), ("lib", "libtempi_rs.so")] {
        let to = desk.path(&format!("my prefix/{folder}"));
        fs::create_dir_all(&to)?;
        // Not by this process: a child that another test forks meanwhile would keep the program busy.
        host::stdout_of(Command::new("cp").arg(host::path(&format!("target/release/{name}"))).arg(to))?;
    }
    desk.tempi = desk.path("my prefix/bin/tempi");
    let mut command =
        desk.with_mpi("--only pack --memory host -- --max-bytes 1KiB --samples 3 --skip-over 1000");
    if host::simulated() {
        command.env_remove("LD_LIBRARY_PATH");
    }
    finish(&mut command)?
        .require(|output| has(&output.stdout, &["host memory", "| MPI_Unpack |", "| 2 of 2 |"]))?;
    let rows = desk.read("tempi-bench/pack-tempi.csv")?;
    let row =
        rows.lines().find(|row| row.starts_with("vector-1K-b8-s512,pack,") && row.contains(",library,"));
    let fields: Vec<_> = row.context("the MPI's own call was not timed")?.split(',').collect();
    let speed_up = fields[9].parse::<f64>()? / fields[6].parse::<f64>()?;
    has(&desk.read("tempi-bench/summary.txt")?, &[&format!("| {speed_up:.2} |")])?;
    has(&desk.read("tempi-bench/pack.svg")?, &["vector-1K-b8-s512"])?;
    has(&desk.read("tempi-bench/pack-alone.csv")?, &["vector-1K-b8-s512,unpack,host,1,1024,128,"])
}

fn the_simulated_driver_gives_no_times(mpi: &Mpi) -> Result<Verdict> {
    if !host::simulated() {
        return Ok(Verdict::Skipped("the driver is not simulated".into()));
    }
    let desk = Desk::new(mpi)?;
    fails(&finish(&mut desk.with_mpi("--memory host"))?, &["the simulated one"])?;
    let only = if host::flag("TEST_ALL") { "" } else { "--only pingpong-1d" };
    let output =
        finish(&mut desk.with_mpi(&format!("--check {only} -- --max-bytes 64KiB --skip-over 1000")))?;
    output.require(|output| has(&output.stdout, &[" right, 0 wrong, 0 skipped"]))?;
    ensure!(!output.stdout.contains("Cases: 0") && !fs::exists(desk.path("tempi-bench"))?, "{output}");
    Ok(Verdict::Passed)
}

fn at_a_desk(mpi: &Mpi, test: fn(Desk) -> Result<()>) -> Result<Verdict> {
    if fs::exists("/tmp/nvidia-mps/control")? {
        return Ok(Verdict::Skipped("the system's MPS daemon would be used".into()));
    }
    test(Desk::new(mpi)?).map(|()| Verdict::Passed)
}

macro_rules! at_a_desk {
    ($($test:ident),* $(,)?) => {
        [$(custom(stringify!($test), |mpi| at_a_desk(mpi, $test))),*]
    };
}

pub fn rows() -> Vec<Row> {
    let with_stand_ins = at_a_desk![
        a_gpu_node_gets_every_table_and_plot,
        an_unaware_mpi_is_not_given_device_datatypes,
        failed_jobs_are_named_and_wrong_bytes_have_no_time,
        it_refuses_what_would_not_be_a_comparison,
        ctrl_c_stops_mps,
    ];
    let simulated = custom("the_simulated_driver_gives_no_times", the_simulated_driver_gives_no_times);
    let once = with_stand_ins.into_iter().chain([simulated]).map(|row| row.only_on(&["openmpi"]));
    once.chain(
        at_a_desk![host_memory_is_timed_and_plotted].map(|row| row.only_on(&["openmpi", "mpich", "site"])),
    )
    .collect()
}
