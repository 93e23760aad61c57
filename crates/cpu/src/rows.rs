//! Loops over blocks at a stride. See [`super::loops`] for what makes them safe.

use super::blocks::{At, LINE, Lines, Long, Mover, prefetch, with_mover};
use super::bypass::{self, Step};
use super::distance::Distance;

/// Memory that is not in cache comes sooner from several places at once.
pub const STREAMS: usize = 4;
/// In a row of fewer blocks, their order makes no difference.
pub const FEW: usize = 16;
/// Blocks at a multiple of this stride share an eighth of a cache's sets, and at a multiple of a page one set.
const CROWDED: isize = 512;
const PAGE: isize = 4096;

/// `count` blocks of `bytes`, which are `stride` apart where they are scattered.
#[derive(Clone, Copy)]
pub struct Row {
    pub bytes: usize,
    pub count: usize,
    pub stride: isize,
}

/// `count` rows, each a further `stride` and `pitch` on.
#[derive(Clone, Copy)]
pub struct Rows {
    pub row: Row,
    pub count: usize,
    pub stride: isize,
    pub pitch: usize,
}

impl Row {
    #[inline(always)]
    pub fn alone(self) -> Rows {
        Rows { row: self, count: 1, stride: 0, pitch: 0 }
    }

    /// Whether plain order is as quick as any, if the row is near.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.count < FEW || (self.stride % CROWDED != 0 && !self.is_sparse()) || self.bytes > 2 * LINE
    }

    /// Each block takes two or three lines of a page of its own, so that misses in the TLB set the pace.
    #[inline(always)]
    fn is_sparse(self) -> bool {
        (LINE + 1..=2 * LINE).contains(&self.bytes) && self.stride.unsigned_abs() > PAGE as usize
    }

    #[inline(always)]
    fn block(self, at: At, index: usize) -> At {
        at.plus(index as isize * self.stride, index * self.bytes)
    }
}

impl Rows {
    #[inline(always)]
    fn starts(&self, at: At) -> impl Iterator<Item = At> {
        let Self { count, stride, pitch, .. } = *self;
        (0..count).map(move |index| at.plus(index as isize * stride, index * pitch))
    }
}

#[inline(always)]
unsafe fn in_order<M: Mover, const PACK: bool>(mut at: At, Row { bytes, count, stride }: Row) {
    for _ in 0..count {
        // SAFETY: passed on to the caller.
        unsafe { at.copy::<M, PACK>(bytes) };
        at = at.plus(stride, bytes);
    }
}

/// For crowded blocks. The processor's prefetcher would run ahead along a steady stride, and evict the lines that
/// it has just fetched. So neighbours are swapped about, as in a Gray code.
#[inline(always)]
unsafe fn shuffled<M: Mover, const PACK: bool>(at: At, row: Row) {
    let groups = row.count / 4 * 4;
    // SAFETY: passed on to the caller. Each block stays in its group of four.
    unsafe {
        for index in 0..groups {
            row.block(at, index ^ (index >> 1 & 3)).copy::<M, PACK>(row.bytes);
        }
        in_order::<M, PACK>(row.block(at, groups), Row { count: row.count % 4, ..row });
    }
}

#[inline(always)]
unsafe fn sparse<const PACK: bool>(at: At, row: Row) {
    const AHEAD: usize = 8;
    for index in 0..row.count {
        let later = row.block(at, index + AHEAD).scattered;
        [later, later.wrapping_add(row.bytes - 1)].into_iter().for_each(|line| prefetch(line));
        // SAFETY: passed on to the caller.
        unsafe { row.block(at, index).copy::<Lines, PACK>(row.bytes) };
    }
}

#[inline(always)]
unsafe fn far_row<M: Mover, const PACK: bool>(at: At, row: Row) {
    // SAFETY: passed on to the caller.
    unsafe {
        // Several streams would crowd each other.
        if row.bytes <= LINE && row.stride % (CROWDED / 2) == 0 {
            for index in 0..row.count {
                let at = row.block(at, index);
                prefetch(at.scattered.wrapping_offset(if PACK { 24 } else { 4 } * row.stride));
                at.copy::<M, PACK>(row.bytes);
            }
            return;
        }
        let each = row.count / STREAMS;
        for index in 0..each {
            for stream in 0..STREAMS {
                row.block(at, stream * each + index).copy::<M, PACK>(row.bytes);
            }
        }
        in_order::<M, PACK>(row.block(at, each * STREAMS), Row { count: row.count % STREAMS, ..row });
    }
}

#[inline(always)]
unsafe fn past_caches<const PACK: bool, const AVX2: bool>(at: At, rows: &Rows, later: isize) {
    let row @ Row { bytes, .. } = rows.row;
    let position = bypass::AHEAD.next_multiple_of(bytes);
    for at in rows.starts(at) {
        for index in 0..row.count {
            let at = row.block(at, index);
            let step = Step { at, bytes, later: at.plus(later, position), later_bytes: bytes };
            // SAFETY: passed on to the caller.
            unsafe { step.copy::<PACK, AVX2>() };
        }
    }
}

#[inline(always)]
pub unsafe fn plain<const PACK: bool>(at: At, bytes: usize, count: usize, stride: isize) {
    // SAFETY: passed on to the caller.
    with_mover!(bytes, M => unsafe { in_order::<M, PACK>(at, Row { bytes, count, stride }) })
}

#[inline(always)]
pub unsafe fn near<const PACK: bool>(at: At, rows: &Rows) {
    let row = rows.row;
    // SAFETY: passed on to the caller.
    unsafe {
        if row.is_plain() {
            with_mover!(row.bytes, M => for at in rows.starts(at) { in_order::<M, PACK>(at, row) })
        } else if row.stride % PAGE == 0 {
            // One set takes only so many misses at once, and a call for each block spaces them out.
            for at in rows.starts(at) {
                in_order::<Long, PACK>(at, row);
            }
        } else if row.is_sparse() {
            for at in rows.starts(at) {
                sparse::<PACK>(at, row);
            }
        } else {
            with_mover!(row.bytes, M => for at in rows.starts(at) { shuffled::<M, PACK>(at, row) })
        }
    }
}

/// `later` is the offset of [`Step::later`]. Returns false, having done nothing, for rows that are best left to [`near`].
#[inline(always)]
pub unsafe fn far<const PACK: bool, const AVX2: bool>(
    at: At,
    rows: &Rows,
    distance: Distance,
    later: isize,
) -> bool {
    let row = rows.row;
    let beyond = distance == Distance::Beyond;
    // From the shared cache, one stream keeps up with blocks that are close together.
    let apart = row.stride.unsigned_abs() >= if beyond { 16 } else { 2 * LINE } && row.stride % PAGE != 0;
    // SAFETY: passed on to the caller.
    unsafe {
        if beyond && row.bytes >= bypass::shortest::<PACK>() {
            past_caches::<PACK, AVX2>(at, rows, later);
        } else if (beyond || row.bytes <= LINE) && row.count >= FEW * STREAMS && apart {
            with_mover!(row.bytes, M => for at in rows.starts(at) { far_row::<M, PACK>(at, row) })
        } else {
            return false;
        }
    }
    true
}
