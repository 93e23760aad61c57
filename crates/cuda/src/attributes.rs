//! Asks the driver about an address.

use std::ffi::{c_uint, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::driver::*;
use super::loaded::DRIVER;

#[inline]
pub fn query<const N: usize>(cuda: &Driver, address: u64, which: [c_uint; N]) -> Result<[u64; N], Failure> {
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

/// The number of the allocation at an address, or 0 if there is none.
pub fn buffer_id(cuda: &Driver, address: u64) -> Result<u64, Failure> {
    query(cuda, address, [CU_POINTER_ATTRIBUTE_BUFFER_ID]).map(|[id]| id)
}

pub fn range_at(cuda: &Driver, address: u64) -> Result<Range<u64>, Failure> {
    query(cuda, address, [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE])
        .map(|[start, size]| start..start + size)
}
