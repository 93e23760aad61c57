//! A host copy of a buffer in the buffer's own layout, for calls in which the library has to see the
//! datatype: conversions and reductions.

use super::staging::host_memory;
use super::{Buffer, Direction, Leg, Staging, carry};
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
        let start = self.buffer.layout.span().start;
        let alignment = self.buffer.address.wrapping_add_signed(start) % MARGIN;
        let first =
            self.image.as_ref().map_or(self.packed.address(), |image| image.address() + MARGIN + alignment);
        Address(first.wrapping_sub(start as u64))
    }

    pub fn count(&self) {
        self.packed.count(true, || self.buffer.size());
    }

    pub fn leg(&self) -> Leg<'_> {
        Leg::whole(&self.buffer, self.packed.spot())
    }

    /// Completes the mirror once its leg has been packed, or readies the leg for unpacking.
    pub fn reflect(&self, direction: Direction) {
        if self.image.is_some() {
            let to = View { address: self.address().0, ..self.buffer.view() };
            let spread =
                Transfer { from: View::contiguous(self.packed.address()), to, bytes: self.buffer.size() };
            cpu::copy(if direction == Direction::Pack { spread } else { spread.reversed() });
        }
    }

    pub fn load(&self) -> Result<()> {
        carry(Direction::Pack, &[self.leg()]).map(|()| self.reflect(Direction::Pack))
    }

    pub fn store(&self) -> Result<()> {
        self.reflect(Direction::Unpack);
        carry(Direction::Unpack, &[self.leg()])
    }
}
