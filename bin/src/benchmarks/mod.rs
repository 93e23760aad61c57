//! The `bench-*` programs, and the options and output that they share.

pub mod alltoall;
pub mod collectives;
pub mod halo;
pub mod overheads;
pub mod pack;
pub mod pingpong_1d;
pub mod pingpong_nd;
pub mod placement;
pub mod session;

mod catalogue;
pub mod pingpong;
mod probe;
mod report;
