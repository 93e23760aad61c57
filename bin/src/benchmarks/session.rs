//! The options, start-up and ending that every benchmark has.

use crate::benchmarks::report::Report;
use crate::console::complain;
use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use cuda::owned::Gpu;
use harness::buffer::Memory;
use harness::launcher;
use harness::mpi::{Mpi, Threads};
use harness::paced::Paced;
use harness::timer::Timer;
use std::fs;
use std::num::NonZeroUsize;
use std::process::ExitCode;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum MemoryChoice {
    Host,
    Device,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every benchmark", args_override_self = true)]
pub struct Options {
    /// Where the buffers are [default: device if there is a GPU, else host]
    #[arg(long)]
    pub memory: Option<MemoryChoice>,
    /// Run only the cases whose names contain one of these
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    pub case: Vec<String>,
    /// Leave out the cases that move more than this, such as 64KiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_bytes: Option<u64>,
    /// How long to sample each case, and again each of its floors
    #[arg(long, value_name = "SECONDS", default_value_t = 0.2, value_parser = seconds, allow_negative_numbers = true)]
    pub budget: f64,
    /// Stop early after this many samples
    #[arg(long, value_name = "COUNT", default_value = "1000")]
    pub samples: NonZeroUsize,
    /// Report a case as skipped if one call is predicted to take longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = 2.0, value_parser = seconds, allow_negative_numbers = true)]
    pub skip_over: f64,
    /// Create a CUDA context even if the buffers are host memory
    #[arg(long)]
    pub init_cuda: bool,
    /// Ask for MPI_THREAD_MULTIPLE
    #[arg(long)]
    pub thread_multiple: bool,
    /// Print the MPI library, the processor and the GPUs, and time nothing
    #[arg(long)]
    pub describe: bool,
}

pub fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}

pub fn seconds(text: &str) -> Result<f64> {
    let seconds = text.parse()?;
    ensure!(seconds >= 0.0, "a time must be zero or more");
    Ok(seconds)
}

pub struct Session {
    pub options: Options,
    pub mpi: Mpi,
    gpu: Option<Gpu>,
}

impl Session {
    /// Runs `benchmark` between `MPI_Init` and `MPI_Finalize`. Fails on an error or a wrong byte.
    pub fn main(options: &Options, benchmark: impl FnOnce(&Session, &mut Report) -> Result<()>) -> ExitCode {
        let outcome = Self::start(options).and_then(|session| {
            // MPI libraries leave threads and exit handlers behind, so they must stay loaded.
            let session = Box::leak(Box::new(session));
            session.run(benchmark)
        });
        outcome.unwrap_or_else(|error| {
            complain(&error);
            ExitCode::FAILURE
        })
    }

    /// The GPU, if the buffers are on it.
    pub fn device(&self) -> Option<&Gpu> {
        self.gpu.as_ref().filter(|_| self.options.memory != Some(MemoryChoice::Host))
    }

    /// Whether the buffers are on the paced driver, which moves no bytes.
    pub fn is_paced(&self) -> bool {
        self.device().is_some() && Paced::find().is_some()
    }

    pub fn memory(&self) -> Memory<'_> {
        self.device().map_or(Memory::Host, Memory::Device)
    }

    pub fn timer(&self) -> Timer<'_> {
        Timer { group: Some(&self.mpi), budget: self.options.budget, max_samples: self.options.samples.get() }
    }

    pub fn selects(&self, name: &str, bytes: usize) -> bool {
        let Options { case, max_bytes, .. } = &self.options;
        (case.is_empty() || case.iter().any(|text| name.contains(text)))
            && max_bytes.is_none_or(|limit| bytes as u64 <= limit)
    }

    fn start(options: &Options) -> Result<Self> {
        // CUDA-aware libraries look for a context in MPI_Init.
        let open = || Gpu::open(launcher::local_rank());
        let gpu = match (options.memory, options.init_cuda) {
            (Some(MemoryChoice::Device), _) | (_, true) => Some(open().context("cannot use a GPU")?),
            (Some(MemoryChoice::Host), _) => None,
            (None, _) => open().ok(),
        };
        let mpi = Mpi::init(if options.thread_multiple { Threads::Multiple } else { Threads::Single })?;
        Ok(Self { options: options.clone(), mpi, gpu })
    }

    fn run(&self, benchmark: impl FnOnce(&Session, &mut Report) -> Result<()>) -> Result<ExitCode> {
        let mut report = Report::new(&self.mpi, self.timer(), self.device().is_some(), self.is_paced());
        let outcome = if self.options.describe {
            self.describe()
        } else {
            let unfiltered = self.options.case.is_empty();
            benchmark(self, &mut report)
                .and_then(|()| usage(unfiltered || report.rows > 0, "no case matches --case"))
        };
        match &outcome {
            Err(error) if error.is::<Usage>() && self.mpi.rank == 0 => complain(error),
            Err(error) if !error.is::<Usage>() => {
                complain(error);
                self.mpi.abort()?;
            }
            _ => {}
        }
        self.mpi.finalize()?;
        Ok(if outcome.is_ok() && report.all_correct { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn describe(&self) -> Result<()> {
        if self.mpi.rank == 0 {
            let processors = fs::read_to_string("/proc/cpuinfo")?;
            let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
            println!("library={}", self.mpi.library_path.display());
            println!("version={}", self.mpi.version()?);
            println!("cuda_aware={}", u8::from(self.mpi.cuda_aware));
            println!("preloaded={}", u8::from(is_preloaded()?));
            println!("cpu={}", model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()));
            println!("gpus={}", self.gpu.as_ref().map_or(0, |gpu| gpu.count));
            println!("gpu={}", self.gpu.as_ref().map_or("", |gpu| &gpu.card.name));
            println!("simulated={}", u8::from(cuda::inventory::is_simulated()));
            println!("paced={}", u8::from(self.is_paced()));
        }
        Ok(())
    }
}

/// Whether tempi-rs is in this process, under either of its names.
pub fn is_preloaded() -> Result<bool> {
    let maps = fs::read("/proc/self/maps")?;
    let mut files =
        maps.split(|&byte| byte == b'\n').filter_map(|line| line.rsplit(|&byte| byte == b'/').next());
    Ok(files.any(|name| name.starts_with(b"libtempi")))
}

/// A mistake that every rank finds, so one of them reports it and the job ends in good order.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

pub fn usage(acceptable: bool, complaint: impl Into<String>) -> Result<()> {
    ensure!(acceptable, Usage(complaint.into()));
    Ok(())
}
