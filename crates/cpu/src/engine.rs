//! Cuts a copy between a layout and packed bytes into calls of the inner loops.

use super::blocks::{At, LINE};
use super::bypass;
use super::distance::Distance;
use super::loops::Loops;
use super::rows::{Row, Rows};
use super::spans::RECORDS;
use super::squares::{self, Matrix};
use layout::plan::transposed_dim;
use layout::{Body, Dim, Layout, Leaf, List};

/// Lists of up to this size are records, of which several are copied a field at a time.
const LARGEST_RECORD: u64 = 256;

/// Copies the positions from `start` to `end`. `at` is where position 0 is.
///
/// # Safety
/// Those bytes must be valid on both sides, and the loops ones that this processor can run.
#[inline(always)]
pub unsafe fn run(loops: &Loops, distance: Distance, layout: &Layout, at: At, start: usize, end: usize) {
    // The commonest case, in which a small call is mostly overhead.
    if let (Distance::Near, &[dim], &Leaf::Block(bytes)) = (distance, layout.dims(), layout.leaf())
        && let row = row(bytes, dim)
        && end - start == row.count * row.bytes
        && row.is_plain()
    {
        // SAFETY: passed on to the caller.
        return unsafe { (loops.plain_row)(at, row.bytes, row.count, row.stride) };
    }
    Engine { loops, distance, later: 0 }.range(layout.dims(), layout.leaf(), at, start, end);
    if distance == Distance::Beyond {
        bypass::fence();
    }
}

#[derive(Clone, Copy)]
struct Engine<'a> {
    loops: &'a Loops,
    distance: Distance,
    /// The offset from the part in hand to a later repeat of it, for the loops to prefetch.
    later: isize,
}

#[inline]
fn size(dims: &[Dim], leaf: &Leaf) -> usize {
    dims.iter().fold(leaf.size(), |size, dim| size * dim.count) as usize
}

#[inline(always)]
fn row(bytes: u64, dim: Dim) -> Row {
    Row { bytes: bytes as usize, count: dim.count as usize, stride: dim.stride as isize }
}

impl Engine<'_> {
    /// A partial element at either end, and whole ones between.
    fn range(&self, dims: &[Dim], leaf: &Leaf, at: At, start: usize, end: usize) {
        let Some((outer, inner)) = dims.split_last() else {
            return match leaf {
                Leaf::Block(_) => self.block(at.plus(start as isize, start), end - start),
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
        let engine = self.along(outer, each);
        let element = |index: usize| at.plus(index as isize * stride, index * each);
        let rows = |bytes, first| Rows { row: row(bytes, first), count, stride, pitch: each };
        match (inner, leaf) {
            ([], &Leaf::Block(bytes)) => engine.rows(at, &row(bytes, outer).alone()),
            (&[first, ref between @ ..], &Leaf::Block(bytes))
                if transposed_dim(bytes, first, outer) || self.matrices(at, rows(bytes, first)).is_some() =>
            {
                let transpose = &mut |at| self.transpose(at, rows(bytes, first));
                each_place(between, (bytes * first.count) as usize, at, transpose);
            }
            (&[first], &Leaf::Block(bytes)) => {
                engine.along(first, bytes as usize).rows(at, &rows(bytes, first));
            }
            ([], Leaf::List(list)) => {
                let fields = list.spans().filter(|_| list.size <= LARGEST_RECORD && count >= RECORDS);
                let done = fields.map_or(0, |fields| {
                    // SAFETY: see `run`.
                    unsafe { (self.loops.records)(at, fields, count / RECORDS, stride, each) };
                    count / RECORDS * RECORDS
                });
                let engine = Self { later: stride, ..*self };
                (done..count).for_each(|index| engine.list(list, element(index)));
            }
            ([inner @ .., next], _) => {
                (0..count).for_each(|index| engine.whole(*next, inner, leaf, element(index)))
            }
        }
    }

    /// For elements of `each` bytes. It prefetches along the innermost dimension that is long enough.
    #[inline]
    fn along(&self, dim: Dim, each: usize) -> Self {
        if self.distance != Distance::Beyond
            || (self.later != 0 && each * (dim.count as usize) < 4 * bypass::AHEAD)
        {
            return *self;
        }
        Self { later: bypass::AHEAD.div_ceil(each) as isize * dim.stride as isize, ..*self }
    }

    /// The source and the destination, if the rows are a transpose that there is a loop for.
    #[inline]
    fn matrices(&self, at: At, Rows { row, count, stride, pitch }: Rows) -> Option<(Matrix, Matrix)> {
        let scattered = Matrix { start: at.scattered, step: row.stride, width: count };
        let packed = Matrix { start: at.packed, step: pitch as isize, width: row.count };
        let (from, to) = if self.loops.packs { (scattered, packed) } else { (packed, scattered) };
        (stride == row.bytes as isize && squares::suits(from, to, row.bytes)).then_some((from, to))
    }

    /// The rows lie side by side where they are scattered.
    fn transpose(&self, at: At, rows: Rows) {
        let row = rows.row;
        if let Some((from, to)) = self.matrices(at, rows) {
            // SAFETY: see `run`.
            return unsafe { (self.loops.transpose)(from, to, row.bytes) };
        }
        // A few columns at a time, so that their lines stay in cache from one row to the next.
        let columns = if self.distance == Distance::Near { row.count } else { 8 };
        for left in (0..row.count).step_by(columns) {
            let rows = Rows { row: Row { count: columns.min(row.count - left), ..row }, ..rows };
            // SAFETY: see `run`.
            unsafe { (self.loops.near_rows)(at.plus(left as isize * row.stride, left * row.bytes), &rows) };
        }
    }

    fn block(&self, at: At, bytes: usize) {
        self.rows(at, &Row { bytes, count: 1, stride: 0 }.alone());
    }

    #[inline(always)]
    fn rows(&self, at: At, rows: &Rows) {
        // SAFETY: see `run`.
        unsafe {
            if self.distance == Distance::Near || !(self.loops.far_rows)(at, rows, self.distance, self.later)
            {
                (self.loops.near_rows)(at, rows);
            }
        }
    }

    fn list(&self, list: &List, at: At) {
        let Some(spans) = list.spans() else { return self.parts(list, at, 0, list.size as usize) };
        // SAFETY: see `run`.
        unsafe {
            if list.uniform && (self.distance == Distance::Near || spans[0].bytes as usize <= LINE) {
                (self.loops.equal_spans)(at, spans, self.distance);
            } else {
                (self.loops.ragged_spans)(at, spans, list.size as usize, self.distance, self.later);
            }
        }
    }

    fn parts(&self, list: &List, at: At, start: usize, end: usize) {
        let mut first = 0;
        for part in &list.parts {
            let (at, size) = (at.plus(part.offset as isize, first), part.body.size() as usize);
            if first + size > start {
                let (start, end) = (start.saturating_sub(first), size.min(end - first));
                match &part.body {
                    Body::Block(_) => self.block(at.plus(start as isize, start), end - start),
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
