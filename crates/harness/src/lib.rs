//! MPI and a GPU as an application uses them, for the programs in `bin/`: buffers that check their bounds, calls
//! on those buffers, and the hand-written loops and kernels that the benchmarks compare the library with.
//!
//! It holds all the `unsafe` that the programs need. Like the library, it takes on trust that a buffer outlasts the
//! requests and kernels that use it, and is not both sides of one copy. The library does not link it.

pub mod buffer;
pub mod datatype;
pub mod floor;
pub mod ipc;
pub mod launcher;
pub mod local;
pub mod mpi;
pub mod paced;
pub mod preload;
pub mod shape;
pub mod timer;
