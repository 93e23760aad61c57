//! Tells tickets from the application's own empty messages, and finds each ticket's entry.
//!
//! An empty message is a ticket exactly when an unbound entry has its key, and it binds the oldest. That is
//! right if messages with one key are judged in the order in which they were matched, so any earlier receive
//! that could have matched one is tested first.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::{Acquire, Release};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::entry::State;
use super::{Key, Mailbox, Place, Ticket};
use cpu::serial::Mutex;

/// An empty message from a rank of this node.
#[derive(Clone, Copy, Debug)]
pub struct Empty {
    pub key: Key,
    pub sender: Place,
}

/// A receive that is posted to the library.
pub trait Receive {
    type Outcome;
    fn could_match(&self, key: Key) -> bool;
    /// `None` while it is incomplete.
    fn test(&mut self) -> Option<(Self::Outcome, Option<Empty>)>;
}

/// Only one thread at a time may be in its methods, but [`Receive::test`] may come back in.
pub struct Inbox<R: Receive>(Mutex<Lists<R>>);

#[cfg_attr(test, derive(Debug))]
struct Lists<R: Receive> {
    /// By number, which is posting order.
    posted: VecDeque<(u64, Posted<R>)>,
    /// How many of those are gone.
    gone: usize,
    numbered: u64,
    /// Found complete on behalf of a later receive.
    judged: FxHashMap<u64, (R::Outcome, Option<Ticket>)>,
    /// How many entries have been collected from each sender.
    seen: Vec<u32>,
    unbound: FxHashMap<Key, SmallVec<[Ticket; 1]>>,
}

#[cfg_attr(test, derive(Debug))]
enum Posted<R> {
    Waiting(R),
    BeingTested,
    Gone,
}

impl<R: Receive> Default for Inbox<R> {
    fn default() -> Self {
        let (posted, judged, seen, unbound) = Default::default();
        Self(Mutex::new(Lists { posted, gone: 0, numbered: 0, judged, seen, unbound }))
    }
}

impl<R: Receive> Inbox<R> {
    /// Returns its number.
    pub fn add(&self, receive: R) -> u64 {
        let lists = &mut *self.0.lock();
        lists.numbered += 1;
        lists.posted.push_back((lists.numbered, Posted::Waiting(receive)));
        lists.numbered
    }

    /// Reads a receive that has not been found complete.
    pub fn peek<T>(&self, number: u64, read: impl FnOnce(&R) -> T) -> Option<T> {
        let mut lists = self.0.lock();
        let Posted::Waiting(receive) = lists.find(number)? else { return None };
        Some(read(receive))
    }

    /// The outcome of a receive, once, with its ticket if the message was one.
    pub fn poll(&self, mailbox: &Mailbox, number: u64) -> Option<(R::Outcome, Option<Ticket>)> {
        match self.test(number, |_| true) {
            Some((outcome, empty)) => {
                Some((outcome, empty.and_then(|empty| self.judge(mailbox, empty, number, true))))
            }
            None => self.0.lock().judged.remove(&number),
        }
    }

    /// Judges a message that was matched after all posted receives had their chance. A plain probe leaves
    /// it for a receive, and so doesn't `consume` it.
    pub fn judge_latest(&self, mailbox: &Mailbox, empty: Empty, consume: bool) -> Option<Ticket> {
        self.judge(mailbox, empty, u64::MAX, consume)
    }

    fn test(&self, number: u64, wanted: impl FnOnce(&R) -> bool) -> Option<(R::Outcome, Option<Empty>)> {
        let mut lists = self.0.lock();
        let posted = lists
            .find(number)
            .filter(|posted| matches!(posted, Posted::Waiting(receive) if wanted(receive)))?;
        let Posted::Waiting(mut receive) = std::mem::replace(posted, Posted::BeingTested) else {
            return None;
        };
        drop(lists);
        let tested = receive.test();
        let mut lists = self.0.lock();
        *lists.find(number)? = if tested.is_some() { Posted::Gone } else { Posted::Waiting(receive) };
        if tested.is_some() {
            lists.tidy();
        }
        tested
    }

    fn judge(&self, mailbox: &Mailbox, empty: Empty, number: u64, consume: bool) -> Option<Ticket> {
        let mut lists = self.0.lock();
        let waiting = lists.collect(mailbox, empty);
        // Order matters only if several messages with this key are about, and one is a ticket.
        if waiting > 1 || (waiting == 1 && mailbox.own().empties(empty.key).load(Acquire) > 0) {
            let mut next = 0;
            while let Some(&(earlier, _)) =
                lists.posted.get(lists.index_from(next)).filter(|posted| posted.0 < number)
            {
                drop(lists);
                let judged =
                    self.test(earlier, |receive| receive.could_match(empty.key)).map(|(outcome, found)| {
                        let ticket = found.and_then(|found| match found.key == empty.key {
                            true => self.0.lock().bind(mailbox, found.key, true),
                            false => self.judge(mailbox, found, earlier, true),
                        });
                        (earlier, (outcome, ticket))
                    });
                lists = self.0.lock();
                lists.judged.extend(judged);
                next = earlier + 1;
            }
        }
        lists.bind(mailbox, empty.key, consume)
    }
}

impl<R: Receive> Lists<R> {
    /// The index of the first receive with at least this number.
    #[inline]
    fn index_from(&self, number: u64) -> usize {
        let guess = number.saturating_sub(self.posted.front().map_or(0, |oldest| oldest.0)) as usize;
        if self.posted.get(guess).is_some_and(|posted| posted.0 == number) {
            guess
        } else {
            self.posted.partition_point(|posted| posted.0 < number)
        }
    }

    #[inline]
    fn find(&mut self, number: u64) -> Option<&mut Posted<R>> {
        let index = self.index_from(number);
        self.posted.get_mut(index).filter(|posted| posted.0 == number).map(|posted| &mut posted.1)
    }

    /// Called when one more is gone.
    #[inline]
    fn tidy(&mut self) {
        self.gone += 1;
        while let Some((_, Posted::Gone)) = self.posted.front() {
            self.posted.pop_front();
            self.gone -= 1;
        }
        if self.gone > 64 + self.posted.len() / 2 {
            self.posted.retain(|posted| !matches!(posted.1, Posted::Gone));
            self.gone = 0;
        }
    }

    /// Takes in the sender's new entries. Returns how many with this key are unbound.
    fn collect(&mut self, mailbox: &Mailbox, empty: Empty) -> usize {
        self.seen.resize(mailbox.ranks(), 0);
        let unbound = &mut self.unbound;
        mailbox.collect(empty.sender, &mut self.seen[empty.sender], |key, ticket| {
            unbound.entry(key).or_default().push(ticket)
        });
        unbound.get(&empty.key).map_or(0, SmallVec::len)
    }

    fn bind(&mut self, mailbox: &Mailbox, key: Key, consume: bool) -> Option<Ticket> {
        while let Entry::Occupied(mut tickets) = self.unbound.entry(key) {
            let oldest = tickets.get()[0];
            let entry = mailbox.entry(oldest.sender, oldest.index);
            let withdrawn = entry.state() == State::Withdrawn;
            match tickets.get().len() {
                _ if !consume && !withdrawn => {}
                1 => _ = tickets.remove(),
                _ => _ = tickets.get_mut().remove(0),
            }
            if !withdrawn {
                return Some(oldest);
            }
            entry.release(false);
        }
        if consume {
            let _ = mailbox.own().empties(key).fetch_update(Release, Acquire, |count| count.checked_sub(1));
        }
        None
    }
}

#[cfg(test)]
impl<R: Receive<Outcome: std::fmt::Debug> + std::fmt::Debug> Inbox<R> {
    /// All of its state.
    pub fn describe(&self) -> String {
        format!("{:?}", *self.0.lock())
    }
}
