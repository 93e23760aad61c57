//! The driver that the library uses, loaded when it is first needed.

use std::sync::LazyLock;

use super::driver::{self, Driver};

pub static DRIVER: LazyLock<Option<Driver>> = LazyLock::new(|| {
    let explain = |error: &libloading::Error| match error {
        libloading::Error::DlSym { .. } => {
            log::warn!(
                "the CUDA driver is older than CUDA 11.7's, so device memory is left to the MPI library: {error}"
            )
        }
        _ => log::debug!("no CUDA driver, so all memory is host memory: {error}"),
    };
    Driver::load().inspect_err(explain).ok()
});

/// Loads the driver's library, if this node has one.
pub fn has_driver() -> bool {
    DRIVER.is_some()
}

/// For code that runs only once a pointer has been found to be device memory.
pub fn cuda() -> &'static Driver {
    DRIVER.as_ref().expect("device memory implies a driver")
}

/// Starts a thread of ours that uses the driver, which must be initialised.
pub fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<()>> {
    cpu::spawn(name, || {
        // Otherwise its waits and allocations would spoil a graph that the application is capturing meanwhile.
        let mut mode = driver::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: only writes `mode`.
        let _ = unsafe { cuda().cuThreadExchangeStreamCaptureMode(&mut mode) };
        body();
    })
}
