//! A host copy of a buffer in the buffer's own layout, for calls in which the library has to see the
//! datatype: conversions and reductions.

use super::buffer::Buffer;
use super::copy::{BufferCopy, Direction, copy_now};
use super::staging::{Staging, host_memory};
use address::Region;
use cpu::HostMemory;
use layout::{Transfer, View};
use mpi::{Address, Result};

/// Room on either side for the padding of a struct, which user operators copy along with its members.
const MARGIN: u64 = 256;

pub struct Mirror {
    buffer: Buffer,
    packed: Staging,
    /// `None` for a contiguous buffer, whose packed form is its mirror. Gaps take only address space.
    image: Option<HostMemory>,
}

impl Mirror {
    pub fn new(buffer: Buffer) -> Result<Self> {
        let span = buffer.layout.span();
        let image = || host_memory((span.end - span.start) as u64 + 3 * MARGIN);
        let image = (!buffer.layout.is_contiguous()).then(image).transpose()?;
        Ok(Self { packed: buffer.host_staging()?, buffer, image })
    }

    /// What stands in for the buffer's address.
    pub fn address(&self) -> Address {
        self.region().spanning(self.buffer.layout.span())
    }

    fn region(&self) -> Region<'_> {
        let start = self.buffer.layout.span().start;
        let alignment = self.buffer.address.offset(start).addr() % MARGIN;
        let first = self.image.as_ref().map(|image| image.region().offset((MARGIN + alignment) as i64));
        first.unwrap_or(self.packed.region()).offset(start.wrapping_neg())
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub fn count(&self) {
        self.packed.count(true, || self.buffer.size());
    }

    pub fn copy(&self) -> BufferCopy<'_> {
        BufferCopy::whole(&self.buffer, self.packed.packed())
    }

    /// Completes the mirror once the buffer has been packed, or readies its packed bytes for unpacking.
    pub fn reflect(&self, direction: Direction) {
        if self.image.is_some() {
            let to = View { address: self.region(), ..self.buffer.view() };
            let spread =
                Transfer { from: View::contiguous(self.packed.region()), to, bytes: self.buffer.size() };
            cpu::copy(if direction == Direction::Pack { spread } else { spread.reversed() });
        }
    }

    pub fn load(&self) -> Result<()> {
        copy_now(Direction::Pack, &[self.copy()]).map(|()| self.reflect(Direction::Pack))
    }

    pub fn store(&self) -> Result<()> {
        self.reflect(Direction::Unpack);
        copy_now(Direction::Unpack, &[self.copy()])
    }
}
