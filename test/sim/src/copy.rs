//! Copies and memsets, and how long each keeps its caller waiting.

use crate::abi::{Address, Error, Handle, Result, valid};
use crate::gpu::Gpu;
use crate::memory::{Place, cpu_pointer};
use crate::queue::Work;
use crate::stream::LEGACY;

/// A copy from pageable memory returns once its last piece is in the driver's staging buffer.
const STAGING_BYTES: u64 = 64 << 10;

pub struct Transfer {
    to: Address,
    bytes: u64,
    source: Source,
}

enum Source {
    Memory(Address),
    Staged(Vec<u8>),
    Repeated(Vec<u8>),
}

/// Which ends of a copy the call's name declares to be device pointers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Any,
    ToDevice,
    ToHost,
    OnDevice,
}

/// # Safety
/// Both ranges must be mapped: device memory that is live, or host memory that the program vouches for.
unsafe fn move_bytes(to: Address, from: Address, bytes: u64) {
    // SAFETY: passed on to the caller.
    unsafe { std::ptr::copy(cpu_pointer(from), cpu_pointer(to), bytes as usize) }
}

impl Gpu {
    /// With no stream, this is the synchronous form of the call.
    pub fn copy(
        &mut self,
        way: Direction,
        to: Address,
        from: Address,
        bytes: u64,
        on: Option<Handle>,
    ) -> Result {
        let (stream, context) = (self.own_stream(on.unwrap_or(LEGACY))?, self.current()?);
        if bytes == 0 {
            return Ok(());
        }
        let (target, source) = (self.memory.place(to, bytes, true)?, self.memory.place(from, bytes, false)?);
        valid(target != Place::Pageable || matches!(way, Direction::Any | Direction::ToHost))?;
        valid(source != Place::Pageable || matches!(way, Direction::Any | Direction::ToDevice))?;
        self.counters.copies += 1;

        if (source, target) == (Place::Pageable, Place::Device) {
            let direct = bytes.saturating_sub(STAGING_BYTES);
            if on.is_none() || direct > 0 {
                let head = Transfer { to, bytes: direct, source: Source::Memory(from) };
                let mark = self.enqueue(stream, Work::Transfer(head));
                self.wait(context, &[mark])?;
            }
            let mut staged = vec![0; (bytes - direct) as usize];
            // SAFETY: the program vouches for its pageable memory.
            unsafe { move_bytes(staged.as_mut_ptr() as Address, from + direct, bytes - direct) };
            let tail = Transfer { to: to + direct, bytes: bytes - direct, source: Source::Staged(staged) };
            self.enqueue(stream, Work::Transfer(tail));
            return Ok(());
        }
        let mark = self.enqueue(stream, Work::Transfer(Transfer { to, bytes, source: Source::Memory(from) }));
        let waits = match (source, target) {
            (Place::Device, Place::Device) => false,
            (Place::Device, Place::Pinned) | (Place::Pinned, Place::Device) => on.is_none(),
            _ => true,
        };
        if waits { self.wait(context, &[mark]) } else { Ok(()) }
    }

    /// With no stream, this is the synchronous form of the call, which waits only for pinned memory.
    pub fn fill(&mut self, to: Address, value: &[u8], count: u64, on: Option<Handle>) -> Result {
        let (stream, context) = (self.own_stream(on.unwrap_or(LEGACY))?, self.current()?);
        let bytes = count.checked_mul(value.len() as u64).ok_or(Error::INVALID_VALUE)?;
        if bytes == 0 {
            return Ok(());
        }
        let target = self.memory.place(to, bytes, true)?;
        valid(target != Place::Pageable && to.is_multiple_of(value.len() as u64))?;
        let source = Source::Repeated(value.to_vec());
        let mark = self.enqueue(stream, Work::Transfer(Transfer { to, bytes, source }));
        if on.is_none() && target == Place::Pinned { self.wait(context, &[mark]) } else { Ok(()) }
    }

    pub fn run_transfer(&mut self, context: Handle, &Transfer { to, bytes, ref source }: &Transfer) {
        let is_gone = |address| self.memory.place(address, bytes, false).is_err();
        if is_gone(to) || matches!(source, &Source::Memory(from) if is_gone(from)) {
            let message = format_args!("a queued copy of {bytes} bytes to {to:#x} found its memory freed");
            return self.fault(context, Error::ILLEGAL_ADDRESS, message);
        }
        // SAFETY: device memory was just found live, and the program vouches for its host memory.
        unsafe {
            match source {
                Source::Memory(from) => move_bytes(to, *from, bytes),
                Source::Staged(staged) => move_bytes(to, staged.as_ptr() as Address, bytes),
                Source::Repeated(value) if value.len() == 1 => {
                    cpu_pointer(to).write_bytes(value[0], bytes as usize)
                }
                Source::Repeated(value) => std::slice::from_raw_parts_mut(cpu_pointer(to), bytes as usize)
                    .chunks_exact_mut(value.len())
                    .for_each(|element| element.copy_from_slice(value)),
            }
        }
    }
}
