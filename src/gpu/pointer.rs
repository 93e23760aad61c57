//! Tells device memory from host memory.

use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::driver::*;
use super::{DRIVER, Result};
use crate::cpu;

/// Whose kernels can reach a piece of device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// Null for pool and VMM memory, which belong to the device.
    pub(super) context: CUcontext,
    pub(super) ordinal: c_int,
}

#[derive(Clone, Debug)]
pub struct Allocation {
    pub owner: Owner,
    pub range: Range<u64>,
    /// From `cuMemAlloc`. CUDA-aware libraries often fail on pool, VMM and managed memory.
    pub plain: bool,
}

fn query<const N: usize>(cuda: &Driver, address: u64, which: [c_uint; N]) -> (Status, [u64; N]) {
    // Some attributes are narrower than a word, which comes to the same on a little-endian machine.
    let mut values = [0u64; N];
    let mut places = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
    // SAFETY: each attribute fits its place. The address is only looked up.
    (
        unsafe { (cuda.cuPointerGetAttributes)(N as c_uint, which.as_ptr(), places.as_mut_ptr(), address) },
        values,
    )
}

/// Whether the application has initialised the driver. Until then it has no device memory.
#[inline]
pub fn is_initialised() -> bool {
    static SEEN: AtomicBool = AtomicBool::new(false);
    SEEN.load(Relaxed)
        || DRIVER.as_ref().is_some_and(|cuda| {
            let (status, _) = query(cuda, (&raw const SEEN) as u64, [CU_POINTER_ATTRIBUTE_MEMORY_TYPE]);
            let initialised = status != CUDA_ERROR_NOT_INITIALIZED && status != CUDA_ERROR_STUB_LIBRARY;
            if initialised {
                SEEN.store(true, Relaxed);
            }
            initialised
        })
}

/// The device or managed allocation at an address, or `None` for host memory, pinned or not.
#[inline]
pub fn find_allocation(address: u64) -> Result<Option<Allocation>> {
    let Some(cuda) = DRIVER.as_ref() else { return Ok(None) };
    // Host messages pay for this query, so it asks as little as it can.
    match query(cuda, address, [CU_POINTER_ATTRIBUTE_MEMORY_TYPE]) {
        (CUDA_SUCCESS, [kind]) if kind == CU_MEMORYTYPE_DEVICE.into() => describe(cuda, address).map(Some),
        (CUDA_SUCCESS, _) => Ok(None),
        // A broken driver is no reason to fail a message in host memory.
        _ if cpu::is_readable(address) => Ok(None),
        (status, _) => Ok(cuda.check("cuPointerGetAttributes", status).map(|()| None)?),
    }
}

fn describe(cuda: &Driver, address: u64) -> Result<Allocation> {
    let which = [
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    let (status, [context, ordinal, managed, start, size]) = query(cuda, address, which);
    cuda.check("cuPointerGetAttributes", status)?;
    let owner = Owner { context: CUcontext(context as usize), ordinal: ordinal as c_int };
    Ok(Allocation { owner, range: start..start + size, plain: context != 0 && managed == 0 })
}

/// A number that no other allocation in the process has had, or 0 if nothing is allocated there.
pub(super) fn buffer_id(cuda: &Driver, address: u64) -> std::result::Result<u64, Failure> {
    let (status, [id]) = query(cuda, address, [CU_POINTER_ATTRIBUTE_BUFFER_ID]);
    cuda.check("cuPointerGetAttributes", status).map(|()| id)
}
