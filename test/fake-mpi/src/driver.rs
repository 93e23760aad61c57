//! The driver calls of a CUDA-aware library, and of an application with a long kernel.

use std::ffi::c_int;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, Sender, channel};

use libloading::Library;

use crate::word::Word;

// SAFETY: the driver is loaded already.
static DRIVER: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());

/// A send's bytes. Like any CUDA-aware library, we need a current context for those in device memory.
///
/// # Safety
/// The buffer must have so many.
pub unsafe fn read(buffer: Word, count: usize) -> Vec<u8> {
    let Some(allocation) = cuda::find_allocation(buffer.0 as u64).unwrap() else {
        // SAFETY: passed on to the caller.
        return unsafe { buffer.array(count) }.to_vec();
    };
    assert!(std::env::var_os("TEMPI_CUDA_AWARE").is_some(), "the library was given device memory");
    assert!(allocation.gpu.is_current(), "the library was given device memory without its context");
    type Download = unsafe extern "C" fn(*mut u8, Word, usize) -> c_int;
    let mut bytes = vec![0; count];
    // SAFETY: this is the call's signature, and both sides have so many bytes.
    let status =
        unsafe { DRIVER.get::<Download>(b"cuMemcpyDtoH_v2").unwrap()(bytes.as_mut_ptr(), buffer, count) };
    assert_eq!(status, 0);
    bytes
}

/// Holds up the current context's default stream until it is dropped.
pub struct BusyDefaultStream {
    _end: Sender<()>,
}

impl BusyDefaultStream {
    pub fn start() -> Self {
        type HostFunction = extern "C" fn(Box<Receiver<()>>);
        type Launch = unsafe extern "C" fn(usize, HostFunction, Box<Receiver<()>>) -> c_int;
        extern "C" fn block(ended: Box<Receiver<()>>) {
            let _ = ended.recv();
        }
        let (end, ended) = channel();
        // SAFETY: this is the call's signature.
        let status = unsafe { DRIVER.get::<Launch>(b"cuLaunchHostFunc").unwrap()(0, block, Box::new(ended)) };
        assert_eq!(status, 0);
        Self { _end: end }
    }
}
