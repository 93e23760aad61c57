//! The CUDA side: what kind of memory a pointer is, staging slabs, and running batches of copies.
//!
//! In the library only `inventory` initialises the driver, when `tempi.h` asks, and a context is touched only after the
//! application has shown us memory that belongs to it. [`address`] says what is taken on trust.

mod context;
mod driver;
pub mod inventory;
mod ipc;
mod launch;
pub mod owned;
mod pointer;
mod queue;
mod ranges;
mod slab;
mod stream;
mod tables;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::{Mutex, RwLock};

use context::Context;
pub use context::{GpuId, was_used};
use driver::{CUDA_ERROR_OUT_OF_MEMORY, Driver};
pub use driver::{DevicePointer, Failure};
use formats::config;
pub use ipc::Import;
use launch::Kernels;
pub use launch::Launch;
pub use pointer::{Allocation, find_allocation, is_initialised};
use queue::Lane;
pub use queue::{Fence, Queue};
pub use slab::Lease;
use slab::{Kind, Pool};
use stream::MarkerStream;
pub use stream::{Marker, Order};
use tables::TableCache;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Driver(#[from] Failure),
    #[error("the CUDA context of a buffer was reset or destroyed while the buffer was in use")]
    ContextLost,
    #[error("{0} thread blocks are more than one kernel launch can run")]
    TooLarge(u64),
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Driver(Failure { status: CUDA_ERROR_OUT_OF_MEMORY, .. }) => {
                Self::new(std::io::ErrorKind::OutOfMemory, error)
            }
            _ => Self::other(error),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

static DRIVER: LazyLock<Option<Driver>> = LazyLock::new(|| {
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
fn cuda() -> &'static Driver {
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

/// What we keep in one of the application's contexts.
pub struct Gpu {
    context: Arc<Context>,
    device: OnceLock<ipc::Device>,
    kernels: Mutex<Option<Arc<Kernels>>>,
    markers: OnceLock<Arc<MarkerStream>>,
    /// For each [`Order`], streams that no fence is using. Each takes its own, so none waits for another's copies.
    #[expect(clippy::vec_box, reason = "a lane is large, and moves in and out on every launch")]
    idle_lanes: [Mutex<Vec<Box<Lane>>>; 2],
    pinned: Arc<Pool>,
    /// Messages that wait on the device for as long as the library needs.
    messages: Arc<Pool>,
    /// Tables and scratch space, kept apart so that pending messages can't starve a launch.
    work: Arc<Pool>,
    tables: Mutex<TableCache>,
}

static GPUS: RwLock<Vec<Arc<Gpu>>> = RwLock::new(Vec::new());

impl Gpu {
    /// The state for the context in which kernels can reach memory of this context, which may be null, and device.
    fn of(owner: driver::CUcontext, ordinal: std::ffi::c_int) -> Result<Arc<Self>> {
        let (handle, retained) = context::choose(owner, ordinal)?;
        let find = |gpus: &[Arc<Self>]| -> Result<Option<Arc<Self>>> {
            let Some(gpu) = gpus.iter().find(|gpu| gpu.context.handle == handle) else { return Ok(None) };
            Ok(gpu.context.is_alive()?.then(|| gpu.clone()))
        };
        let known = find(&GPUS.read())?;
        let gpu = match known {
            Some(gpu) => gpu,
            None => {
                let mut gpus = GPUS.write();
                match find(&gpus)? {
                    Some(gpu) => gpu,
                    None => {
                        pointer::forget_allocations();
                        gpus.retain(|gpu| {
                            gpu.context.handle != handle && gpu.context.is_alive().unwrap_or(true)
                        });
                        Self::new(handle).inspect(|gpu| gpus.push(gpu.clone()))?
                    }
                }
            }
        };
        gpu.context.keep(retained);
        Ok(gpu)
    }

    fn new(handle: driver::CUcontext) -> Result<Arc<Self>> {
        let (context, limit) = (Arc::new(Context::new(handle)?), config::get().slab_limit);
        Ok(Arc::new(Self {
            device: OnceLock::new(),
            kernels: Mutex::default(),
            markers: OnceLock::new(),
            idle_lanes: Default::default(),
            pinned: Pool::new(&context, Kind::Pinned, limit),
            messages: Pool::new(&context, Kind::Device, limit / 2),
            work: Pool::new(&context, Kind::Device, limit / 2),
            tables: Mutex::new(TableCache::new(limit / 8)),
            context,
        }))
    }

    #[inline]
    pub fn id(&self) -> GpuId {
        self.context.id()
    }

    pub fn is_alive(&self) -> bool {
        self.context.is_alive().unwrap_or(false)
    }

    pub fn is_current(&self) -> bool {
        context::current().is_ok_and(|current| current == self.context.handle)
    }

    /// Host memory that this GPU's kernels can reach. `None` past the cap, or if the driver refuses.
    pub fn lease_pinned(&self, bytes: u64) -> Option<Lease> {
        self.pinned.lease(bytes)
    }

    /// As [`Self::lease_pinned`], on the device.
    pub fn lease_device(&self, bytes: u64) -> Option<Lease> {
        self.messages.lease(bytes)
    }
}

/// Gives everything back to the driver, once the last user of each context is gone.
pub fn release_all() {
    pointer::forget_allocations();
    GPUS.write().clear();
}
