//! One rank's part of a periodic grid: its cells, its neighbours and the regions that they exchange.

use crate::benchmarks::session::usage;
use anyhow::Result;
use harness::buffer::{Memory, Output, UNWRITTEN};
use harness::datatype::Axis;
use std::array;
use std::ops::Range;

pub use harness::floor::fused::CELL;

/// Along z, y and x: the last axis is the contiguous one.
pub type Triple = [usize; 3];

/// What travels one way: every rank sends a region in that direction and gets one from the opposite.
#[derive(Clone)]
pub struct Direction {
    pub step: [isize; 3],
    pub to: usize,
    pub from: usize,
    pub interior: Vec<Axis>,
    pub ghosts: Vec<Axis>,
    /// What fills the ghosts, in the array of `from`.
    pub source: Vec<Axis>,
}

impl Direction {
    /// `None` unless it lies along `axis`. The later axes have had their phases, so their ghosts go too.
    pub fn in_phase(&self, axis: usize) -> Option<Self> {
        let mut wider =
            (0..3).all(|other| (self.step[other] != 0) == (other == axis)).then(|| self.clone())?;
        for region in [&mut wider.interior, &mut wider.ghosts, &mut wider.source] {
            region[axis + 1..].iter_mut().for_each(|later| later.part = 0..later.size);
        }
        Some(wider)
    }

    pub fn cells_sent(&self) -> usize {
        self.interior.iter().map(|axis| axis.part.len()).product()
    }

    pub fn cells_received(&self) -> usize {
        self.ghosts.iter().map(|axis| axis.part.len()).product()
    }
}

pub struct Grid {
    global: Triple,
    /// How many ranks lie along each axis.
    parts: Triple,
    /// Which of those parts this rank has.
    position: Triple,
    radius: usize,
}

impl Grid {
    /// `size` is that of the whole grid, or with `per_rank` that of each rank's part.
    pub fn new(size: Triple, per_rank: bool, radius: usize, rank: usize, ranks: usize) -> Result<Self> {
        let parts = split(size, ranks);
        let global = array::from_fn(|axis| if per_rank { size[axis] * parts[axis] } else { size[axis] });
        let thinnest = (0..3).map(|axis| global[axis] / parts[axis]).min().unwrap_or(0);
        usage(
            thinnest >= radius,
            format!(
                "some rank's part would be {thinnest} cells thick, which is less than the radius of {radius}"
            ),
        )?;
        let cells: usize = (0..3).map(|axis| global[axis].div_ceil(parts[axis]) + 2 * radius).product();
        usage(u32::try_from(cells).is_ok(), format!("{cells} cells are too many for one rank"))?;
        Ok(Self { global, parts, position: position(rank, parts), radius })
    }

    /// This rank's array, ghosts included.
    fn padded(&self) -> Triple {
        array::from_fn(|axis| self.owned(axis).len() + 2 * self.radius)
    }

    pub fn directions(&self) -> Vec<Direction> {
        let steps = (0..27).map(|index| [index / 9 - 1, index / 3 % 3 - 1, index % 3 - 1]);
        steps.filter(|step| *step != [0; 3]).map(|step| self.direction(step)).collect()
    }

    /// The cells that this rank owns.
    pub fn interior(&self) -> Vec<Axis> {
        self.regions([0; 3]).0
    }

    pub fn fields<'a>(&self, memory: Memory<'a>, quantities: usize) -> Result<Vec<Output<'a>>> {
        let contents = (0..quantities).map(|quantity| self.field(quantity));
        contents.map(|(before, after)| Output::updated(memory, before, after)).collect()
    }

    /// A quantity's array before the exchange, with blank ghosts, and after it.
    fn field(&self, quantity: usize) -> (Vec<u8>, Vec<u8>) {
        let [zs, ys, xs] = [0, 1, 2].map(|axis| self.cells(axis));
        let bytes = self.padded().iter().product::<usize>() * CELL;
        let (mut before, mut after) = (Vec::with_capacity(bytes), Vec::with_capacity(bytes));
        for &(z, owns_z) in &zs {
            for &(y, owns_y) in &ys {
                let row = ((quantity * self.global[0] + z) * self.global[1] + y) * self.global[2];
                for &(x, owns_x) in &xs {
                    let value = cell_value(row + x);
                    before.extend(if owns_z && owns_y && owns_x { value } else { [UNWRITTEN; CELL] });
                    after.extend(value);
                }
            }
        }
        (before, after)
    }

    fn owned(&self, axis: usize) -> Range<usize> {
        let edge = |part| part * self.global[axis] / self.parts[axis];
        edge(self.position[axis])..edge(self.position[axis] + 1)
    }

    /// The global coordinate of each cell along an axis of the array, and whether this rank owns it.
    fn cells(&self, axis: usize) -> Vec<(usize, bool)> {
        let (owned, period) = (self.owned(axis), self.global[axis]);
        let interior = self.radius..self.radius + owned.len();
        let cell = |index| ((owned.start + period + index - self.radius) % period, interior.contains(&index));
        (0..self.padded()[axis]).map(cell).collect()
    }

    fn direction(&self, step: [isize; 3]) -> Direction {
        let ((interior, ghosts), from) = (self.regions(step), self.neighbour(step.map(|step| -step)));
        let (source, _) = Self { position: position(from, self.parts), ..*self }.regions(step);
        Direction { step, to: self.neighbour(step), from, interior, ghosts, source }
    }

    /// What is sent along `step`, and the ghosts that are filled from behind.
    fn regions(&self, step: [isize; 3]) -> (Vec<Axis>, Vec<Axis>) {
        let radius = self.radius;
        let regions = self.padded().into_iter().zip(step).map(|(size, step)| {
            let end = size - radius;
            let (interior, ghosts) = match step {
                -1 => (radius..2 * radius, end..size),
                0 => (radius..end, radius..end),
                _ => (end - radius..end, 0..radius),
            };
            (Axis { size, part: interior }, Axis { size, part: ghosts })
        });
        regions.unzip()
    }

    fn neighbour(&self, step: [isize; 3]) -> usize {
        (0..3).fold(0, |rank, axis| {
            let parts = self.parts[axis];
            rank * parts + (self.position[axis] + parts).wrapping_add_signed(step[axis]) % parts
        })
    }
}

fn position(rank: usize, parts: Triple) -> Triple {
    [rank / (parts[1] * parts[2]), rank / parts[2] % parts[1], rank % parts[2]]
}

/// Each prime factor of `ranks`, largest first, cuts whichever axis is then the longest.
fn split(size: Triple, ranks: usize) -> Triple {
    let (mut factors, mut rest) = (vec![], ranks);
    while let Some(factor) = (2..=rest).find(|&factor| rest.is_multiple_of(factor)) {
        factors.push(factor);
        rest /= factor;
    }
    let mut parts = [1; 3];
    for factor in factors.into_iter().rev() {
        let longest = (0..3).rev().max_by_key(|&axis| size[axis] / parts[axis]).unwrap_or(0);
        parts[longest] *= factor;
    }
    parts
}

/// Scrambles a cell's number into bytes that are never zero or blank.
fn cell_value(cell: usize) -> [u8; CELL] {
    ((cell as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 0x8080_8080_8080_8080).to_le_bytes()
}
