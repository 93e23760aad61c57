//! Stands for a long kernel of the application's.

use std::ffi::c_int;
use std::sync::mpsc::{Receiver, Sender, channel};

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
        // SAFETY: the driver is loaded already, and this is the call's signature.
        let status = unsafe {
            let driver = libloading::Library::new("libcuda.so.1").unwrap();
            driver.get::<Launch>(b"cuLaunchHostFunc").unwrap()(0, block, Box::new(ended))
        };
        assert_eq!(status, 0);
        Self { _end: end }
    }
}
