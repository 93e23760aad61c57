//! A GPU as an application uses it, for the programs and for tests. Unlike the rest of the crate, this initialises
//! the driver and makes a context current. The library never calls it, so it loads on a driver without these calls.

mod gpu;
mod kernel;
mod memory;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub(crate) use gpu::ApplicationCalls;
pub use gpu::{Error, Gpu};
pub use kernel::{Kernel, Ptx, THREADS};
pub use memory::{DeviceMemory, IpcHandle, PinnedMemory};
