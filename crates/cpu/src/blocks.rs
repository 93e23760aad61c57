//! Copies of one block, by size. Each stays inside its block: where the length is not a multiple of the
//! word, the last word overlaps the one before.

use std::ptr::copy_nonoverlapping;

pub const LINE: usize = 64;
const WORD: usize = 32;
/// Beyond this, the C library's copy makes up for its call.
pub const LONGEST_MEDIUM: usize = 512;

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
/// From one line to two.
pub struct Lines;
/// A line or more. Most of its stores are aligned, because one that straddles two lines or pages is slow.
pub struct Medium;
/// Any length but 0. It copies five words at a time, the last one over and over, to spare a branch on the length.
pub struct Padded;
/// Any length, by the C library.
pub struct Long;
/// Up to a line, and not 0.
pub struct Short;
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
    [] Lines: |from, to, bytes| {
        for at in [0, WORD, bytes - LINE, bytes - WORD] {
            word(from, to, at);
        }
    };
    [] Medium: |from, to, bytes| {
        word(from, to, 0);
        let mut done = WORD - to.addr() % WORD;
        while done + LINE < bytes {
            word(from, to, done);
            word(from, to, done + WORD);
            done += LINE;
        }
        if done + WORD < bytes {
            word(from, to, done);
        }
        word(from, to, bytes - WORD);
    };
    [] Padded: |from, to, bytes| match bytes {
        ..WORD => Short::copy(from, to, bytes),
        _ if bytes > LONGEST_MEDIUM => Long::copy(from, to, bytes),
        _ => {
            let mut done = 0;
            while done < bytes {
                for _ in 0..5 {
                    word(from, to, done.min(bytes - WORD));
                    done += WORD;
                }
            }
        }
    };
    [] Long: |from, to, bytes| copy_nonoverlapping(from, to, bytes);
    [] Short: |from, to, bytes| match bytes {
        ..4 => [0, bytes / 2, bytes - 1].into_iter().for_each(|at| Exact::<1>::copy(from.add(at), to.add(at), 1)),
        4..8 => Pair::<4>::copy(from, to, bytes),
        8..16 => Pair::<8>::copy(from, to, bytes),
        16..32 => Pair::<16>::copy(from, to, bytes),
        _ => Pair::<32>::copy(from, to, bytes),
    };
    [] Any: |from, to, bytes| match bytes {
        0..=LINE => Short::copy(from, to, bytes),
        _ if bytes <= LONGEST_MEDIUM => Medium::copy(from, to, bytes),
        _ => Long::copy(from, to, bytes),
    };
}

#[inline(always)]
unsafe fn word(from: *const u8, to: *mut u8, at: usize) {
    // SAFETY: passed on to the caller.
    unsafe { copy_nonoverlapping(from.add(at), to.add(at), WORD) }
}

/// Evaluates `$body` with `$mover` as the best type for blocks of `$bytes` bytes.
macro_rules! with_mover {
    ($bytes:expr, $mover:ident => $body:expr) => {{
        use $crate::blocks::*;
        with_mover!(@match $bytes, $mover, $body,
            1 => Exact<1>, 2 => Exact<2>, 3 => Exact<3>, 4 => Exact<4>, 5..8 => Pair<4>, 8 => Exact<8>,
            12 => Exact<12>, 9..=15 => Pair<8>, 16 => Exact<16>, 24 => Exact<24>, 17..32 => Pair<16>,
            32 => Exact<32>, 33..=64 => Pair<32>, 65..=128 => Lines, 129..=LONGEST_MEDIUM => Medium, _ => Long)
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

/// Where some part of a layout starts, on both sides.
#[derive(Clone, Copy)]
pub struct At {
    pub scattered: *mut u8,
    pub packed: *mut u8,
}

impl At {
    #[inline(always)]
    pub fn plus(self, offset: isize, position: usize) -> Self {
        Self { scattered: self.scattered.wrapping_offset(offset), packed: self.packed.wrapping_add(position) }
    }

    /// The source, then the destination.
    #[inline(always)]
    pub fn ends<const PACK: bool>(self) -> (*mut u8, *mut u8) {
        if PACK { (self.scattered, self.packed) } else { (self.packed, self.scattered) }
    }

    /// # Safety
    /// As for [`Mover::copy`].
    #[inline(always)]
    pub unsafe fn copy<M: Mover, const PACK: bool>(self, bytes: usize) {
        let (from, to) = self.ends::<PACK>();
        // SAFETY: passed on to the caller.
        unsafe { M::copy(from, to, bytes) }
    }
}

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
