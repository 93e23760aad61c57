//! Virtual memory management: addresses, memory, mappings and rights, each made by its own call.

use super::store::FILE;
use super::{GRANULE, Kind, Rights, arena};
use crate::abi::{AccessDescription, Address, AllocationProperties, Error, Handle, Location, Ordinal};
use crate::abi::{Result, require, valid};
use crate::gpu::Gpu;

fn whole_granules(start: Address, bytes: u64) -> Result {
    valid(bytes > 0 && (start | bytes).is_multiple_of(GRANULE) && start.checked_add(bytes).is_some())
}

impl Gpu {
    fn located(&self, location: &Location) -> Result<Ordinal> {
        const ON_A_DEVICE: u32 = 1;
        valid(location.kind == ON_A_DEVICE).and(self.device(location.device))
    }

    pub fn reserve_addresses(&mut self, bytes: u64, alignment: u64, flags: u64) -> Result<Address> {
        whole_granules(0, bytes)?;
        valid(flags == 0 && (alignment == 0 || alignment.is_power_of_two()))?;
        self.memory.reservations.reserve(bytes, alignment)
    }

    pub fn free_addresses(&mut self, start: Address, bytes: u64) -> Result {
        whole_granules(start, bytes)?;
        let range = start..start + bytes;
        valid(!self.memory.overlaps(&range) && self.memory.reservations.around(start) == Some(range))?;
        self.memory.reservations.release(start);
        Ok(())
    }

    pub fn create_memory(
        &mut self,
        bytes: u64,
        properties: &AllocationProperties,
        flags: u64,
    ) -> Result<Handle> {
        const PINNED: u32 = 1;
        whole_granules(0, bytes)?;
        valid(flags == 0 && properties.kind == PINNED)?;
        let block = self.create_block(bytes, Some(self.located(&properties.location)?))?;
        let handle = self.new_handle();
        self.memory.vmm_handles.insert(handle, block);
        Ok(handle)
    }

    pub fn release_memory(&mut self, handle: Handle) -> Result {
        let block = self.memory.vmm_handles.remove(&handle).ok_or(Error::INVALID_VALUE)?;
        self.memory.store.release(block);
        Ok(())
    }

    pub fn map_memory(
        &mut self,
        start: Address,
        bytes: u64,
        offset: u64,
        handle: Handle,
        flags: u64,
    ) -> Result {
        whole_granules(start, bytes)?;
        let memory = &mut self.memory;
        let block = *memory.vmm_handles.get(&handle).ok_or(Error::INVALID_VALUE)?;
        let is_reserved = memory.reservations.around(start).is_some_and(|range| start + bytes <= range.end);
        valid(flags == 0 && is_reserved && !memory.overlaps(&(start..start + bytes)))?;
        require(offset == 0 && bytes == memory.store.block(block).bytes, Error::NOT_SUPPORTED)?;
        let device = memory.store.block(block).charged_to.unwrap_or_default();
        memory.store.retain(block);
        arena::map(start, bytes, &FILE, block, false);
        self.add_region(start, bytes, Kind::Vmm { block, rights: Default::default() }, None, device);
        Ok(())
    }

    /// The starts of the mappings that cover the range exactly.
    fn mappings(&self, start: Address, bytes: u64) -> Result<Vec<Address>> {
        whole_granules(start, bytes)?;
        let (mut starts, mut next) = (Vec::new(), start);
        while next < start + bytes {
            let region =
                self.memory.regions.get(&next).filter(|region| matches!(region.kind, Kind::Vmm { .. }));
            starts.push(next);
            next = region.ok_or(Error::INVALID_VALUE)?.range.end;
        }
        valid(next == start + bytes).and(Ok(starts))
    }

    /// It waits for nothing, so queued work that needs the memory will fault.
    pub fn unmap_memory(&mut self, start: Address, bytes: u64) -> Result {
        self.mappings(start, bytes)?.into_iter().for_each(|start| self.memory.remove(start));
        Ok(())
    }

    pub fn set_access(&mut self, start: Address, bytes: u64, descriptions: &[AccessDescription]) -> Result {
        for mapping in self.mappings(start, bytes)? {
            for description in descriptions {
                let (device, owner) =
                    (self.located(&description.location)?, self.memory.regions[&mapping].device);
                require(device == owner || self.can_access_peer(device, owner)?, Error::INVALID_DEVICE)?;
                let kind = self.memory.regions.get_mut(&mapping).map(|region| &mut region.kind);
                let Some(Kind::Vmm { rights, .. }) = kind else { continue };
                match description.flags {
                    0 => rights.remove(&device),
                    1 => rights.insert(device, Rights::Read),
                    3 => rights.insert(device, Rights::Write),
                    _ => return Err(Error::INVALID_VALUE),
                };
            }
        }
        Ok(())
    }
}
