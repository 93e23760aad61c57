//! Cuts a copy between a layout and packed bytes into calls of the inner loops.

use super::loops::{Loops, Row, Rows, square_side};
use crate::layout::plan::transposed_dim;
use crate::layout::{Body, Dim, Layout, Leaf, List};

/// A layout whose blocks touch more memory than this is likely not in the nearest caches.
const CACHED: u64 = 256 << 10;
/// Records of up to this size are copied a field at a time, in groups that fit the first cache.
const LARGEST_RECORD: u64 = 256;
const GROUP_BYTES: usize = 8 << 10;

pub struct Engine<'a> {
    loops: &'a Loops,
    far: bool,
}

/// Where some part of a layout starts, on both sides.
#[derive(Clone, Copy)]
struct At {
    scattered: *mut u8,
    packed: *mut u8,
}

impl At {
    #[inline]
    fn plus(self, offset: isize, position: usize) -> Self {
        Self { scattered: self.scattered.wrapping_offset(offset), packed: self.packed.wrapping_add(position) }
    }

    #[inline]
    fn row(self, bytes: usize, count: usize, stride: isize, pitch: usize) -> Row {
        Row { scattered: self.scattered, packed: self.packed, bytes, count, stride, pitch }
    }
}

#[inline]
fn size(dims: &[Dim], leaf: &Leaf) -> usize {
    dims.iter().fold(leaf.size(), |size, dim| size * dim.count) as usize
}

#[inline]
fn alone(row: Row) -> Rows {
    Rows { row, count: 1, stride: 0, pitch: 0 }
}

impl<'a> Engine<'a> {
    /// Copies the positions from `start` to `end`. `packed` is where the first of them goes.
    ///
    /// # Safety
    /// Those bytes must be valid on both sides, and the loops ones that this processor can run.
    #[inline(always)]
    pub unsafe fn run(loops: &'a Loops, layout: &Layout, origin: u64, packed: u64, start: u64, end: u64) {
        let engine = Self { loops, far: end - start > CACHED / 64 * layout.mean_block().min(64) };
        let at = At { scattered: origin as *mut u8, packed: packed.wrapping_sub(start) as *mut u8 };
        match (layout.dims(), layout.leaf()) {
            // The commonest case, in which a small call is mostly overhead.
            (&[Dim { count, stride }], &Leaf::Block(bytes)) if end - start == count * bytes => {
                engine.rows(alone(at.row(bytes as usize, count as usize, stride as isize, bytes as usize)))
            }
            (dims, leaf) => engine.range(dims, leaf, at, start as usize, end as usize),
        }
    }

    /// A partial element at either end, and whole ones between.
    fn range(&self, dims: &[Dim], leaf: &Leaf, at: At, start: usize, end: usize) {
        let Some((outer, inner)) = dims.split_last() else {
            return match leaf {
                Leaf::Block(_) => self.rows(alone(at.plus(start as isize, start).row(end - start, 1, 0, 0))),
                Leaf::List(list) if start == 0 && end == list.size as usize => self.list(list, at),
                Leaf::List(list) => self.parts(list, at, start, end),
            };
        };
        let each = size(inner, leaf);
        if start == 0 && end == each * outer.count as usize {
            return self.whole(*outer, inner, leaf, at);
        }
        let element = |index: usize| at.plus(index as isize * outer.stride as isize, index * each);
        let (first, last) = (start.div_ceil(each), end / each);
        if first > last {
            return self.range(inner, leaf, element(last), start - last * each, end - last * each);
        }
        if start < first * each {
            self.range(inner, leaf, element(first - 1), start % each, each);
        }
        if first < last {
            self.whole(Dim { count: (last - first) as u64, ..*outer }, inner, leaf, element(first));
        }
        if end > last * each {
            self.range(inner, leaf, element(last), 0, end % each);
        }
    }

    fn whole(&self, outer: Dim, inner: &[Dim], leaf: &Leaf, at: At) {
        let (count, stride, each) = (outer.count as usize, outer.stride as isize, size(inner, leaf));
        match (inner, leaf) {
            ([], Leaf::Block(_)) => self.rows(alone(at.row(each, count, stride, each))),
            ([first, between @ ..], Leaf::Block(bytes)) if transposed_dim(*bytes, *first, outer) => {
                let row = |at: At| {
                    at.row(*bytes as usize, first.count as usize, first.stride as isize, *bytes as usize)
                };
                each_place(between, (*bytes * first.count) as usize, at, &mut |at| {
                    self.transpose(Rows { row: row(at), count, stride, pitch: each })
                });
            }
            ([first], Leaf::Block(bytes)) => {
                let row =
                    at.row(*bytes as usize, first.count as usize, first.stride as isize, *bytes as usize);
                self.rows(Rows { row, count, stride, pitch: each });
            }
            ([], Leaf::List(list))
                if list.flat && list.size <= LARGEST_RECORD && count >= list.parts.len() =>
            {
                self.records(list, at, count, stride);
            }
            _ => (0..count).for_each(|index| {
                self.range(inner, leaf, at.plus(index as isize * stride, index * each), 0, each)
            }),
        }
    }

    fn records(&self, list: &List, at: At, count: usize, stride: isize) {
        let each = list.size as usize;
        let group = (GROUP_BYTES / each.max(stride.unsigned_abs()).min(64 * list.parts.len())).max(1);
        for first in (0..count).step_by(group) {
            let mut position = first * each;
            for part in &list.parts {
                let (at, bytes) = (
                    at.plus(first as isize * stride + part.offset as isize, position),
                    part.body.size() as usize,
                );
                // SAFETY: see `run`.
                unsafe {
                    (self.loops.rows)(alone(at.row(bytes, group.min(count - first), stride, each)), false)
                };
                position += bytes;
            }
        }
    }

    /// Whole squares by the loop for them, and the margins by rows.
    fn transpose(&self, rows: Rows) {
        let (Rows { row, count, stride, pitch }, at) =
            (rows, At { scattered: rows.row.scattered, packed: rows.row.packed });
        let side = square_side(row.bytes).filter(|_| stride == row.bytes as isize);
        let (across, down) = side.map_or((0, 0), |side| (row.count / side * side, count / side * side));
        if across > 0 && down > 0 {
            // SAFETY: see `run`.
            unsafe {
                (self.loops.transpose)(Rows { row: Row { count: across, ..row }, count: down, ..rows })
            };
        }
        let below =
            at.plus(down as isize * stride, down * pitch).row(row.bytes, across, row.stride, row.pitch);
        self.rows(Rows { row: below, count: if across > 0 { count - down } else { 0 }, ..rows });
        if !self.far {
            let right = at.plus(across as isize * row.stride, across * row.pitch);
            return self
                .rows(Rows { row: right.row(row.bytes, row.count - across, row.stride, row.pitch), ..rows });
        }
        // A few columns at a time, so that their lines stay in cache from one row to the next.
        const COLUMNS: usize = 8;
        for left in (across..row.count).step_by(COLUMNS) {
            let row = at.plus(left as isize * row.stride, left * row.pitch).row(
                row.bytes,
                COLUMNS.min(row.count - left),
                row.stride,
                row.pitch,
            );
            // SAFETY: see `run`.
            unsafe { (self.loops.rows)(Rows { row, ..rows }, false) };
        }
    }

    #[inline(always)]
    fn rows(&self, rows: Rows) {
        // SAFETY: see `run`.
        unsafe { (self.loops.rows)(rows, self.far) }
    }

    fn list(&self, list: &List, at: At) {
        match list.spans() {
            // SAFETY: see `run`.
            Some(spans) => unsafe { (self.loops.spans)(spans, at.scattered, at.packed, list.uniform) },
            None => self.parts(list, at, 0, list.size as usize),
        }
    }

    fn parts(&self, list: &List, at: At, start: usize, end: usize) {
        let mut first = 0;
        for part in &list.parts {
            let (at, size) = (at.plus(part.offset as isize, first), part.body.size() as usize);
            if first + size > start {
                let (start, end) = (start.saturating_sub(first), size.min(end - first));
                match &part.body {
                    Body::Block(bytes) => self.range(&[], &Leaf::Block(*bytes), at, start, end),
                    Body::Nested(layout) => self.range(layout.dims(), layout.leaf(), at, start, end),
                }
            }
            first += size;
            if first >= end {
                break;
            }
        }
    }
}

/// Visits the start of each element of `dims`, which have `each` packed bytes.
fn each_place(dims: &[Dim], each: usize, at: At, visit: &mut impl FnMut(At)) {
    let Some((outer, inner)) = dims.split_last() else { return visit(at) };
    let pitch = inner.iter().fold(each, |size, dim| size * dim.count as usize);
    (0..outer.count as usize).for_each(|index| {
        each_place(inner, each, at.plus(index as isize * outer.stride as isize, index * pitch), visit)
    });
}
