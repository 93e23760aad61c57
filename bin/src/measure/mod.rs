//! Measures this machine for the cost model, and adds what it finds to `perf.json`.

mod iid;
mod plan;
mod progress;
mod sampler;
mod store;
mod survey;

use crate::benchmarks::session;
use crate::console::complain;
use anyhow::{Context, Result};
use clap::Args;
use cuda::owned::Gpu;
use formats::profile::{Machine, Profile};
use harness::launcher;
use harness::mpi::tuning::Tuning;
use harness::mpi::{Mpi, Threads};
use plan::Setting;
use progress::Progress;
use std::process::ExitCode;
use store::Store;
use survey::Surveyor;

const MISUSE: u8 = 2;

/// Measure this machine, so that tempi-rs chooses its routes from figures and not from estimates
///
/// Start it with `mpirun -n 2 measure-system`, with both ranks on one node. Then run it with one rank on each
/// of two nodes, which adds the network. It writes perf.json in TEMPI_CACHE_DIR, or else in XDG_CACHE_DIR,
/// XDG_CACHE_HOME/tempi, ~/.tempi or /var/tmp.
#[derive(Args)]
pub struct Arguments {
    /// About the longest that it may take. A slow machine gets fewer samples, and then fewer sizes
    #[arg(long, default_value_t = 90.0, value_parser = session::seconds, allow_negative_numbers = true)]
    seconds: f64,
    /// Leave out the sizes above this, such as 64KiB
    #[arg(long, value_name = "SIZE", value_parser = session::size)]
    max_bytes: Option<u64>,
}

pub fn main(arguments: Arguments) -> ExitCode {
    start(&arguments).unwrap_or_else(|error| {
        complain(&error);
        ExitCode::FAILURE
    })
}

fn start(arguments: &Arguments) -> Result<ExitCode> {
    let tuning = Tuning::preload()?;
    // CUDA-aware libraries look for a context in MPI_Init.
    let gpu = Gpu::open(launcher::local_rank()).map_err(anyhow::Error::from);
    // MPI libraries leave threads and exit handlers behind, so they must stay loaded.
    let mpi = Box::leak(Box::new(Mpi::init(Threads::Single)?));
    let outcome = run(arguments, mpi, tuning, &gpu);
    if let Err(error) = &outcome {
        complain(error);
        mpi.abort()?;
    }
    mpi.finalize().and(outcome)
}

/// An error is one that the other rank doesn't know of.
fn run(arguments: &Arguments, mpi: &Mpi, tuning: Tuning, gpu: &Result<Gpu>) -> Result<ExitCode> {
    let leads = mpi.rank == 0;
    let misuse = match tuning.ranks_on_node() {
        _ if mpi.ranks != 2 => {
            Some(format!("this needs 2 ranks, not {}: start it with mpirun -n 2", mpi.ranks))
        }
        None => Some("the library is turned off: unset TEMPI_DISABLE".into()),
        Some(_) => None,
    };
    if let Some(misuse) = misuse {
        leads.then(|| complain(misuse));
        return Ok(MISUSE.into());
    }
    let here = Machine::here(cuda::inventory::model(), Some(&mpi.version()?));
    let store = leads.then(|| Store::open(here).inspect_err(|error| complain(error)).ok()).flatten();
    if mpi.gather_all(u8::from(store.is_some()))?[0] == 0 {
        return Ok(ExitCode::FAILURE);
    }

    let setting = Setting::find(mpi, tuning, gpu.as_ref().ok())?;
    let known = store.as_ref().map(Store::existing).transpose()?.map(|(known, _)| known);
    if leads {
        introduce(&setting, gpu);
    }
    let Surveyor { progress, profile, .. } = measure(arguments, mpi, tuning, &setting, known.as_ref())?;
    let Some(store) = store else { return Ok(ExitCode::SUCCESS) };
    let path = store.path.display();
    let saved = store.add(profile).with_context(|| format!("cannot write {path}, which is as it was"));
    Ok(match saved.inspect_err(|error| complain(error)) {
        Ok(()) => {
            println!("Wrote {path}: {}.", progress.summary());
            ExitCode::SUCCESS
        }
        Err(_) => ExitCode::FAILURE,
    })
}

fn introduce(setting: &Setting, gpu: &Result<Gpu>) {
    eprintln!("Measuring on {}.", if setting.one_node { "one node" } else { "two nodes" });
    if setting.one_host && !setting.one_node {
        eprintln!(
            "Both are on one host, so its times will be stored as the network's. \
             For a true profile, stop this run and unset TEMPI_RANKS_PER_NODE."
        );
    }
    match gpu {
        Err(error) => eprintln!("Not measuring a GPU: {error:#}."),
        Ok(_) if cuda::inventory::is_simulated() => {
            eprintln!("The GPU is simulated, and no real one will use these times.")
        }
        Ok(_) => {}
    }
    setting.gaps().for_each(|gap| eprintln!("Not measuring {gap}."));
}

/// Only rank 0 has what is `known`, and only its results count.
fn measure<'a>(
    arguments: &Arguments,
    mpi: &'a Mpi,
    tuning: Tuning,
    setting: &Setting,
    known: Option<&Profile>,
) -> Result<Surveyor<'a>> {
    let max_bytes = mpi.gather_all(arguments.max_bytes.unwrap_or(u64::MAX))?[0];
    let gpu = known.and_then(|known| setting.gpu_to_measure(known));
    let mut surveys = known.map(|known| setting.alone(known)).unwrap_or_default();
    surveys.extend(setting.together());
    let series = surveys.iter().map(|survey| survey.series(max_bytes)).sum::<usize>() + gpu.iter().len();
    let progress = Progress::new(known.is_some(), arguments.seconds, series);
    let mut surveyor = Surveyor { mpi, tuning, max_bytes, progress, profile: Profile::default() };
    gpu.map(|gpu| surveyor.time_launches(gpu)).transpose()?;
    surveys.iter().try_for_each(|survey| surveyor.run(survey))?;
    Ok(surveyor)
}
