//! Staging memory, carved from slabs that grow up to a cap.
//!
//! Slabs go back to the driver only when MPI finalises, because freeing synchronises the whole device.

use std::ffi::c_void;
use std::sync::Arc;

use address::Region;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::context::{Context, GpuId};
use super::driver::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE, DevicePointer};
use super::error::Result;
use super::loaded::cuda;
use super::ranges::FreeRanges;
use cpu::HostMemory;
use formats::report::{Counter, Range};

const ALIGNMENT: u64 = 256;
/// How many returned pieces of one length are kept in order.
const SORTED: usize = 256;
const FIRST_SLAB: u64 = 2 << 20;
/// Free ranges are keyed by slab index and offset, so that those of different slabs never merge.
const OFFSET_BITS: u32 = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pinned,
    Device,
}

struct Slab {
    context: Arc<Context>,
    device: DevicePointer,
    /// Pinned slabs are our own mappings, registered. Unlike `cuMemHostAlloc`'s they survive a device
    /// reset, which may come while the library is still sending from them.
    host: Option<HostMemory>,
}

impl Slab {
    fn on_device(context: &Arc<Context>, bytes: u64) -> Result<Self> {
        let (_entered, mut device) = (context.enter()?, 0);
        // SAFETY: only writes `device`.
        unsafe { cuda().cuMemAlloc_v2(&mut device, bytes as usize) }?;
        Counter::DeviceAllocations.add();
        Counter::DeviceSlabBytes.add_many(bytes);
        Ok(Self { context: context.clone(), device, host: None })
    }

    fn pinned(context: &Arc<Context>, host: HostMemory, bytes: u64) -> Result<Self> {
        let (_entered, start) = (context.enter()?, host.region().addr() as *mut c_void);
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the range is `host`'s, and stays mapped until `drop` has unregistered it.
        unsafe { cuda().cuMemHostRegister_v2(start, bytes as usize, flags) }?;
        let mut slab = Self { context: context.clone(), device: 0, host: Some(host) };
        // SAFETY: only writes `device`.
        unsafe { cuda().cuMemHostGetDevicePointer_v2(&mut slab.device, start, 0) }?;
        Counter::PinnedAllocations.add();
        Counter::PinnedSlabBytes.add_many(bytes);
        Ok(slab)
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        // SAFETY: every lease keeps its slab alive, so nothing uses the memory now.
        self.context.release(|| unsafe {
            match &self.host {
                Some(host) => cuda().cuMemHostUnregister(host.region().addr() as *mut c_void),
                None => cuda().cuMemFree_v2(self.device),
            }
        });
    }
}

pub struct Pool {
    context: Arc<Context>,
    kind: Kind,
    pub limit: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slabs: Vec<Slab>,
    total: u64,
    free: FreeRanges,
    /// What has come back, by length. A steady exchange takes it out again with no search.
    returned: FxHashMap<u64, Vec<u64>>,
}

impl State {
    fn take(&mut self, length: u64) -> Option<u64> {
        self.returned.get_mut(&length).and_then(Vec::pop).or_else(|| self.free.take(length)).or_else(|| {
            for (length, keys) in self.returned.drain() {
                keys.into_iter().for_each(|key| self.free.give(key, length));
            }
            self.free.take(length)
        })
    }
}

/// A piece of a slab, given back on drop.
pub struct Lease {
    pool: Arc<Pool>,
    key: u64,
    length: u64,
    address: u64,
    mapped: DevicePointer,
}

impl Pool {
    pub fn new(context: &Arc<Context>, kind: Kind, limit: u64) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), kind, limit, state: Mutex::default() })
    }

    pub fn lease(self: &Arc<Self>, bytes: u64) -> Option<Lease> {
        self.try_lease(bytes).inspect_err(|error| log::debug!("no new slab: {error}")).ok().flatten()
    }

    /// Device memory for one launch. Past the cap it is allocated for that launch alone.
    pub fn lease_or_allocate(self: &Arc<Self>, bytes: u64) -> Result<Lease> {
        if let Some(lease) = self.lease(bytes) {
            return Ok(lease);
        }
        let own = Self::new(&self.context, Kind::Device, bytes.next_multiple_of(ALIGNMENT));
        Ok(own.try_lease(bytes)?.expect("the pool was made to fit"))
    }

    /// `None` if that would pass the cap.
    fn try_lease(self: &Arc<Self>, bytes: u64) -> Result<Option<Lease>> {
        let Some(length) = bytes.max(1).checked_next_multiple_of(ALIGNMENT) else { return Ok(None) };
        let mut state = self.state.lock();
        let key = match state.take(length) {
            Some(key) => key,
            None if length > self.limit - state.total => return Ok(None),
            None => {
                let wanted = length.next_power_of_two().max(state.total).max(FIRST_SLAB);
                let size = wanted.min(self.limit - state.total) / ALIGNMENT * ALIGNMENT;
                let _range = Range::open(format_args!("allocate {size} B of staging"));
                let slab = match self.kind {
                    Kind::Device => Slab::on_device(&self.context, size)?,
                    Kind::Pinned => match HostMemory::in_huge_pages(size) {
                        Ok(host) => Slab::pinned(&self.context, host, size)?,
                        Err(_) => return Ok(None),
                    },
                };
                let key = (state.slabs.len() as u64) << OFFSET_BITS;
                state.slabs.push(slab);
                state.total += size;
                if size > length {
                    state.free.give(key + length, size - length);
                }
                key
            }
        };
        let (slab, offset) = (&state.slabs[(key >> OFFSET_BITS) as usize], key % (1 << OFFSET_BITS));
        let address = slab.host.as_ref().map_or(slab.device, |host| host.region().addr()) + offset;
        Counter::SlabLeases.add();
        Ok(Some(Lease { pool: self.clone(), key, length, address, mapped: slab.device + offset }))
    }
}

impl Lease {
    /// As MPI and the copy engines address it.
    #[inline]
    pub fn region(&self) -> Region<'_> {
        // SAFETY: the pool keeps the slab, and no other lease has any of the range.
        unsafe { Region::new(self.address, self.length) }
    }

    /// As kernels address it.
    #[inline]
    pub fn mapped(&self) -> Region<'_> {
        // SAFETY: as in `region`.
        unsafe { Region::new(self.mapped, self.length) }
    }

    /// `None` on the device.
    pub fn host_bytes(&mut self) -> Option<&mut [u8]> {
        let start = (self.pool.kind == Kind::Pinned).then_some(self.address)?;
        // SAFETY: the range is part of a mapping that the pool keeps, and no other lease has any of it.
        Some(unsafe { std::slice::from_raw_parts_mut(start as *mut u8, self.length as usize) })
    }

    #[inline]
    pub fn gpu(&self) -> GpuId {
        self.pool.context.id()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        let returned = state.returned.entry(self.length).or_default();
        // In order, so that a repeated exchange gets the same places and finds its launch.
        let later = returned.iter().rev().take(SORTED).take_while(|key| **key < self.key).count();
        returned.insert(returned.len() - later, self.key);
    }
}
