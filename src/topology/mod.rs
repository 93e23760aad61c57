//! Which ranks share this node.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use crate::mpi::attribute::Attribute;
use crate::mpi::{Comm, Rank, Result, abi};

const HOST_NAME_BYTES: usize = 64;

pub struct Node {
    /// The world ranks on this node, ascending.
    pub ranks: Vec<Rank>,
    pub world_size: usize,
}

/// The peers of one communicator that are on this node.
pub struct Neighbours {
    /// Each one's index in [`Node::ranks`].
    places: FxHashMap<Rank, usize>,
    peers: usize,
}

static NODE: OnceLock<Node> = OnceLock::new();
static NEIGHBOURS: Attribute<Comm, Neighbours> = Attribute::new();

/// Collective over the world.
pub fn discover() -> Result<()> {
    let world = abi().comm_world;
    let comm = world.split_by_node()?;
    let members: Vec<_> = (0..comm.size()? as i32).map(Rank).collect();
    let ranks: Vec<_> = comm.translate(&members, world)?.into_iter().flatten().collect();
    comm.free()?;

    // Rank 0 may be the only one asked for the map, so all ranks always send their part.
    let mut name = [0u8; HOST_NAME_BYTES];
    name.iter_mut().zip(gethostname::gethostname().as_encoded_bytes()).for_each(|(to, from)| *to = *from);
    let (leaders, names) = (world.gather(ranks[0].0)?, world.gather(name)?);
    if log::log_enabled!(log::Level::Info) {
        describe(&leaders, &names).for_each(|line| log::info!("{line}"));
    }
    let _ = NODE.set(Node { ranks, world_size: world.size()? });
    Ok(())
}

/// One line a node, from each rank's host name and the lowest rank of its node.
fn describe(leaders: &[i32], names: &[[u8; HOST_NAME_BYTES]]) -> impl Iterator<Item = String> {
    let mut nodes = BTreeMap::<i32, Vec<(usize, usize)>>::new();
    for (rank, leader) in leaders.iter().enumerate() {
        let runs = nodes.entry(*leader).or_default();
        match runs.last_mut() {
            Some((_, last)) if *last + 1 == rank => *last = rank,
            _ => runs.push((rank, rank)),
        }
    }
    nodes.into_iter().enumerate().map(|(index, (leader, runs))| {
        let show = |&(first, last): &(usize, usize)| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        let ranks = runs.iter().map(show).collect::<Vec<_>>().join(",");
        let name = String::from_utf8_lossy(&names[leader as usize]);
        format!("node {index} ({}): ranks {ranks}", name.trim_end_matches('\0'))
    })
}

impl Neighbours {
    /// Found once for each communicator. A program that has only sessions knows of no neighbours.
    pub fn of(comm: Comm) -> Result<Arc<Self>> {
        if let Some(known) = NEIGHBOURS.get(comm)? {
            return Ok(known);
        }
        let found = NODE.get().map(|node| abi().comm_world.translate(&node.ranks, comm)).transpose()?;
        let places = found.into_iter().flatten().enumerate().filter_map(|(place, rank)| Some((rank?, place)));
        NEIGHBOURS.set(comm, Arc::new(Self { places: places.collect(), peers: comm.peers()? }))
    }

    /// For `MPI_ANY_SOURCE`, whether every peer is on this node.
    pub fn includes(&self, peer: Rank) -> bool {
        if peer.0 == abi().any_source {
            self.places.len() == self.peers
        } else {
            self.places.contains_key(&peer)
        }
    }
}

pub fn finalise() {
    NEIGHBOURS.forget_key();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_map_lists_runs_of_ranks() {
        let names = b"aabab".map(|letter| std::array::from_fn(|index| if index == 0 { letter } else { 0 }));
        let lines: Vec<_> = describe(&[0, 0, 2, 0, 2], &names).collect();
        assert_eq!(lines, ["node 0 (a): ranks 0-1,3", "node 1 (b): ranks 2,4"]);
    }
}
