//! Writes long blocks straight to memory, which spares reading the lines that they replace.

use super::blocks::{At, LINE, Mover, Short, prefetch};

/// How many bytes ahead to fetch.
pub const AHEAD: usize = 4 << 10;

/// Shorter blocks have too few whole lines. Packing gains less, as the packed side is quick to read anyway.
pub const fn shortest<const PACK: bool>() -> usize {
    if PACK { 8 * LINE } else { 4 * LINE }
}

/// A block, and one about `AHEAD` bytes on, or the next if the first is longer than that.
#[derive(Clone, Copy)]
pub struct Step {
    pub at: At,
    pub bytes: usize,
    pub later: At,
    pub later_bytes: usize,
}

impl Step {
    /// What will be copied `AHEAD` bytes after this position.
    #[inline(always)]
    fn ahead(self, done: usize) -> At {
        let inside = self.bytes.saturating_sub(AHEAD);
        let (at, by) = if done < inside { (self.at, done + AHEAD) } else { (self.later, done - inside) };
        at.plus(by as isize, by)
    }

    /// [`fence`] must follow.
    ///
    /// # Safety
    /// The block must be valid on both sides, and longer than a line.
    #[inline(always)]
    pub unsafe fn copy<const PACK: bool, const AVX2: bool>(self) {
        // Mixing the two kinds of store in a line is very slow. So the ends overlap no whole line, and only
        // their lines are fetched.
        let (later_from, later_to) = self.later.ends::<PACK>();
        for edge in [later_to, later_to.wrapping_add(self.later_bytes)] {
            if edge.addr() % LINE != 0 {
                prefetch(edge);
            }
        }
        prefetch(later_from.wrapping_add(self.later_bytes.min(AHEAD) - 1));
        let ((from, to), bytes) = (self.at.ends::<PACK>(), self.bytes);
        let mut done = to.addr().wrapping_neg() % LINE;
        // SAFETY: the three steps cover the block exactly.
        unsafe {
            if done > 0 {
                prefetch(later_from);
                Short::copy(from, to, done);
            }
            while done + LINE <= bytes {
                prefetch(self.ahead(done).ends::<PACK>().0);
                line::<AVX2>(from.add(done), to.add(done));
                done += LINE;
            }
            if done < bytes {
                Short::copy(from.add(done), to.add(done), bytes - done);
            }
        }
    }
}

/// # Safety
/// `to` must be the start of a line, and both must have a line's bytes. Without `AVX2` the store is an ordinary one.
#[inline(always)]
unsafe fn line<const AVX2: bool>(from: *const u8, to: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    if AVX2 {
        use std::arch::x86_64::{__m256i, _mm256_stream_si256};
        // SAFETY: passed on to the caller.
        return unsafe {
            let [first, second] = from.cast::<[__m256i; 2]>().read_unaligned();
            _mm256_stream_si256(to.cast(), first);
            _mm256_stream_si256(to.cast::<__m256i>().add(1), second);
        };
    }
    // SAFETY: passed on to the caller.
    unsafe { to.copy_from_nonoverlapping(from, LINE) }
}

/// Orders the lines that went past the caches before any later store, such as one that tells a peer of them.
#[inline]
pub fn fence() {
    // SAFETY: every x86-64 processor has this instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
