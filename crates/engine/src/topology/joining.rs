//! The first thing that the ranks do together, which is to make a communicator of our own.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use mpi::{Comm, Result, abi};

const PATIENCE: Duration = Duration::from_secs(30);

/// The world's ranks, in its order. Collective, so it waits for ever for a rank that doesn't run our code.
pub fn join() -> Result<Comm> {
    let world = abi().comm_world;
    let (joined, waiting) = mpsc::channel::<()>();
    let explain = move || {
        if waiting.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            log::warn!(
                "MPI_Init has waited {} s for the other ranks; every rank must load tempi-rs, and TEMPI_DISABLE \
                 must be set on all or on none",
                PATIENCE.as_secs()
            );
        }
    };
    let watcher = (world.size()? > 1).then(|| std::thread::Builder::new().spawn(explain));
    let comm = world.copy_unnoticed();
    drop(joined);
    if let Some(Ok(watcher)) = watcher {
        let _ = watcher.join();
    }
    let comm = comm?;
    comm.return_errors().map(|()| comm)
}
