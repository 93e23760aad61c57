//! Times `MPI_Pack` and `MPI_Unpack` beside a floor for each shape.

use crate::benchmarks::catalogue;
use crate::benchmarks::probe::BlockCost;
use crate::benchmarks::report::{Case, Report};
use crate::benchmarks::session::{Options, Session};
use anyhow::Result;
use clap::{Args, ValueEnum};
use harness::buffer::{Buffer, Output, payload};
use harness::floor::{self, Direction, Job};
use harness::mpi::Entry;
use harness::shape::Shape;
use harness::timer::Contender;
use std::process::ExitCode;
use std::slice;

/// Time MPI_Pack and MPI_Unpack beside a kernel or loop written for each shape, and print CSV
#[derive(Args)]
pub struct Arguments {
    /// Which shapes to time
    #[arg(long, default_value = "targets")]
    set: Set,
    /// Chooses the shapes of the random set
    #[arg(long, default_value_t = 3)]
    seed: u64,
    /// Print a row for every variant of a floor, not only the fastest
    #[arg(long)]
    all_floors: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum Set {
    /// The shapes that the speed targets are stated for
    Targets,
    /// Other faces, odd sizes, more transposes, tiny and large shapes
    Others,
    All,
    /// Vectors, boxes, lists and transposes of seeded random sizes, from 64 bytes up
    Random,
}

pub fn main(arguments: Arguments) -> ExitCode {
    Session::main(&arguments.options, |session, report| {
        let shapes = match arguments.set {
            Set::Targets => catalogue::targets(),
            Set::Others => catalogue::others(),
            Set::Random => catalogue::random(arguments.seed),
            Set::All => catalogue::targets().into_iter().chain(catalogue::others()).collect(),
        };
        let bench =
            Bench { session, cost: BlockCost::of_packing(session)?, all_floors: arguments.all_floors };
        for shape in shapes.iter().filter(|shape| session.selects(&shape.name, shape.bytes())) {
            bench.pack(report, shape)?;
            bench.unpack(report, shape)?;
        }
        Ok(())
    })
}

struct Bench<'a> {
    session: &'a Session,
    cost: BlockCost,
    all_floors: bool,
}

impl Bench<'_> {
    fn pack(&self, report: &mut Report, shape: &Shape) -> Result<()> {
        let (memory, seed) = (self.session.memory(), self.session.mpi.rank);
        let (source, output) =
            (shape.source(memory, seed)?, Output::blank(memory, payload(shape.bytes(), seed))?);
        let job = Job { scattered: &source, packed: &output.buffer, direction: Direction::Pack };
        self.time(report, shape, job, slice::from_ref(&output))
    }

    fn unpack(&self, report: &mut Report, shape: &Shape) -> Result<()> {
        let (memory, seed) = (self.session.memory(), self.session.mpi.rank);
        let (source, output) =
            (Buffer::holding(memory, &payload(shape.bytes(), seed))?, shape.destination(memory, seed)?);
        let job = Job { scattered: &output.buffer, packed: &source, direction: Direction::Unpack };
        self.time(report, shape, job, slice::from_ref(&output))
    }

    fn time(&self, report: &mut Report, shape: &Shape, job: Job, outputs: &[Output]) -> Result<()> {
        let mpi = &self.session.mpi;
        let (message, packed) = (shape.message(mpi, job.scattered)?, job.packed.at(0));
        let (operation, direction) =
            (if job.direction == Direction::Pack { "pack" } else { "unpack" }, job.direction);
        let message = &message;
        let through = |name, entry| {
            Contender::new(name, outputs, move || match direction {
                Direction::Pack => mpi.pack(entry, message, packed),
                Direction::Unpack => mpi.unpack(entry, packed, message),
            })
        };
        let subject = through("MPI", Entry::Application);
        let mut floors = floor::variants(self.session.device(), shape, job)?;
        if !self.all_floors {
            floors = vec![floor::fastest(floors)?];
        }
        let library = self.session.device().is_none().then(|| through("library", Entry::Library));
        let floors = floors.into_iter().map(|floor| Contender { outputs, ..floor }).chain(library).collect();
        let blocks = shape.count_blocks();
        let case = Case { name: &shape.name, operation, bytes: shape.bytes(), blocks, divisor: 1 };
        report.time(&case, (!self.cost.is_hopeless(blocks)).then_some(subject), floors)
    }
}
