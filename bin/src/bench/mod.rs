//! `tempi bench`: runs the benchmarks without and with the library, and writes tables and plots.

mod compare;
mod launch;
mod machine;
mod mps;
mod plan;
mod plot;
mod rows;
mod summary;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};

use crate::console;
use crate::job::LauncherChoice;
use launch::Runner;
use machine::Machine;
use mps::Mps;
use plan::{Benchmark, Plan, Side};
use rows::Results;

#[derive(clap::Args)]
pub struct Options {
    /// Where the CSV files, summary.txt and the plots go
    #[arg(default_value = "tempi-bench")]
    folder: PathBuf,
    /// Run only these benchmarks
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<Benchmark>,
    /// Where the buffers are [default: device if there is a GPU, else host]
    #[arg(long, value_parser = ["host", "device"])]
    memory: Option<String>,
    /// Only check each case's bytes: keep no times, and write nothing
    #[arg(long)]
    check: bool,
    /// End a job that takes longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    time_limit: u32,
    #[command(flatten)]
    launcher: LauncherChoice,
    /// Options for every benchmark, such as --max-bytes 1MiB or --budget 0.5
    #[arg(last = true, value_name = "OPTION")]
    passed_on: Vec<String>,
}

pub fn run(options: Options) -> Result<()> {
    let runner = Runner::new(options.launcher.find()?, options.time_limit, options.for_every_benchmark())?;
    let machine = runner.survey()?;
    ensure!(
        options.check || !machine.simulated,
        "the CUDA driver is the simulated one, whose times mean nothing: run without it, or use --check"
    );
    let chosen = if options.only.is_empty() { Benchmark::value_variants() } else { &options.only };
    let plan = Plan::new(chosen, &machine);
    let folder = &options.folder;
    if !options.check {
        fs::create_dir_all(folder)
            .and_then(|()| tempfile::tempfile_in(folder))
            .with_context(|| format!("cannot write in {}", folder.display()))?;
    }

    let results = run_jobs(&runner, &plan, &machine, (!options.check).then_some(folder))?;
    if options.check {
        console::print(&summary::of_check(&plan, &results))?;
    } else {
        let comparisons = compare::all(chosen, &results, &machine);
        for comparison in &comparisons {
            replace(folder, &format!("{}.svg", comparison.name), plot::draw(comparison, &machine)?)?;
        }
        let short = summary::short(&machine, &plan, &results, &comparisons);
        replace(folder, "summary.txt", Some(short.clone() + &summary::every_case(&comparisons)))?;
        console::print(&short)?;
        console::complain(format_args!("the tables and plots are in {}", folder.display()));
    }
    ensure!(results.failures.is_empty(), "{} of {} jobs failed", results.failures.len(), plan.jobs.len());
    Ok(())
}

impl Options {
    fn for_every_benchmark(&self) -> Vec<String> {
        let once = self.check.then_some(["--samples", "1", "--budget", "0"]);
        let memory = self.memory.as_deref().map(|memory| ["--memory", memory]);
        let ours = once.into_iter().flatten().chain(memory.into_iter().flatten());
        ours.map(String::from).chain(self.passed_on.iter().cloned()).collect()
    }
}

/// Saves each benchmark's rows as soon as it is over, so that an interrupted run keeps them.
fn run_jobs(runner: &Runner, plan: &Plan, machine: &Machine, folder: Option<&PathBuf>) -> Result<Results> {
    let style = ProgressStyle::with_template("{elapsed_precise} [{bar:24}] {pos}/{len} {wide_msg}")?;
    let progress = ProgressBar::new(plan.jobs.len() as u64).with_style(style.progress_chars("=> "));
    progress.enable_steady_tick(Duration::from_secs(1));
    let (mut results, mut mps) = (Results::default(), None);
    for jobs in plan.jobs.chunk_by(|one, next| one.benchmark == next.benchmark) {
        for job in jobs {
            if machine.gpus > 0 && job.ranks > machine.gpus && mps.is_none() {
                mps = Some(progress.suspend(Mps::start_if_needed));
            }
            // A batch job's log has no bar, so each job also gets a line.
            let number = progress.position() + 1;
            progress.suspend(|| eprintln!("[{number}/{}] {job}", plan.jobs.len()));
            runner.run(job, mps.as_ref().and_then(Option::as_ref), &progress, &mut results)?;
            progress.inc(1);
        }
        let Some(folder) = folder else { continue };
        for table in jobs[0].benchmark.tables() {
            for side in Side::ALL {
                replace(folder, &format!("{table}-{side}.csv"), results.csv(table, side)?)?;
            }
        }
    }
    progress.finish_and_clear();
    Ok(results)
}

/// With no contents, it removes the file that an earlier run may have left.
fn replace(folder: &Path, name: &str, contents: Option<String>) -> Result<()> {
    let path = folder.join(name);
    let outcome = match contents {
        Some(contents) => fs::write(&path, contents),
        None => fs::remove_file(&path)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }),
    };
    outcome.with_context(|| format!("cannot write {}", path.display()))
}
