//! Copies of one block, by size. Each stays inside its block: where the length is not a multiple of the
//! word, the last word overlaps the one before.

use std::ptr::copy_nonoverlapping;

/// A way to copy blocks of some lengths.
pub trait Mover {
    /// # Safety
    /// Both ranges must be valid and apart, and `bytes` one of its lengths.
    unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize);
}

/// `N` bytes.
pub struct Exact<const N: usize>;
/// From `N` to twice that.
pub struct Pair<const N: usize>;
pub struct Long;
/// Any length but 0.
pub struct Any;

macro_rules! movers {
    ($([$($generics:tt)*] $type:ty: |$from:ident, $to:ident, $bytes:pat_param| $body:expr;)*) => {$(
        impl<$($generics)*> Mover for $type {
            #[inline(always)]
            unsafe fn copy($from: *const u8, $to: *mut u8, $bytes: usize) {
                // SAFETY: every access is within the block, given the mover's lengths.
                unsafe { $body }
            }
        }
    )*};
}

movers! {
    [const N: usize] Exact<N>: |from, to, _| copy_nonoverlapping(from, to, N);
    [const N: usize] Pair<N>: |from, to, bytes| {
        copy_nonoverlapping(from, to, N);
        copy_nonoverlapping(from.add(bytes - N), to.add(bytes - N), N);
    };
    [] Long: |from, to, bytes| copy_nonoverlapping(from, to, bytes);
    [] Any: |from, to, bytes| match bytes {
        17.. => Long::copy(from, to, bytes),
        8.. => Pair::<8>::copy(from, to, bytes),
        4.. => Pair::<4>::copy(from, to, bytes),
        2.. => Pair::<2>::copy(from, to, bytes),
        _ => Exact::<1>::copy(from, to, bytes),
    };
}

/// Evaluates `$body` with `$mover` as the best type for blocks of `$bytes` bytes.
macro_rules! with_mover {
    ($bytes:expr, $mover:ident => $body:expr) => {{
        use $crate::cpu::blocks::*;
        with_mover!(@match $bytes, $mover, $body,
            1 => Exact<1>, 2 => Exact<2>, 4 => Exact<4>, 8 => Exact<8>, 12 => Exact<12>, 16 => Exact<16>, 24 => Exact<24>, 32 => Exact<32>,
            3 => Pair<2>, 5..8 => Pair<4>, 9..=15 => Pair<8>, 17..32 => Pair<16>, 33..=64 => Pair<32>,
            65..=128 => Pair<64>,   _ => Long)
    }};
    (@match $bytes:expr, $mover:ident, $body:expr, $($sizes:pat => $type:ty),*) => {
        match $bytes {
            $($sizes => {
                type $mover = $type;
                $body
            })*
        }
    };
}
pub(super) use with_mover;

/// Starts to load the cache line at an address, which needn't be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch is only a hint, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
