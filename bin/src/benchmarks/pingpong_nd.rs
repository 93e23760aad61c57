//! Times strided messages between two ranks.

use crate::benchmarks::catalogue::{self, KIB, MIB};
use crate::benchmarks::session::{Options, Session};
use crate::console::complain;
use clap::{Args, ValueEnum};
use harness::floor::FloorChoice;
use harness::mpi::tuning::Tuning;
use harness::shape::Shape;
use std::process::ExitCode;

/// Time strided messages between two ranks, one way, and print CSV
///
/// In host memory the floor is the MPI library's own MPI_Send and MPI_Recv.
#[derive(Args)]
pub struct Arguments {
    /// Which shapes to time
    #[arg(long, default_value = "all")]
    set: Set,
    #[command(flatten)]
    floor: FloorChoice,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum Set {
    /// The shapes that the speed targets are stated for
    Targets,
    /// Three sizes in blocks of three lengths
    Sweep,
    /// Both of those
    All,
    /// The automatic choice against each route forced, and the time that choosing takes. It preloads the
    /// library itself
    Routes,
}

fn targets() -> Vec<Shape> {
    vec![
        Shape::vector(KIB, 8, 512),
        Shape::vector(MIB, 8, 512),
        Shape::vector(MIB, 128, 512),
        Shape::vector(64 * MIB, 256, 512),
        catalogue::face('x'),
    ]
}

fn sweep() -> Vec<Shape> {
    let of_size = |bytes| [4, 64, 1024].map(|block| Shape::vector(bytes, block, 4 * block as isize));
    [16 * KIB, 256 * KIB, 4 * MIB].into_iter().flat_map(of_size).collect()
}

/// Sizes and blocks that lie between those of `measure-system`, so that the model has to interpolate.
fn between_measurements() -> Vec<Shape> {
    let of_size =
        |bytes| [3, 8, 24, 96, 384, 1536].map(|block| Shape::vector(bytes, block, 3 * block as isize));
    let sizes = [3584, 20 * KIB, 112 * KIB, 640 * KIB, 7 * MIB, 20 * MIB];
    sizes.into_iter().flat_map(of_size).chain(sizes.map(Shape::contiguous)).collect()
}

fn compare_routes(options: &Options) -> ExitCode {
    let Ok(tuning) = Tuning::preload().inspect_err(|error| complain(error)) else { return ExitCode::FAILURE };
    Session::main(options, |session, report| {
        crate::benchmarks::pingpong::routes::run(session, report, tuning, between_measurements())
    })
}

pub fn main(arguments: Arguments) -> ExitCode {
    let shapes = match arguments.set {
        Set::Targets => targets(),
        Set::Sweep => sweep(),
        Set::All => targets().into_iter().chain(sweep()).collect(),
        Set::Routes => return compare_routes(&arguments.options),
    };
    Session::main(&arguments.options, |session, report| {
        crate::benchmarks::pingpong::run(session, report, arguments.floor.floor, shapes)
    })
}
