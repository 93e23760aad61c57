//! The node's shared memory: one anonymous file, which the kernel frees with its last user.
//!
//! Peers open it through `/proc`, which only the job's own user may do. Pages cost nothing until they are
//! touched, and spills lie far past the mapped part.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::process::{Resource, getrlimit};
use rustix::thread::futex;

/// How a peer finds the segment. The default finds nothing.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Invitation {
    process: u32,
    descriptor: i32,
    /// In the file's name: a peer in another PID namespace must not open a stranger's file.
    token: u64,
}

/// Types that are nothing but atomics, so that any bits are valid and any process may write them.
///
/// # Safety
/// The type must be as just described.
pub unsafe trait Shared: Sync {}

pub struct Segment {
    file: File,
    address: usize,
    bytes: usize,
}

impl Segment {
    pub fn create(bytes: usize) -> io::Result<(Self, Invitation)> {
        let token = RandomState::new().hash_one(std::process::id());
        check_file_size_limit()?;
        let file = File::from(memfd_create(format!("tempi-{token:x}"), MemfdFlags::CLOEXEC)?);
        file.set_permissions(fs::Permissions::from_mode(0o600))?;
        file.set_len(bytes as u64)?;
        let invitation = Invitation { process: std::process::id(), descriptor: file.as_raw_fd(), token };
        Ok((Self::map(file, bytes)?, invitation))
    }

    pub fn open(invitation: Invitation, bytes: usize) -> io::Result<Self> {
        let path = format!("/proc/{}/fd/{}", invitation.process, invitation.descriptor);
        if !fs::read_link(&path)?.to_string_lossy().contains(&format!("tempi-{:x}", invitation.token)) {
            return Err(io::Error::other("the ranks of this node can't see each other's processes"));
        }
        check_file_size_limit()?;
        Self::map(File::options().read(true).write(true).open(path)?, bytes)
    }

    /// The mapping is never undone: it lasts as long as the process.
    fn map(file: File, bytes: usize) -> io::Result<Self> {
        if file.metadata()?.len() < bytes as u64 {
            return Err(io::Error::other("the shared memory is shorter than it should be"));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping overlaps nothing.
        let address = unsafe { mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, &file, 0) }?;
        Ok(Self { file, address: address.expose_provenance(), bytes })
    }

    /// `count` values, `offset` bytes in.
    pub fn slice<T: Shared>(&self, offset: usize, count: usize) -> &'static [T] {
        assert!(
            offset.is_multiple_of(align_of::<T>())
                && count.saturating_mul(size_of::<T>()).saturating_add(offset) <= self.bytes
        );
        // SAFETY: the range is mapped for good, and `Shared` makes its contents valid.
        unsafe { std::slice::from_raw_parts((self.address + offset) as *const T, count) }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, offset)
    }

    pub fn discard(&self, offset: u64, bytes: u64) {
        const LARGEST_PAGE: u64 = 2 << 20;
        let _ = fallocate(
            &self.file,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            offset,
            bytes.next_multiple_of(LARGEST_PAGE),
        );
    }
}

/// Writing past the limit would kill the process, however sparse the file.
fn check_file_size_limit() -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(_) => Err(io::Error::other("the size of files is limited (ulimit -f)")),
        None => Ok(()),
    }
}

/// Sleeps while `word` is `seen`, until a [`wake`] from any process.
pub fn sleep(word: &AtomicU32, seen: u32, most: Option<Duration>) {
    let most = most.and_then(|most| futex::Timespec::try_from(most).ok());
    let _ = futex::wait(word, futex::Flags::empty(), seen, most.as_ref());
}

pub fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), 1);
}
