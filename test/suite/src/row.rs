//! The vocabulary of the tables in `areas/`.

use std::sync::Arc;

use anyhow::Result;

use crate::host;
use crate::job::{Job, Preload};
use crate::language::Language;
use crate::mpi::Mpi;
use crate::output::Output;

#[derive(Clone)]
pub enum Verdict {
    Passed,
    Skipped(String),
}

/// One test, run once on each MPI.
pub struct Row {
    pub name: String,
    pub action: Action,
    /// Part of the short subset, which also runs on the MPIs that are not tested in full.
    pub everywhere: bool,
    /// It is about the direct route, so it is not repeated without it.
    pub needs_direct: bool,
    /// The names of the only MPIs that it runs on.
    pub only_on: Option<&'static [&'static str]>,
}

pub type Check = Arc<dyn Fn(&Output) -> Result<()> + Send + Sync>;
type Run = Box<dyn FnOnce(&Mpi) -> Result<Verdict> + Send>;

pub enum Action {
    Cases(Cases),
    Custom(Run),
}

/// Cases of one program, and how to launch them.
#[derive(Clone)]
pub struct Cases {
    pub language: Language,
    pub program: &'static str,
    pub names: Vec<&'static str>,
    pub job: Job,
    pub linked: bool,
    /// Rows that are launched alike share one launch, unless this is set.
    pub alone: bool,
    /// Only one launch that needs gigabytes runs at a time.
    pub gibibytes: u64,
    /// Without one, the library must be silent.
    pub check: Option<Check>,
}

/// The test that runs `CASE(name)` of `test/mpi/PROGRAM.c`, on two ranks with the library preloaded.
pub fn case(program: &'static str, name: &'static str) -> Row {
    cases(name, program, &[name])
}

/// A test that runs several cases in turn.
pub fn cases(name: &str, program: &'static str, names: &[&'static str]) -> Row {
    let names = names.to_vec();
    let cases = Cases {
        language: Language::C,
        program,
        names,
        job: Job::default(),
        linked: false,
        alone: false,
        gibibytes: 0,
        check: None,
    };
    Row {
        name: name.to_owned(),
        action: Action::Cases(cases),
        everywhere: false,
        needs_direct: false,
        only_on: None,
    }
}

/// A test that is not a C case. It can start any program with a [`Job`].
pub fn custom(name: &str, run: impl FnOnce(&Mpi) -> Result<Verdict> + Send + 'static) -> Row {
    Row {
        name: name.to_owned(),
        action: Action::Custom(Box::new(run)),
        everywhere: false,
        needs_direct: false,
        only_on: None,
    }
}

impl Row {
    fn with(mut self, change: impl FnOnce(&mut Cases)) -> Self {
        match &mut self.action {
            Action::Cases(cases) => change(cases),
            Action::Custom(_) => panic!("{} starts its own jobs", self.name),
        }
        self
    }

    /// Appends `::variant` to the name, for a case that several rows run.
    pub fn variant(self, variant: &str) -> Self {
        Self { name: format!("{}::{variant}", self.name), ..self }
    }

    pub fn everywhere(self) -> Self {
        Self { everywhere: true, ..self }
    }

    pub fn only_on(self, mpis: &'static [&'static str]) -> Self {
        Self { only_on: Some(mpis), ..self }
    }

    pub fn needs_direct(self) -> Self {
        Self { needs_direct: true, ..self }
    }

    /// For a case that keeps itself on the direct route by `support/tickets.h`.
    pub fn counting_tickets(self) -> Self {
        self.needs_direct().preloads(&[Preload::Tempi, Preload::Source("test/mpi/preload/count_tickets.c")])
    }

    /// Turns the direct route off, for a row that is about how the ordinary routes work.
    pub fn ordinary(self) -> Self {
        self.env(NO_DIRECT)
    }

    /// The same test with the direct route off, if it has several ranks and leaves that route on.
    pub fn without_direct(&self) -> Option<Self> {
        let Action::Cases(cases) = &self.action else { return None };
        let turned_off = cases.job.variables.iter().any(|(_, variable)| turns_direct_off(variable));
        (cases.job.ranks > 1 && !self.needs_direct && !turned_off).then(|| {
            let (name, action) = (self.name.clone(), Action::Cases(cases.clone()));
            Self { name, action, everywhere: false, ..*self }.variant("no_direct").ordinary()
        })
    }

    /// For a program that is not in C.
    pub fn written_in(self, language: Language) -> Self {
        self.with(|cases| cases.language = language)
    }

    pub fn ranks(self, ranks: usize) -> Self {
        self.with(|cases| cases.job.ranks = ranks)
    }

    /// Sets `NAME=value` on every rank.
    pub fn env(self, variable: &str) -> Self {
        self.with(|cases| cases.job.variables.push((None, variable.to_owned())))
    }

    pub fn env_on(self, rank: usize, variable: &str) -> Self {
        self.with(|cases| cases.job.variables.push((Some(rank), variable.to_owned())))
    }

    /// Initialises MPI with `MPI_THREAD_MULTIPLE`.
    pub fn threaded(self) -> Self {
        self.env("TEST_THREAD_MULTIPLE=1")
    }

    /// A launch of its own, which a `WHOLE_PROGRAM` case needs, as does one that spoils its process.
    pub fn alone(self) -> Self {
        self.with(|cases| cases.alone = true)
    }

    /// Fills this much memory. It is skipped if that is not free, and on the simulator without `TEST_ALL`.
    pub fn needs_memory(self, gibibytes: u64) -> Self {
        self.alone().with(|cases| (cases.gibibytes, cases.job.timeout_seconds) = (gibibytes, 600))
    }

    /// For a job that may take longer than usual without hanging.
    pub fn timeout(self, seconds: u32) -> Self {
        self.with(|cases| cases.job.timeout_seconds = seconds)
    }

    pub fn without_launcher(self) -> Self {
        self.ranks(1).with(|cases| cases.job.launcher = false)
    }

    /// Links the library ahead of the MPI instead of preloading it.
    pub fn linked(self) -> Self {
        self.preloads(&[]).with(|cases| cases.linked = true)
    }

    /// Replaces the ranks' `LD_PRELOAD`.
    pub fn preloads(self, preloads: &[Preload]) -> Self {
        self.with(|cases| cases.job.preloads = preloads.to_vec())
    }

    /// Needs an MPI that takes device pointers. The simulator's shim makes one of any MPI; on a real
    /// GPU the test is skipped unless the MPI is one.
    pub fn cuda_aware(self) -> Self {
        if host::simulated() {
            self.with(|cases| cases.job.preloads.push(Preload::Source("test/sim/cuda_aware_shim.c")))
                .env("TEMPI_CUDA_AWARE=1")
        } else {
            self.env("TEST_NEEDS_CUDA_AWARE=1")
        }
    }

    /// Judges what the job printed, in a launch of its own.
    pub fn check(self, check: impl Fn(&Output) -> Result<()> + Send + Sync + 'static) -> Self {
        self.alone().with(|cases| cases.check = Some(Arc::new(check)))
    }

    /// As [`Row::check`], with the counters printed: see [`Output::counter`].
    pub fn counters(self, check: impl Fn(&Output) -> Result<()> + Send + Sync + 'static) -> Self {
        self.env("TEMPI_OUTPUT_LEVEL=DEBUG").check(check)
    }

    /// Expects one message from the whole job, with all of `words` in it.
    pub fn warns(self, words: &'static [&'static str]) -> Self {
        self.check(|output| output.warned_once(words))
    }
}

pub const NO_DIRECT: &str = "TEMPI_NO_DIRECT=";

/// Whether `NAME=value` is a knob that keeps a node off the direct route.
fn turns_direct_off(variable: &str) -> bool {
    let routes = ["TEMPI_DATATYPE_ONESHOT=", "TEMPI_DATATYPE_STAGED=", "TEMPI_DATATYPE_DEVICE="];
    let others = [NO_DIRECT, "TEMPI_CONTIGUOUS_STAGED=", "TEMPI_NO_TYPE_COMMIT=", "TEMPI_DISABLE="];
    routes.iter().chain(&others).any(|knob| variable.starts_with(knob))
}
