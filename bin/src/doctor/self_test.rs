//! The MPI library, the profile, and an exchange through the preloaded library.

use super::check::Check;
use crate::benchmarks::session;
use crate::child;
use anyhow::{Result, bail, ensure};
use cuda::owned::Gpu;
use formats::config;
use formats::profile;
use harness::buffer::Memory;
use harness::launcher;
use harness::mpi::{Exchange, Mpi, Threads, Transfer};
use harness::shape::Shape;
use mpi::abi::Family;
use std::ffi::OsString;
use std::path::PathBuf;

pub const SUBJECT: &str = "self-test";
const MEASURE: &str = "mpirun -n 2 measure-system";

pub(super) fn send(preload: Vec<(&str, OsString)>, mpi_library: Option<PathBuf>) -> Vec<Check> {
    let (mut checks, outcome) = child::send::<Check>(&["self-test"], |command| {
        command.envs(preload).env_remove("TEMPI_DISABLE").env_remove("TEMPI_REPORT");
        command.envs(mpi_library.map(|file| ("TEMPI_MPI_LIBRARY", file)));
    });
    checks.extend(outcome.err().map(|error| {
        if checks.is_empty() {
            let fix = "load your MPI's module, or name its libmpi in TEMPI_MPI_LIBRARY; \
                       if it starts only under its launcher, run `mpirun -n 2 tempi doctor`";
            return Check::problem("MPI", error, fix);
        }
        let fix = "unset the TEMPI_ knobs and LD_PRELOAD, and mend any other problem listed; \
                   if it still fails, don't use tempi-rs here, and report this output";
        Check::problem(SUBJECT, error, fix)
    }));
    checks
}

/// In the child process.
pub fn run() -> Result<()> {
    // CUDA-aware libraries look for a context in MPI_Init, and all leave threads behind.
    let gpu = Gpu::open(launcher::local_rank()).ok();
    let mpi = Box::leak(Box::new(Mpi::init(Threads::Single)?));
    let version = mpi.version()?;
    let abi = match mpi.family() {
        Family::OpenMpi => "Open MPI's ABI",
        Family::Mpich => "MPICH's ABI",
        Family::Standard => "the standard ABI",
    };
    Check::fine("MPI", format!("{version}, with {abi}, from {}", mpi.library_path.display())).reply();
    judge_awareness(mpi.cuda_aware).reply();
    judge_profile(&version).reply();

    ensure!(session::is_preloaded()?, "the loader did not preload the library");
    // Ranks on nodes with no GPU must still take their turn.
    for memory in [Memory::Host, gpu.as_ref().map_or(Memory::Host, Memory::Device)] {
        pass_round(mpi, memory)?;
    }
    mpi.finalize()?;
    let kinds = if gpu.is_some() { "host and device" } else { "host" };
    let ranks = if mpi.ranks == 1 { "1 rank".into() } else { format!("{} ranks", mpi.ranks) };
    Check::fine(SUBJECT, format!("strided messages in {kinds} memory arrived intact, on {ranks}")).reply();
    Ok(())
}

/// Each rank sends to the next, and receives the same bytes in another shape.
fn pass_round(mpi: &Mpi, memory: Memory) -> Result<()> {
    let (sent, received) = (Shape::vector(64 << 10, 8, 24), Shape::vector(64 << 10, 32, 48));
    let [next, before] = [1, mpi.ranks - 1].map(|step| (mpi.rank + step) % mpi.ranks);
    let (source, output) = (sent.source(memory, mpi.rank)?, received.destination(memory, before)?);
    let exchange = Exchange {
        receives: vec![Transfer { message: received.message(mpi, &output.buffer)?, peer: before, tag: 0 }],
        sends: vec![Transfer { message: sent.message(mpi, &source)?, peer: next, tag: 0 }],
    };
    mpi.requests(exchange).run(|| Ok(()))?;
    if let Some(mistake) = output.find_mistake()? {
        bail!("a message arrived with wrong bytes: {mistake}");
    }
    Ok(())
}

fn judge_awareness(claimed: bool) -> Check {
    const SUBJECT: &str = "CUDA-aware";
    match (claimed, config::get().cuda_aware) {
        (_, Some(told)) if told != claimed => {
            let text = format!(
                "the MPI says {}, and TEMPI_CUDA_AWARE overrules it",
                if claimed { "yes" } else { "no" }
            );
            Check::note(SUBJECT, text, "unset it, unless you know that the MPI is wrong")
        }
        (true, _) => Check::fine(SUBJECT, "yes"),
        (false, _) => Check::fine(SUBJECT, "no, so device memory goes between nodes through the host"),
    }
}

fn judge_profile(mpi_version: &str) -> Check {
    let (path, here) = (profile::path(), profile::Machine::here(cuda::inventory::model(), Some(mpi_version)));
    let file = path.display();
    match profile::load(&path, &here) {
        Ok(Some(found)) => match found.other_mpi(&here) {
            Some(other) => {
                let text = format!("{file} was measured with {other}, so only its GPU figures are used");
                Check::note("profile", text, MEASURE)
            }
            None => Check::fine("profile", file),
        },
        Ok(None) => {
            Check::note("profile", format!("there is no {file}, so built-in costs are used"), MEASURE)
        }
        Err(problem) => Check::problem("profile", format!("{file} {problem}"), MEASURE),
    }
}
