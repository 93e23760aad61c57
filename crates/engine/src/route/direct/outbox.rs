//! The sender's duties towards its entries: room for them, making them ready, and spilling them.
//!
//! Any thread may do these, the service thread too, since none calls MPI.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;

use super::outgoing::Poster;
use super::{Outgoing, mailbox, service};
use formats::report::{Range, Via};
use layout::Bytes;
use mpi::{Class, Error, Result};
use node::entry::State;
use node::{Activity, ENTRIES, Place};

use crate::route::{Direction, Leg, Legs, carry};

/// Shared host memory that may be promised to sends which a program could expect to be buffered.
const SPILL_BUDGET: Bytes = 256 << 20;
/// No program expects this much to be buffered.
const UNBUFFERED: Bytes = 1 << 20;
const LONGEST_DETOUR: u32 = 1 << 16;

/// After a spill, some messages to that peer take ordinary routes, and more after each further spill.
#[derive(Clone, Copy, Default)]
struct Detour {
    remaining: u32,
    length: u32,
}

struct Outbox {
    /// A bit for each entry in use. The lowest free one is taken, so a repeated exchange repeats its entries.
    used: [u64; ENTRIES / 64],
    logged: Vec<Weak<Outgoing>>,
    unready: Vec<Arc<Outgoing>>,
    /// Entries whose sends are over but whose receivers aren't, with what they reserved.
    lingering: Vec<(usize, Bytes)>,
    reserved: Bytes,
    detours: Vec<Detour>,
    round: u64,
}

static OUTBOX: LazyLock<Mutex<Outbox>> = LazyLock::new(|| {
    let (logged, detours) =
        ((0..ENTRIES).map(|_| Weak::new()).collect(), vec![Detour::default(); mailbox().ranks()]);
    let (used, unready, lingering) = Default::default();
    Mutex::new(Outbox { used, logged, unready, lingering, reserved: 0, detours, round: 0 })
});
static ANY_UNREADY: AtomicBool = AtomicBool::new(false);

/// An entry, and room to spill it.
pub struct Room {
    pub peer: Place,
    pub index: usize,
    pub reserved: Bytes,
    /// How many times entries had been made ready.
    pub round: u64,
}

pub fn reserve(peer: Place, bytes: Bytes, synchronous: bool) -> Option<Room> {
    let outbox = &mut *OUTBOX.lock();
    if let Some(fewer) = outbox.detours[peer].remaining.checked_sub(1) {
        outbox.detours[peer].remaining = fewer;
        return None;
    }
    // Receivers mostly drain in order, so this stays short.
    while let Some(&(index, reserved)) = outbox.lingering.first().filter(|(index, _)| is_over(*index)) {
        outbox.lingering.remove(0);
        outbox.free(index, reserved);
    }
    let reserved = if synchronous || bytes >= UNBUFFERED { 0 } else { bytes };
    let word = outbox
        .used
        .iter()
        .position(|word| *word != u64::MAX)
        .filter(|_| outbox.reserved + reserved <= SPILL_BUDGET);
    let Some(word) = word else {
        let stuck = outbox.lingering.len().min(1);
        outbox.lingering.rotate_left(stuck);
        return None;
    };
    let bit = outbox.used[word].trailing_ones() as usize;
    outbox.used[word] |= 1 << bit;
    outbox.reserved += reserved;
    Some(Room { peer, index: 64 * word + bit, reserved, round: outbox.round })
}

fn is_over(index: usize) -> bool {
    mailbox().entry(mailbox().place, index).state().is_over()
}

impl Outbox {
    fn free(&mut self, index: usize, reserved: Bytes) {
        self.used[index / 64] &= !(1 << (index % 64));
        self.reserved -= reserved;
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let mut outbox = OUTBOX.lock();
        let was_logged = !std::mem::take(&mut outbox.logged[self.index]).ptr_eq(&Weak::new());
        match mailbox().entry(mailbox().place, self.index).state() {
            State::Copied if was_logged => outbox.detours[self.peer].length /= 2,
            state if state.is_over() => {}
            _ => return outbox.lingering.push((self.index, self.reserved)),
        }
        outbox.free(self.index, self.reserved);
    }
}

pub fn add(outgoing: &Arc<Outgoing>) {
    let mut outbox = OUTBOX.lock();
    outbox.logged[outgoing.room.index] = Arc::downgrade(outgoing);
    outbox.unready.push(outgoing.clone());
    ANY_UNREADY.store(true, Release);
}

/// One of this rank's own entries.
pub fn find(index: usize) -> Option<Arc<Outgoing>> {
    OUTBOX.lock().logged[index].upgrade()
}

#[inline]
pub fn has_unready() -> bool {
    ANY_UNREADY.load(Acquire)
}

/// Makes this thread's entries ready. Another thread's may be behind work that this one need not wait for.
pub fn ready_own() {
    ready(Poster::current());
}

pub fn ready_all() {
    let mut posters: Vec<_> = OUTBOX.lock().unready.iter().map(|outgoing| outgoing.poster).collect();
    posters.dedup();
    posters.into_iter().for_each(ready);
}

/// Takes one wait for the default stream, or one launch.
fn ready(poster: Poster) {
    let unready = {
        let mut outbox = OUTBOX.lock();
        let mut unready = Vec::with_capacity(outbox.unready.len());
        unready.extend(outbox.unready.extract_if(.., |outgoing| outgoing.poster == poster));
        ANY_UNREADY.store(!outbox.unready.is_empty(), Release);
        if unready.is_empty() {
            return;
        }
        outbox.round += 1;
        unready
    };
    let result = carry(Direction::Pack, &unready.iter().map(|outgoing| outgoing.leg()).collect::<Legs>());
    for outgoing in unready {
        let _ = result.as_ref().map_err(|error| outgoing.error.set(error.clone()));
        outgoing.entry().ready(result.is_ok());
    }
    service::watch_exports();
}

/// Spills the entries that receivers can't map.
pub fn spill_refused() {
    let refused =
        (0..ENTRIES).filter(|index| mailbox().entry(mailbox().place, *index).state() == State::Refused);
    spill(refused.filter_map(find));
}

/// Moves those of these entries that are not claimed to shared host memory, in one launch.
pub fn spill(entries: impl Iterator<Item = Arc<Outgoing>>) {
    // A request may have been handed to this thread before its own made it ready.
    let entries = entries.inspect(|outgoing| {
        if outgoing.entry().state() == State::Logged {
            ready(outgoing.poster);
        }
    });
    let ours: Vec<_> = entries.filter(|outgoing| outgoing.begin_spill()).collect();
    let _working = Activity::working();
    let _range = Range::open(format_args!("spill {} messages", ours.len()));
    let stagings: Vec<_> = ours.iter().map(|outgoing| outgoing.buffer.host_staging()).collect();
    let staged =
        ours.iter().zip(&stagings).filter_map(|(outgoing, staging)| Some((outgoing, staging.as_ref().ok()?)));
    let packed = carry(
        Direction::Pack,
        &staged
            .map(|(outgoing, staging)| Leg::whole(&outgoing.buffer, staging.spot().via(Via::Direct)))
            .collect::<Legs>(),
    );
    for (outgoing, staging) in ours.iter().zip(stagings) {
        let bytes = outgoing.buffer.size();
        let written: Result<()> = packed.clone().and(staging).and_then(|staging| {
            (mailbox().write_spill(outgoing.room.index, staging.address(), bytes)).map_err(|cause| {
                Error::new(Class::NoMemory, format!("can't buffer {bytes} bytes in shared memory: {cause}"))
            })
        });

        let detour = &mut OUTBOX.lock().detours[outgoing.room.peer];
        if detour.remaining == 0 {
            detour.length =
                if written.is_ok() { (4 * detour.length).clamp(1, LONGEST_DETOUR) } else { LONGEST_DETOUR };
            detour.remaining = detour.length - 1;
        }
        outgoing.end_spill(written);
    }
}
