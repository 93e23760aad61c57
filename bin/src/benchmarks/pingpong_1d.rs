//! Times contiguous messages between two ranks.

use crate::benchmarks::session::{Options, Session};
use clap::Args;
use harness::floor::FloorChoice;
use harness::shape::Shape;
use std::process::ExitCode;

/// Time contiguous messages of 8 B to 64 MiB between two ranks, one way, and print CSV
///
/// In host memory the floor is the MPI library's own MPI_Send and MPI_Recv, so the difference is what a
/// preload adds to a message.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    floor: FloorChoice,
    #[command(flatten)]
    options: Options,
}

pub fn main(arguments: Arguments) -> ExitCode {
    let shapes = [3, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26].map(|power| Shape::contiguous(1 << power));
    Session::main(&arguments.options, |session, report| {
        crate::benchmarks::pingpong::run(session, report, arguments.floor.floor, shapes)
    })
}
