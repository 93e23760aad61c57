//! Sends, receives and requests.
//!
//! Every operation is posted to the library before its call returns, bursts aside, so no peer needs us to
//! advance. What is left for us is to unpack before reporting completion.
#![forbid(unsafe_code)]

pub mod attached;
pub mod burst;
pub mod cargo;
pub mod complete;
pub mod control;
pub mod exchange;
pub mod group;
pub mod message;
mod operation;
pub mod partitioned;
pub mod persistent;
pub mod probe;
mod progress;
mod table;

pub use progress::advance_freed;
pub use table::is_tracking;

use crate::mpi::Comm;

/// Called before the application frees a communicator.
pub fn forget_comm(comm: Comm) {
    burst::close_all();
    probe::forget_comm(comm);
    if is_tracking() {
        table::lock().forget_comm(comm);
    }
}

/// Called while the library still works. Attribute callbacks may yet make calls inside `MPI_Finalize`.
pub fn prepare_to_finalise() {
    burst::stop();
    progress::advance_all_freed();
    let spare = table::lock().take_spare();
    spare.into_iter().for_each(|request| _ = request.retire());
}

/// Called once the library has let go of our staging. Returns how many operations never completed.
pub fn finalise() -> usize {
    attached::finalise();
    probe::finalise();
    table::lock().clear() + progress::clear()
}
