//! Host memory that the device can reach: allocated by the driver, or registered with it.

use super::{Kind, Rights, arena};
use crate::abi::{Address, Error, Result, require, valid};
use crate::gpu::Gpu;
use std::ffi::c_uint;
use std::ops::Range;

const REGISTER_READ_ONLY: c_uint = 8;

pub(super) fn unmap(range: Range<Address>) {
    // SAFETY: `allocate_pinned` made this mapping, and the program has given it up.
    unsafe { libc::munmap(range.start as _, (range.end - range.start) as usize) };
}

/// Whether the kernel would pin all of `range`: it is mapped with these rights, and no write to it would
/// have to reach a disk.
fn can_pin(mut range: Range<Address>, rights: Rights) -> bool {
    const IN_MEMORY: [&str; 4] = ["/dev/shm/", "/dev/zero", "/memfd:", "/SYSV"];
    for line in std::fs::read_to_string("/proc/self/maps").unwrap_or_default().lines() {
        let mut fields = line.split_whitespace();
        let mut bounds =
            fields.next().unwrap_or_default().split('-').flat_map(|hex| u64::from_str_radix(hex, 16));
        let mapping = bounds.next().unwrap_or(0)..bounds.next().unwrap_or(0);
        if range.is_empty() || !mapping.contains(&range.start) {
            continue;
        }
        let (permissions, path) = (fields.next().unwrap_or_default(), fields.nth(3).unwrap_or_default());
        let is_on_disk =
            permissions.ends_with('s') && !IN_MEMORY.iter().any(|prefix| path.starts_with(prefix));
        if is_on_disk || !permissions.starts_with(if rights == Rights::Write { "rw" } else { "r" }) {
            return false;
        }
        range.start = mapping.end;
    }
    range.is_empty()
}

impl Gpu {
    pub fn allocate_pinned(&mut self, bytes: u64, flags: c_uint) -> Result<Address> {
        let (context, device) = (self.current()?, self.current_device()?);
        valid(flags < 8)?;
        if bytes == 0 {
            return Ok(0);
        }
        let (protection, private) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping, wherever there is room.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes as usize, protection, private, -1, 0) };
        require(start != libc::MAP_FAILED, Error::OUT_OF_MEMORY)?;
        self.counters.allocations += 1;
        self.add_region(start as Address, bytes, Kind::Pinned, Some(context), device);
        Ok(start as Address)
    }

    pub fn free_pinned(&mut self, start: Address) -> Result {
        match self.memory.regions.get(&start).map(|region| &region.kind) {
            Some(Kind::Pinned) => self.remove_when_idle(start),
            _ => valid(start == 0),
        }
    }

    pub fn register(&mut self, start: Address, bytes: u64, flags: c_uint) -> Result {
        let (context, device) = (self.current()?, self.current_device()?);
        valid(bytes > 0 && flags < 2 * REGISTER_READ_ONLY && !arena::contains(start))?;
        let range = start..start.checked_add(bytes).ok_or(Error::INVALID_VALUE)?;
        require(!self.memory.overlaps(&range), Error::HOST_MEMORY_ALREADY_REGISTERED)?;
        let rights = if flags & REGISTER_READ_ONLY == 0 { Rights::Write } else { Rights::Read };
        valid(can_pin(range, rights))?;
        self.counters.allocations += 1;
        self.add_region(start, bytes, Kind::Registered(rights), Some(context), device);
        Ok(())
    }

    pub fn unregister(&mut self, start: Address) -> Result {
        self.current()?;
        let region = self.memory.region(start).ok_or(Error::HOST_MEMORY_NOT_REGISTERED)?;
        valid(region.range.start == start && matches!(region.kind, Kind::Registered(_)))?;
        self.remove_when_idle(start)
    }

    pub fn device_pointer_of(&self, host: Address, flags: c_uint) -> Result<Address> {
        self.current()?;
        valid(flags == 0 && self.memory.region(host).is_some_and(|region| region.is_host())).and(Ok(host))
    }
}
