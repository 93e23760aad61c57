use std::io;
use std::sync::LazyLock;

use address::Region;
use parking_lot::Mutex;

const HUGE_PAGE: u64 = 2 << 20;
/// From this size on, memory is mapped, so that untouched pages cost nothing and freed ones go back.
const MAPPED: u64 = 16 << 10;

/// Fresh pages cost more than a copy into them, so mappings up to this size are used again, up to a total.
const LARGEST_SPARE: u64 = 16 << 20;
const MOST_SPARE: u64 = 64 << 20;

/// Their addresses and sizes, the latest last.
static SPARE: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());

/// Host memory that lasts until it is dropped, aligned to at least 16 bytes.
#[derive(Debug)]
pub struct HostMemory {
    address: u64,
    /// What was asked for.
    bytes: u64,
    /// `None` for memory from `calloc`.
    mapping: Option<(u64, u64)>,
    reusable: bool,
}

impl HostMemory {
    pub fn new(bytes: u64) -> io::Result<Self> {
        if bytes >= MAPPED {
            if bytes > LARGEST_SPARE {
                return Self::map(bytes);
            }
            let (size, mut spare) = (bytes.next_power_of_two(), SPARE.lock());
            let found = spare.iter().rposition(|mapping| mapping.1 == size).map(|index| spare.remove(index));
            let mut memory = found.map_or_else(|| Self::map(size), |mapping| Ok(Self::of(mapping)))?;
            (memory.reusable, memory.bytes) = (true, bytes);
            return Ok(memory);
        }
        // SAFETY: calloc has no preconditions.
        match unsafe { libc::calloc(bytes.max(1) as usize, 1) } as u64 {
            0 => Err(io::ErrorKind::OutOfMemory.into()),
            address => Ok(Self { address, bytes, mapping: None, reusable: false }),
        }
    }

    /// Memory that will all be used. Huge pages make it quicker to pin, and for a peer to read.
    pub fn in_huge_pages(bytes: u64) -> io::Result<Self> {
        let mut memory = Self::map(bytes.saturating_add(HUGE_PAGE))?;
        (memory.address, memory.bytes) = (memory.address.next_multiple_of(HUGE_PAGE), bytes);
        memory.will_fill();
        Ok(memory)
    }

    /// Says that it is used from its start with no gaps. Huge pages then spare a fresh mapping most of its faults.
    pub fn will_fill(&self) {
        if let Some((start, bytes)) = self.mapping.filter(|_| !self.reusable) {
            // SAFETY: the range is our own mapping, and the advice changes no contents.
            unsafe { libc::madvise(start as *mut _, bytes as usize, libc::MADV_HUGEPAGE) };
        }
    }

    fn map(bytes: u64) -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing.
        match unsafe {
            libc::mmap(std::ptr::null_mut(), bytes as usize, access, flags | libc::MAP_NORESERVE, -1, 0)
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self::of((start as u64, bytes))),
        }
    }

    fn of(mapping: (u64, u64)) -> Self {
        Self { address: mapping.0, bytes: mapping.1, mapping: Some(mapping), reusable: false }
    }

    #[inline]
    pub fn region(&self) -> Region<'_> {
        // SAFETY: the range is ours, and `bytes` can't be called while this is borrowed.
        unsafe { Region::new(self.address, self.bytes) }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range is ours alone, and was zeroed when it was obtained.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.bytes as usize) }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if self.reusable {
            let mut spare = SPARE.lock();
            spare.extend(self.mapping);
            let mut total: u64 = spare.iter().map(|mapping| mapping.1).sum();
            while total > MOST_SPARE {
                total -= spare[0].1;
                drop(Self::of(spare.remove(0)));
            }
            return;
        }
        // SAFETY: the memory is released the way it was obtained, once.
        unsafe {
            match self.mapping {
                Some((start, bytes)) => _ = libc::munmap(start as *mut _, bytes as usize),
                None => libc::free(self.address as *mut _),
            }
        }
    }
}

/// Whether staging of this size is quick to come by: kept from last time, or else in huge pages, if it
/// will be `filled`.
#[inline]
pub fn is_cheap_to_stage(bytes: u64, filled: bool) -> bool {
    /// Staging doubles a message's memory.
    const MOST: u64 = 256 << 20;
    static HUGE_PAGES: LazyLock<bool> = LazyLock::new(|| {
        let setting = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
        setting.is_ok_and(|setting| !setting.contains("[never]"))
    });
    bytes <= LARGEST_SPARE || (filled && bytes <= MOST && *HUGE_PAGES)
}

pub fn release_spare() {
    SPARE.lock().drain(..).for_each(|mapping| drop(HostMemory::of(mapping)));
}

/// Asks the kernel, which reports a fault in place of raising one.
pub fn is_readable(address: u64) -> bool {
    let mut byte = 0u8;
    let here = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let there = libc::iovec { iov_base: address as *mut _, iov_len: 1 };
    // SAFETY: only `byte` is written.
    let read = unsafe { libc::process_vm_readv(libc::getpid(), &here, 1, &there, 1, 0) };
    read == 1 || io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}
