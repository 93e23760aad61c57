//! Decides which process takes which vertex of a graph. It knows nothing of MPI.
#![deny(unsafe_code)]

mod bisection;
mod boxes;
pub mod gpus;
mod graph;
#[allow(unsafe_code, reason = "it calls C")]
mod kahip;
mod lattice;
#[allow(unsafe_code, reason = "it calls C")]
mod partitioner;
mod refine;
pub mod stencil;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use graph::Graph;
use graph::Parts;
pub use kahip::Kahip;
pub use lattice::Axis;
use lattice::Lattice;
pub use partitioner::Partitioner;

pub enum Method<'a> {
    /// For a grid whose vertices are numbered in row-major order.
    Boxes(Vec<Axis>),
    /// For any graph. One that is a grid in disguise is also cut into boxes, and the better result is kept.
    Partition(Partitioner<'a>),
    /// Shuffles, the same way in every run.
    Random,
}

pub struct Plan {
    /// For each vertex, the process that takes it.
    pub processes: Vec<u32>,
    /// The weight that crosses nodes while process i has vertex i.
    pub crossing_before: i64,
    pub crossing: i64,
}

/// `nodes` has a number for each process, the same for those that share a node.
pub fn plan(graph: &Graph, nodes: &[i32], method: &Method) -> Plan {
    let residents = residents(nodes);
    let sizes: Vec<_> = residents.iter().map(Vec::len).collect();
    let mut original = vec![0; nodes.len()];
    for (node, processes) in residents.iter().enumerate() {
        processes.iter().for_each(|&process| original[process as usize] = node as u32);
    }
    let crossing_before = graph.crossing(&original);
    let in_boxes = |lattice: Lattice| refine::refined(graph, boxes::cut(graph, &lattice, &sizes));

    let mut processes: Vec<_> = (0..nodes.len() as u32).collect();
    let candidates = match method {
        Method::Random => {
            fastrand::Rng::with_seed(0).shuffle(&mut processes);
            Vec::new()
        }
        _ if crossing_before == 0 || sizes.len() == nodes.len() => Vec::new(),
        Method::Boxes(axes) => vec![in_boxes(Lattice::row_major(axes))],
        Method::Partition(partitioner) => {
            let partitioned = refine::refined(graph, bisection::partition(graph, &sizes, *partitioner));
            Lattice::recognise(graph).map(in_boxes).into_iter().chain([partitioned]).collect()
        }
    };
    if let Some(best) = candidates.into_iter().min_by_key(|parts| graph.crossing(parts)) {
        let best = if graph.crossing(&best) < crossing_before {
            best
        } else {
            refine::refined(graph, original.clone())
        };
        let mut vacancies: Vec<_> = residents.into_iter().map(Vec::into_iter).collect();
        processes = best.iter().filter_map(|&node| vacancies[node as usize].next()).collect();
    }
    let parts: Parts = processes.iter().map(|&process| original[process as usize]).collect();
    Plan { crossing_before, crossing: graph.crossing(&parts), processes }
}

/// The processes of each node, ascending.
fn residents(nodes: &[i32]) -> Vec<Vec<u32>> {
    let mut by_node = BTreeMap::<i32, Vec<u32>>::new();
    nodes.iter().zip(0..).for_each(|(node, process)| by_node.entry(*node).or_default().push(process));
    by_node.into_values().collect()
}
