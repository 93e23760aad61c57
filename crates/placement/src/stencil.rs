//! Stencils' graphs with shuffled vertices, for the planner's tests and its benchmark.

use super::graph::Graph;
use super::lattice::Axis;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// 5 or 7 points.
    Faces,
    /// 9 or 27 points, with equal weights.
    Corners,
    /// 9 or 27 points, weighted as a halo is: a face 16 times an edge, and an edge 16 times a corner.
    Halo,
}

#[derive(Clone, Debug)]
pub struct Stencil {
    pub axes: Vec<Axis>,
    pub reach: Reach,
}

impl Stencil {
    pub fn new(lengths: &[usize], periodic: bool, reach: Reach) -> Self {
        Self { axes: lengths.iter().map(|&length| Axis { length, periodic }).collect(), reach }
    }

    pub fn cells(&self) -> usize {
        self.axes.iter().map(|axis| axis.length).product()
    }

    /// `(from, to, weight)`, between cells in row-major order.
    pub fn edges(&self) -> Vec<(i32, i32, i32)> {
        let dimensions = self.axes.len() as u32;
        let edge = |from: usize, direction: usize| {
            let (mut to, mut stride, mut moves) = (0, 1, 0);
            for (axis, power) in self.axes.iter().rev().zip(0..) {
                let step = direction / 3usize.pow(power) % 3;
                let place = from / stride % axis.length + axis.length + step - 1;
                (axis.periodic || place / axis.length == 1).then_some(())?;
                to += place % axis.length * stride;
                (stride, moves) = (stride * axis.length, moves + u32::from(step != 1));
            }
            let weight = if self.reach == Reach::Halo { 16i32.pow(dimensions - moves) } else { 1 };
            let reached = moves == 1 || (moves > 1 && self.reach != Reach::Faces);
            reached.then_some((from as i32, to as i32, weight))
        };
        let around = |from| (0..3usize.pow(dimensions)).filter_map(move |direction| edge(from, direction));
        (0..self.cells()).flat_map(around).collect()
    }

    /// The same edges, with the vertices numbered at random.
    pub fn shuffled_edges(&self) -> Vec<(i32, i32, i32)> {
        let mut names: Vec<_> = (0..self.cells() as i32).collect();
        fastrand::Rng::with_seed(7).shuffle(&mut names);
        self.edges()
            .into_iter()
            .map(|(from, to, weight)| (names[from as usize], names[to as usize], weight))
            .collect()
    }

    /// The least crossing weight of any tiling by equal boxes of this volume, found by trying them all.
    pub fn best_boxes(&self, volume: usize) -> Option<i64> {
        let mut shapes = vec![Vec::new()];
        for axis in &self.axes {
            let sides = || (1..=volume).filter(|side| axis.length % side == 0);
            shapes = shapes
                .iter()
                .flat_map(|shape| sides().map(move |side| [shape, &[side][..]].concat()))
                .collect();
        }
        shapes.retain(|shape| shape.iter().product::<usize>() == volume);
        let graph = Graph::new(self.cells(), self.edges().into_iter());
        let box_of = |shape: &[usize], cell: usize| {
            let (mut number, mut stride) = (0, 1);
            for (axis, side) in self.axes.iter().zip(shape).rev() {
                number += cell / stride % axis.length / side * stride;
                stride *= axis.length;
            }
            number as u32
        };
        let crossing = |shape: &Vec<usize>| {
            graph.crossing(&(0..self.cells()).map(|cell| box_of(shape, cell)).collect::<Vec<_>>())
        };
        shapes.iter().map(crossing).min()
    }
}
