//! The inner loops of the CPU engine, compiled once for each instruction set.
//!
//! `PACK` says whether bytes go from `scattered` to `packed`, or back. All the functions are unsafe in one way:
//! every block that their arguments describe must be valid on both sides.

use std::sync::LazyLock;

use super::blocks::{Any, Mover, prefetch, with_mover};
use crate::layout::Span;

const LINE: usize = 64;
/// Memory that is not in cache comes sooner from several places at once.
const STREAMS: usize = 4;
/// How many blocks ahead to prefetch.
const AHEAD: usize = 24;
/// Elements along the side of a tile, whose pages the TLB can hold.
const TILE: usize = 64;

/// `count` blocks of `bytes`, with a stride on each side.
#[derive(Clone, Copy)]
pub struct Row {
    pub scattered: *mut u8,
    pub packed: *mut u8,
    pub bytes: usize,
    pub count: usize,
    pub stride: isize,
    pub pitch: usize,
}

/// `count` rows, each a further `stride` and `pitch` on.
#[derive(Clone, Copy)]
pub struct Rows {
    pub row: Row,
    pub count: usize,
    pub stride: isize,
    pub pitch: usize,
}

#[inline(always)]
unsafe fn block<M: Mover, const PACK: bool>(scattered: *mut u8, packed: *mut u8, bytes: usize) {
    // SAFETY: see the module.
    unsafe { if PACK { M::copy(scattered, packed, bytes) } else { M::copy(packed, scattered, bytes) } }
}

#[inline(always)]
unsafe fn row_of<M: Mover, const PACK: bool>(
    Row { mut scattered, mut packed, bytes, count, stride, pitch }: Row,
) {
    for _ in 0..count {
        // SAFETY: see the module.
        unsafe { block::<M, PACK>(scattered, packed, bytes) };
        (scattered, packed) = (scattered.wrapping_offset(stride), packed.wrapping_add(pitch));
    }
}

impl Row {
    #[inline(always)]
    fn plus(self, offset: isize, position: usize) -> Self {
        Self {
            scattered: self.scattered.wrapping_offset(offset),
            packed: self.packed.wrapping_add(position),
            ..self
        }
    }
}

/// For a row that is not in cache.
#[inline(always)]
unsafe fn far_row_of<M: Mover, const PACK: bool>(row: Row) {
    let at = |index: usize| row.plus(index as isize * row.stride, index * row.pitch);
    // SAFETY: see the module.
    unsafe {
        // Blocks at such strides share a few cache sets, and the processor's own prefetching does poorly.
        if row.stride % 256 == 0 {
            for Row { scattered, packed, .. } in (0..row.count).map(at) {
                prefetch(
                    scattered.wrapping_offset(if PACK { AHEAD } else { AHEAD / 4 } as isize * row.stride),
                );
                block::<M, PACK>(scattered, packed, row.bytes);
            }
            return;
        }
        let each = row.count / STREAMS;
        for index in 0..each {
            row_of::<M, PACK>(Row {
                count: STREAMS,
                stride: each as isize * row.stride,
                pitch: each * row.pitch,
                ..at(index)
            });
        }
        row_of::<M, PACK>(Row { count: row.count % STREAMS, ..at(each * STREAMS) });
    }
}

#[inline(always)]
unsafe fn rows_of<M: Mover, const PACK: bool>(Rows { row, count, stride, pitch }: Rows, far: bool) {
    let rows = (0..count).map(|index| row.plus(index as isize * stride, index * pitch));
    // SAFETY: see the module.
    unsafe {
        if far && row.count >= 16 * STREAMS && row.bytes <= LINE && row.stride.unsigned_abs() >= 16 {
            for row in rows {
                far_row_of::<M, PACK>(row);
            }
        } else {
            for row in rows {
                row_of::<M, PACK>(row);
            }
        }
    }
}

#[inline(always)]
unsafe fn rows<const PACK: bool>(rows: Rows, far: bool) {
    // SAFETY: see the module.
    with_mover!(rows.row.bytes, M => unsafe { rows_of::<M, PACK>(rows, far) })
}

/// Transposes one square, given its lines on both sides.
#[inline(always)]
unsafe fn turn<T: Copy, const N: usize>(
    from: impl Fn(usize) -> *mut [T; N],
    to: impl Fn(usize) -> *mut [T; N],
) {
    #[cfg(target_arch = "x86_64")]
    if let size @ (4 | 8) = size_of::<T>() {
        use std::arch::x86_64::*;
        let lanes = 16 / size;
        for (across, down) in
            (0..N / lanes * (N / lanes)).map(|index| (index / (N / lanes), index % (N / lanes)))
        {
            // SAFETY: see the module. Every x86-64 processor has these instructions.
            unsafe {
                let load =
                    |line: usize| _mm_loadu_si128(from(down * lanes + line).cast::<__m128i>().add(across));
                let store = |line: usize, value| {
                    _mm_storeu_si128(to(across * lanes + line).cast::<__m128i>().add(down), value)
                };
                let store_pair = |line: usize, a, b| {
                    store(line, _mm_unpacklo_epi64(a, b));
                    store(line + 1, _mm_unpackhi_epi64(a, b));
                };
                if size == 8 {
                    store_pair(0, load(0), load(1));
                } else {
                    let [a, b, c, d] = [0, 1, 2, 3].map(load);
                    store_pair(0, _mm_unpacklo_epi32(a, b), _mm_unpacklo_epi32(c, d));
                    store_pair(2, _mm_unpackhi_epi32(a, b), _mm_unpackhi_epi32(c, d));
                }
            }
        }
        return;
    }
    // SAFETY: see the module.
    unsafe {
        let square: [[T; N]; N] = std::array::from_fn(|index| from(index).read_unaligned());
        (0..N).for_each(|index| to(index).write_unaligned(std::array::from_fn(|other| square[other][index])));
    }
}

/// Whole squares of `N` elements of type `T`, read and written a line at a time. The rows are adjacent in
/// `scattered`, and each is contiguous in `packed`.
#[inline(always)]
unsafe fn squares<T: Copy, const N: usize, const PACK: bool>(Rows { row, count, pitch, .. }: Rows) {
    let size = size_of::<T>();
    for top in (0..count).step_by(TILE) {
        for left in (0..row.count).step_by(N) {
            for down in (top..count.min(top + TILE)).step_by(N) {
                let scattered = (
                    row.scattered.wrapping_offset(left as isize * row.stride).wrapping_add(down * size),
                    row.stride,
                );
                let packed = (row.packed.wrapping_add(down * pitch + left * size), pitch as isize);
                let (from, to) = if PACK { (scattered, packed) } else { (packed, scattered) };
                let line = |(start, step): (*mut u8, isize), index: usize| {
                    start.wrapping_offset(index as isize * step).cast::<[T; N]>()
                };
                (0..N).for_each(|index| prefetch(line(scattered, index + 2 * N).cast()));
                // SAFETY: see the module.
                unsafe {
                    turn::<T, N>(|index| line(from, index), |index| line(to, index));
                }
            }
        }
    }
}

/// How many elements of this size make the side of a square, if there is a loop for them.
pub fn square_side(bytes: usize) -> Option<usize> {
    match bytes {
        1 | 2 | 4 | 8 => Some(8),
        16 => Some(4),
        _ => None,
    }
}

#[inline(always)]
unsafe fn transpose<const PACK: bool>(rows: Rows) {
    // SAFETY: see the module.
    unsafe {
        match rows.row.bytes {
            1 => squares::<u8, 8, PACK>(rows),
            2 => squares::<u16, 8, PACK>(rows),
            4 => squares::<u32, 8, PACK>(rows),
            8 => squares::<u64, 8, PACK>(rows),
            _ => squares::<u128, 4, PACK>(rows),
        }
    }
}

#[inline(always)]
unsafe fn equal_spans<M: Mover, const PACK: bool>(spans: &[Span], origin: *mut u8, packed: *mut u8) {
    let bytes = spans[0].bytes as usize;
    let copy = |index: usize, span: &Span| {
        // SAFETY: see the module.
        unsafe {
            block::<M, PACK>(
                origin.wrapping_offset(span.offset as isize),
                packed.wrapping_add(index * bytes),
                bytes,
            )
        }
    };
    // A long list is likely not in cache.
    let fetched = if spans.len() > 4096 { spans.len() - 2 * AHEAD } else { 0 };
    for (index, (span, later)) in spans[..fetched].iter().zip(spans.iter().skip(2 * AHEAD)).enumerate() {
        prefetch(origin.wrapping_offset(later.offset as isize));
        copy(index, span);
    }
    spans[fetched..].iter().enumerate().for_each(|(index, span)| copy(fetched + index, span));
}

#[inline(always)]
unsafe fn spans<const PACK: bool>(spans: &[Span], origin: *mut u8, mut packed: *mut u8, equal: bool) {
    if equal {
        // SAFETY: see the module.
        return with_mover!(spans[0].bytes, M => unsafe { equal_spans::<M, PACK>(spans, origin, packed) });
    }
    for (index, span) in spans.iter().enumerate() {
        // Lengths can't be predicted, so the processor doesn't run ahead by itself.
        if let Some(later) = spans.get(index + AHEAD / 3) {
            let start = origin.wrapping_offset(later.offset as isize);
            (0..3).for_each(|line| prefetch(start.wrapping_add((line * LINE).min(later.bytes as usize - 1))));
        }
        // SAFETY: see the module.
        unsafe {
            block::<Any, PACK>(origin.wrapping_offset(span.offset as isize), packed, span.bytes as usize)
        };
        packed = packed.wrapping_add(span.bytes as usize);
    }
}

/// The loops for one direction. `rows` is told if the blocks are likely not in cache, and `spans` if they
/// are all of one length.
pub struct Loops {
    pub rows: unsafe fn(Rows, bool),
    pub transpose: unsafe fn(Rows),
    pub spans: unsafe fn(&[Span], *mut u8, *mut u8, bool),
}

pub struct InstructionSet {
    pub name: &'static str,
    pub pack: Loops,
    pub unpack: Loops,
}

macro_rules! instruction_set {
    ($name:literal $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn own_rows<const PACK: bool>(work: Rows, far: bool) {
            // SAFETY: see the module.
            unsafe { rows::<PACK>(work, far) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn own_transpose<const PACK: bool>(work: Rows) {
            // SAFETY: see the module.
            unsafe { transpose::<PACK>(work) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn own_spans<const PACK: bool>(list: &[Span], origin: *mut u8, packed: *mut u8, equal: bool) {
            // SAFETY: see the module.
            unsafe { spans::<PACK>(list, origin, packed, equal) }
        }
        InstructionSet {
            name: $name,
            pack: Loops { rows: own_rows::<true>, transpose: own_transpose::<true>, spans: own_spans::<true> },
            unpack: Loops { rows: own_rows::<false>, transpose: own_transpose::<false>, spans: own_spans::<false> },
        }
    }};
}

/// Those that this processor has, the best last.
pub fn available() -> Vec<InstructionSet> {
    #[allow(unused_mut, reason = "other processors have only the portable loops")]
    let mut sets = vec![instruction_set!("portable")];
    #[cfg(target_arch = "x86_64")]
    {
        sets.extend(is_x86_feature_detected!("avx2").then_some(instruction_set!("AVX2", "avx2")));
        // Processors older than VBMI slow their clock for 64-byte words.
        let wide = is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vbmi");
        sets.extend(wide.then_some(instruction_set!("AVX-512", "avx512bw,avx512vl,avx512vbmi")));
    }
    sets
}

pub static BEST: LazyLock<InstructionSet> = LazyLock::new(|| {
    let best = available().pop().expect("the portable loops are always there");
    log::debug!("copying host memory with the {} loops", best.name);
    best
});
