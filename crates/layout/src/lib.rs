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
mod probes;
pub mod table;
#[cfg(test)]
mod tests;
mod view;
mod walk;

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

pub use builder::Builder;
pub use probes::GRANULE;
pub use view::{Transfer, View};

/// A length, or a position in packed order.
pub type Bytes = u64;
/// A distance in memory.
pub type Offset = i64;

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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Body {
    Block(Bytes),
    /// Never contiguous, and its own offset is 0.
    Nested(Arc<Layout>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub offset: Offset,
    pub body: Body,
}

/// A block of a list, in a third of the room of a [`Part`].
#[derive(Debug)]
pub struct Span {
    pub offset: i32,
    pub bytes: u32,
}

/// At least two parts, the first at offset 0.
#[derive(Debug)]
pub struct List {
    pub parts: Vec<Part>,
    pub size: Bytes,
    /// Every part is a plain block.
    pub flat: bool,
    /// Every part has the same body.
    pub uniform: bool,
    blocks: u64,
    span: Range<Offset>,
    end: Offset,
    alignment_bits: u64,
    hash: u64,
    probes: OnceLock<Vec<Offset>>,
    spans: OnceLock<Option<Box<[Span]>>>,
}

impl PartialEq for List {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for List {}

impl Hash for List {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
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
