//! The range that all device addresses come from, and who may touch it.
//!
//! Device memory is mapped twice. At its own address it is closed, but for the pieces that a running kernel
//! has reached; a protection key keeps other threads out of those. At a fixed distance lies an alias that
//! is always open, which copies use.

use crate::abi::{Address, Error, Result};
use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};
use libc::{PROT_NONE, PROT_READ, PROT_WRITE};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

pub const GRANULE: u64 = 2 << 20;
const ARENA_BYTES: u64 = 1 << 40;
pub const ALIAS_OFFSET: u64 = ARENA_BYTES;
const UNBACKED: c_int = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
const PKEY_DISABLE_ACCESS: c_uint = 1;

unsafe extern "C" {
    safe fn pkey_alloc(flags: c_uint, rights: c_uint) -> c_int;
    safe fn pkey_set(key: c_int, rights: c_uint) -> c_int;
    fn pkey_mprotect(start: *mut c_void, bytes: usize, protection: c_int, key: c_int) -> c_int;
}

static START: LazyLock<Address> = LazyLock::new(|| {
    let bytes = 2 * ARENA_BYTES + GRANULE;
    // SAFETY: a new mapping, wherever there is room.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes as usize, PROT_NONE, UNBACKED, -1, 0) };
    expect_success(start != MAP_FAILED, "reserve device addresses");
    (start as Address).next_multiple_of(GRANULE)
});

/// -1 on a CPU without protection keys, for which `pkey_mprotect` is plain `mprotect`.
static KEY: LazyLock<c_int> = LazyLock::new(|| pkey_alloc(0, PKEY_DISABLE_ACCESS));

pub fn expect_success(succeeded: bool, purpose: &str) {
    if !succeeded {
        crate::crash(format_args!("can't {purpose}: {}", std::io::Error::last_os_error()));
    }
}

pub fn contains(address: Address) -> bool {
    address.wrapping_sub(*START) < ARENA_BYTES
}

/// Where the CPU reaches the byte at a host or device address.
pub fn cpu_pointer(address: Address) -> *mut u8 {
    (if contains(address) { address + ALIAS_OFFSET } else { address }) as *mut u8
}

fn replace(start: Address, bytes: u64, protection: c_int, backing: Option<(&File, u64)>) {
    assert!(contains(start) || contains(start - ALIAS_OFFSET));
    let (flags, file, offset) =
        backing.map_or((UNBACKED, -1, 0), |(file, at)| (MAP_SHARED, file.as_raw_fd(), at));
    // SAFETY: the arena and its alias are ours, and hold no Rust object.
    let mapped =
        unsafe { libc::mmap(start as _, bytes as usize, protection, flags | MAP_FIXED, file, offset as _) };
    expect_success(mapped != MAP_FAILED, "map device memory");
}

pub fn map(start: Address, bytes: u64, file: &File, offset: u64, cpu_may_touch: bool) {
    let open = PROT_READ | PROT_WRITE;
    replace(start, bytes, if cpu_may_touch { open } else { PROT_NONE }, Some((file, offset)));
    replace(start + ALIAS_OFFSET, bytes, open, Some((file, offset)));
}

pub fn unmap(start: Address, bytes: u64) {
    replace(start, bytes, PROT_NONE, None);
    replace(start + ALIAS_OFFSET, bytes, PROT_NONE, None);
}

/// The device memory that the calling thread's kernel has reached. Dropping it closes all again.
#[derive(Default)]
pub struct OpenWindows(BTreeMap<Address, u64>);

impl OpenWindows {
    /// `window` starts at a granule and lies within one allocation.
    pub fn open(&mut self, window: Range<Address>) {
        if self.0.is_empty() {
            Self::admit_this_thread(true);
        }
        if self.0.insert(window.start, window.end - window.start).is_none() {
            Self::protect(window.start, window.end - window.start, PROT_READ | PROT_WRITE);
        }
    }

    fn admit_this_thread(admit: bool) {
        if *KEY >= 0 {
            pkey_set(*KEY, if admit { 0 } else { PKEY_DISABLE_ACCESS });
        }
    }

    fn protect(start: Address, bytes: u64, protection: c_int) {
        assert!(contains(start));
        // SAFETY: the arena is ours, and holds no Rust object.
        let status = unsafe { pkey_mprotect(start as _, bytes as usize, protection, *KEY) };
        expect_success(status == 0, "protect device memory");
    }
}

impl Drop for OpenWindows {
    fn drop(&mut self) {
        self.0.iter().for_each(|(&start, &bytes)| Self::protect(start, bytes, PROT_NONE));
        Self::admit_this_thread(false);
    }
}

/// The address ranges in use. A granule stays empty after each, so that an overrun meets no neighbour.
#[derive(Default)]
pub struct Reservations {
    sizes: BTreeMap<Address, u64>,
    last_freed: Option<Address>,
}

impl Reservations {
    pub fn reserve(&mut self, bytes: u64, alignment: u64) -> Result<Address> {
        if bytes.max(alignment) >= ARENA_BYTES {
            return Err(Error::OUT_OF_MEMORY);
        }
        let end_of = |start: Address, bytes: u64| start + bytes.next_multiple_of(GRANULE) + GRANULE;
        let is_free = |&start: &Address| {
            let before = self.sizes.range(..end_of(start, bytes)).next_back();
            contains(end_of(start, bytes))
                && before.is_none_or(|(&other, &size)| end_of(other, size) <= start)
        };
        let gaps = self.sizes.iter().rev().map(|(&start, &size)| end_of(start, size)).chain([*START]);
        let candidates = self.last_freed.take().into_iter().chain(gaps);
        let start = candidates.map(|start| start.next_multiple_of(alignment.max(GRANULE))).find(is_free);
        let start = start.ok_or(Error::OUT_OF_MEMORY)?;
        self.sizes.insert(start, bytes);
        Ok(start)
    }

    pub fn release(&mut self, start: Address) {
        self.sizes.remove(&start);
        self.last_freed = Some(start);
    }

    pub fn around(&self, address: Address) -> Option<Range<Address>> {
        let (&start, &bytes) = self.sizes.range(..=address).next_back()?;
        Some(start..start + bytes).filter(|range| range.contains(&address))
    }
}
