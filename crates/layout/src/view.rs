//! Layouts in memory, and a copy between two.

use address::Region;
use smallvec::SmallVec;

use super::{Bytes, Layout, Leaf, Offset};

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
