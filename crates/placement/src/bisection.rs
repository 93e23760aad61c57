//! Halves the nodes and the graph together, again and again. Partitioners miss the sizes that they are asked
//! for, and each cut is put right before the next, so every node is filled exactly whatever its size.

use super::graph::{Graph, Parts};
use super::partitioner::Partitioner;
use super::refine::Refiner;

/// Passes of refinement for each cut, at most.
const PASSES: usize = 4;

pub fn partition(graph: &Graph, sizes: &[usize], partitioner: Partitioner) -> Parts {
    if sizes.len() < 2 {
        return vec![0; graph.len()];
    }
    let (first, second) = sizes.split_at(sizes.len() / 2);
    let size = first.iter().sum();
    // With no cut to start from, the refiner grows one side greedily.
    let sides = partitioner.bisect(graph, size).unwrap_or_else(|| vec![0; graph.len()]);
    let mut refiner = Refiner::new(graph, sides, 2);
    let _ = (0..PASSES).all(|_| refiner.trade([0, 1], size));

    let Refiner { mut parts, members, .. } = refiner;
    for (members, (sizes, offset)) in members.iter().zip([(first, 0), (second, first.len() as u32)]) {
        let inner = partition(&graph.among(members), sizes, partitioner);
        members.iter().zip(inner).for_each(|(&vertex, part)| parts[vertex as usize] = offset + part);
    }
    parts
}
