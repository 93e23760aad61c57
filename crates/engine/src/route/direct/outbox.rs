//! Which of this rank's entries are in use, and the room that they may spill into.

use layout::Bytes;
use node::entry::State;
use node::{ENTRIES, Entry, Place, mailbox};

/// Shared host memory that may be promised to sends which a program could expect to be buffered.
const SPILL_BUDGET: Bytes = 256 << 20;
/// No program expects this much to be buffered.
const UNBUFFERED: Bytes = 1 << 20;
const LONGEST_BACKOFF: u32 = 1 << 16;

/// After a spill, some messages to that peer take ordinary routes, and more after each further spill.
#[derive(Clone, Copy, Default)]
struct Backoff {
    remaining: u32,
    length: u32,
}

/// An entry, and room to spill it.
#[derive(Clone, Copy)]
pub struct Reservation {
    pub entry: Entry<'static>,
    pub index: u16,
    pub peer: u16,
    /// With none it may spill only once its ticket is matched, so that has to be a synchronous one.
    pub room: u32,
    /// Counts the entry's reservations, but not their renewals.
    number: u64,
}

#[derive(Default)]
pub struct Outbox {
    /// A bit for each entry in use. The lowest free one is taken, so a repeated exchange repeats its entries.
    used: [u64; ENTRIES / 64],
    /// Entries whose sends are over but whose receivers aren't.
    undrained: std::collections::VecDeque<Reservation>,
    reserved: Bytes,
    numbers: Vec<u64>,
    backoffs: Vec<Backoff>,
}

impl Outbox {
    /// Whether a send may spill only once its ticket is matched.
    #[inline]
    pub fn needs_match(bytes: Bytes, synchronous: bool) -> bool {
        synchronous || bytes >= UNBUFFERED
    }

    #[inline]
    pub fn reserve(&mut self, peer: Place, bytes: Bytes, synchronous: bool) -> Option<Reservation> {
        if let Some(backoff) = self.backoffs.get_mut(peer).filter(|backoff| backoff.remaining > 0) {
            backoff.remaining -= 1;
            return None;
        }
        // Receivers mostly drain in order, so this stays short.
        while let Some(&oldest) = self.undrained.front().filter(|oldest| oldest.entry.state().is_over()) {
            self.undrained.pop_front();
            self.free(oldest);
        }
        let room = if Self::needs_match(bytes, synchronous) { 0 } else { bytes };
        let word = self.used.iter().position(|word| *word != u64::MAX);
        let Some(word) = word.filter(|_| self.reserved + room <= SPILL_BUDGET) else {
            self.undrained.rotate_left(self.undrained.len().min(1));
            return None;
        };
        let (bit, mailbox) = (self.used[word].trailing_ones() as usize, mailbox());
        self.used[word] |= 1 << bit;
        self.reserved += room;
        let index = 64 * word + bit;
        let entry = mailbox.entry(mailbox.place, index);
        self.numbers.resize(self.numbers.len().max(index + 1), 0);
        self.numbers[index] += 1;
        let number = self.numbers[index];
        Some(Reservation { entry, index: index as u16, peer: peer as u16, room: room as u32, number })
    }

    /// Makes a reservation again, if its entry is free and still has the same body.
    #[inline(always)]
    pub fn renew(&mut self, last: &Reservation) -> bool {
        let (index, reserved) = (usize::from(last.index) % ENTRIES, self.reserved + Bytes::from(last.room));
        let (word, bit) = (&mut self.used[index / 64], 1 << (index % 64));
        let may = *word & bit == 0
            && self.numbers.get(index) == Some(&last.number)
            && reserved <= SPILL_BUDGET
            && !matches!(self.backoffs.get(usize::from(last.peer)), Some(Backoff { remaining: 1.., .. }));
        if may {
            (*word, self.reserved) = (*word | bit, reserved);
        }
        may
    }

    /// Called when a send that was `logged`, or never will be, is over.
    #[inline]
    pub fn release(&mut self, reservation: Reservation, logged: bool) {
        match reservation.entry.state() {
            State::Copied if logged => self
                .backoffs
                .get_mut(usize::from(reservation.peer))
                .into_iter()
                .for_each(|backoff| backoff.length /= 2),
            state if state.is_over() => {}
            _ => return self.undrained.push_back(reservation),
        }
        self.free(reservation);
    }

    #[inline]
    fn free(&mut self, Reservation { index, room, .. }: Reservation) {
        self.used[usize::from(index) / 64] &= !(1 << (index % 64));
        self.reserved -= Bytes::from(room);
    }

    pub fn note_spill(&mut self, peer: Place, succeeded: bool) {
        self.backoffs.resize(mailbox().ranks(), Backoff::default());
        let backoff = &mut self.backoffs[peer];
        if backoff.remaining == 0 {
            backoff.length =
                if succeeded { (4 * backoff.length).clamp(1, LONGEST_BACKOFF) } else { LONGEST_BACKOFF };
            backoff.remaining = backoff.length - 1;
        }
    }
}
