//! Canonical layouts, and plans for copying between two of them. Knows neither MPI nor CUDA.
//!
//! A layout lists bytes in typemap order. A *position* counts along that order, as if the bytes were
//! packed; an *offset* says where a byte is in memory, relative to the buffer's address.
#![forbid(unsafe_code)]

pub mod arrays;
mod builder;
pub mod descriptor;
mod list;
pub mod plan;
pub mod table;
#[cfg(test)]
mod tests;
mod walk;

use std::ops::Range;
use std::sync::Arc;

use address::Region;
use smallvec::SmallVec;

pub use builder::Builder;
pub use list::{Body, List, Part, Span};

/// A length, or a position in packed order.
pub type Bytes = u64;
/// A distance in memory.
pub type Offset = i64;

/// GPU drivers take address space in aligned pieces of this size. So one never holds both host and device
/// memory, and neither can hide between two addresses of the other kind that are closer than this.
pub const GRANULE: Offset = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    pub count: u64,
    pub stride: Offset,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Leaf {
    Block(Bytes),
    List(Arc<List>),
}

/// A leaf, repeated along nested strides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// Of the first byte in typemap order.
    offset: Offset,
    /// Innermost first. Every count is at least 2, and no dimension continues the one inside it.
    dims: SmallVec<[Dim; 3]>,
    leaf: Leaf,
}

impl Layout {
    pub fn block(bytes: Bytes) -> Self {
        Self { offset: 0, dims: SmallVec::new(), leaf: Leaf::Block(bytes) }
    }

    pub fn shifted(mut self, by: Offset) -> Self {
        if !self.is_empty() {
            self.offset = self.offset.wrapping_add(by);
        }
        self
    }

    /// `count` copies, `stride` apart.
    #[inline]
    pub fn repeated(mut self, count: u64, stride: Offset) -> Self {
        if count == 0 || self.is_empty() {
            return Self::block(0);
        }
        match (self.dims.last_mut(), &mut self.leaf) {
            _ if count == 1 => {}
            (None, Leaf::Block(bytes)) if *bytes as Offset == stride => *bytes = bytes.saturating_mul(count),
            (Some(outer), _) if outer.stride.wrapping_mul(outer.count as i64) == stride => {
                outer.count = outer.count.saturating_mul(count);
            }
            _ => self.dims.push(Dim { count, stride }),
        }
        self
    }

    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// Innermost first.
    pub fn dims(&self) -> &[Dim] {
        &self.dims
    }

    pub fn leaf(&self) -> &Leaf {
        &self.leaf
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self.leaf, Leaf::Block(0))
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.dims.is_empty() && matches!(self.leaf, Leaf::Block(_))
    }

    /// Packed bytes. Saturates.
    #[inline]
    pub fn size(&self) -> Bytes {
        self.leaf.size().saturating_mul(self.leaves())
    }

    /// Contiguous blocks, counting those that happen to touch across a stride as two.
    pub fn blocks(&self) -> u64 {
        let each = match &self.leaf {
            Leaf::Block(_) => 1,
            Leaf::List(list) => list.blocks,
        };
        self.leaves().saturating_mul(each)
    }

    #[inline]
    pub fn mean_block(&self) -> Bytes {
        match &self.leaf {
            Leaf::Block(bytes) => *bytes,
            Leaf::List(list) => list.size / list.blocks,
        }
    }

    /// From the lowest offset to one past the highest. Its width saturates.
    pub fn span(&self) -> Range<Offset> {
        let Range { mut start, mut end } = match &self.leaf {
            Leaf::Block(bytes) => 0..Offset::try_from(*bytes).unwrap_or(Offset::MAX),
            Leaf::List(list) => list.span.clone(),
        };
        for dim in &self.dims {
            let reach = dim.reach();
            let side = if reach < 0 { &mut start } else { &mut end };
            *side = side.saturating_add(reach);
        }
        start.wrapping_add(self.offset)..end.wrapping_add(self.offset)
    }

    /// The union of the bits of every offset and length, whose lowest limits the word width.
    pub fn alignment_bits(&self) -> u64 {
        let leaf = match &self.leaf {
            Leaf::Block(bytes) => *bytes,
            Leaf::List(list) => list.alignment_bits,
        };
        self.dims.iter().fold(leaf, |bits, dim| bits | dim.stride as u64)
    }

    /// Offsets that between them meet every kind of memory that the layout touches.
    pub fn probes(&self) -> impl Iterator<Item = Offset> + '_ {
        let span = self.span();
        let inside = match &self.leaf {
            Leaf::Block(_) => &[],
            Leaf::List(list) => list.probes(),
        };
        // Equal allocations made in a row are equally spaced, so a short list of them becomes a stride.
        const MOST_APART: usize = 256;
        let mut starts: SmallVec<[Offset; 1]> = smallvec::smallvec![self.offset];
        for dim in self.dims.iter().filter(|dim| {
            dim.reach().unsigned_abs() > GRANULE as u64 && dim.stride.unsigned_abs() > GRANULE as u64 / 2
        }) {
            if starts.len().saturating_mul(dim.count as usize) <= MOST_APART {
                starts = (0..dim.count as i64)
                    .flat_map(|index| {
                        starts.iter().map(move |at| at.wrapping_add(index.wrapping_mul(dim.stride)))
                    })
                    .collect();
            }
        }
        [span.start, span.end - 1]
            .into_iter()
            .chain(starts)
            .chain(inside.iter().map(|at| at.wrapping_add(self.offset)))
    }

    fn leaves(&self) -> u64 {
        self.dims.iter().fold(1, |product, dim| product.saturating_mul(dim.count))
    }

    /// The offset one past the last byte in typemap order, from the first.
    fn end(&self) -> Offset {
        self.dims.iter().fold(self.leaf.end(), |end, dim| end.wrapping_add(dim.reach()))
    }
}

impl Dim {
    /// From the first copy to the last.
    fn reach(&self) -> Offset {
        self.stride.saturating_mul(i64::try_from(self.count - 1).unwrap_or(i64::MAX))
    }
}

impl Leaf {
    pub fn size(&self) -> Bytes {
        match self {
            Self::Block(bytes) => *bytes,
            Self::List(list) => list.size,
        }
    }

    fn end(&self) -> Offset {
        match self {
            Self::Block(bytes) => *bytes as Offset,
            Self::List(list) => list.end,
        }
    }
}

/// A layout at an address, read or written from the position `skip` on.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub layout: &'a Layout,
    pub address: Region<'a>,
    pub skip: Bytes,
}

static ENDLESS: Layout = Layout { offset: 0, dims: SmallVec::new_const(), leaf: Leaf::Block(1 << 62) };

impl<'a> View<'a> {
    #[inline]
    pub fn contiguous(address: Region<'a>) -> Self {
        Self { layout: &ENDLESS, address, skip: 0 }
    }

    pub fn skipping(self, bytes: Bytes) -> Self {
        Self { skip: self.skip + bytes, ..self }
    }

    /// The address of the first byte, if the rest follow it.
    #[inline]
    pub fn as_contiguous(&self) -> Option<Region<'a>> {
        self.layout.is_contiguous().then(|| self.origin().offset(self.skip as Offset))
    }

    /// The address of position 0.
    #[inline]
    pub fn origin(&self) -> Region<'a> {
        self.address.offset(self.layout.offset)
    }

    #[inline(never)]
    fn check(self, bytes: Bytes) {
        match self.as_contiguous() {
            Some(first) => first.holding(bytes),
            None => {
                assert!(self.skip.saturating_add(bytes) <= self.layout.size(), "outside the layout");
                self.address.spanning(self.layout.span())
            }
        };
    }
}

/// The one primitive: `bytes` bytes, in packed order, from one view to another.
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a> {
    pub from: View<'a>,
    pub to: View<'a>,
    pub bytes: Bytes,
}

impl Transfer<'_> {
    /// Panics if it would pass an end of memory of ours.
    #[inline(always)]
    pub fn check(self) {
        if self.from.address.is_bounded() {
            self.from.check(self.bytes);
        }
        if self.to.address.is_bounded() {
            self.to.check(self.bytes);
        }
    }

    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }
}
