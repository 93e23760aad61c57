//! Reorders the ranks of a new topology so that those that talk most share a node (MPI 4.1, section 8.5).
//!
//! The library first makes the communicator in the original order. So it judges the arguments itself, before
//! we add any call that others must join, and we read back a graph that it has assembled. Rank 0 plans, and
//! the library makes the topology again on the ranks in their new order.

mod decision;

use std::ffi::c_int;

use crate::topology::{self, Communicator};
use decision::Move;
use formats::config::Placement;
use mpi::topology::Edges;
use mpi::{Comm, Rank, Result, abi};

/// How to make the same topology on another communicator.
pub enum Recipe<'a> {
    /// Every rank has described all of it, so the call can be repeated.
    Whole(&'a dyn Fn(Comm) -> Result<Comm>),
    /// Each vertex's lists have to follow it to its new process.
    Distributed,
}

/// The same on all ranks of the world.
#[inline]
pub fn is_on() -> bool {
    topology::world().is_some_and(|world| world.placement != Placement::None)
}

/// Returns the communicator for the application, which is `made` or takes its place. Collective over `made`,
/// whatever `reorder` is: libraries put up with ranks that differ on it.
pub fn reorder(call: &str, parent: Comm, made: Comm, reorder: bool, recipe: &Recipe) -> Result<Comm> {
    let Some(world) = topology::world().filter(|_| !made.is_null()) else { return Ok(made) };
    if !is_within_world(parent)? || !made.all(reorder)? {
        return Ok(made);
    }
    let edges = made.edges(made.rank()?)?.unwrap_or_default();
    let Some(own) = decision::decide(call, world, made, &edges)? else { return Ok(made) };

    // The application has what it asked for already, so running out of communicators is no error of its call.
    let placed = made.derive_quietly(|| {
        let placed = remake(made, edges, own, recipe).ok();
        if made.all(placed.is_some()).unwrap_or(false) {
            return placed;
        }
        let _ = placed.map(Comm::free);
        None
    })?;
    match placed {
        Some(placed) => return made.free().map(|()| placed),
        None if made.rank()? == Rank(0) => {
            log::warn!("{call}: the MPI library could not make a reordered communicator; keeping the order");
        }
        None => {}
    }
    Ok(made)
}

/// Processes of another world may have other knobs, or not be running our code at all.
fn is_within_world(comm: Comm) -> Result<bool> {
    if !mpi::has_world() {
        return Ok(false);
    }
    if comm == abi().comm_world || Communicator::of(comm)?.identity.is_some() {
        return Ok(true);
    }
    let ranks: Vec<_> = (0..comm.size()? as c_int).map(Rank).collect();
    Ok(comm.translate(&ranks, abi().comm_world)?.iter().all(Option::is_some))
}

fn remake(made: Comm, edges: Edges, own: Move, recipe: &Recipe) -> Result<Comm> {
    let reordered = made.split(0, own.new_rank)?;
    let placed = match recipe {
        Recipe::Whole(repeat) => repeat(reordered),
        Recipe::Distributed => {
            hand_over(made, edges, own).and_then(|edges| reordered.with_edges(&edges, made))
        }
    };
    reordered.free().and(placed)
}

/// Gives this process's edges to its heir, and returns those of its new rank.
fn hand_over(made: Comm, edges: Edges, own: Move) -> Result<Edges> {
    let pass = |list: &[c_int]| made.pass_list(list, Rank(own.heir), Rank(own.new_rank));
    let pass_ranks = |ranks: &[Rank]| -> Result<Vec<Rank>> {
        Ok(pass(&ranks.iter().map(|rank| rank.0).collect::<Vec<_>>())?.into_iter().map(Rank).collect())
    };
    let (sources, destinations) = (pass_ranks(&edges.sources)?, pass_ranks(&edges.destinations)?);
    let weighted = pass(&[edges.weights.is_some().into()])? == [1];
    let [inward, outward] = edges.weights.unwrap_or_default();
    let weights = [pass(&inward)?, pass(&outward)?];
    Ok(Edges { sources, destinations, weights: weighted.then_some(weights), axes: Vec::new() })
}
