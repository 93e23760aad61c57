//! Ordinary, pitched, managed and pool allocations.

use super::store::{BlockId, FILE};
use super::{Kind, arena};
use crate::abi::{Address, Error, Handle, Ordinal, Result, require, valid};
use crate::gpu::Gpu;
use crate::queue::Work;
use std::ffi::c_uint;

const PITCH_ALIGNMENT: u64 = 512;

impl Gpu {
    pub fn free_bytes(&mut self, device: Ordinal) -> u64 {
        self.settings.device_bytes.saturating_sub(self.memory.store.bytes_on(device))
    }

    pub(super) fn create_block(&mut self, bytes: u64, charged_to: Option<Ordinal>) -> Result<BlockId> {
        require(charged_to.is_none_or(|device| bytes <= self.free_bytes(device)), Error::OUT_OF_MEMORY)?;
        self.counters.allocations += 1;
        Ok(self.memory.store.create(bytes, charged_to))
    }

    fn allocate_as(&mut self, bytes: u64, kind: fn(BlockId) -> Kind) -> Result<Address> {
        let (context, device) = (self.current()?, self.current_device()?);
        valid(bytes > 0)?;
        let (is_managed, is_pooled) =
            (matches!(kind(0), Kind::Managed(_)), matches!(kind(0), Kind::Pool { .. }));
        let start = self.memory.reservations.reserve(bytes, 0)?;
        let block = self.create_block(bytes, (!is_managed).then_some(device));
        let block = block.inspect_err(|_| self.memory.reservations.release(start))?;
        arena::map(start, bytes, &FILE, block, is_managed);
        self.add_region(start, bytes, kind(block), (!is_pooled).then_some(context), device);
        Ok(start)
    }

    pub fn allocate(&mut self, bytes: u64) -> Result<Address> {
        self.allocate_as(bytes, Kind::Device)
    }

    /// Returns the pitch too.
    pub fn allocate_pitched(
        &mut self,
        width: u64,
        height: u64,
        element_bytes: c_uint,
    ) -> Result<(Address, u64)> {
        valid([4, 8, 16].contains(&element_bytes))?;
        let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(Error::OUT_OF_MEMORY)?;
        Ok((self.allocate(pitch.saturating_mul(height))?, pitch))
    }

    pub fn allocate_managed(&mut self, bytes: u64, attach_flags: c_uint) -> Result<Address> {
        valid([1, 2].contains(&attach_flags))?;
        self.allocate_as(bytes, Kind::Managed)
    }

    pub fn allocate_from_pool(&mut self, bytes: u64, stream: Handle) -> Result<Address> {
        let stream = self.own_stream(stream)?;
        if bytes == 0 {
            return Ok(0);
        }
        self.advance_past_frees(stream);
        self.allocate_as(bytes, |block| Kind::Pool { block, is_being_freed: false })
    }

    /// Removes the region at `start`, once its context's work has run.
    pub(super) fn remove_when_idle(&mut self, start: Address) -> Result {
        if let Some(context) = self.memory.regions[&start].context {
            self.synchronize_context(context)?;
        }
        self.memory.remove(start);
        Ok(())
    }

    pub fn free(&mut self, start: Address) -> Result {
        match self.memory.regions.get(&start).map(|region| &region.kind) {
            Some(Kind::Device(_) | Kind::Managed(_) | Kind::Pool { is_being_freed: false, .. }) => {
                self.remove_when_idle(start)
            }
            _ => valid(start == 0),
        }
    }

    pub fn free_in_order(&mut self, start: Address, stream: Handle) -> Result {
        let stream = self.own_stream(stream)?;
        match self.memory.regions.get_mut(&start).map(|region| &mut region.kind) {
            Some(Kind::Pool { is_being_freed, .. }) if !*is_being_freed => *is_being_freed = true,
            _ => return self.free(start),
        }
        self.enqueue(stream, Work::Free(start));
        Ok(())
    }
}
