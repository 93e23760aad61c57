//! An undirected graph with positive weights, and no loops or repeated edges.

use std::ops::Range;

/// For each vertex, its node.
pub type Parts = Vec<u32>;

/// A graph as METIS and KaHIP take it.
pub struct Arrays {
    pub starts: Vec<i32>,
    pub neighbours: Vec<i32>,
    pub weights: Vec<i32>,
}

#[derive(Default)]
pub struct Graph {
    /// Where each vertex's edges begin, and where the last one's end.
    pub(super) starts: Vec<usize>,
    pub(super) neighbours: Vec<u32>,
    pub(super) weights: Vec<i64>,
}

impl Graph {
    /// Sums the weights of all `(from, to, weight)` between two vertices, in both directions. An edge that
    /// can't cross nodes is dropped: a loop, one that names no vertex, or one with no weight.
    pub fn new(vertices: usize, edges: impl Iterator<Item = (i32, i32, i32)> + Clone) -> Self {
        let exists = |vertex: i32| (vertex as usize) < vertices;
        let edges =
            edges.filter(|&(from, to, weight)| exists(from) && exists(to) && from != to && weight > 0);
        let both_ways = edges.flat_map(|(from, to, weight)| [(from, to, weight), (to, from, weight)]);
        let mut degrees = vec![0; vertices];
        both_ways.clone().for_each(|(from, ..)| degrees[from as usize] += 1);
        let mut lists: Vec<Vec<(i32, i32)>> = degrees.into_iter().map(Vec::with_capacity).collect();
        both_ways.for_each(|(from, to, weight)| lists[from as usize].push((to, weight)));

        let mut graph = Self::empty();
        for mut list in lists {
            list.sort_unstable();
            let total = |same: &[(i32, i32)]| same.iter().map(|edge| i64::from(edge.1)).sum();
            graph.push(list.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0 as usize, total(same))));
        }
        graph
    }

    pub(super) fn empty() -> Self {
        Self { starts: vec![0], ..Self::default() }
    }

    /// Adds a vertex. The caller sees to it that each edge is added from both ends.
    pub(super) fn push(&mut self, edges: impl Iterator<Item = (usize, i64)>) {
        for (to, weight) in edges {
            self.neighbours.push(to as u32);
            self.weights.push(weight);
        }
        self.starts.push(self.neighbours.len());
    }

    pub(super) fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// Where a vertex's edges are in `neighbours` and `weights`.
    pub(super) fn span(&self, vertex: usize) -> Range<usize> {
        self.starts[vertex]..self.starts[vertex + 1]
    }

    pub(super) fn around(&self, vertex: usize) -> &[u32] {
        &self.neighbours[self.span(vertex)]
    }

    pub(super) fn edges(&self, vertex: usize) -> impl Iterator<Item = (usize, i64)> {
        let weights = &self.weights[self.span(vertex)];
        self.around(vertex).iter().zip(weights).map(|(&to, &weight)| (to as usize, weight))
    }

    /// The weight of the edges between different parts.
    pub fn crossing(&self, parts: &[u32]) -> i64 {
        let leaving = |from| self.edges(from).filter(move |edge| parts[edge.0] != parts[from]);
        (0..self.len()).flat_map(leaving).map(|edge| edge.1).sum::<i64>() / 2
    }

    /// The graph among some of the vertices, which are numbered anew in the order given.
    pub(super) fn among(&self, vertices: &[u32]) -> Self {
        let (mut numbers, mut graph) = (vec![None; self.len()], Self::empty());
        vertices.iter().zip(0u32..).for_each(|(&vertex, number)| numbers[vertex as usize] = Some(number));
        for &vertex in vertices {
            let edges = self.edges(vertex as usize);
            graph.push(edges.filter_map(|(to, weight)| Some((numbers[to]? as usize, weight))));
        }
        graph
    }
}
