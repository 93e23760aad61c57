//! Transposes a matrix a square of cache lines at a time. See [`super::loops`] for what makes it safe.

use std::ptr::copy_nonoverlapping;

use super::blocks::{LINE, Medium, Mover};

/// A patch, the least that is turned, is so many bytes of a row of the source and twice that of the destination.
const LANE: usize = 16;
/// Bytes along the side of a tile, whose pages the TLB can hold.
const TILE: usize = 512;

/// Rows of adjacent elements.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: *mut u8,
    pub step: isize,
    /// Elements in a row, which is the number of rows on the other side.
    pub width: usize,
}

impl Matrix {
    #[inline(always)]
    fn at(self, row: usize, bytes: usize) -> *mut u8 {
        self.start.wrapping_offset(row as isize * self.step).wrapping_add(bytes)
    }
}

/// Whether there is a loop for elements of this size, and the matrices hold a patch.
pub fn suits(from: Matrix, to: Matrix, size: usize) -> bool {
    size.is_power_of_two() && size <= LANE && from.width * size >= LANE && to.width * size >= 2 * LANE
}

#[inline(always)]
pub unsafe fn transpose<const AVX2: bool>(from: Matrix, to: Matrix, size: usize) {
    // SAFETY: passed on to the caller.
    unsafe {
        match size {
            1 => tiles::<1, 16, AVX2>(from, to),
            2 => tiles::<2, 8, AVX2>(from, to),
            4 => tiles::<4, 4, AVX2>(from, to),
            8 => tiles::<8, 2, AVX2>(from, to),
            _ => tiles::<16, 1, AVX2>(from, to),
        }
    }
}

/// `N` elements of `SIZE` bytes fill a lane.
#[inline(always)]
unsafe fn tiles<const SIZE: usize, const N: usize, const AVX2: bool>(from: Matrix, to: Matrix) {
    const PITCH: usize = TILE + LINE;
    let (side, most) = (LINE / SIZE, TILE / SIZE);
    // Such rows evict each other before their lines are used up, so each tile is first copied to where they don't.
    let crowded = from.step % 2048 == 0 && from.width.min(to.width) >= most && SIZE < LANE;
    let mut buffer = Vec::<u8>::with_capacity(if crowded { most * PITCH } else { 0 });
    for left in starts(from.width, most, side) {
        for top in starts(to.width, most, side) {
            let mut from =
                Matrix { start: from.at(top, left * SIZE), width: most.min(from.width - left), ..from };
            let to = Matrix { start: to.at(left, top * SIZE), width: most.min(to.width - top), ..to };
            // SAFETY: passed on to the caller. The buffer has room for a tile.
            unsafe {
                if crowded {
                    let copy = Matrix { start: buffer.as_mut_ptr(), step: PITCH as isize, ..from };
                    for row in 0..to.width {
                        Medium::copy(from.at(row, 0), copy.at(row, 0), from.width * SIZE);
                    }
                    from = copy;
                }
                tile::<SIZE, N, AVX2>(from, to);
            }
        }
    }
}

/// Where each piece of `length` starts. The last overlaps the one before, if it would have less than `least`.
#[inline(always)]
fn starts(length: usize, step: usize, least: usize) -> impl Iterator<Item = usize> {
    (0..length.div_ceil(step)).map(move |index| (index * step).min(length.saturating_sub(least)))
}

/// By squares whose side is a line, or by patches if it is too thin for that.
#[inline(always)]
unsafe fn tile<const SIZE: usize, const N: usize, const AVX2: bool>(from: Matrix, to: Matrix) {
    let side = LINE / SIZE;
    if from.width.min(to.width) < side {
        for column in starts(from.width, N, N) {
            for row in starts(to.width, 2 * N, 2 * N) {
                // SAFETY: passed on to the caller. The matrices hold at least one patch.
                unsafe { patches::<SIZE, N, 1, AVX2>(from, to, row, column) };
            }
        }
        return;
    }
    for left in starts(from.width, side, side) {
        for row in starts(to.width, side, side) {
            for lane in 0..LINE / LANE {
                // SAFETY: passed on to the caller.
                unsafe { patches::<SIZE, N, 2, AVX2>(from, to, row, left + lane * N) };
            }
        }
    }
}

/// Turns `COUNT` patches, one below the other, of `2 * N` rows by `N` columns of the source.
#[inline(always)]
unsafe fn patches<const SIZE: usize, const N: usize, const COUNT: usize, const AVX2: bool>(
    from: Matrix,
    to: Matrix,
    row: usize,
    column: usize,
) {
    let from = Matrix { start: from.at(row, column * SIZE), ..from };
    let to = Matrix { start: to.at(column, row * SIZE), ..to };
    #[cfg(target_arch = "x86_64")]
    if AVX2 {
        // SAFETY: passed on to the caller.
        return unsafe { interleave::<SIZE, N, COUNT>(from, to) };
    }
    for column in 0..N {
        for row in 0..COUNT * 2 * N {
            // SAFETY: passed on to the caller.
            unsafe { copy_nonoverlapping(from.at(row, column * SIZE), to.at(column, row * SIZE), SIZE) };
        }
    }
}

/// Interleaving the first half of `N` rows with the second, log2(`N`) times, transposes them. Each lane of the
/// words does that for half of the patch.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn interleave<const SIZE: usize, const N: usize, const COUNT: usize>(from: Matrix, to: Matrix) {
    use std::arch::x86_64::*;
    // SAFETY: passed on to the caller.
    unsafe {
        let mut patches = [[_mm256_setzero_si256(); N]; COUNT];
        for (patch, words) in patches.iter_mut().enumerate() {
            for (row, word) in (patch * 2 * N..).zip(words.iter_mut()) {
                *word = _mm256_loadu2_m128i(from.at(N + row, 0).cast(), from.at(row, 0).cast());
            }
            for _ in 0..N.ilog2() {
                let before = *words;
                for index in 0..N / 2 {
                    let (a, b) = (before[index], before[N / 2 + index]);
                    (words[2 * index], words[2 * index + 1]) = match SIZE {
                        1 => (_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)),
                        2 => (_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)),
                        4 => (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)),
                        _ => (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)),
                    };
                }
            }
        }
        // A line is written at one go, before others in its set can evict it.
        for row in 0..N {
            for (patch, words) in patches.iter().enumerate() {
                _mm256_storeu_si256(to.at(row, patch * 2 * LANE).cast(), words[row]);
            }
        }
    }
}
