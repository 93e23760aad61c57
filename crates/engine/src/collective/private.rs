//! The communicator on which a collective's pairwise messages travel, out of the application's sight.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use rustc_hash::FxHashSet;

use crate::p2p;
use crate::topology;
use mpi::attribute::Attribute;
use mpi::{Comm, Rank, Result, abi};

/// Libraries have few communicators to give (MPICH about 2,000), so most are left to the application.
const MOST: usize = 64;
/// Tag 0 serves every call that is not persistent, since all ranks start those in the same order.
const PERSISTENT_TAGS: u32 = 32767;

static ALIVE: AtomicUsize = AtomicUsize::new(0);
static CACHE: Attribute<Comm, Private> = Attribute::new();

pub struct Private {
    /// `None` if some rank had too many. Its errors are returned.
    pub comm: Option<Comm>,
    /// Some rank has two edges from one neighbour.
    pub repeats_edges: bool,
    persistent: AtomicU32,
}

impl Private {
    #[inline]
    pub fn find(comm: Comm) -> Result<Option<Arc<Self>>> {
        CACHE.get(comm)
    }

    /// Collective, and blocking.
    pub fn make(comm: Comm) -> Result<Arc<Self>> {
        // A duplicate would run the application's attribute callbacks.
        let twin = comm.all(ALIVE.load(Relaxed) < MOST)?.then(|| comm.split_whole()).transpose()?;
        let facts = topology::Communicator::of(comm)?;
        let distinct = facts.neighbours().map_or(Ok(true), |with| comm.all(are_distinct(&with.sources)))?;
        let private = Arc::new(Self { comm: twin, repeats_edges: !distinct, persistent: AtomicU32::new(0) });
        if let Some(twin) = twin {
            ALIVE.fetch_add(1, Relaxed);
            twin.return_errors()?;
            topology::adopt(comm, twin)?;
        }
        CACHE.set(comm, private)
    }

    pub fn next_persistent_tag(&self) -> c_int {
        (1 + self.persistent.fetch_add(1, Relaxed) % PERSISTENT_TAGS) as c_int
    }
}

fn are_distinct(ranks: &[Rank]) -> bool {
    let mut seen = FxHashSet::default();
    ranks.iter().all(|rank| rank.0 == abi().proc_null || seen.insert(*rank))
}

impl Drop for Private {
    fn drop(&mut self) {
        if let Some(comm) = self.comm {
            ALIVE.fetch_sub(1, Relaxed);
            if mpi::is_running() {
                // A nonblocking call's messages may still be under way.
                p2p::forget_comm(comm, false);
                let _ = topology::free(comm, || comm.free());
            }
        }
    }
}

/// Called once the application has made a communicator with a topology, whose neighbour collectives may
/// all be nonblocking.
pub fn prepare(comm: Comm) -> Result<()> {
    if !comm.is_null() && topology::Communicator::of(comm)?.identity.is_some() {
        Private::make(comm)?;
    }
    Ok(())
}

/// Runs the call that frees one of the application's communicators, and lets go of its twin.
pub fn free(comm: Comm, call: impl FnOnce() -> Result<()>) -> Result<()> {
    CACHE.drop_after(comm, call)
}

pub fn finalise() {
    CACHE.forget_key();
}
