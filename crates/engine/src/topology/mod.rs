//! What we know about the job's ranks: who shares a node, and what they have agreed on.

mod communicator;
pub mod gpus;
mod joining;
mod map;
mod world;

pub use communicator::{Communicator, adopt, expect_thread_ranks, free, may_be_of_threads, unseen};
use world::WORLD;
pub use world::{World, world};

use formats::config::{self, Alltoallv, Placement};
use mpi::{Comm, Rank, Result};

/// Collective over the world.
pub fn discover() -> Result<&'static World> {
    let (comm, config) = (joining::join()?, config::get());
    let [alltoallv, placement, ranks_per_node] = settle(
        comm,
        [
            ("TEMPI_*ALLTOALLV*", config.alltoallv as usize),
            ("TEMPI_PLACEMENT_*", config.placement as usize),
            ("TEMPI_RANKS_PER_NODE", config.ranks_per_node.map_or(0, usize::from)),
        ],
    )?;
    let node_comm = split_into_nodes(comm, ranks_per_node)?;
    let members: Vec<_> = (0..node_comm.size()? as i32).map(Rank).collect();
    let node: Vec<_> = node_comm.translate(&members, comm)?.into_iter().flatten().collect();

    let (alltoallv, placement) = (Alltoallv::ALL[alltoallv].1, Placement::ALL[placement].1);
    let (leaders, all_active) = (comm.gather_all(node[0].0)?, comm.all(cuda::has_driver())?);
    map::show(comm, &leaders)?;
    let world =
        WORLD.get_or_init(|| World { comm, node, node_comm, leaders, all_active, alltoallv, placement });
    if world.all_active {
        communicator::adopt_predefined()?;
    }
    Ok(world)
}

/// Rank 0's values of the knobs that all ranks must agree on.
fn settle(comm: Comm, knobs: [(&str, usize); 3]) -> Result<[usize; 3]> {
    let settled = comm.broadcast(knobs.map(|knob| knob.1))?;
    let differing = knobs.iter().zip(settled).filter(|(knob, value)| knob.1 != *value);
    let names: Vec<_> = differing.map(|((name, _), _)| *name).collect();
    if comm.is_first_where(!names.is_empty())? {
        log::warn!(
            "the {} knobs differ from rank 0's, here and perhaps on later ranks; using rank 0's",
            names.join(" and ")
        );
    }
    Ok(settled)
}

/// Unless `ranks_per_node` is 0, each host is divided further, at its multiples.
fn split_into_nodes(world: Comm, ranks_per_node: usize) -> Result<Comm> {
    let host = world.split_by_node()?;
    let Some(block) = (world.rank()?.0 as usize).checked_div(ranks_per_node) else { return Ok(host) };
    let node = host.split(block as i32, 0)?;
    host.free().map(|()| node)
}

pub fn finalise() {
    communicator::finalise();
}
