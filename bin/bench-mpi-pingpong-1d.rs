//! Times contiguous messages between two ranks.

mod common;

use clap::Parser;
use common::floor::FloorChoice;
use common::session::{Options, Session};
use common::shape::Shape;
use std::process::ExitCode;

/// Time contiguous messages of 8 B to 64 MiB between two ranks, one way, and print CSV
///
/// In host memory the floor is the MPI library's own MPI_Send and MPI_Recv, so the difference is what a
/// preload adds to a message.
#[derive(Parser)]
#[command(name = env!("CARGO_BIN_NAME"), version)]
struct Arguments {
    #[command(flatten)]
    floor: FloorChoice,
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let shapes = [3, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26].map(|power| Shape::contiguous(1 << power));
    let arguments = Arguments::parse();
    Session::main(&arguments.options, |session, report| {
        common::pingpong::run(session, report, arguments.floor.floor, shapes)
    })
}
