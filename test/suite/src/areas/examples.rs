//! The programs in examples/, preloaded, in host and in device memory.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::host;
use crate::job::Job;
use crate::language::{self, Runnable};
use crate::mpi::Mpi;
use crate::row::{Row, Verdict, custom};

/// Lets the linker find the simulated driver where the loader does.
pub fn linking_the_driver(command: &mut Command) -> &mut Command {
    let folders = std::env::var_os("LD_LIBRARY_PATH").filter(|_| host::simulated());
    command.envs(folders.map(|folders| ("LIBRARY_PATH", folders)))
}

/// Compiles `examples/SOURCE` into `folder`, with these options after the source.
pub fn build(mpi: &Mpi, source: &str, folder: &Path, on_gpu: bool, options: &[String]) -> Result<Runnable> {
    let compiler =
        if source.ends_with(".c") { Some(mpi.mpicc.clone()) } else { language::fortran_compiler(mpi)? };
    let Some(compiler) = compiler else { return Ok(Err("this MPI has no Fortran compiler".into())) };
    let program = folder.join(source.replace('.', "-")).display().to_string();
    let mut command = mpi.command(&compiler[0]);
    command.args(["-Wall", "-Wextra", "-Werror", "-Wl,--as-needed", "-o", &program]);
    command.arg(host::path(&format!("examples/{source}"))).args(options).args(&compiler[1..]);
    if on_gpu {
        linking_the_driver(&mut command).args(["-DON_GPU", "-l:libcuda.so.1"]);
    }
    language::unless_modules_differ(host::stdout_of(&mut command).map(|_| vec![program]))
}

/// The Python example. On the simulator, an imitation stands in for CuPy.
pub fn python(mpi: &Mpi, interpreter: &str, on_gpu: bool) -> Result<Runnable> {
    let mut words = Vec::new();
    if on_gpu && host::simulated() {
        words.push(format!(
            "PYTHONPATH={}:{}",
            host::path("test/python"),
            host::path("test/python/outside/stand_in")
        ));
    } else if on_gpu && host::stdout_of(Command::new(interpreter).args(["-c", "import cupy"])).is_err() {
        return Ok(Err("needs CuPy".into()));
    }
    words.extend([interpreter.to_owned(), host::path("examples/halo.py")]);
    words.extend(on_gpu.then(|| "--gpu".to_owned()));
    Ok(language::python_variables(mpi)?.map(|variables| [variables, words].concat()))
}

/// How many of a call a report counts as `made` or `handled`, in its plain and large-count forms together.
pub fn count_of(report: &Value, call: &str, counted: &str) -> u64 {
    let forms = [call.to_owned(), format!("{call}_c")];
    forms.iter().filter_map(|form| report["total"]["calls"][form][counted].as_u64()).sum()
}

/// Runs an example, whose every send we must see. We must handle most, and all if it is `on_gpu`.
pub fn exchanges(mpi: &Mpi, job: Job, program: Runnable, on_gpu: bool) -> Result<Verdict> {
    let program = match program {
        Ok(program) => program,
        Err(reason) => return Ok(Verdict::Skipped(reason)),
    };
    let ranks = job.ranks as u64;
    let (output, report) = job.run_reported(mpi, &program)?;
    output.require(|output| {
        output.is_silent()?;
        ensure!(output.stdout == format!("{ranks} ranks, 0 wrong cells\n"));
        let report = report?;
        let [made, handled] = ["made", "handled"].map(|counted| count_of(&report, "MPI_Isend", counted));
        let enough = if on_gpu { made } else { made / 2 };
        ensure!(made == 80 * ranks && handled >= enough, "{handled} of {made} sends were handled");
        Ok(())
    })?;
    Ok(Verdict::Passed)
}

/// The example itself checks that each exchange ends while its later work is still running.
fn overlaps(mpi: &Mpi, knob: Option<&str>) -> Result<Verdict> {
    let folder = tempfile::tempdir()?;
    let program = build(mpi, "overlap.c", folder.path(), true, &[])?.map_err(anyhow::Error::msg)?;
    let job =
        Job { variables: knob.map(|knob| (None, knob.to_owned())).into_iter().collect(), ..Job::default() };
    job.run(mpi, &program)?.require(|output| {
        ensure!(output.stdout == "2 ranks, 0 wrong cells, 0 exchanges not hidden\n");
        output.is_silent()
    })?;
    Ok(Verdict::Passed)
}

pub fn rows() -> Vec<Row> {
    let mut rows = vec![
        custom("overlap.c", |mpi| overlaps(mpi, None)).variant("on_a_node"),
        custom("overlap.c", |mpi| overlaps(mpi, Some("TEMPI_RANKS_PER_NODE=1"))).variant("between_nodes"),
    ];
    for source in ["halo.c", "halo.F90", "halo.py"] {
        for (memory, on_gpu, ranks) in [("host", false, 2), ("device", true, 3)] {
            let row = custom(source, move |mpi| {
                let folder = tempfile::tempdir()?;
                let program = match source {
                    "halo.py" => python(mpi, &language::interpreter(), on_gpu)?,
                    _ => build(mpi, source, folder.path(), on_gpu, &[])?,
                };
                exchanges(mpi, Job { ranks, ..Job::default() }, program, on_gpu)
            });
            rows.push(row.variant(memory));
        }
    }
    rows
}
