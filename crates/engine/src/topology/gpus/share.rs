//! This rank's share of its node's GPUs, for `tempi.h`.

use std::hash::BuildHasher;
use std::sync::OnceLock;

use rustc_hash::FxBuildHasher;

use crate::topology::World;
use cuda::Failure;
use cuda::inventory::{self, Card};
use formats::config;
use mpi::Result;

type Share = std::result::Result<Vec<usize>, Failure>;

/// The ordinals of this rank's GPUs. The first call initialises the driver, and is collective over the node.
pub fn own_share(world: &World) -> Result<&'static Share> {
    static SHARE: OnceLock<Share> = OnceLock::new();
    if let Some(share) = SHARE.get() {
        return Ok(share);
    }
    // Ranks that see the same GPUs divide them, whatever their order. One whose driver failed must still answer.
    let cards = inventory::initialise_and_list();
    let mut seen: Vec<_> = cards.iter().flatten().map(Card::identity).zip(0..).collect();
    seen.sort();
    let view = FxBuildHasher.hash_one(seen.iter().map(|(identity, _)| identity).collect::<Vec<_>>());
    let views = world.node_comm.gather_all(view)?;
    let rivals = |views: &[u64]| views.iter().filter(|&&other| other == view).count();
    let (turn, ranks) = (rivals(&views[..world.node_comm.rank()?.0 as usize]), rivals(&views));
    let ordinals = match config::get().gpu_share {
        _ if seen.is_empty() => Vec::new(),
        Some(count) => (0..seen.len().min(count.get())).collect(),
        None => seen[placement::gpus::share(turn, ranks, seen.len())]
            .iter()
            .map(|(_, ordinal)| *ordinal)
            .collect(),
    };
    Ok(SHARE.get_or_init(|| cards.map(|_| ordinals)))
}
