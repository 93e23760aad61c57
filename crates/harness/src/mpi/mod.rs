//! Calls into whichever MPI the launcher belongs to, on `MPI_COMM_WORLD`.
//!
//! The `mpi` crate takes addresses on trust. Every one passed from here has been checked against its buffer.

mod collective;
mod count;
pub mod family;
mod p2p;
mod requests;
pub mod tuning;
mod types;
mod world;

pub use p2p::{Exchange, Transfer};
pub use requests::Completion;
pub use types::Message;
pub use world::{Entry, Mpi, Threads};
