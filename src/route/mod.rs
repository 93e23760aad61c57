//! How one buffer's bytes travel between the application's memory and the library.
#![forbid(unsafe_code)]

mod buffer;
mod carry;
pub mod direct;
mod mirror;
mod model;
pub mod pack;
mod parcel;
pub mod policy;
mod staging;

pub use buffer::{Buffer, Survey};
pub use carry::{Direction, Leg, Legs, carry};
pub use mirror::Mirror;
pub use parcel::{Parcel, Trip};
pub use staging::{Staging, host_memory};

use crate::gpu;
use crate::mpi::{Class, Error};
use crate::report::Counter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// A kernel reads or writes pinned host memory.
    OneShot,
    /// A kernel works on the device, and a copy engine crosses to or from the host.
    Staged,
    /// The library gets device memory.
    Device,
    /// The receiver reads the sender's memory.
    Direct,
}

impl Route {
    pub fn count(self) {
        match self {
            Self::OneShot => Counter::OneShot,
            Self::Staged => Counter::Staged,
            Self::Device => Counter::Device,
            Self::Direct => Counter::Direct,
        }
        .add();
    }
}

impl From<gpu::Error> for Error {
    fn from(error: gpu::Error) -> Self {
        Self::new(if error.is_out_of_memory() { Class::NoMemory } else { Class::Other }, error)
    }
}
