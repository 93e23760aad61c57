//! Tells tickets from the application's own empty messages, and finds each ticket's entry.
//!
//! An empty message is a ticket exactly when an unbound entry has its key, and it binds the oldest. That is
//! right if messages with one key are judged in the order in which they were matched, so any earlier receive
//! that could have matched one is tested first.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::entry::State;
use super::{Key, Mailbox, Place, Ticket};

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

struct Lists<R: Receive> {
    /// By number, which is posting order. `None` while it is being tested.
    posted: BTreeMap<u64, Option<R>>,
    numbered: u64,
    /// Found complete on behalf of a later receive.
    judged: FxHashMap<u64, (R::Outcome, Option<Ticket>)>,
    /// How many entries have been collected from each sender.
    seen: Vec<u32>,
    unbound: FxHashMap<Key, SmallVec<[Ticket; 1]>>,
}

impl<R: Receive> Default for Inbox<R> {
    fn default() -> Self {
        let (posted, judged, seen, unbound) = Default::default();
        Self(Mutex::new(Lists { posted, numbered: 0, judged, seen, unbound }))
    }
}

impl<R: Receive> Inbox<R> {
    /// Returns its number.
    pub fn add(&self, receive: R) -> u64 {
        let lists = &mut *self.0.lock();
        lists.numbered += 1;
        lists.posted.insert(lists.numbered, Some(receive));
        lists.numbered
    }

    /// Reads a receive that has not been found complete.
    pub fn peek<T>(&self, number: u64, read: impl FnOnce(&R) -> T) -> Option<T> {
        self.0.lock().posted.get(&number)?.as_ref().map(read)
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
        let mut receive = self.0.lock().posted.get_mut(&number)?.take_if(|receive| wanted(receive))?;
        let tested = receive.test();
        let posted = &mut self.0.lock().posted;
        let _ = if tested.is_some() { posted.remove(&number) } else { posted.insert(number, Some(receive)) };
        tested
    }

    fn judge(&self, mailbox: &Mailbox, empty: Empty, number: u64, consume: bool) -> Option<Ticket> {
        let mut lists = self.0.lock();
        let waiting = lists.collect(mailbox, empty);
        // Order matters only if several messages with this key are about, and one is a ticket.
        if waiting > 1 || (waiting == 1 && mailbox.own().empties(empty.key).load(Acquire) > 0) {
            let mut next = 0;
            while let Some((&earlier, _)) = lists.posted.range(next..number).next() {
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
        while let Some(tickets) = self.unbound.get_mut(&key) {
            let (oldest, entry) = (tickets[0], mailbox.entry(tickets[0].sender, tickets[0].index));
            let withdrawn = entry.state() == State::Withdrawn;
            if consume || withdrawn {
                tickets.remove(0);
            }
            if tickets.is_empty() {
                self.unbound.remove(&key);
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
