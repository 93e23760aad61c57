//! Fills rival tables a size at a time, so that a machine whose speed drifts favours none of them.

use super::progress::Progress;
use super::sampler::{Sampled, Sampler, clocked};
use crate::benchmarks::pingpong;
use anyhow::{Context, Result};
use cuda::owned::Gpu;
use formats::profile::Profile;
use formats::profile::format::{Grid, curve_bytes, grid_bytes, octave_bytes};
use harness::buffer::{Buffer, Memory};
use harness::floor::{self, Direction};
use harness::mpi::tuning::{Tuning, Way};
use harness::mpi::{Entry, Mpi};
use harness::shape::Shape;
use std::time::Instant;

#[derive(Clone, Copy)]
pub enum Axes {
    /// 1 B to 8 MiB, contiguous.
    Sizes,
    /// 64 B to 4 MiB, in blocks of 1 to 256 B.
    DeviceBlocks,
    /// 64 B to 16 MiB, in blocks of 1 B to 4 KiB.
    HostBlocks,
    /// 96 B to 24 MiB, in the same blocks.
    HostOctaves,
}

impl Axes {
    /// The shapes of each size. There are always some of the first.
    fn rows(self, max_bytes: u64) -> Vec<Vec<Shape>> {
        let (rows, size): (_, fn(usize) -> u64) = match self {
            Self::Sizes => (24, curve_bytes),
            Self::DeviceBlocks => (9, grid_bytes),
            Self::HostBlocks => (10, grid_bytes),
            Self::HostOctaves => (19, octave_bytes),
        };
        let sizes = (0..rows).map(size).take_while(|bytes| *bytes <= max_bytes.max(size(0)));
        sizes.map(|bytes| self.row(bytes as usize)).collect()
    }

    fn row(self, bytes: usize) -> Vec<Shape> {
        // A single block would be contiguous, and take another path.
        let blocks = |columns| (0..columns).map(move |column| (bytes / 2).min(1 << column));
        match self {
            Self::Sizes => vec![Shape::contiguous(bytes)],
            Self::DeviceBlocks => blocks(9).map(|block| Shape::vector(bytes, block, 512)).collect(),
            Self::HostBlocks | Self::HostOctaves => {
                blocks(13).map(|block| Shape::vector(bytes, block, 4 * block as isize)).collect()
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Work {
    /// One side's part of a message.
    Carry(Way, Direction),
    /// `MPI_Pack` and then `MPI_Unpack`.
    Packing(Way),
    Pingpong(Entry, Way),
}

type Destination = Box<dyn Fn(&mut Profile, Grid)>;

pub struct Survey<'a> {
    title: &'static str,
    axes: Axes,
    memory: Memory<'a>,
    rivals: Vec<(Work, Destination)>,
}

impl<'a> Survey<'a> {
    pub fn new(title: &'static str, axes: Axes, memory: Memory<'a>) -> Self {
        Self { title, axes, memory, rivals: Vec::new() }
    }

    pub fn with(mut self, work: Work, store: impl Fn(&mut Profile, Grid) + 'static) -> Self {
        self.rivals.push((work, Box::new(store)));
        self
    }

    /// How many times it measures.
    pub fn series(&self, max_bytes: u64) -> usize {
        self.axes.rows(max_bytes).iter().map(Vec::len).sum::<usize>() * self.rivals.len()
    }
}

pub struct Surveyor<'a> {
    pub mpi: &'a Mpi,
    pub tuning: Tuning,
    pub max_bytes: u64,
    pub progress: Progress,
    pub profile: Profile,
}

impl Surveyor<'_> {
    /// Stops at the size for which time or memory runs out. The model extrapolates from there.
    pub fn run(&mut self, survey: &Survey) -> Result<()> {
        let allowance = self.progress.begin(survey.title, survey.series(self.max_bytes));
        let paired = matches!(survey.rivals[0].0, Work::Pingpong(..));
        let sampler = Sampler { pair: paired.then_some(self.mpi), budget: allowance.for_each_series };
        let mut tables = vec![Grid::new(); survey.rivals.len()];
        // For each byte, what the last size took at the least.
        let mut pace = 0.0;
        for shapes in survey.axes.rows(self.max_bytes) {
            let (start, bytes) = (Instant::now(), shapes[0].bytes());
            if sampler.agree(allowance.covers(pace * bytes as f64).into())? == 0 && pace > 0.0 {
                self.progress.note(format_args!("out of time: stopping below {}", Progress::size(bytes)));
                break;
            }
            let buffer = Buffer::blank(survey.memory, shapes.iter().map(Shape::span).max().unwrap_or(bytes));
            let lacking = u8::from(buffer.is_err());
            if sampler.pair.map_or(Ok(vec![lacking]), |mpi| mpi.gather_all(lacking))?.contains(&1)
                && pace > 0.0
            {
                self.progress.note(format_args!("out of memory: stopping below {}", Progress::size(bytes)));
                break;
            }
            let (buffer, mut optional) = (buffer?, 0.0);
            tables.iter_mut().for_each(|table| table.push(Vec::new()));
            for shape in &shapes {
                for ((work, _), table) in survey.rivals.iter().zip(&mut tables) {
                    let sampled = self.time(sampler, *work, survey, shape, &buffer);
                    let sampled = sampled.with_context(|| format!("{}, at {}", survey.title, shape.name))?;
                    self.progress.count(bytes, sampled.time.iid);
                    optional += sampled.optional;
                    table.last_mut().expect("pushed above").push(sampled.time);
                }
            }
            pace = (start.elapsed().as_secs_f64() - optional).max(1e-9) / bytes as f64;
        }
        survey.rivals.iter().zip(tables).for_each(|((_, store), table)| store(&mut self.profile, table));
        self.tuning.force(Way::Auto)
    }

    fn time(
        &self,
        sampler: Sampler,
        work: Work,
        survey: &Survey,
        shape: &Shape,
        buffer: &Buffer,
    ) -> Result<Sampled> {
        let (mpi, tuning, message) = (self.mpi, self.tuning, &shape.message(self.mpi, buffer)?);
        // The library decodes a type in host memory only once it has been used enough.
        let lazy = matches!(survey.axes, Axes::HostBlocks | Axes::HostOctaves);
        let warm_ups = if lazy { 1 + (512 << 10) / (shape.bytes() + (4 << 10)) } else { 3 };
        match work {
            Work::Carry(way, direction) => {
                sampler.sample(warm_ups, clocked(1, || tuning.carry(message, way, direction)))
            }
            Work::Packing(way) => {
                let (packed, entry) = (Buffer::blank(survey.memory, shape.bytes())?, Entry::Application);
                tuning.force(way)?;
                let both = || {
                    mpi.pack(entry, message, packed.at(0))
                        .and_then(|()| mpi.unpack(entry, packed.at(0), message))
                };
                sampler.sample(warm_ups, clocked(1, both))
            }
            Work::Pingpong(entry, way) => {
                tuning.force(way)?;
                sampler
                    .sample(warm_ups, clocked(2, || pingpong::there_and_back(mpi, entry, message, message)))
            }
        }
    }

    /// The launch call alone, of a kernel that has no work.
    pub fn time_launches(&mut self, gpu: &Gpu) -> Result<()> {
        let allowance = self.progress.begin("kernel launches", 1);
        let mut launch = clocked(1, floor::empty_launch(gpu)?);
        let sampler = Sampler { pair: None, budget: allowance.for_each_series };
        let sampled = sampler.sample(3, |calls| {
            (0..calls).map(|_| launch(1).and_then(|seconds| Ok(gpu.wait().map(|()| seconds)?))).sum()
        })?;
        self.progress.count(0, sampled.time.iid);
        self.profile.kernel_launch = sampled.time.time;
        Ok(())
    }
}
