//! Tells device memory from host memory, and finds the GPU that it is on.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};

use super::attributes::{is_initialised, query};
use super::context;
use super::driver::*;
use super::error::Result;
use super::gpu::Gpu;
use super::loaded::DRIVER;

/// A piece of device or managed memory.
pub struct Allocation {
    /// Whose kernels can reach it.
    pub gpu: Arc<Gpu>,
    range: Range<u64>,
    /// No other allocation in the process has had this number.
    pub id: u64,
    /// From `cuMemAlloc`. CUDA-aware libraries often fail on pool, VMM and managed memory.
    pub plain: bool,
    /// The CPU can read and write it too.
    pub managed: bool,
    /// No peer maps an earlier allocation at its address, which once true stays so.
    pub unshadowed: AtomicBool,
    /// The last run of nonblocking calls in which it was seen to exist.
    pub seen_in_run: AtomicU64,
}

impl Allocation {
    #[inline]
    pub fn range(&self) -> &Range<u64> {
        &self.range
    }

    /// A mapping of another process's.
    pub(super) fn foreign(gpu: Arc<Gpu>, range: Range<u64>) -> Self {
        Self {
            gpu,
            range,
            id: 0,
            plain: false,
            managed: false,
            unshadowed: false.into(),
            seen_in_run: 0.into(),
        }
    }
}

/// Allocations by their number. While one is alive so is its context, so a hit needs no other query.
static RECENT: Mutex<[Option<Arc<Allocation>>; 256]> = Mutex::new([const { None }; 256]);

/// The allocation at an address, or `None` for host memory, pinned or not.
#[inline]
pub fn find_allocation(address: u64) -> Result<Option<Arc<Allocation>>> {
    let Some(cuda) = DRIVER.as_ref().filter(|_| is_initialised()) else { return Ok(None) };
    // Host messages pay for this query, so it asks as little as it can.
    let id = match query(cuda, address, [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_BUFFER_ID]) {
        Ok([kind, id]) if kind == u64::from(CU_MEMORYTYPE_DEVICE) => id,
        Ok(_) => return Ok(None),
        // A broken driver is no reason to fail a message in host memory.
        Err(_) if cpu::is_readable(address) => return Ok(None),
        Err(failure) => return Err(failure.into()),
    };
    let known = RECENT.lock()[id as u8 as usize]
        .clone()
        .filter(|known| known.id == id && known.range.contains(&address));
    known.map_or_else(|| describe(cuda, address, id), Ok).map(Some)
}

fn describe(cuda: &Driver, address: u64, id: u64) -> Result<Arc<Allocation>> {
    let which = [
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    let [context, ordinal, managed, start, size] = query(cuda, address, which)?;
    let gpu = gpu_of(CUcontext(context as usize), ordinal as c_int)?;
    let (plain, managed) = (context != 0 && managed == 0, managed != 0);
    let allocation = Arc::new(Allocation {
        gpu,
        range: start..start + size,
        id,
        plain,
        managed,
        unshadowed: false.into(),
        seen_in_run: 0.into(),
    });
    // Pool and VMM memory has no context, so which one serves it depends on the caller.
    if context != 0 {
        let _evicted = RECENT.lock()[id as u8 as usize].replace(allocation.clone());
    }
    Ok(allocation)
}

fn forget_allocations() {
    let _forgotten = RECENT.lock().each_mut().map(Option::take);
}

static GPUS: RwLock<Vec<Arc<Gpu>>> = RwLock::new(Vec::new());

/// The state for the context in which kernels can reach memory of this context, which may be null, and device.
fn gpu_of(owner: CUcontext, ordinal: c_int) -> Result<Arc<Gpu>> {
    let (handle, retained) = context::choose(owner, ordinal)?;
    let find = |gpus: &[Arc<Gpu>]| -> Result<Option<Arc<Gpu>>> {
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
                    forget_allocations();
                    gpus.retain(|gpu| gpu.context.handle != handle && gpu.context.is_alive().unwrap_or(true));
                    Gpu::new(handle).inspect(|gpu| gpus.push(gpu.clone()))?
                }
            }
        }
    };
    gpu.context.keep(retained);
    Ok(gpu)
}

/// Gives everything back to the driver, once the last user of each context is gone.
pub fn release_all() {
    forget_allocations();
    GPUS.write().clear();
}
