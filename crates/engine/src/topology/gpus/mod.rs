//! Which ranks use which GPUs: each rank's share of its node's, and the survey at `MPI_Finalize`.

mod census;
mod findings;
mod share;

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::World;
use census::{Cache, Census, Sighting};
use cuda::inventory;
use formats::profile;
use formats::report::format::{Finding, Node};
use mpi::Result;
pub use share::own_share;

/// The nodes and what is amiss with them, on rank 0. Collective over the world.
///
/// Unless `in_full`, only the nodes that deserve a warning are heard, so a healthy job sends rank 0 nothing.
pub fn survey(world: &World, in_full: bool) -> Result<(Vec<Node>, Vec<Finding>)> {
    let own = serde_json::to_vec(&sightings()).unwrap_or_default();
    let of_node = world.node_comm.gather_bytes(&own)?;
    let mut census = None;
    if !of_node.is_empty() {
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        let seen = of_node.iter().map(|bytes| serde_json::from_slice(bytes).unwrap_or_default());
        let ranks = world.node.iter().map(|rank| rank.0 as u32);
        let taken = Census { cache: in_full.then(cache), ..Census::take(host, ranks.zip(seen)) };
        census = (in_full || taken.shares_while_idle()).then(|| serde_json::to_vec(&taken).ok()).flatten();
    }
    let of_job = world.comm.gather_bytes(&census.unwrap_or_default())?;
    let nodes: Vec<Census> = of_job.iter().filter_map(|bytes| serde_json::from_slice(bytes).ok()).collect();
    let findings = findings::find(&nodes);
    Ok((nodes.into_iter().map(|census| census.node).collect(), findings))
}

/// A rank that never initialised the driver has seen nothing.
fn sightings() -> Vec<Sighting> {
    let cards = if cuda::is_initialised() { inventory::cards().unwrap_or_default() } else { Vec::new() };
    cards.into_iter().map(|card| Sighting { used: cuda::was_used(card.device), card }).collect()
}

fn cache() -> Cache {
    let contents = profile::read(&profile::path()).ok().flatten();
    Cache {
        folder: profile::folder().display().to_string(),
        digest: contents.map(|bytes| FxBuildHasher.hash_one(bytes)),
    }
}
