//! The direct route: the receiver's kernel reads the sender's memory through CUDA IPC.
//!
//! This is how an entry's bytes move. `node` has the entries themselves, and `p2p` the tickets.

mod exports;
mod imports;
mod incoming;
mod mapping;
mod outbox;
mod outgoing;
mod service;
mod source;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use exports::is_shadowed;
pub use incoming::Incoming;
pub use outbox::{has_unready, ready_own, spill};
pub use outgoing::Outgoing;

use super::Buffer;
use node::Mailbox;

/// No new tickets may be sent.
static CLOSED: AtomicBool = AtomicBool::new(false);

/// For code that runs only once there is an entry.
#[inline]
fn mailbox() -> &'static Mailbox {
    node::get().expect("an entry implies a mailbox")
}

/// Called with each device buffer of a message. From the first on, this rank has a context in which to read
/// peers' memory.
#[inline]
pub fn note_use(buffer: &Buffer) {
    if let Some(gpu) = buffer.gpu().filter(|_| !node::accepts_tickets() && node::get().is_some())
        && let Ok(device) = gpu.device()
        && service::start()
    {
        imports::set_default_gpu(gpu);
        node::accept_tickets(device.identity);
    }
}

pub fn close() {
    CLOSED.store(true, Relaxed);
}

/// Called once no peer can need this rank.
pub fn finalise() {
    service::stop();
    imports::clear();
    exports::clear();
}
