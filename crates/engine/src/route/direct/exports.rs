//! The allocations that this rank lets peers map.
//!
//! A peer's mapping keeps an allocation's memory in use after its owner has freed it. So only a share of the
//! device's memory is ever exported, and peers are told when an allocation is gone.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use cuda::Allocation;
use node::{EXPORTS, Place, mailbox};

/// Of the device's memory, one part in this many.
const SHARE: u64 = 8;
const MOST_SIGHTINGS: usize = 4096;

struct Export {
    allocation: Arc<Allocation>,
    slot: usize,
    /// What it counts towards the share.
    bytes: u64,
    importers: Vec<Place>,
}

#[derive(Default)]
struct Exports {
    by_id: FxHashMap<u64, Export>,
    /// Freed allocations that peers may still have mapped: their slots, addresses, and part of the share.
    closing: Vec<(usize, Range<u64>, u64)>,
    free_slots: Vec<usize>,
    bytes: u64,
    /// The run in which each allocation that is not exported was first sent from.
    sightings: FxHashMap<u64, u64>,
}

static TABLE: LazyLock<Mutex<Exports>> = LazyLock::new(Mutex::default);

/// There has been a send since the last look.
static SENT: AtomicBool = AtomicBool::new(false);
static DORMANT: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Terms {
    /// Mapping costs as much as a hundred launches, so wait until it is used again after this run.
    IfReused {
        run: u64,
    },
    IfAffordable,
    /// One of our own slabs, which are never freed.
    Always,
}

/// The slot in which `peer` will find the allocation, if it is exported on these terms.
pub fn slot(allocation: &Arc<Allocation>, peer: Place, terms: Terms) -> Option<usize> {
    let table = &mut *TABLE.lock();
    let export = match table.by_id.get_mut(&allocation.id) {
        Some(export) => export,
        None => table.add(allocation, terms).and_then(|()| table.by_id.get_mut(&allocation.id))?,
    };
    if !export.importers.contains(&peer) {
        export.importers.push(peer);
    }
    Some(export.slot)
}

/// Whether it will never be exported.
pub fn is_too_large(allocation: &Allocation) -> bool {
    allocation
        .gpu
        .device()
        .is_ok_and(|device| allocation.range().end - allocation.range().start > device.memory / SHARE)
}

/// Whether a peer still maps a freed allocation that had some of this one's addresses. The peer's driver would then
/// refuse to map this one, on which a CUDA-aware library aborts.
#[inline]
pub fn is_shadowed(allocation: &Allocation) -> bool {
    if node::get().is_none() || allocation.unshadowed.load(Relaxed) {
        return false;
    }
    let table = &mut *TABLE.lock();
    let overlaps =
        |range: &Range<u64>| range.start < allocation.range().end && allocation.range().start < range.end;
    if table.by_id.iter().any(|(id, export)| *id != allocation.id && overlaps(export.allocation.range())) {
        table.retire_freed();
    }
    table.reclaim_slots();
    let shadowed = table.closing.iter().any(|(_, range, _)| overlaps(range));
    allocation.unshadowed.store(!shadowed, Relaxed);
    shadowed
}

/// Nothing tells us that the application has freed an exported allocation, so the service thread looks for a while
/// after each send.
#[inline]
pub fn note_send() {
    if !SENT.load(Relaxed) {
        SENT.store(true, SeqCst);
        if DORMANT.swap(false, SeqCst) {
            mailbox().own().ring_bell();
        }
    }
}

/// Retires what the application has freed. Given the last pause, returns the time until the next look: soon after a
/// send, then less and less often, and in the end not at all.
pub fn look_for_freed(pause: Option<Duration>) -> Option<Duration> {
    const FIRST: Duration = Duration::from_millis(20);
    const LAST: Duration = Duration::from_millis(700);
    let sent = SENT.swap(false, SeqCst);
    TABLE.lock().retire_freed();
    let pause = if sent { Some(FIRST) } else { pause.map(|pause| 2 * pause).filter(|pause| *pause < LAST) };
    DORMANT.store(pause.is_none(), SeqCst);
    pause.or(SENT.load(SeqCst).then_some(FIRST))
}

pub fn clear() {
    *TABLE.lock() = Exports::default();
}

impl Exports {
    fn add(&mut self, allocation: &Arc<Allocation>, terms: Terms) -> Option<()> {
        if let Terms::IfReused { run } = terms {
            if self.sightings.len() >= MOST_SIGHTINGS {
                self.sightings.clear();
            }
            if *self.sightings.entry(allocation.id).or_insert(run) == run {
                return None;
            }
        }
        let bytes =
            if terms == Terms::Always { 0 } else { allocation.range().end - allocation.range().start };
        self.reclaim_slots();
        // The service thread is what makes room, since looking for it takes a query for each export.
        let share = allocation.gpu.device().ok()?.memory / SHARE;
        if self.bytes + bytes > share || self.by_id.len() + self.closing.len() >= EXPORTS {
            return None;
        }
        let handle = allocation.export().inspect_err(|error| log::debug!("can't export: {error}")).ok()?;
        // The new allocation may have the address of a freed one, which peers must first unmap.
        self.retire_freed();
        let slot = self.free_slots.pop().unwrap_or(self.by_id.len() + self.closing.len());
        let shared = &mailbox().own().exports[slot];
        shared.handle.iter().zip(handle).for_each(|(word, value)| word.store(value, Relaxed));
        shared.id.store(allocation.id, Release);
        self.sightings.remove(&allocation.id);
        self.by_id.insert(
            allocation.id,
            Export { allocation: allocation.clone(), slot, bytes, importers: Vec::new() },
        );
        self.bytes += bytes;
        note_send();
        Some(())
    }

    fn retire_freed(&mut self) {
        for (_, export) in self.by_id.extract_if(|_, export| export.allocation.is_gone()) {
            mailbox().own().exports[export.slot].id.store(0, SeqCst);
            export.importers.iter().for_each(|peer| mailbox().station(*peer).ring_bell());
            self.closing.push((export.slot, export.allocation.range().clone(), export.bytes));
        }
    }

    fn reclaim_slots(&mut self) {
        let closed = self
            .closing
            .extract_if(.., |(slot, ..)| mailbox().own().exports[*slot].mappings.load(SeqCst) == 0);
        for (slot, _, bytes) in closed {
            self.free_slots.push(slot);
            self.bytes -= bytes;
        }
    }
}
