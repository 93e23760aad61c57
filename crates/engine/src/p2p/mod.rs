//! Sends, receives and requests.
//!
//! Every operation is posted to the library before its call returns, bursts aside, so no peer needs us to
//! advance. What is left for us is to unpack before reporting completion.

pub mod attached;
pub mod burst;
pub mod cargo;
pub mod complete;
pub mod control;
pub mod exchange;
pub mod group;
mod join;
pub mod message;
mod operation;
pub mod partitioned;
pub mod persistent;
mod poll;
pub mod probe;
mod progress;
mod recent;
mod round;
pub mod single;
mod table;
mod ticket;

pub use progress::{advance_freed, finish_freed_on, has_freed};
pub use table::is_tracking;

use crate::route::{direct, policy};
use crate::topology;
use mpi::{Comm, Result, abi};

/// Opens the direct route, if every rank of the node allows it. Collective over the world.
pub fn start() -> Result<()> {
    topology::world().map_or(Ok(()), |world| ticket::open(world.node_comm, policy::allows_direct()))
}

/// Waits until no rank can need this one for the direct route, or send to a receive that it has freed. Collective
/// over the world.
pub fn leave_world() -> Result<()> {
    burst::close_all();
    direct::close();
    let mut barrier = abi().comm_world.barrier_start()?;
    while barrier.test().is_none() {
        progress::serve_peers();
        progress::advance_freed(true);
        std::thread::yield_now();
    }
    Ok(())
}

/// Called before the application frees a communicator.
pub fn forget_comm(comm: Comm) {
    burst::close_on(comm);
    probe::forget_comm(comm);
    if is_tracking() {
        table::lock().forget_comm(comm);
    }
}

/// Called while the library still works.
pub fn prepare_to_finalise() {
    burst::stop();
    progress::advance_all_freed();
    let spare = table::lock().take_spare();
    spare.into_iter().for_each(|request| _ = request.retire());
}

/// Called once the library has let go of our staging. Returns how many operations never completed.
pub fn finalise() -> usize {
    attached::finalise();
    recent::clear();
    probe::finalise();
    let pending = table::lock().clear() + progress::clear();
    direct::finalise();
    pending
}
