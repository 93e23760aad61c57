//! Host memory of our own, and copies between layouts that are both in host memory.

mod blocks;
mod bypass;
mod distance;
mod engine;
mod loops;
mod memory;
mod rows;
mod spans;
mod squares;
#[cfg(test)]
mod tests;

use address::Region;
use blocks::At;
use distance::Distance;
pub use distance::outgrows_caches;
use layout::{Bytes, Layout, Transfer, View};
use loops::{BEST, InstructionSet};
pub use memory::{HostMemory, is_cheap_to_stage, is_readable, release_spare};

/// Runs a transfer on the calling thread, touching no byte outside it. See [`address`] for what is checked.
#[inline(always)]
pub fn copy(transfer: Transfer) {
    copy_with(&BEST, Distance::of, transfer);
}

#[inline(always)]
fn copy_with(set: &InstructionSet, distance: impl Fn(&Layout, Bytes) -> Distance, transfer: Transfer) {
    let Transfer { from, to, bytes } = transfer;
    transfer.check();
    let (loops, scattered, packed) = match (from.as_contiguous(), to.as_contiguous()) {
        _ if bytes == 0 => return,
        (_, Some(packed)) => (&set.pack, from, packed),
        (Some(packed), _) => (&set.unpack, to, packed),
        (None, None) => return copy_in_steps(from, to, bytes),
    };
    let View { layout, skip, .. } = scattered;
    let at = At {
        scattered: scattered.origin().addr() as *mut u8,
        packed: packed.addr().wrapping_sub(skip) as *mut u8,
    };
    // SAFETY: each side has been checked or is the application's, and `set` is an available one.
    unsafe { engine::run(loops, distance(layout, bytes), layout, at, skip as usize, (skip + bytes) as usize) }
}

/// Through a buffer that stays in cache.
#[inline(never)]
fn copy_in_steps(from: View, to: View, bytes: u64) {
    let mut between = vec![0u8; bytes.min(256 << 10) as usize];
    let start = between.as_mut_ptr().expose_provenance() as u64;
    // SAFETY: only this function uses the vector, and through this alone.
    let packed = View::contiguous(unsafe { Region::new(start, between.len() as u64) });
    for done in (0..bytes).step_by(between.len()) {
        let bytes = (bytes - done).min(between.len() as u64);
        copy(Transfer { from: from.skipping(done), to: packed, bytes });
        copy(Transfer { from: packed, to: to.skipping(done), bytes });
    }
}

/// Starts a thread of ours, with every signal blocked so that the application's go where they always did.
pub fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<()>> {
    // SAFETY: signal sets are plain data, and this thread's mask is put back as it was.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let thread = std::thread::Builder::new().name(name.to_owned()).spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        thread
    }
}
