//! What the ranks of a node share for the direct route: mailboxes, spills and a way to wake each other.
//! Knows no MPI.
//!
//! A sender logs an [`Entry`] that says where a message's bytes are, and sends an empty message, the
//! *ticket*, through the library. `docs/direct-route.md` has the protocol.

pub mod entry;
pub mod inbox;
mod mailbox;
mod segment;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

pub use entry::Entry;
pub use mailbox::{ENTRIES, EXPORTS, Export, Key, Mailbox, Place, Ring, Source, Station, Ticket};
pub use segment::{Invitation, Segment, sleep};

static MAILBOX: OnceLock<Mailbox> = OnceLock::new();
/// Some peer may be waiting to learn what this rank is doing.
static WATCHED: AtomicBool = AtomicBool::new(false);

/// `None` unless every rank of the node has one.
#[inline]
pub fn get() -> Option<&'static Mailbox> {
    MAILBOX.get()
}

/// For code that runs only once there is an entry.
#[inline]
pub fn mailbox() -> &'static Mailbox {
    get().expect("an entry implies a mailbox")
}

pub fn install(mailbox: Mailbox) {
    let _ = MAILBOX.set(mailbox);
}

/// Tells peers that they may send tickets, and which GPU this rank uses.
pub fn accept_tickets(gpu: u64) {
    if let Some(mailbox) = get() {
        WATCHED.store(true, Relaxed);
        mailbox.own().gpu.store(gpu | 1, Relaxed);
    }
}

#[inline]
pub fn accepts_tickets() -> bool {
    WATCHED.load(Relaxed)
}

/// Shows peers what this rank is doing, until it is dropped.
pub struct Activity(Option<&'static AtomicU32>);

impl Activity {
    #[inline]
    fn new(counter: fn(&Station) -> &AtomicU32) -> Self {
        let counter = get().filter(|_| accepts_tickets()).map(|mailbox| counter(mailbox.own()));
        Self(counter.inspect(|counter| _ = counter.fetch_add(1, Relaxed)))
    }

    /// In a call that returns only when some other rank does something.
    #[inline]
    pub fn waiting() -> Self {
        Self::new(|station| &station.waiting)
    }

    /// Using its GPU, which ends by itself.
    #[inline]
    pub fn working() -> Self {
        Self::new(|station| &station.working)
    }
}

impl Drop for Activity {
    #[inline]
    fn drop(&mut self) {
        self.0.inspect(|counter| _ = counter.fetch_sub(1, Relaxed));
    }
}
