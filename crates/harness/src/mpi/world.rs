//! Loading, starting and ending the MPI library.

use crate::launcher;
use anyhow::{Context, Result, ensure};
use mpi::abi::{Abi, Family};
use mpi::program::{APPLICATION, LIBRARY};
use mpi::{Rank, Table};
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub struct Mpi {
    pub rank: usize,
    pub ranks: usize,
    pub library_path: PathBuf,
    /// Whether the library says that it takes device pointers, whatever is preloaded.
    pub cuda_aware: bool,
    /// How long `MPI_Init` took on this rank.
    pub init_time: Duration,
    pub(super) abi: &'static Abi,
}

/// Which definition of a call to use.
#[derive(Clone, Copy)]
pub enum Entry {
    /// The one that an application gets: a preload's, if there is one.
    Application,
    /// The MPI library's own.
    Library,
}

impl Entry {
    #[inline]
    pub(super) fn calls(self) -> &'static Table {
        match self {
            Self::Application => &APPLICATION,
            Self::Library => &LIBRARY,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Threads {
    Single,
    Multiple,
}

impl Mpi {
    pub fn init(threads: Threads) -> Result<Self> {
        let library_path = launcher::load_mpi()?;
        let abi =
            mpi::detect().with_context(|| format!("{} has no ABI that we know", library_path.display()))?;
        let start = Instant::now();
        match threads {
            Threads::Single => APPLICATION.init()?,
            Threads::Multiple => {
                let provided = APPLICATION.init_thread(abi.thread_multiple)?;
                ensure!(provided == abi.thread_multiple, "this MPI does not provide MPI_THREAD_MULTIPLE");
            }
        }
        let (init_time, mut rank, mut ranks) = (start.elapsed(), Rank(0), 0);
        APPLICATION.Comm_rank(abi.comm_world, &mut rank)?;
        APPLICATION.Comm_size(abi.comm_world, &mut ranks)?;
        let (rank, ranks, cuda_aware) = (rank.0 as usize, ranks as usize, LIBRARY.is_cuda_aware());
        Ok(Self { rank, ranks, library_path, cuda_aware, init_time, abi })
    }

    /// Such as `Open MPI v4.1.4`.
    pub fn version(&self) -> Result<String> {
        Ok(formats::profile::machine::mpi_name(&LIBRARY.library_version()?))
    }

    pub fn family(&self) -> Family {
        self.abi.family
    }

    pub fn finalize(&self) -> Result<()> {
        Ok(APPLICATION.Finalize()?)
    }

    pub fn abort(&self) -> Result<()> {
        // MPICH's launcher drops what it has yet to read of our output, which says why.
        std::thread::sleep(std::time::Duration::from_millis(200));
        Ok(APPLICATION.Abort(self.abi.comm_world, 1)?)
    }
}
