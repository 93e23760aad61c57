//! Times strided messages between two ranks.

mod common;

use clap::{Parser, ValueEnum};
use common::catalogue::{self, KIB, MIB};
use common::floor::FloorChoice;
use common::session::{Options, Session};
use common::shape::Shape;
use std::process::ExitCode;

/// Time strided messages between two ranks, one way, and print CSV
///
/// In host memory the floor is the MPI library's own MPI_Send and MPI_Recv.
#[derive(Parser)]
#[command(name = env!("CARGO_BIN_NAME"), version)]
struct Arguments {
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
    All,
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

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let shapes = match arguments.set {
        Set::Targets => targets(),
        Set::Sweep => sweep(),
        Set::All => targets().into_iter().chain(sweep()).collect(),
    };
    Session::main(&arguments.options, |session, report| {
        common::pingpong::run(session, report, arguments.floor.floor, shapes)
    })
}
