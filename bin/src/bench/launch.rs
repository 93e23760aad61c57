//! Starts the benchmark programs, and learns from one of them what machine they run on.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Seek};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use super::machine::Machine;
use super::mps::Mps;
use super::plan::{Job, Side};
use super::rows::Results;
use crate::job::{self, Launcher};
use harness::preload;

/// Some MPIs take 10 µs a block in device memory, so their slowest cases are skipped.
const SKIP_OVER: &str = "--skip-over 0.3";

/// The user's `TEMPI_` variables.
pub fn knobs() -> impl Iterator<Item = (OsString, OsString)> {
    env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TEMPI_"))
}

pub struct Runner {
    launcher: Launcher,
    time_limit: u32,
    options: Vec<String>,
    tempi: PathBuf,
    preload: Vec<(&'static str, OsString)>,
}

impl Runner {
    pub fn new(launcher: Launcher, time_limit: u32, options: Vec<String>) -> Result<Self> {
        ensure!(env::var_os("TEMPI_DISABLE").is_none(), "TEMPI_DISABLE leaves nothing to compare: unset it");
        let tempi = env::current_exe()?;
        Ok(Self { launcher, time_limit, options, tempi, preload: preload::variables()? })
    }

    pub fn survey(&self) -> Result<Machine> {
        let (alone, with_us) = (self.describe(Side::Alone)?, self.describe(Side::Tempi)?);
        let is_loaded = |facts: &HashMap<_, String>| facts.get("preloaded").is_some_and(|value| value == "1");
        ensure!(!is_loaded(&alone), "the launcher preloads tempi-rs, so the MPI can't be timed alone");
        ensure!(is_loaded(&with_us), "the ranks did not load {}: can their node read it?", preload::LIBRARY);
        let fact = |name| alone.get(name).cloned().with_context(|| format!("bench-mpi-pack gave no {name}"));
        ensure!(
            fact("paced")? == "0",
            "the CUDA driver is the paced one, which moves no bytes: run without it"
        );
        let cuda_aware = env::var("TEMPI_CUDA_AWARE").ok().filter(|value| value == "0" || value == "1");
        Ok(Machine {
            mpi: fact("version")?,
            cuda_aware: cuda_aware.map_or_else(|| fact("cuda_aware"), Ok)? == "1",
            cpu: fact("cpu")?,
            cores: std::thread::available_parallelism()?.get(),
            gpus: fact("gpus")?.parse()?,
            gpu: fact("gpu")?,
            simulated: fact("simulated")? == "1",
        })
    }

    /// A job that fails is noted in `results`, with the rows that it printed first.
    pub fn run(
        &self,
        job: &Job,
        mps: Option<&Mps>,
        progress: &ProgressBar,
        results: &mut Results,
    ) -> Result<()> {
        let mut command = self.command(job.side, job.ranks, &job.command, job.effort);
        mps.inspect(|mps| mps.serve(&mut command));
        // Held back until the job ends, since it would tear the progress bar.
        let mut complaints = tempfile::tempfile()?;
        let mut child = command.stdout(Stdio::piped()).stderr(complaints.try_clone()?).spawn()?;
        let read = results.read(job, child.stdout.take().context("the job has no output")?, progress);
        let (status, rows) = (child.wait()?, read?);
        complaints.rewind()?;
        progress.suspend(|| io::copy(&mut complaints, &mut io::stderr()))?;
        let failure = if rows.iter().any(|row| row.is_wrong()) {
            Some("wrong bytes".into())
        } else {
            self.failure(status)
        };
        results.failures.extend(failure.map(|why| format!("{job}: {why}")));
        Ok(())
    }

    fn describe(&self, side: Side) -> Result<HashMap<String, String>> {
        let mut command = self.command(side, 1, "bench-mpi-pack --describe", "");
        let output = command.stderr(Stdio::inherit()).output()?;
        if let Some(why) = self.failure(output.status) {
            anyhow::bail!("{} could not run bench-mpi-pack: {why}", self.launcher.words[0]);
        }
        let text = String::from_utf8_lossy(&output.stdout);
        let facts = text.lines().filter_map(|line| line.split_once('='));
        Ok(facts.map(|(name, value)| (name.into(), value.into())).collect())
    }

    fn failure(&self, status: ExitStatus) -> Option<String> {
        if job::timed_out(status) {
            return Some(format!("not done within the --time-limit of {} s", self.time_limit));
        }
        (!status.success()).then(|| status.to_string())
    }

    /// Of two equal options the later wins, so the user's come between `effort` and the job's own.
    fn command(&self, side: Side, ranks: usize, line: &str, effort: &str) -> Command {
        let mut words = line.split(' ');
        let program = words.next().unwrap_or_default();
        let mut command = self.launcher.command(ranks, self.time_limit);
        // Not every launcher takes our environment to other nodes.
        let assign = |(name, value): (OsString, OsString)| [name, value].join(OsStr::new("="));
        command
            .arg("env")
            .args(knobs().chain(self.variables(side)).map(assign))
            .arg(&self.tempi)
            .arg(program);
        command.args(SKIP_OVER.split(' ').chain(effort.split_whitespace())).args(&self.options).args(words);
        command
    }

    fn variables(&self, side: Side) -> Vec<(OsString, OsString)> {
        if side == Side::Alone {
            let list = env::var_os("LD_PRELOAD").unwrap_or_default();
            let others: Vec<_> = preload::entries(&list).filter(|entry| !preload::is_ours(entry)).collect();
            let changed = (!list.is_empty()).then(|| ("LD_PRELOAD".into(), others.join(OsStr::new(":"))));
            return changed.into_iter().collect();
        }
        let no_direct = (side == Side::Ordinary).then(|| ("TEMPI_NO_DIRECT", "1".into()));
        self.preload.iter().cloned().chain(no_direct).map(|(name, value)| (name.into(), value)).collect()
    }
}
