//! Cuts a grid into boxes, one for each node.

use std::collections::BTreeMap;

use super::graph::{Graph, Parts};
use super::lattice::Lattice;

/// An axis, as far as cutting it goes.
struct Direction {
    length: usize,
    stride: usize,
    is_ring: bool,
    /// What a cut across it costs for each cell of its area.
    weight: f64,
}

impl Direction {
    fn coordinate(&self, cell: u32) -> usize {
        cell as usize / self.stride % self.length
    }

    /// How many planes divide it into pieces of this length.
    fn cuts(&self, side: usize) -> usize {
        self.length / side - usize::from(!self.is_ring || side == self.length)
    }
}

/// The better of equal boxes, where the sizes allow them, and slabs that end in steps.
pub fn cut(graph: &Graph, lattice: &Lattice, sizes: &[usize]) -> Parts {
    let directions = directions(graph, lattice);
    let mut stepped: Vec<u32> = (0..graph.len() as u32).collect();
    let equal = best_box(&directions, sizes).map(|sides| {
        let mut cells = stepped.clone();
        let corner = |&cell: &u32| -> usize {
            directions
                .iter()
                .zip(&sides)
                .map(|(along, side)| along.coordinate(cell) / side * along.stride)
                .sum()
        };
        cells.sort_by_cached_key(corner);
        cells
    });
    arrange(&mut stepped, &directions, sizes);

    let fill_in_order = |cells: Vec<u32>| {
        let nodes = sizes.iter().zip(0..).flat_map(|(&size, node)| std::iter::repeat_n(node, size));
        let mut parts = vec![0; cells.len()];
        cells
            .iter()
            .zip(nodes)
            .for_each(|(&cell, node)| parts[lattice.vertices[cell as usize] as usize] = node);
        parts
    };
    let both = equal.into_iter().chain([stepped]).map(fill_in_order);
    both.min_by_key(|parts| graph.crossing(parts)).unwrap_or_default()
}

fn directions(graph: &Graph, lattice: &Lattice) -> Vec<Direction> {
    let mut cells = vec![0; graph.len()];
    lattice.vertices.iter().zip(0..).for_each(|(&vertex, cell)| cells[vertex as usize] = cell);
    let axes = lattice.axes.iter().zip(lattice.strides());
    axes.map(|(axis, stride)| {
        let is_ring = axis.periodic && axis.length > 2;
        let along = Direction { length: axis.length, stride, is_ring, weight: 0.0 };
        let layers: Parts = cells.iter().map(|&cell| along.coordinate(cell) as u32).collect();
        let area = graph.len() / axis.length * along.cuts(1);
        Direction { weight: graph.crossing(&layers).max(1) as f64 / area as f64, ..along }
    })
    .collect()
}

/// The sides of the cheapest box that tiles the grid, if all nodes have its size.
fn best_box(directions: &[Direction], sizes: &[usize]) -> Option<Vec<usize>> {
    let size = Some(sizes[0]).filter(|first| sizes.iter().all(|size| size == first))?;
    // By the volume that is left for the other directions: the lowest cost so far, and its sides.
    let mut best = BTreeMap::from([(size, (0.0, Vec::new()))]);
    for along in directions {
        for (rest, (cost, sides)) in std::mem::take(&mut best) {
            for side in (1..=rest).filter(|side| rest % side == 0 && along.length % side == 0) {
                let cost = cost + along.weight * along.cuts(side) as f64 / along.length as f64;
                if best.get(&(rest / side)).is_none_or(|other| cost < other.0) {
                    best.insert(rest / side, (cost, [&sides[..], &[side]].concat()));
                }
            }
        }
    }
    best.remove(&1).map(|(_, sides)| sides)
}

/// Orders cells so that each node's follow one another, by cutting across the cheapest direction near its
/// middle, a whole number of ideal boxes from its end.
fn arrange(cells: &mut [u32], directions: &[Direction], sizes: &[usize]) {
    if sizes.len() < 2 {
        return;
    }
    let extent = |along: &Direction| {
        let coordinates = cells.iter().map(|&cell| along.coordinate(cell));
        (coordinates.clone().max().unwrap_or(0) - coordinates.min().unwrap_or(0) + 1) as f64
    };
    let mut spans: Vec<_> = directions.iter().map(|along| (along, extent(along))).collect();
    spans.retain(|span| span.1 > 1.0);
    spans.sort_by(|a, b| (a.0.weight / a.1).total_cmp(&(b.0.weight / b.1)));

    let (along, extent) = spans[0];
    let side = along.weight * ideal_scale(&spans, cells.len() as f64 / sizes.len() as f64);
    let slabs = ((extent / side.max(1.0)).round() as usize).clamp(2, sizes.len());
    let (first, second) = sizes.split_at((sizes.len() * (slabs / 2) + slabs / 2) / slabs);
    let key =
        |&cell: &u32| spans.iter().fold(0, |key, (along, _)| key * along.length + along.coordinate(cell));
    cells.sort_by_cached_key(key);
    let (low, high) = cells.split_at_mut(first.iter().sum());
    arrange(low, directions, first);
    arrange(high, directions, second);
}

/// The cheapest box has sides in proportion to the weights, as far as the extents allow. This is the factor.
fn ideal_scale(spans: &[(&Direction, f64)], volume: f64) -> f64 {
    let mut exponents = [-128.0, 128.0];
    for _ in 0..20 {
        let middle: f64 = (exponents[0] + exponents[1]) / 2.0;
        let sides = spans.iter().map(|(along, extent)| (along.weight * middle.exp2()).clamp(1.0, *extent));
        exponents[usize::from(sides.product::<f64>() >= volume)] = middle;
    }
    exponents[1].exp2()
}
