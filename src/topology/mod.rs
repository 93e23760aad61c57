//! What we know about the job's ranks: who shares a node, and what they have agreed on.
#![forbid(unsafe_code)]

mod communicator;
mod map;

use std::sync::OnceLock;

pub use communicator::{Communicator, adopt, free, unseen};

use crate::config::{self, Alltoallv};
use crate::gpu;
use crate::mpi::{Comm, Rank, Result, abi};

pub struct World {
    /// The world ranks on this node, ascending.
    pub node: Vec<Rank>,
    /// Of those ranks, in that order.
    pub node_comm: Comm,
    /// Every rank has a CUDA driver, so none is idle and we may add collective calls of our own.
    pub all_active: bool,
    /// Rank 0's choice.
    pub alltoallv: Alltoallv,
}

static WORLD: OnceLock<World> = OnceLock::new();

/// `None` in a program that has only sessions.
#[inline]
pub fn world() -> Option<&'static World> {
    WORLD.get()
}

/// Collective over the world.
pub fn discover() -> Result<()> {
    let comm = abi().comm_world;
    let node_comm = comm.split_by_node()?;
    let members: Vec<_> = (0..node_comm.size()? as i32).map(Rank).collect();
    let node: Vec<_> = node_comm.translate(&members, comm)?.into_iter().flatten().collect();

    map::show(node[0])?;

    let alltoallv = Alltoallv::ALL[comm.broadcast(config::get().alltoallv as usize)?].1;
    if alltoallv != config::get().alltoallv {
        log::warn!("the TEMPI_*ALLTOALLV* knobs differ from rank 0's; using rank 0's");
    }
    let world = World { node, node_comm, all_active: comm.all(gpu::has_driver())?, alltoallv };
    if WORLD.get_or_init(|| world).all_active {
        communicator::adopt_predefined()?;
    }
    Ok(())
}

pub fn finalise() {
    communicator::finalise();
}
