//! The bytes behind device memory: blocks of one sparse, nameless file, which other processes can open.
//!
//! File locks tell who still uses an exported block. The kernel drops them when a process dies.

use super::arena::{GRANULE, expect_success};
use crate::abi::{Error, Ordinal, Result, require};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

/// A block's offset in the file. None is used twice.
pub type BlockId = u64;

/// The bytes of a block on which its owner and its importers hold their locks.
const OWNER: u64 = 0;
const IMPORTER: u64 = 1;

pub static FILE: LazyLock<File> = LazyLock::new(|| {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"simulated-gpu".as_ptr(), libc::MFD_CLOEXEC) };
    expect_success(descriptor >= 0, "create device memory");
    // SAFETY: the descriptor is new, and nothing else owns it.
    unsafe { File::from_raw_fd(descriptor) }
});

pub struct Block {
    pub bytes: u64,
    /// None for managed memory, which may exceed the device's.
    pub charged_to: Option<Ordinal>,
    /// Mappings and handles in this process.
    users: u32,
}

#[derive(Default)]
pub struct Store {
    blocks: BTreeMap<BlockId, Block>,
    /// Freed here, and perhaps still mapped elsewhere.
    freed: Vec<BlockId>,
    end: u64,
}

impl Store {
    pub fn create(&mut self, bytes: u64, charged_to: Option<Ordinal>) -> BlockId {
        let id = self.end;
        self.end += bytes.next_multiple_of(GRANULE);
        expect_success(FILE.set_len(self.end).is_ok(), "grow device memory");
        // Only the ends, so that a large block stays sparse.
        static STALE: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0xCD; 1 << 20]);
        let (head, tail) = (&STALE[..STALE.len().min(bytes as usize)], &STALE[..bytes.min(4096) as usize]);
        let filled = FILE.write_all_at(head, id).and(FILE.write_all_at(tail, id + bytes - tail.len() as u64));
        expect_success(filled.is_ok(), "fill device memory");
        self.blocks.insert(id, Block { bytes, charged_to, users: 1 });
        id
    }

    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[&id]
    }

    pub fn retain(&mut self, id: BlockId) {
        self.blocks.entry(id).and_modify(|block| block.users += 1);
    }

    pub fn release(&mut self, id: BlockId) {
        self.blocks.entry(id).and_modify(|block| block.users -= 1);
        if self.block(id).users == 0 {
            lock(&FILE, libc::F_OFD_SETLK, libc::F_UNLCK, id + OWNER);
            self.freed.push(id);
            self.reclaim();
        }
    }

    fn reclaim(&mut self) {
        for id in self.freed.extract_if(.., |id| !is_locked_by_another(&FILE, *id + IMPORTER)) {
            let bytes = self.blocks.remove(&id).map_or(0, |block| block.bytes.next_multiple_of(GRANULE));
            let punch = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // SAFETY: the call takes no pointer.
            let status = unsafe { libc::fallocate(FILE.as_raw_fd(), punch, id as _, bytes as _) };
            expect_success(status == 0, "free device memory");
        }
    }

    fn live(&mut self) -> impl Iterator<Item = &Block> {
        self.reclaim();
        self.blocks.values()
    }

    pub fn live_blocks(&mut self) -> usize {
        self.live().count()
    }

    pub fn live_bytes(&mut self) -> u64 {
        self.live().map(|block| block.bytes).sum()
    }

    pub fn bytes_on(&mut self, device: Ordinal) -> u64 {
        self.live().filter(|block| block.charged_to == Some(device)).map(|block| block.bytes).sum()
    }
}

/// Lets other processes import the block, until it is freed.
pub fn export(id: BlockId) {
    lock(&FILE, libc::F_OFD_SETLK, libc::F_RDLCK, id + OWNER);
}

/// Opens another process's file. Its block stays allocated while the result, or a mapping of it, lasts.
pub fn import(process: u32, descriptor: c_int, id: BlockId) -> Result<File> {
    let file = File::options().read(true).write(true).open(format!("/proc/{process}/fd/{descriptor}"));
    let file = file.or(Err(Error::INVALID_VALUE))?;
    lock(&file, libc::F_OFD_SETLK, libc::F_RDLCK, id + IMPORTER);
    require(is_locked_by_another(&file, id + OWNER), Error::INVALID_VALUE).and(Ok(file))
}

fn is_locked_by_another(file: &File, byte: u64) -> bool {
    lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, byte) != libc::F_UNLCK
}

fn lock(file: &File, command: c_int, kind: c_int, byte: u64) -> c_int {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte as _,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: both commands take a pointer to a `flock`.
    expect_success(unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } == 0, "lock device memory");
    lock.l_type.into()
}
