//! Tells device memory from host memory.

use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::driver::*;
use super::{DRIVER, Gpu, Result};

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

#[inline]
fn query<const N: usize>(
    cuda: &Driver,
    address: u64,
    which: [c_uint; N],
) -> std::result::Result<[u64; N], Failure> {
    // Some attributes are narrower than a word, which comes to the same on a little-endian machine.
    let mut values = [0u64; N];
    let mut places = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
    // SAFETY: each attribute fits its place. The address is only looked up.
    unsafe { cuda.cuPointerGetAttributes(N as c_uint, which.as_ptr(), places.as_mut_ptr(), address) }
        .map(|()| values)
}

/// Whether the application has initialised the driver. Until then it has no device memory.
#[inline]
pub fn is_initialised() -> bool {
    static SEEN: AtomicBool = AtomicBool::new(false);
    SEEN.load(Relaxed)
        || DRIVER.as_ref().is_some_and(|cuda| {
            let (which, mut kind) = (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0u64);
            // SAFETY: as in `query`, which would spend time on naming the error.
            let status = unsafe {
                (cuda.cuPointerGetAttributes)(
                    1,
                    &which,
                    &mut (&raw mut kind).cast(),
                    (&raw const SEEN) as u64,
                )
            };
            let initialised = status != CUDA_ERROR_NOT_INITIALIZED && status != CUDA_ERROR_STUB_LIBRARY;
            if initialised {
                SEEN.store(true, Relaxed);
            }
            initialised
        })
}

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
    let gpu = Gpu::of(CUcontext(context as usize), ordinal as c_int)?;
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

pub(super) fn forget_allocations() {
    let _forgotten = RECENT.lock().each_mut().map(Option::take);
}

/// The number of the allocation at an address, or 0 if there is none.
pub(super) fn buffer_id(cuda: &Driver, address: u64) -> std::result::Result<u64, Failure> {
    query(cuda, address, [CU_POINTER_ATTRIBUTE_BUFFER_ID]).map(|[id]| id)
}

pub(super) fn range_at(cuda: &Driver, address: u64) -> std::result::Result<Range<u64>, Failure> {
    query(cuda, address, [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE])
        .map(|[start, size]| start..start + size)
}
