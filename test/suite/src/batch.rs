//! Runs the cases of several rows in one launch, since starting a job costs more than most cases.
//!
//! Rank 0 prints `passed CASE` or `skipped CASE: REASON` as each case ends (test/mpi/support/main.c).

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

use anyhow::{Result, anyhow};

use crate::host;
use crate::mpi::Mpi;
use crate::output::Output;
use crate::row::{Cases, Verdict};

/// Assertions that cases could not make on this machine.
static NOTES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub fn print_notes() {
    NOTES.lock().unwrap().iter().for_each(|note| println!("{note}"));
}

pub struct Batch {
    mpi: &'static Mpi,
    launch: Cases,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    waiting: Vec<&'static str>,
    ended: HashMap<&'static str, Result<Verdict, String>>,
}

impl Batch {
    pub fn new(mpi: &'static Mpi, launch: &Cases) -> Self {
        Self { mpi, launch: launch.clone(), progress: Mutex::default() }
    }

    pub fn can_take(&self, other: &Cases) -> bool {
        let this = &self.launch;
        let alike = this.program == other.program && this.job == other.job && this.linked == other.linked;
        alike && this.language == other.language && !this.alone && !other.alone
    }

    pub fn add(&self, names: &[&'static str]) {
        self.progress.lock().unwrap().waiting.extend(names);
    }

    /// The verdict on a row's cases, which is a skip only if all of them were skipped.
    pub fn verdict(&self, names: &[&'static str]) -> Result<Verdict> {
        static MEMORY: Mutex<()> = Mutex::new(());
        let needed = self.launch.gibibytes;
        if needed > 0 && host::simulated() && !host::flag("TEST_ALL") {
            return Ok(Verdict::Skipped("takes a minute on the simulator: use --all".into()));
        }
        let _only_large_job = (needed > 0).then(|| MEMORY.lock());
        if host::free_gibibytes()? < needed {
            return Ok(Verdict::Skipped(format!("needs {needed} GiB of free memory")));
        }
        let mut progress = self.progress.lock().unwrap();
        let mut verdict = None;
        for name in names {
            while !progress.ended.contains_key(name) {
                self.launch(&mut progress)?;
            }
            let ended = progress.ended[name].clone().map_err(|error| anyhow!(error))?;
            if !matches!(verdict, Some(Verdict::Passed)) {
                verdict = Some(ended);
            }
        }
        verdict.ok_or(anyhow!("the row has no cases"))
    }

    /// Runs the waiting cases. If one ends the job, those after it keep waiting.
    fn launch(&self, progress: &mut Progress) -> Result<()> {
        let mut program =
            match self.launch.language.command(self.mpi, self.launch.program, self.launch.linked)? {
                Ok(program) => program,
                Err(reason) => {
                    let skipped = |name| (name, Ok(Verdict::Skipped(reason.clone())));
                    progress.ended.extend(progress.waiting.drain(..).map(skipped));
                    return Ok(());
                }
            };
        program.extend(progress.waiting.iter().map(|&name| name.to_owned()));
        let output = self.launch.job.run(self.mpi, &program)?;
        let notes = output.stdout.lines().filter(|line| line.starts_with("note: "));
        NOTES.lock().unwrap().extend(notes.map(String::from));

        let verdicts: Vec<_> = progress.waiting.iter().map_while(|name| reported(&output, name)).collect();
        let mut results: Vec<_> = verdicts.iter().cloned().map(Ok).collect();
        if verdicts.len() < progress.waiting.len() {
            results.push(Err(format!("{} did not pass\n{output}", progress.waiting[verdicts.len()])));
        } else if let Err(error) = output.require(|output| self.check(output, &verdicts)) {
            // Nothing tells which case is to blame.
            results.fill(Err(format!("{error:#}")));
        }
        progress.ended.extend(progress.waiting.drain(..results.len()).zip(results));
        Ok(())
    }

    fn check(&self, output: &Output, verdicts: &[Verdict]) -> Result<()> {
        if host::control_run() || verdicts.iter().all(|verdict| matches!(verdict, Verdict::Skipped(_))) {
            return Ok(());
        }
        self.launch.check.as_ref().map_or_else(|| output.is_silent(), |check| check(output))
    }
}

fn reported(output: &Output, name: &str) -> Option<Verdict> {
    let (passed, skipped) = (format!("passed {name}"), format!("skipped {name}: "));
    output.stdout.lines().find_map(|line| match line.strip_prefix(&skipped) {
        Some(reason) => Some(Verdict::Skipped(reason.to_owned())),
        None => (line == passed).then_some(Verdict::Passed),
    })
}
