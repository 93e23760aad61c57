//! The MPI library underneath: finding it, its ABIs and quirks, and typed calls into it.
//!
//! Every call goes through one [`Table`]. Those that we make for ourselves use the `PMPI_` names, so a
//! profiler sees only what the application did. One that the application made is passed on as a [`Call`],
//! whose prototype each wrapper checks.
//!
//! Handles come only from the library or the application, and a pointer of theirs has a lifetime and a length.
//! Besides what [`address`] says of buffers, two things are taken on trust, as MPI takes them: that a copy of a handle
//! is not used once the object has been freed, and that calls overlap only as the thread level allows.

pub mod abi;
mod argument;
pub mod attribute;
pub mod batch;
pub mod brief_lock;
pub mod collective;
mod comm;
pub mod datatype;
mod entry;
mod error;
pub mod file;
mod handle;
mod handler;
mod handles;
mod library;
pub mod lock;
pub mod message;
pub mod pack;
pub mod program;
mod prototype;
pub mod quirks;
pub mod request;
mod status;
mod status_count;
mod symbols;
mod table;
#[cfg(test)]
mod tests;
pub mod topology;
mod world;
pub mod world_handler;

pub use abi::{Abi, abi, detect};
pub use argument::{Argument, FromWord, List, Out};
pub use datatype::Data;
pub use entry::{Call, Entered, Entry};
pub use error::{Class, Code, Error, Result};
pub use handle::{Address, Comm, Datatype, Info, Message, Rank, Request};
pub use handler::{Handler, forget_error_codes};
pub use handles::Handles;
pub use library::{
    GPU_SUPPORT_CUDA, gpu_query_support, has_cxx_runtime, init_at_level, is_cuda_aware, is_running,
    is_threaded, library_version, set_running, set_threaded, thread_level, was_spawned, world_is_running,
};
pub use status::{Last, Status, Statuses};
pub use table::{PMPI, Table};
pub use world::{has_world, set_has_world};
