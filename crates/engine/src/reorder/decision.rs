//! Gathers a topology on its rank 0, plans there, and tells each process its move.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use crate::topology::World;
use formats::config::{self, Placement};
use mpi::topology::Edges;
use mpi::{Comm, Rank, Result};
use placement::{self, Axis, Graph, Kahip, Method, Partitioner};

/// A million ranks with 26 neighbours each have fewer.
const MOST_EDGES: i64 = 1 << 25;
/// In place of every move, when no process is to move.
const STAY: [c_int; 2] = [-1; 2];

/// What one process is to do.
#[derive(Clone, Copy)]
pub struct Move {
    pub new_rank: c_int,
    /// The process that takes over this one's old rank.
    pub heir: c_int,
}

static KAHIP: LazyLock<Option<Kahip>> = LazyLock::new(|| {
    let missing = |error: &_| log::warn!("cannot load KaHIP ({error}); using METIS. See TEMPI_KAHIP_LIBRARY");
    Kahip::load(&config::get().kahip_library).inspect_err(missing).ok()
});

/// `None`, on every rank, if the order is to stay. Collective.
pub fn decide(call: &str, world: &World, comm: Comm, edges: &Edges) -> Result<Option<Move>> {
    let summaries = comm.gather([world.node[0].0, edges.destinations.len() as c_int])?;
    let (nodes, degrees): (Vec<_>, Vec<_>) = summaries.into_iter().map(<(c_int, c_int)>::from).unzip();
    let is_planner = comm.rank()? == Rank(0);
    let count: i64 = degrees.iter().copied().map(i64::from).sum();
    if !comm.all(count <= MOST_EDGES)? {
        if is_planner {
            log::warn!(
                "{call}: {count} edges are more than the {MOST_EDGES} that are placed; keeping the order"
            );
        }
        return Ok(None);
    }
    // What a vertex receives, another sends.
    let destinations: Vec<_> = edges.destinations.iter().map(|rank| rank.0).collect();
    let weights = edges.weights.as_ref().map_or_else(|| vec![1; destinations.len()], |both| both[1].clone());
    let (destinations, weights) =
        (comm.gather_lists(&destinations, &degrees)?, comm.gather_lists(&weights, &degrees)?);

    let plan = || {
        let sources =
            degrees.iter().zip(0..).flat_map(|(&degree, rank)| std::iter::repeat_n(rank, degree as usize));
        let all = sources.zip(&destinations).zip(&weights).map(|((from, &to), &weight)| (from, to, weight));
        moves(call, &Graph::new(nodes.len(), all), &nodes, world.placement, edges)
    };
    // The others are waiting, so even a panic has to end in an answer.
    let moves = is_planner.then(|| catch_unwind(AssertUnwindSafe(plan)).ok()).flatten().flatten();
    let own = comm.scatter_pairs(&moves.unwrap_or_else(|| vec![STAY; nodes.len()]))?;
    Ok((own != STAY).then_some(Move { new_rank: own[0], heir: own[1] }))
}

/// Each process's new rank and heir, unless none moves.
fn moves(
    call: &str,
    graph: &Graph,
    nodes: &[c_int],
    placement: Placement,
    edges: &Edges,
) -> Option<Vec<[c_int; 2]>> {
    let kahip = if placement == Placement::Kahip { KAHIP.as_ref() } else { None };
    let axes = edges.axes.iter().map(|axis| Axis { length: axis.length as usize, periodic: axis.periodic });
    let (method, how) = match kahip {
        _ if placement == Placement::Random => (Method::Random, "at random"),
        _ if !edges.axes.is_empty() => (Method::Boxes(axes.collect()), "in boxes"),
        Some(kahip) => (Method::Partition(Partitioner::Kahip(kahip)), "with KaHIP"),
        None => (Method::Partition(Partitioner::Metis), "with METIS"),
    };
    let plan = placement::plan(graph, nodes, &method);
    log::info!(
        "{call}: placed {} ranks {how}; weight across nodes went from {} to {}",
        nodes.len(),
        plan.crossing_before,
        plan.crossing
    );
    let mut moves = vec![STAY; nodes.len()];
    for (vertex, &process) in plan.processes.iter().enumerate() {
        moves[process as usize][0] = vertex as c_int;
        moves[vertex][1] = process as c_int;
    }
    (!plan.processes.is_sorted()).then_some(moves)
}
