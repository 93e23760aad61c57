//! The streams, kernels and memory that we have in a context.

use std::sync::{Arc, OnceLock};

use formats::config;
use parking_lot::Mutex;

use super::context::{self, Context, GpuId};
use super::driver::{CUcontext, CUuuid};
use super::error::Result;
use super::lane::Lane;
use super::launch::Kernels;
use super::loaded::cuda;
use super::slab::{Kind, Lease, Pool};
use super::stream::MarkerStream;
use super::tables::TableCache;

/// The facts of a device that peers need.
#[derive(Clone, Copy)]
pub struct Device {
    /// The same in every process, whatever `CUDA_VISIBLE_DEVICES` says.
    pub identity: u64,
    pub memory: u64,
}

/// What we keep in one of the application's contexts.
pub struct Gpu {
    pub(super) context: Arc<Context>,
    device: OnceLock<Device>,
    pub(super) kernels: Mutex<Option<Arc<Kernels>>>,
    pub(super) markers: OnceLock<Arc<MarkerStream>>,
    /// For each [`Order`], streams that no fence is using. Each takes its own, so none waits for another's copies.
    #[expect(clippy::vec_box, reason = "a lane is large, and moves in and out on every launch")]
    pub(super) idle_lanes: [Mutex<Vec<Box<Lane>>>; 2],
    pinned: Arc<Pool>,
    /// Messages that wait on the device for as long as the library needs.
    messages: Arc<Pool>,
    /// Tables and scratch space, kept apart so that pending messages can't starve a launch.
    pub(super) work: Arc<Pool>,
    pub(super) tables: Mutex<TableCache>,
}

impl Gpu {
    pub(super) fn new(handle: CUcontext) -> Result<Arc<Self>> {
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

    pub fn device(&self) -> Result<Device> {
        if let Some(device) = self.device.get() {
            return Ok(*device);
        }
        let (_entered, mut device, mut uuid, mut memory) = (self.context.enter()?, 0, CUuuid([0; 2]), 0);
        // SAFETY: these only write their results.
        unsafe {
            cuda().cuCtxGetDevice(&mut device)?;
            cuda().cuDeviceGetUuid_v2(&mut uuid, device)?;
            cuda().cuDeviceTotalMem_v2(&mut memory, device)?;
        }
        let identity = uuid.0[0].rotate_left(17) ^ uuid.0[1].wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Ok(*self.device.get_or_init(|| Device { identity: identity | 1, memory: memory as u64 }))
    }

    pub fn is_alive(&self) -> bool {
        self.context.is_alive().unwrap_or(false)
    }

    pub fn is_current(&self) -> bool {
        context::current().is_ok_and(|current| current == self.context.handle)
    }

    /// Runs `call` with this context current.
    pub fn entered<T>(&self, call: impl FnOnce() -> T) -> Result<T> {
        self.context.enter().map(|_entered| call())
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
