//! Tells tickets from the application's own empty messages, and finds each ticket's entry.
//!
//! An empty message is a ticket exactly when an unbound entry has its key, and it binds the oldest. That is
//! right if messages with one key are judged in the order in which they were matched, so any earlier receive
//! that could have matched one is tested first.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Release};

use rustc_hash::FxHashMap;

use super::entry::State;
pub use super::mailbox::Logged;
use super::mailbox::{ENTRIES, Key, Mailbox, Place, Ticket};

/// In a receive's key, any source or any tag.
pub const ANY: i32 = i32::MIN;
/// Idle queues are kept, since keys come back, until there are this many and as many as are in use.
const FEWEST_TO_TIDY: usize = 128;

/// An empty message from a rank of this node.
#[derive(Clone, Copy, Debug)]
pub struct Empty {
    pub key: Key,
    pub sender: Place,
}

/// A receive's place in the inbox.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    queue: u32,
    /// In posting order.
    number: u64,
}

/// The receives that were posted with one key, and the unbound entries that have it. Both are oldest first.
#[derive(Debug)]
struct Queue {
    /// `None` while it is vacant.
    key: Option<Key>,
    receives: VecDeque<(u64, u32)>,
    tickets: VecDeque<Ticket>,
    /// It is in `Inbox::with_tickets`.
    listed: bool,
}

/// The receives that a ticket could match, each known by its owner's number, and the entries logged for this rank.
#[derive(Default)]
pub struct Inbox {
    queues: Vec<Queue>,
    by_key: FxHashMap<Key, u32>,
    vacant: Vec<u32>,
    tidy_at: usize,
    numbered: u64,
    wildcards: usize,
    /// For each sender: how many entries have been collected, and the queue that each of its entries last joined.
    senders: Vec<(u32, Vec<u32>)>,
    with_tickets: Vec<u32>,
    unbound: usize,
}

/// The owner of an inbox's receives.
pub trait Receives {
    fn inbox(&mut self) -> &mut Inbox;
    /// `None` while the library has not completed it, and then its message if that is an empty one from this node.
    fn test(&mut self, receive: u32) -> Option<Option<Empty>>;
    /// Ends a receive that [`Self::test`] found complete, and removes it from the inbox.
    fn judged(&mut self, receive: u32, ticket: Option<Ticket>);
}

/// The ticket that an empty message is, if it is one. With no `receipt`, it was matched after all posted receives had
/// their chance. A plain probe leaves it for a receive, and so doesn't `consume` it.
#[inline]
pub fn judge(
    owner: &mut impl Receives,
    mailbox: &Mailbox,
    empty: Empty,
    receipt: Option<Receipt>,
    consume: bool,
) -> Option<Ticket> {
    let inbox = owner.inbox();
    inbox.collect(mailbox, empty.sender);
    let queue = inbox.find(empty.key, receipt.map_or(0, |receipt| receipt.queue));
    let waiting = inbox.queues[queue as usize].tickets.len();
    // Order matters only if several messages with this key are about, and one is a ticket.
    if waiting > 1 || (waiting == 1 && mailbox.own().empties(empty.key).load(Acquire) > 0) {
        judge_earlier(owner, mailbox, empty.key, receipt.map_or(u64::MAX, |receipt| receipt.number));
        return owner.inbox().bind_key(mailbox, empty.key, consume);
    }
    inbox.bind(mailbox, empty.key, queue, consume)
}

#[inline(never)]
fn judge_earlier(owner: &mut impl Receives, mailbox: &Mailbox, key: Key, below: u64) {
    let mut from = 0;
    while let Some((receipt, receive)) =
        owner.inbox().could_match(key, from).filter(|found| found.0.number < below)
    {
        if let Some(found) = owner.test(receive) {
            let ticket = found.and_then(|found| match found.key == key {
                true => owner.inbox().bind_key(mailbox, key, true),
                false => judge(owner, mailbox, found, Some(receipt), true),
            });
            owner.judged(receive, ticket);
        }
        from = receipt.number + 1;
    }
}

impl Inbox {
    /// Adds a receive that has just been posted. `last` is any earlier receipt, best one with the same key.
    #[inline]
    pub fn add(&mut self, key: Key, receive: u32, last: Receipt) -> Receipt {
        let queue = self.find(key, last.queue);
        self.numbered += 1;
        self.wildcards += usize::from(has_wildcard(key));
        self.queues[queue as usize].receives.push_back((self.numbered, receive));
        Receipt { queue, number: self.numbered }
    }

    #[inline]
    pub fn remove(&mut self, receipt: Receipt) {
        let queue = &mut self.queues[receipt.queue as usize];
        match queue.receives.front() {
            Some(oldest) if oldest.0 == receipt.number => _ = queue.receives.pop_front(),
            _ => {
                _ = queue.receives.remove(queue.receives.partition_point(|posted| posted.0 < receipt.number))
            }
        }
        if self.wildcards > 0 && queue.key.is_some_and(has_wildcard) {
            self.wildcards -= 1;
        }
    }

    pub fn has_unbound(&self) -> bool {
        self.unbound > 0
    }

    /// The sender's next `count` entries, each with its index, if it has logged that many.
    #[inline]
    pub fn upcoming<'a>(
        &self,
        mailbox: &'a Mailbox,
        sender: Place,
        count: usize,
    ) -> Option<impl Iterator<Item = (usize, Logged)> + use<'a>> {
        let entries = mailbox.logged_since(sender, self.senders.get(sender).map_or(0, |known| known.0));
        (entries.len() >= count).then(|| entries.take(count))
    }

    /// Takes [`Self::upcoming`] entries as bound.
    pub fn pass_over(&mut self, sender: Place, count: usize) {
        self.senders.resize(self.senders.len().max(sender + 1), (0, Vec::new()));
        self.senders[sender].0 = self.senders[sender].0.wrapping_add(count as u32);
    }

    /// For each unbound entry, a receive that it may have been matched with.
    pub fn awaited(&mut self, mailbox: &Mailbox) -> Vec<u32> {
        (0..mailbox.ranks()).for_each(|sender| self.collect(mailbox, sender));
        let queues = &mut self.queues;
        self.with_tickets.retain(|queue| {
            let queue = &mut queues[*queue as usize];
            queue.listed = !queue.tickets.is_empty();
            queue.listed
        });
        let mut receives = Vec::new();
        for queue in self.with_tickets.iter().map(|queue| &self.queues[*queue as usize]) {
            // Long messages with the same key may be ahead of a ticket.
            const AHEAD: usize = 4;
            let next = |from| self.could_match(queue.key?, from);
            let candidates = std::iter::successors(next(0), |(receipt, _)| next(receipt.number + 1));
            receives.extend(candidates.take(queue.tickets.len() + AHEAD).map(|(_, receive)| receive));
        }
        receives.sort_unstable();
        receives.dedup();
        receives
    }

    /// The oldest receive, of those numbered `from` on, that a message with this key could match.
    pub fn could_match(&self, key: Key, from: u64) -> Option<(Receipt, u32)> {
        let keys = [(key.source, key.tag), (ANY, key.tag), (key.source, ANY), (ANY, ANY)];
        let first = |&(source, tag): &(i32, i32)| {
            let queue = *self.by_key.get(&Key { source, tag, ..key })?;
            let receives = &self.queues[queue as usize].receives;
            let &(number, receive) = receives.get(receives.partition_point(|posted| posted.0 < from))?;
            Some((Receipt { queue, number }, receive))
        };
        keys[..if self.wildcards > 0 { 4 } else { 1 }]
            .iter()
            .filter_map(first)
            .min_by_key(|found| found.0.number)
    }

    /// The queue for a key, which is quick to find if it is `likely`.
    #[inline(always)]
    fn find(&mut self, key: Key, likely: u32) -> u32 {
        match self.queues.get(likely as usize) {
            Some(queue) if queue.key == Some(key) => likely,
            _ => self.look_up(key),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, key: Key) -> u32 {
        if let Some(queue) = self.by_key.get(&key) {
            return *queue;
        }
        if self.by_key.len() >= self.tidy_at.max(FEWEST_TO_TIDY) {
            self.tidy();
        }
        let queue = self.vacant.pop().unwrap_or_else(|| {
            let (receives, tickets) = Default::default();
            self.queues.push(Queue { key: None, receives, tickets, listed: false });
            self.queues.len() as u32 - 1
        });
        self.queues[queue as usize].key = Some(key);
        self.by_key.insert(key, queue);
        queue
    }

    fn tidy(&mut self) {
        self.by_key.retain(|_, index| {
            let queue = &mut self.queues[*index as usize];
            let in_use = !(queue.receives.is_empty() && queue.tickets.is_empty());
            if !in_use {
                queue.key = None;
                self.vacant.push(*index);
            }
            in_use
        });
        self.tidy_at = 2 * self.by_key.len();
    }

    /// Takes in the sender's new entries.
    #[inline(always)]
    fn collect(&mut self, mailbox: &Mailbox, sender: Place) {
        if self.upcoming(mailbox, sender, 1).is_some() {
            self.collect_new(mailbox, sender);
        }
    }

    #[inline(never)]
    fn collect_new(&mut self, mailbox: &Mailbox, sender: Place) {
        self.senders.resize(mailbox.ranks(), (0, Vec::new()));
        let (mut seen, mut joined) = std::mem::take(&mut self.senders[sender]);
        joined.resize(ENTRIES, 0);
        for (entry, logged) in mailbox.logged_since(sender, seen) {
            seen = seen.wrapping_add(1);
            let ticket = Ticket { sender, index: entry, bytes: logged.bytes() };
            let index = self.find(logged.key(), joined[ticket.index]);
            let queue = &mut self.queues[index as usize];
            joined[ticket.index] = index;
            queue.tickets.push_back(ticket);
            self.unbound += 1;
            if !std::mem::replace(&mut queue.listed, true) {
                self.with_tickets.push(index);
            }
        }
        self.senders[sender] = (seen, joined);
    }

    fn bind_key(&mut self, mailbox: &Mailbox, key: Key, consume: bool) -> Option<Ticket> {
        let queue = self.look_up(key);
        self.bind(mailbox, key, queue, consume)
    }

    #[inline]
    fn bind(&mut self, mailbox: &Mailbox, key: Key, queue: u32, consume: bool) -> Option<Ticket> {
        let tickets = &mut self.queues[queue as usize].tickets;
        while let Some(&oldest) = tickets.front() {
            let entry = mailbox.entry(oldest.sender, oldest.index);
            let withdrawn = entry.state() == State::Withdrawn;
            if consume || withdrawn {
                tickets.pop_front();
                self.unbound -= 1;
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

    /// All of its state that has an effect.
    #[cfg(test)]
    pub fn describe(&self) -> String {
        let in_use = |queue: &&Queue| !(queue.receives.is_empty() && queue.tickets.is_empty());
        let describe = |queue: &Queue| format!("{:?}", (queue.key, &queue.receives, &queue.tickets));
        let mut queues: Vec<_> = self.queues.iter().filter(in_use).map(describe).collect();
        queues.sort();
        format!("{queues:?} {:?}", self.senders.iter().map(|known| known.0).collect::<Vec<_>>())
    }
}

#[inline]
pub fn has_wildcard(key: Key) -> bool {
    key.source == ANY || key.tag == ANY
}
