//! A device's primary context, and one stream in it.

use std::collections::HashMap;
use std::ffi::{c_uint, c_void};

use parking_lot::Mutex;

use crate::driver::{
    CU_STREAM_NON_BLOCKING, CUDA_SUCCESS, CUcontext, CUmodule, CUstream, DevicePointer, Driver, Failure,
    Status, driver_calls,
};
use crate::inventory::{self, Card};

driver_calls! {
    /// The calls that an application makes and the library doesn't.
    ApplicationCalls {
        cuCtxSetCurrent(context: CUcontext);
        cuCtxSynchronize();
        cuMemHostAlloc(host: *mut *mut c_void, bytes: usize, flags: c_uint);
        cuMemFreeHost(host: *mut c_void);
        cuMemcpyHtoD_v2(to: DevicePointer, from: *const c_void, bytes: usize);
        cuMemcpyDtoH_v2(to: *mut c_void, from: DevicePointer, bytes: usize);
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Load(#[from] libloading::Error),
    #[error(transparent)]
    Driver(#[from] Failure),
    #[error("the driver has no devices")]
    NoDevice,
    #[error("no kernel {name} in {file}")]
    NoKernel { file: &'static str, name: String, source: Failure },
    #[error("a name or a file of kernels has a NUL in it")]
    Nul(#[from] std::ffi::NulError),
}

/// The context outlives it, since MPI libraries hold on to theirs.
pub struct Gpu {
    /// How many GPUs this process sees.
    pub count: usize,
    pub card: Card,
    pub(super) driver: Driver,
    pub(super) application: ApplicationCalls,
    context: CUcontext,
    pub(super) stream: CUstream,
    pub(super) modules: Mutex<HashMap<&'static str, CUmodule>>,
}

impl Gpu {
    /// Initialises the driver, and makes a GPU current on this thread. `turn` wraps round the visible ones.
    pub fn open(turn: usize) -> Result<Self, Error> {
        let (driver, application) = (Driver::load()?, ApplicationCalls::load()?);
        let cards = inventory::initialise_and_list()?;
        let card = cards[turn.checked_rem(cards.len()).ok_or(Error::NoDevice)?].clone();
        let (mut context, mut stream) = Default::default();
        // SAFETY: the results go to live variables.
        unsafe {
            driver.cuDevicePrimaryCtxRetain(&mut context, card.device)?;
            application.cuCtxSetCurrent(context)?;
            driver.cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING)?;
        }
        Ok(Self { count: cards.len(), card, driver, application, context, stream, modules: Mutex::default() })
    }

    /// For another thread, or after another GPU was used. Allocating, copying and finding a kernel do it too.
    pub fn make_current(&self) -> Result<(), Error> {
        // SAFETY: the context is never released.
        Ok(unsafe { self.application.cuCtxSetCurrent(self.context) }?)
    }

    /// Waits for the kernels that were launched here.
    #[inline]
    pub fn wait(&self) -> Result<(), Error> {
        // SAFETY: the stream lives as long as `self`.
        Ok(unsafe { self.driver.cuStreamSynchronize(self.stream) }?)
    }

    pub fn wait_for_default_stream(&self) -> Result<(), Error> {
        // SAFETY: that stream always exists.
        Ok(unsafe { self.driver.cuStreamSynchronize(CUstream::default()) }?)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let _ = self.wait();
        // SAFETY: they are ours, nothing runs on the stream, and every `Kernel` has ended.
        unsafe {
            self.modules.get_mut().values().for_each(|&module| _ = self.driver.cuModuleUnload(module));
            let _ = self.driver.cuStreamDestroy_v2(self.stream);
        }
    }
}
