//! Every range of memory that the driver knows, and who may use it.

mod allocate;
mod arena;
mod attributes;
mod ipc;
mod pinned;
mod store;
mod vmm;

pub use arena::{ALIAS_OFFSET, GRANULE, OpenWindows, cpu_pointer};
pub use ipc::IpcHandle;

use crate::abi::{Address, Error, Handle, Ordinal, Result, valid};
use crate::gpu::Gpu;
use std::collections::BTreeMap;
use std::ops::Range;
use store::BlockId;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rights {
    Read,
    Write,
}

enum Kind {
    Device(BlockId),
    Managed(BlockId),
    Pool { block: BlockId, is_being_freed: bool },
    Vmm { block: BlockId, rights: BTreeMap<Ordinal, Rights> },
    Imported { from: IpcHandle, times_opened: u32 },
    Pinned,
    Registered(Rights),
}

struct Region {
    /// As requested, not rounded.
    range: Range<Address>,
    kind: Kind,
    /// None for pool and VMM memory, which outlives contexts.
    context: Option<Handle>,
    device: Ordinal,
    buffer_id: u64,
}

impl Region {
    fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    fn is_host(&self) -> bool {
        matches!(self.kind, Kind::Pinned | Kind::Registered(_))
    }

    fn is_open_to_the_cpu(&self) -> bool {
        self.is_host() || matches!(self.kind, Kind::Managed(_))
    }
}

/// Where one end of a copy is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Device,
    Pinned,
    Pageable,
}

#[derive(Default)]
pub struct Memory {
    regions: BTreeMap<Address, Region>,
    reservations: arena::Reservations,
    pub store: store::Store,
    /// What `cuMemCreate` has returned.
    vmm_handles: BTreeMap<Handle, BlockId>,
}

impl Memory {
    fn region(&self, address: Address) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        region.range.contains(&address).then_some(region)
    }

    fn overlaps(&self, range: &Range<Address>) -> bool {
        self.regions.range(..range.end).next_back().is_some_and(|(_, region)| region.range.end > range.start)
    }

    /// Classifies one end of a copy by its first byte, as the driver does. It must then stay within that
    /// allocation, or within adjacent VMM mappings.
    pub fn place(&self, start: Address, bytes: u64, store: bool) -> Result<Place> {
        let end = start.checked_add(bytes).ok_or(Error::INVALID_VALUE)?;
        let Some(region) = self.region(start) else {
            return valid(start != 0 && !arena::contains(start)).and(Ok(Place::Pageable));
        };
        let needed = if store { Rights::Write } else { Rights::Read };
        match &region.kind {
            Kind::Vmm { rights, .. } => {
                valid(rights.values().any(|&granted| granted >= needed))?;
                if end > region.range.end {
                    self.place(region.range.end, end - region.range.end, store)?;
                }
            }
            Kind::Registered(granted) => valid(*granted >= needed && end <= region.range.end)?,
            _ => valid(end <= region.range.end)?,
        }
        Ok(if region.is_host() { Place::Pinned } else { Place::Device })
    }

    pub fn remove(&mut self, start: Address) {
        let Some(region) = self.regions.remove(&start) else { return };
        if !region.is_host() {
            arena::unmap(start, region.bytes());
        }
        match region.kind {
            Kind::Device(block) | Kind::Managed(block) | Kind::Pool { block, .. } => {
                self.reservations.release(start);
                self.store.release(block);
            }
            Kind::Vmm { block, .. } => self.store.release(block),
            Kind::Imported { .. } => self.reservations.release(start),
            Kind::Pinned => pinned::unmap(region.range),
            Kind::Registered(_) => {}
        }
    }

    /// The lowest address goes last, so that it is the first to be reused.
    pub fn remove_all_of(&mut self, context: Handle) {
        let owned = self.regions.values().rev().filter(|region| region.context == Some(context));
        owned
            .map(|region| region.range.start)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|start| self.remove(start));
    }

    pub fn pinned_sizes(&self) -> impl Iterator<Item = u64> {
        self.regions.values().filter(|region| region.is_host()).map(Region::bytes)
    }

    pub fn ipc_mappings(&self) -> usize {
        self.regions.values().filter(|region| matches!(region.kind, Kind::Imported { .. })).count()
    }
}

impl Gpu {
    fn add_region(
        &mut self,
        start: Address,
        bytes: u64,
        kind: Kind,
        context: Option<Handle>,
        device: Ordinal,
    ) {
        let region =
            Region { range: start..start + bytes, kind, context, device, buffer_id: self.next_number() };
        self.memory.regions.insert(start, region);
    }

    /// Checks one access by a kernel of `context`. Returns a range around it, now open, in which all
    /// such accesses are allowed; or what is wrong with it.
    pub fn admit_kernel(
        &self,
        context: Handle,
        access: Range<Address>,
        store: bool,
        windows: &mut OpenWindows,
    ) -> std::result::Result<Range<Address>, String> {
        let before = self.memory.regions.range(..=access.start).next_back().map(|(_, region)| region);
        let region = match before {
            Some(region) if access.start < access.end && access.end <= region.range.end => region,
            Some(region) if access.start.saturating_sub(region.range.end) < 4096 => {
                return Err(format!(
                    "past the end of the {} bytes at {:#x}",
                    region.bytes(),
                    region.range.start
                ));
            }
            _ if arena::contains(access.start) => return Err("in device memory that is not allocated".into()),
            _ => return Err("outside all device, registered and shared memory".into()),
        };
        let (device, needed) =
            (self.contexts[&context].device, if store { Rights::Write } else { Rights::Read });
        let is_peer = |owner| self.usable(context).is_ok_and(|life| life.peers.contains(&owner));
        let allowed = match &region.kind {
            Kind::Device(_) | Kind::Imported { .. } => {
                region.context.is_some_and(|of| of == context || is_peer(of))
            }
            Kind::Pool { .. } => region.device == device,
            Kind::Vmm { rights, .. } => rights.get(&device) >= Some(&needed),
            Kind::Registered(granted) => *granted >= needed,
            Kind::Managed(_) | Kind::Pinned => true,
        };
        if !allowed {
            return Err(format!(
                "in memory of device {} to which its context has no such access",
                region.device
            ));
        }
        if region.is_open_to_the_cpu() {
            return Ok(region.range.clone());
        }
        let granules =
            access.start / GRANULE * GRANULE..access.end.next_multiple_of(GRANULE).min(region.range.end);
        for start in granules.clone().step_by(GRANULE as usize) {
            windows.open(start..granules.end.min(start + GRANULE));
        }
        Ok(granules)
    }
}
