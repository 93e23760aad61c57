//! Finds the grid behind a stencil's graph, however its vertices are numbered. Partitioners come within tens
//! of percent of a grid's best cut, and boxes reach it. A wrong guess costs nothing: the cut is measured.

use super::graph::Graph;

/// That of a stencil of 5 × 5 × 5 points. The search takes time by the square of the degree.
const MOST_NEIGHBOURS: usize = 124;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Axis {
    pub length: usize,
    pub periodic: bool,
}

pub struct Lattice {
    pub axes: Vec<Axis>,
    /// The vertex in each cell, in row-major order.
    pub vertices: Vec<u32>,
}

impl Lattice {
    pub fn row_major(axes: &[Axis]) -> Self {
        let cells = axes.iter().map(|axis| axis.length as u32).product();
        Self {
            axes: axes.iter().filter(|axis| axis.length > 1).copied().collect(),
            vertices: (0..cells).collect(),
        }
    }

    pub fn recognise(graph: &Graph) -> Option<Self> {
        (0..graph.len()).all(|vertex| graph.span(vertex).len() <= MOST_NEIGHBOURS).then_some(())?;
        let faces = faces(graph);
        let corner = (0..faces.len()).min_by_key(|&vertex| faces.span(vertex).len())? as u32;
        let mut lattice = Self { axes: Vec::new(), vertices: vec![corner] };
        let mut ends = Vec::new();
        for &first in faces.around(corner as usize) {
            if !ends.contains(&first) {
                let (line, periodic) = line(&faces, corner, first)?;
                ends.push(*line.last()?);
                lattice.sweep(&faces, &line)?;
                lattice.axes.insert(0, Axis { length: line.len(), periodic });
            }
        }
        let mut sorted = lattice.vertices.clone();
        sorted.sort_unstable();
        sorted.into_iter().eq(0..graph.len() as u32).then_some(lattice)
    }

    /// Adds an outer axis, by dragging the cells that are known along a line that starts at the first.
    fn sweep(&mut self, faces: &Graph, line: &[u32]) -> Option<()> {
        let layer = self.vertices.len();
        (layer * line.len() <= faces.len()).then_some(())?;
        let strides = self.strides();
        for &start in &line[1..] {
            self.vertices.push(start);
            for cell in 1..layer {
                // The cell is the fourth corner of a square with the one before it on some inner axis.
                let stride = *strides.iter().find(|&&stride| cell.is_multiple_of(stride))?;
                let back = |steps: usize| self.vertices[self.vertices.len() - steps];
                let fourth =
                    shared(faces, back(stride), back(layer)).find(|&at| at != back(stride + layer))?;
                self.vertices.push(fourth);
            }
        }
        Some(())
    }

    pub fn strides(&self) -> Vec<usize> {
        let inner = |axis: usize| self.axes[axis + 1..].iter().map(|inner| inner.length).product();
        (0..self.axes.len()).map(inner).collect()
    }
}

fn shared(graph: &Graph, a: u32, b: u32) -> impl Iterator<Item = u32> {
    graph.around(a as usize).iter().copied().filter(move |vertex| graph.around(b as usize).contains(vertex))
}

/// The vertices met by going straight on, and whether they form a ring. Only a turn is part of a square.
fn line(faces: &Graph, start: u32, first: u32) -> Option<(Vec<u32>, bool)> {
    let mut line = vec![start, first];
    while line.len() <= faces.len() {
        let [.., before, last] = line[..] else { break };
        let is_straight = |&&next: &&u32| next != before && shared(faces, before, next).all(|at| at == last);
        match faces.around(last as usize).iter().find(is_straight) {
            Some(&next) if next != start => line.push(next),
            next => return Some((line, next.is_some())),
        }
    }
    None
}

/// The graph without its diagonals and long edges: those that can be made of two edges between vertices
/// that are more alike. Vertices are alike by the cosine of their neighbourhoods, and then by weight.
fn faces(graph: &Graph) -> Graph {
    let cosines = squared_cosines(graph);
    // A short axis can leave a row of vertices with the same neighbours. Any order of them will do.
    let is_earlier_twin =
        |vertex, edge: usize| cosines[edge] == 1.0 && (graph.neighbours[edge] as usize) < vertex;
    let twins: Vec<_> = (0..graph.len())
        .map(|vertex| graph.span(vertex).filter(|&edge| is_earlier_twin(vertex, edge)).count() as u8)
        .collect();
    let likeness = |from: usize, edge: usize| {
        (cosines[edge], graph.weights[edge], twins[from] == twins[graph.neighbours[edge] as usize])
    };

    let (mut faces, mut edge_to) = (Graph::empty(), vec![None; graph.len()]);
    for from in 0..graph.len() {
        graph.span(from).for_each(|edge| edge_to[graph.neighbours[edge] as usize] = Some(edge as u32));
        let is_face = |&edge: &usize| {
            let (to, own) = (graph.neighbours[edge] as usize, likeness(from, edge));
            !graph.span(to).any(|second| {
                let first = edge_to[graph.neighbours[second] as usize];
                first.is_some_and(|first| likeness(from, first as usize) > own && likeness(to, second) > own)
            })
        };
        faces.push(graph.span(from).filter(is_face).map(|edge| (graph.neighbours[edge] as usize, 1)));
        graph.edges(from).for_each(|(to, _)| edge_to[to] = None);
    }
    faces
}

/// For each edge, of the neighbourhoods of its ends, each with the vertex itself.
fn squared_cosines(graph: &Graph) -> Vec<f32> {
    let (mut cosines, mut near) = (Vec::with_capacity(graph.neighbours.len()), vec![false; graph.len()]);
    for from in 0..graph.len() {
        graph.edges(from).for_each(|(to, _)| near[to] = true);
        cosines.extend(graph.edges(from).map(|(to, _)| {
            let common = graph.around(to).iter().filter(|&&vertex| near[vertex as usize]).count() + 2;
            (common * common) as f32 / ((graph.span(from).len() + 1) * (graph.span(to).len() + 1)) as f32
        }));
        graph.edges(from).for_each(|(to, _)| near[to] = false);
    }
    cosines
}
