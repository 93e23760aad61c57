//! Host, pinned and device memory behind one type, and the check of what ends up in it.
//!
//! A buffer lends out addresses but never references, so MPI and kernels may write to it at any time.

use crate::paced::Paced;
use anyhow::{Context, Result, bail, ensure};
use cuda::DevicePointer;
use cuda::owned::{DeviceMemory, Gpu, IpcHandle, PinnedMemory};
use std::alloc::{self, Layout};
use std::ops::Range;

/// What a destination holds until it is written. Payloads are above both fillers.
pub const UNWRITTEN: u8 = 0x5a;
/// What lies between the blocks of a source.
pub const SOURCE_GAP: u8 = 0x33;
/// Each end of a buffer has a margin, which shows stray writes and lets a kernel read whole aligned words.
pub const MARGIN: usize = 256;
const PAGE: usize = 4096;
/// Fills and checks go through a scratch area that stays in the cache.
const PIECE: usize = 4 << 20;

/// Random bytes that are never zero or a filler.
pub fn payload(bytes: usize, seed: usize) -> Vec<u8> {
    let mut payload = vec![0; bytes];
    fastrand::Rng::with_seed(seed as u64).fill(&mut payload);
    payload.iter_mut().for_each(|byte| *byte |= 0x80);
    payload
}

#[derive(Clone, Copy)]
pub enum Memory<'a> {
    Host,
    Pinned(&'a Gpu),
    Device(&'a Gpu),
}

enum Allocation<'a> {
    Host(Layout),
    Pinned(PinnedMemory<'a>),
    Device(DeviceMemory<'a>),
}

pub struct Buffer<'a> {
    allocation: Allocation<'a>,
    /// The start of the lower margin, as MPI knows it.
    base: *mut u8,
    len: usize,
}

impl<'a> Buffer<'a> {
    pub fn blank(memory: Memory<'a>, len: usize) -> Result<Self> {
        let buffer = Self::allocate(memory, len)?;
        buffer.clear()?;
        Ok(buffer)
    }

    pub fn holding(memory: Memory<'a>, bytes: &[u8]) -> Result<Self> {
        let buffer = Self::allocate(memory, bytes.len())?;
        buffer.write(MARGIN, bytes)?;
        Ok(buffer)
    }

    #[expect(clippy::len_without_is_empty, reason = "nobody asks")]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn at(&self, offset: usize) -> Place<'_> {
        Place { buffer: self, offset }
    }

    pub fn contents(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len];
        self.read(MARGIN, &mut bytes)?;
        Ok(bytes)
    }

    /// For another process to map. The mapping starts with the margin.
    pub fn export(&self) -> Result<IpcHandle> {
        let Allocation::Device(memory) = &self.allocation else {
            bail!("only device memory can be exported")
        };
        Ok(memory.export()?)
    }

    fn allocate(memory: Memory<'a>, len: usize) -> Result<Self> {
        let total = len.checked_add(2 * MARGIN).context("the buffer is too large")?;
        let allocation = match memory {
            Memory::Host => Allocation::Host(Layout::from_size_align(total, PAGE)?),
            Memory::Pinned(gpu) => Allocation::Pinned(gpu.allocate_pinned(total)?),
            Memory::Device(gpu) => Allocation::Device(gpu.allocate(total)?),
        };
        let base = match &allocation {
            // SAFETY: the size is not zero.
            Allocation::Host(layout) => unsafe { alloc::alloc(*layout) },
            Allocation::Pinned(memory) => memory.host_address(),
            Allocation::Device(memory) => memory.address() as *mut u8,
        };
        ensure!(!base.is_null(), "cannot allocate {total} bytes of host memory");
        let buffer = Self { allocation, base, len };
        buffer.write(0, &[UNWRITTEN; MARGIN])?;
        buffer.write(MARGIN + len, &[UNWRITTEN; MARGIN])?;
        Ok(buffer)
    }

    fn clear(&self) -> Result<()> {
        let filler = vec![UNWRITTEN; PIECE.min(self.len)];
        (0..self.len)
            .step_by(PIECE)
            .try_for_each(|start| self.write(MARGIN + start, &filler[..PIECE.min(self.len - start)]))
    }

    fn write(&self, start: usize, bytes: &[u8]) -> Result<()> {
        assert!(start + bytes.len() <= self.len + 2 * MARGIN);
        // SAFETY: the range is inside the allocation.
        unsafe {
            match &self.allocation {
                Allocation::Device(memory) => memory.upload(start, bytes)?,
                _ => self.base.add(start).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
            }
        }
        Ok(())
    }

    fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        assert!(start + bytes.len() <= self.len + 2 * MARGIN);
        // SAFETY: the range is inside the allocation, all of which has been written.
        unsafe {
            match &self.allocation {
                Allocation::Device(memory) => memory.download(start, bytes)?,
                _ => self.base.add(start).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()),
            }
        }
        Ok(())
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        if let Allocation::Host(layout) = self.allocation {
            // SAFETY: the memory was allocated this way, and every `Place` has ended.
            unsafe { alloc::dealloc(self.base, layout) };
        }
    }
}

/// An address in a live buffer.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    buffer: &'a Buffer<'a>,
    offset: usize,
}

impl Place<'_> {
    /// Panics unless these offsets from here are inside the buffer.
    pub fn check(self, reach: Range<isize>) {
        let inside = |offset| self.offset.checked_add_signed(offset).is_some_and(|at| at <= self.buffer.len);
        assert!(reach.start <= reach.end && inside(reach.start) && inside(reach.end));
    }

    pub fn pointer(self) -> *mut u8 {
        self.buffer.base.wrapping_add(MARGIN + self.offset)
    }

    #[inline]
    pub(crate) fn address(self) -> mpi::Address {
        // SAFETY: each call that is given one has checked how far it reaches.
        unsafe { mpi::Address::new(self.pointer().expose_provenance() as u64) }
    }

    pub fn host_pointer(self) -> *mut u8 {
        assert!(!matches!(self.buffer.allocation, Allocation::Device(_)));
        self.pointer()
    }

    pub fn device_pointer(self) -> DevicePointer {
        let base = match &self.buffer.allocation {
            Allocation::Host(_) => panic!("kernels can't reach pageable memory"),
            Allocation::Pinned(memory) => memory.device_address(),
            Allocation::Device(memory) => memory.address(),
        };
        base + (MARGIN + self.offset) as u64
    }
}

/// A buffer that an operation writes, with what it holds before and must hold after.
pub struct Output<'a> {
    pub buffer: Buffer<'a>,
    /// `None` for a blank buffer.
    before: Option<Vec<u8>>,
    after: Vec<u8>,
}

impl<'a> Output<'a> {
    pub fn blank(memory: Memory<'a>, after: Vec<u8>) -> Result<Self> {
        Ok(Self { buffer: Buffer::blank(memory, after.len())?, before: None, after })
    }

    pub fn updated(memory: Memory<'a>, before: Vec<u8>, after: Vec<u8>) -> Result<Self> {
        Ok(Self { buffer: Buffer::holding(memory, &before)?, before: Some(before), after })
    }

    pub fn reset(&self) -> Result<()> {
        match &self.before {
            Some(bytes) => self.buffer.write(MARGIN, bytes),
            None => self.buffer.clear(),
        }
    }

    /// Describes the first wrong byte, margins included. On the paced driver, only host memory has any.
    pub fn find_mistake(&self) -> Result<Option<String>> {
        if !matches!(self.buffer.allocation, Allocation::Host(_)) && Paced::find().is_some() {
            return Ok(None);
        }
        let margin = [UNWRITTEN; MARGIN].as_slice();
        let (mut scratch, mut start) = (vec![0; self.after.len().clamp(MARGIN, PIECE)], 0);
        for expected in [margin].into_iter().chain(self.after.chunks(PIECE)).chain([margin]) {
            let found = &mut scratch[..expected.len()];
            self.buffer.read(start, found)?;
            if found != expected
                && let Some(index) =
                    found.iter().zip(expected).position(|(found, expected)| found != expected)
            {
                let offset = (start + index) as isize - MARGIN as isize;
                return Ok(Some(format!(
                    "byte {offset} is {:#04x}, not {:#04x}",
                    found[index], expected[index]
                )));
            }
            start += expected.len();
        }
        Ok(None)
    }
}
