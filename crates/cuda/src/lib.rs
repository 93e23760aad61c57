//! The CUDA side: what kind of memory a pointer is, staging slabs, and running batches of copies.
//!
//! In the library only `inventory` initialises the driver, when `tempi.h` asks, and a context is touched only after the
//! application has shown us memory that belongs to it. [`address`] says what is taken on trust.

mod attributes;
mod context;
mod driver;
mod error;
mod gpu;
pub mod inventory;
mod ipc;
mod lane;
mod launch;
mod loaded;
pub mod owned;
mod pointer;
mod queue;
mod ranges;
mod slab;
mod stream;
mod tables;
#[cfg(test)]
mod tests;

pub use attributes::is_initialised;
pub use context::{GpuId, was_used};
pub use driver::{DevicePointer, Failure};
pub use error::{Error, Result};
pub use gpu::Gpu;
pub use ipc::Import;
pub use launch::Launch;
pub use loaded::{has_driver, spawn};
pub use pointer::{Allocation, find_allocation, release_all};
pub use queue::{Fence, Queue};
pub use slab::Lease;
pub use stream::{Marker, Order};
