//! The MPI library underneath: finding it, its ABI, and typed calls into it.
//!
//! Calls here take [`Address`]es and handles on trust, as MPI does. Each comes from the application's own
//! arguments, or from staging that its owner keeps alive until the library is done with it. Calls that we
//! make for ourselves use the `PMPI_` names, so a profiler sees only what the application did.

pub mod abi;
pub mod attribute;
pub mod collective;
pub mod comm;
pub mod datatype;
mod entry;
mod error;
pub mod file;
pub mod message;
pub mod request;
pub mod shield;
mod status;
mod symbols;
#[cfg(test)]
mod tests;
pub mod topology;

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use abi::{Abi, Comm, Datatype, Info, Message, Request};
pub use datatype::Data;
pub use entry::{Argument, Call, Entry, Out};
pub use error::{Class, Code, Error, Handler, Result, forget_error_codes};
pub use status::{Status, Statuses};

/// A buffer argument: host or device memory, or a constant such as `MPI_BOTTOM`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Address(pub u64);

/// A rank in some communicator, or a constant such as `MPI_ANY_SOURCE`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Rank(pub c_int);

static ABI: OnceLock<Abi> = OnceLock::new();

/// The library's ABI, if one is loaded and we know it.
pub fn detect() -> Option<&'static Abi> {
    ABI.get().or_else(|| {
        // SAFETY: `symbols::data` is a plain lookup.
        let abi = unsafe { Abi::detect(symbols::data) }?;
        Some(ABI.get_or_init(|| abi))
    })
}

/// For code that runs only after [`detect`] has succeeded, which is everything below the exports.
#[inline]
pub fn abi() -> &'static Abi {
    ABI.get().expect("exports check the ABI first")
}

static FINALISING: AtomicBool = AtomicBool::new(false);

/// Whether our own handles may still be freed. Once the library finalises, it disposes of them itself.
pub fn is_running() -> bool {
    !FINALISING.load(Relaxed)
}

pub fn set_running(running: bool) {
    FINALISING.store(!running, Relaxed);
}

/// MPICH's `MPIX_GPU_SUPPORT_CUDA`.
pub const GPU_SUPPORT_CUDA: c_int = 0;

/// Whether the library says that it takes CUDA device pointers.
pub fn is_cuda_aware() -> bool {
    // MPICH's MPIX_Query_cuda_support calls the other by name, and would get our answer.
    match symbols::next(c"MPIX_Query_cuda_support").filter(|_| !pmpi!(GPU_query_support).exists()) {
        // SAFETY: Open MPI declares it so.
        Some(address) => unsafe { std::mem::transmute::<usize, extern "C" fn() -> c_int>(address)() != 0 },
        None => gpu_query_support(GPU_SUPPORT_CUDA) == Ok(true),
    }
}

/// The library's answer to `MPIX_GPU_query_support`. One that lacks the call supports nothing.
pub fn gpu_query_support(kind: c_int) -> std::result::Result<bool, Code> {
    let mut supported: c_int = 0;
    match pmpi!(GPU_query_support(kind, &mut supported)) {
        Err(Error::Raised(code)) => Err(code),
        _ => Ok(supported != 0),
    }
}

pub fn has_cxx_runtime() -> bool {
    symbols::data(c"__cxa_throw").is_some()
}

pub fn thread_level() -> Result<c_int> {
    let mut level = 0;
    pmpi!(Query_thread(&mut level))?;
    Ok(level)
}

/// The first line of the library's description of itself.
pub fn library_version() -> Result<String> {
    // The largest `MPI_MAX_LIBRARY_VERSION_STRING` of the three ABIs.
    let (mut text, mut length) = (vec![0u8; 8192], 0 as c_int);
    pmpi!(Get_library_version(&mut text[..], &mut length))?;
    let line = text.split(|byte| matches!(byte, 0 | b'\n')).next().unwrap_or_default();
    Ok(String::from_utf8_lossy(line).split_whitespace().collect::<Vec<_>>().join(" "))
}

pub fn was_spawned() -> Result<bool> {
    let mut parent = Comm::default();
    pmpi!(Comm_get_parent(&mut parent)).map(|()| !parent.is_null())
}

/// Whether it is of the MPICH family, and from before MPI 4.1.
pub fn is_older_mpich() -> bool {
    abi().family == abi::Family::Mpich && !pmpi!(Request_get_status_any).exists()
}
