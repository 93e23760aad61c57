//! One node's GPUs and their users, put together from what each of its ranks saw.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use cuda::inventory::Card;
use formats::report::format::{Node, NodeGpu};

/// A GPU that a rank can see.
#[derive(Serialize, Deserialize)]
pub struct Sighting {
    pub card: Card,
    /// The rank passed its memory to MPI.
    pub used: bool,
}

/// The cache folder, as one node sees it.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Cache {
    pub folder: String,
    /// Of `perf.json`, if it can be read.
    pub digest: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Census {
    /// Its GPUs are in the order of their PCI addresses.
    pub node: Node,
    /// Indices into the node's GPUs.
    pub idle: Vec<usize>,
    pub cache: Option<Cache>,
}

impl Census {
    /// The ranks are world ranks, ascending.
    pub fn take(host: String, ranks: impl Iterator<Item = (u32, Vec<Sighting>)>) -> Self {
        let ranks: Vec<_> = ranks.collect();
        let mut gpus = BTreeMap::new();
        for (rank, sightings) in &ranks {
            // A rank that stages by hand shows us no memory, and then its contexts tell where it works.
            let showed_none = sightings.iter().all(|sighting| !sighting.used);
            for Sighting { card, used } in sightings {
                let (gpu, busy) = gpus.entry(card.identity()).or_insert_with(|| (unused(card), false));
                gpu.ranks.extend(used.then_some(*rank));
                gpu.mps &= card.mps;
                *busy |= *used || (showed_none && card.has_context);
            }
        }
        let (gpus, busy): (Vec<_>, Vec<_>) = gpus.into_values().unzip();
        let idle = (0..gpus.len()).filter(|&index| !busy[index]).collect();
        Self {
            node: Node { host, ranks: ranks.iter().map(|rank| rank.0).collect(), gpus },
            idle,
            cache: None,
        }
    }

    pub fn shares_while_idle(&self) -> bool {
        !self.idle.is_empty() && self.node.gpus.iter().any(|gpu| gpu.ranks.len() > 1)
    }
}

fn unused(card: &Card) -> NodeGpu {
    let Card { name, uuid, pci_address, mps, .. } = card.clone();
    NodeGpu { name, uuid, pci_address, mps, ranks: Vec::new() }
}
