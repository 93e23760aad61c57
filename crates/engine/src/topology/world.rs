//! What the ranks of the world learn as MPI starts.

use std::sync::OnceLock;

use formats::config::{Alltoallv, Placement};
use mpi::{Comm, Rank};

pub struct World {
    /// The world's ranks, for our own traffic. Like `node_comm`, it returns its errors.
    pub comm: Comm,
    /// The world ranks on this node, ascending. `TEMPI_RANKS_PER_NODE` may make a node less than a host.
    pub node: Vec<Rank>,
    /// Of those ranks, in that order.
    pub node_comm: Comm,
    /// For each world rank, the lowest world rank of its node.
    pub leaders: Vec<i32>,
    /// Every rank has a CUDA driver, so none is idle and we may add collective calls of our own.
    pub all_active: bool,
    /// Rank 0's choice.
    pub alltoallv: Alltoallv,
    /// Rank 0's choice.
    pub placement: Placement,
}

pub(super) static WORLD: OnceLock<World> = OnceLock::new();

/// `None` in a program that has only sessions.
#[inline]
pub fn world() -> Option<&'static World> {
    WORLD.get()
}
