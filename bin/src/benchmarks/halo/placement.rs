//! Which rank gets which part of the grid, and how much of the halo then crosses nodes.

use super::grid::{CELL, Direction};
use crate::benchmarks::session::{is_preloaded, usage};
use anyhow::{Context, Result};
use clap::ValueEnum;
use harness::mpi::Mpi;
use harness::preload;
use std::env;
use std::num::NonZeroUsize;
use std::os::unix::process::CommandExt;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Placement {
    /// Rank i has part i
    None,
    /// TEMPI_PLACEMENT_METIS
    Metis,
    /// TEMPI_PLACEMENT_KAHIP
    Kahip,
    /// TEMPI_PLACEMENT_RANDOM
    Random,
}

impl Placement {
    /// Unless this is the only `TEMPI_PLACEMENT_` knob already, starts the program again so that it is.
    pub fn set_knob(self) -> Result<()> {
        let knob = |method: &Self| format!("TEMPI_PLACEMENT_{method:?}").to_uppercase();
        let methods = Self::value_variants();
        if methods.iter().all(|method| env::var_os(knob(method)) == (*method == self).then(|| "1".into())) {
            return Ok(());
        }
        let mut again = preload::this_command()?;
        methods.iter().for_each(|method| _ = again.env_remove(knob(method)));
        Err(again.env(knob(&self), "1").exec()).context("cannot start again with the knob set")
    }

    /// This process's rank in a reordered graph. `directions` are those of the part with its own number.
    pub fn choose_part(self, mpi: &Mpi, directions: &[Direction]) -> Result<usize> {
        let anyone_lacks_it = mpi.max_count(usize::from(!is_preloaded()?))? > 0;
        usage(self == Self::None || !anyone_lacks_it, "--placement needs libtempi_rs.so to be preloaded")?;
        let sources: Vec<_> = directions.iter().map(|way| (way.from, way.cells_received())).collect();
        let destinations: Vec<_> = directions.iter().map(|way| (way.to, way.cells_sent())).collect();
        mpi.placed_rank(&sources, &destinations)
    }
}

/// Names each neighbouring part by the world rank that has it.
pub fn between_ranks(mpi: &Mpi, own_part: usize, directions: Vec<Direction>) -> Result<Vec<Direction>> {
    let mut owners = vec![0; mpi.ranks];
    mpi.gather_all(own_part)?.into_iter().enumerate().for_each(|(rank, part)| owners[part] = rank);
    let renamed = |old: Direction| Direction { to: owners[old.to], from: owners[old.from], ..old };
    Ok(directions.into_iter().map(renamed).collect())
}

/// Of one quantity, from all ranks together. Nodes are those that the library sees.
pub fn bytes_across_nodes(mpi: &Mpi, directions: &[Direction]) -> Result<u64> {
    let knob = env::var("TEMPI_RANKS_PER_NODE").ok().and_then(|text| text.trim().parse().ok());
    let hosts = mpi.gather_all([mpi.last_on_host()?, knob.map_or(mpi.ranks, NonZeroUsize::get)])?;
    let node = |rank: usize| (hosts[rank][0], rank / hosts[0][1]);
    let leaving = directions.iter().filter(|direction| node(direction.to) != node(mpi.rank));
    let own = leaving.map(Direction::cells_sent).sum::<usize>() * CELL;
    Ok(mpi.gather_all(own as u64)?.into_iter().sum())
}
