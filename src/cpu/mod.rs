//! Host memory of our own, and copies between layouts that are both in host memory.

mod memory;

use crate::layout::Transfer;

pub use memory::{HostMemory, is_readable};

/// Runs a transfer on the calling thread. Its views describe buffers that the application has lent us, or
/// our own staging.
pub fn copy(transfer: Transfer) {
    let mut done = 0;
    transfer.from.for_each_block(transfer.bytes, &mut |mut from, bytes| {
        transfer.to.skipping(done).for_each_block(bytes, &mut |to, bytes| {
            // SAFETY: both blocks belong to live buffers, which MPI forbids to overlap.
            unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes as usize) };
            from += bytes;
        });
        done += bytes;
    });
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

/// Lends `body` host staging that its caller owns.
pub fn with_bytes<T>(address: u64, bytes: u64, body: impl FnOnce(&mut [u8]) -> T) -> T {
    // SAFETY: staging is live and unshared while its owner works on it, and any bits are valid bytes.
    body(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes as usize) })
}
