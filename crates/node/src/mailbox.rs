//! How the segment is laid out, and how entries get from one rank to another.

use std::hash::BuildHasher;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use rustc_hash::FxBuildHasher;

use super::entry::Entry;
use super::segment::{Segment, Shared, wake};

/// Messages that one rank may have logged at once.
pub const ENTRIES: usize = 1024;
/// Allocations that one rank may have exported at once.
pub const EXPORTS: usize = 1024;
const EMPTY_COUNTERS: usize = 4096;
/// Each entry has a range of the file this long to spill into.
const SPILL_BITS: u32 = 40;
const MOST_RANKS: usize = 1024;

/// A rank's index on its node.
pub type Place = usize;

/// What the library matches a message by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub comm: u64,
    pub source: i32,
    pub tag: i32,
}

/// An entry, as its receiver knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub sender: Place,
    pub index: usize,
    pub bytes: u64,
}

/// The words of an entry that say where its bytes are. Their meaning is the route's business, but two of one
/// sender's that start with the same word must be equal.
pub type Source = [u64; 13];

/// An entry's key, its size and the first word of its source: all that tells it from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Logged([u64; 4]);

impl Logged {
    #[inline]
    pub fn key(self) -> Key {
        Key { comm: self.0[0], source: (self.0[1] >> 32) as i32, tag: self.0[1] as i32 }
    }

    #[inline]
    pub fn bytes(self) -> u64 {
        self.0[2]
    }
}

/// Keeps what different ranks write on different cache lines.
#[repr(C, align(128))]
pub struct Line<T>(T);

impl<T> std::ops::Deref for Line<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// An allocation that peers may map.
#[repr(C)]
pub struct Export {
    /// Its number in the owner's process, or 0 once it is gone.
    pub id: AtomicU64,
    pub handle: [AtomicU64; 8],
    /// How many mappings of it peers have.
    pub mappings: AtomicU32,
}

/// One rank's part of the segment.
#[repr(C)]
pub struct Station {
    /// Stands for its GPU, and is 0 until it can take tickets.
    pub gpu: Line<AtomicU64>,
    /// Its service thread sleeps on this.
    pub bell: Line<AtomicU32>,
    /// A peer is waiting for work that it has on its GPU.
    pub asked: AtomicU32,
    pub(super) waiting: Line<AtomicU32>,
    pub(super) working: AtomicU32,
    /// The application's own empty messages to it that it has not yet judged, by the hash of their key.
    empties: Line<[AtomicU32; EMPTY_COUNTERS]>,
    /// Apart from the bodies, so that claiming a whole halo moves only a few cache lines.
    states: Line<[AtomicU32; ENTRIES]>,
    bodies: Line<[[AtomicU64; 16]; ENTRIES]>,
    pub exports: [Export; EXPORTS],
}

/// The entries that one rank has logged for another. It can't overflow, because an entry is not reused
/// until its receiver has seen it.
#[repr(C)]
pub struct Ring {
    logged: Line<AtomicU32>,
    indices: [AtomicU16; ENTRIES],
}

// SAFETY: all their fields are atomics.
unsafe impl Shared for Station {}
// SAFETY: as above.
unsafe impl Shared for Ring {}

impl Ring {
    /// Logs an entry whose body is in place. One thread at a time may do this.
    #[inline(always)]
    pub fn log(&self, entry: Entry, index: usize) {
        entry.log();
        let logged = self.logged.load(Relaxed);
        self.indices[logged as usize % ENTRIES].store(index as u16, Relaxed);
        self.logged.store(logged.wrapping_add(1), Release);
    }
}

impl Station {
    pub fn ring_bell(&self) {
        self.bell.fetch_add(1, SeqCst);
        wake(&self.bell);
    }

    /// Has its service thread see to the work that it has on its GPU.
    pub fn ask(&self) {
        self.asked.store(1, SeqCst);
        self.ring_bell();
    }

    /// Whether it is waiting on other ranks, and so won't come to a message by itself.
    pub fn is_stalled(&self) -> bool {
        self.waiting.load(Relaxed) > 0 && self.working.load(Relaxed) == 0
    }

    #[inline]
    pub fn empties(&self, key: Key) -> &AtomicU32 {
        &self.empties[FxBuildHasher.hash_one(key) as usize % EMPTY_COUNTERS]
    }
}

/// One rank's view of the segment.
pub struct Mailbox {
    segment: Segment,
    stations: &'static [Station],
    rings: &'static [Ring],
    pub place: Place,
}

impl Mailbox {
    /// The size of the segment for a node.
    pub fn bytes(ranks: usize) -> io::Result<usize> {
        if ranks > MOST_RANKS {
            return Err(io::Error::other(format!("the node has more than {MOST_RANKS} ranks")));
        }
        Ok(ranks * size_of::<Station>() + ranks * ranks * size_of::<Ring>())
    }

    pub fn new(segment: Segment, ranks: usize, place: Place) -> Self {
        let (stations, rings) =
            (segment.slice(0, ranks), segment.slice(ranks * size_of::<Station>(), ranks * ranks));
        Self { segment, stations, rings, place }
    }

    pub fn ranks(&self) -> usize {
        self.stations.len()
    }

    #[inline]
    pub fn station(&self, place: Place) -> &Station {
        &self.stations[place]
    }

    #[inline]
    pub fn own(&self) -> &Station {
        self.station(self.place)
    }

    #[inline]
    pub fn entry(&self, sender: Place, index: usize) -> Entry<'_> {
        Entry(&self.stations[sender].states[index])
    }

    fn ring(&self, sender: Place, receiver: Place) -> &Ring {
        &self.rings[receiver * self.ranks() + sender]
    }

    /// Whether a ticket with this key can't be mistaken for one of the application's empty messages.
    #[inline]
    pub fn may_log(&self, receiver: Place, key: Key) -> bool {
        self.station(receiver).empties(key).load(Acquire) == 0
    }

    /// Called before the application sends an empty message.
    pub fn count_empty(&self, receiver: Place, key: Key) {
        self.station(receiver).empties(key).fetch_add(1, SeqCst);
    }

    /// Logs entry `index`, whose ticket is to follow. One thread at a time may do this.
    #[inline(always)]
    pub fn log(&self, receiver: Place, index: usize, key: Key, bytes: u64, source: &Source) {
        let header = [key.comm, u64::from(key.source as u32) << 32 | u64::from(key.tag as u32), bytes];
        let (own_header, own_source) = self.own().bodies[index].split_at(header.len());
        // A repeated exchange writes nothing, and the line stays in the receiver's cache.
        let update = |words: &[AtomicU64], values: &[u64]| {
            let stale = words.iter().zip(values).filter(|(word, value)| word.load(Relaxed) != **value);
            stale.for_each(|(word, value)| word.store(*value, Relaxed));
        };
        update(own_header, &header);
        if own_source[0].load(Relaxed) != source[0] {
            update(own_source, source);
        }
        self.ring_to(receiver).log(self.entry(self.place, index), index);
    }

    #[inline]
    pub fn ring_to(&self, receiver: Place) -> &Ring {
        self.ring(self.place, receiver)
    }

    /// The entries that `sender` has logged for us since the `seen`th, each with its index.
    #[inline]
    pub fn logged_since(&self, sender: Place, seen: u32) -> impl ExactSizeIterator<Item = (usize, Logged)> {
        let (ring, bodies) = (self.ring(sender, self.place), &self.stations[sender].bodies);
        (0..ring.logged.load(Acquire).wrapping_sub(seen)).map(move |later| {
            let index = usize::from(ring.indices[seen.wrapping_add(later) as usize % ENTRIES].load(Relaxed))
                % ENTRIES;
            (index, Logged(std::array::from_fn(|word| bodies[index][word].load(Relaxed))))
        })
    }

    /// The first word of [`Self::source`].
    #[inline]
    pub fn source_name(&self, ticket: Ticket) -> u64 {
        self.stations[ticket.sender].bodies[ticket.index][3].load(Relaxed)
    }

    pub fn source(&self, ticket: Ticket) -> Source {
        std::array::from_fn(|word| self.stations[ticket.sender].bodies[ticket.index][3 + word].load(Relaxed))
    }

    fn spill_offset(sender: Place, index: usize) -> u64 {
        ((1 + sender * ENTRIES + index) as u64) << SPILL_BITS
    }

    pub fn write_spill(&self, index: usize, bytes: &[u8]) -> io::Result<()> {
        let offset = Self::spill_offset(self.place, index);
        self.segment.write(offset, bytes).inspect_err(|_| self.segment.discard(offset, bytes.len() as u64))
    }

    pub fn read_spill(&self, ticket: Ticket, bytes: &mut [u8]) -> io::Result<()> {
        self.segment.read(Self::spill_offset(ticket.sender, ticket.index), bytes)
    }

    pub fn discard_spill(&self, ticket: Ticket) {
        self.segment.discard(Self::spill_offset(ticket.sender, ticket.index), ticket.bytes);
    }
}
