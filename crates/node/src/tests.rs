//! Drives [`Mailbox`], `Entry` and `Inbox` through every interleaving of a sender, its service thread, the
//! library's matching and a receiver.
//!
//! A step is one call of theirs. Steps are tried whatever the entry's state, so that it is their own guards
//! that keep things right. They can't be copied, so each state is reached by replaying its steps.

mod world;

use std::hash::RandomState;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashSet;

use super::segment::Shared;
use super::{Key, Mailbox, Place, Segment, Station};
use world::{Step, World};

const SENDER: Place = 0;
const RECEIVER: Place = 1;

type Tag = i32;

fn key(tag: Tag) -> Key {
    Key { comm: 1, source: SENDER as i32, tag }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Ticket,
    Empty,
    Ordinary,
    /// Logged, but its ticket could not be posted.
    Withdrawn,
}

/// A rule that the model's ranks break on purpose.
#[derive(Clone, Copy, PartialEq)]
enum Mutation {
    EarlierReceivesAreNotTested,
    EmptiesAreNotCounted,
    ProbeConsumes,
    EntryIsReusedOnceSent,
    ClaimIsNotChecked,
    SpillIsNotReleased,
}

/// What to explore.
#[derive(Clone, Copy)]
struct Scope {
    /// The most messages, and the most receives.
    length: usize,
    messages: &'static [(Kind, Tag)],
    /// `None` is the wildcard.
    receives: &'static [Option<Tag>],
    probes: bool,
    entries: usize,
    /// Otherwise an entry is copied as soon as it is bound, which leaves room for more messages.
    spills: bool,
    mutation: Option<Mutation>,
}

#[repr(transparent)]
struct Word(AtomicU64);

// SAFETY: it is an atomic.
unsafe impl Shared for Word {}

/// Two ranks, each with its own mapping of the segment.
struct Node {
    sender: Mailbox,
    receiver: Mailbox,
    rings: &'static [Word],
}

impl Node {
    fn new() -> Self {
        let (bytes, stations) = (Mailbox::bytes(2).unwrap(), 2 * size_of::<Station>());
        let (segment, invitation) = Segment::create(bytes).unwrap();
        let rings = segment.slice(stations, (bytes - stations) / size_of::<Word>());
        let receiver = Mailbox::new(Segment::open(invitation, bytes).unwrap(), 2, RECEIVER);
        Self { sender: Mailbox::new(segment, 2, SENDER), receiver, rings }
    }

    fn reset(&self, scope: Scope) {
        self.rings.iter().for_each(|word| word.0.store(0, Relaxed));
        (0..scope.entries).for_each(|index| self.sender.entry(SENDER, index).release(false));
        scope.messages.iter().for_each(|&(_, tag)| self.receiver.own().empties(key(tag)).store(0, Relaxed));
    }
}

/// How many states there are, or what went wrong and the steps that lead to it.
fn explore(scope: Scope) -> Result<usize, (&'static str, Vec<Step>)> {
    let (node, hasher) = (Node::new(), RandomState::new());
    let replay = |path: &[Step]| {
        let mut world = World::new(scope, &node);
        let verdict = path.iter().try_for_each(|step| world.take(*step));
        verdict.map(|()| world).map_err(|fault| (fault, path.to_vec()))
    };
    let (mut seen, mut paths) = (FxHashSet::default(), vec![Vec::new()]);
    while let Some(path) = paths.pop() {
        let mut world = replay(&path)?;
        let (here, mut moved) = (world.fingerprint(&hasher), false);
        for step in world.steps() {
            let longer = || [&path[..], &[step]].concat();
            world.take(step).map_err(|fault| (fault, longer()))?;
            let there = world.fingerprint(&hasher);
            if there != here {
                paths.extend(seen.insert(there).then(longer));
                (world, moved) = (replay(&path)?, true);
            }
        }
        if !moved {
            world.check_end().map_err(|fault| (fault, path))?;
        }
    }
    Ok(seen.len())
}

const ONE_TAG: Scope = Scope {
    length: 3,
    messages: &[(Kind::Ticket, 0), (Kind::Empty, 0), (Kind::Ordinary, 0), (Kind::Withdrawn, 0)],
    receives: &[Some(0)],
    probes: true,
    entries: 3,
    spills: false,
    mutation: None,
};
const WILDCARDS: Scope = Scope {
    messages: &[(Kind::Ticket, 0), (Kind::Empty, 0), (Kind::Ticket, 1)],
    receives: &[Some(0), None],
    ..ONE_TAG
};
const SPILLS: Scope = Scope {
    length: 2,
    messages: &[(Kind::Ticket, 0), (Kind::Empty, 0), (Kind::Withdrawn, 0)],
    receives: &[Some(0), Some(1)],
    entries: 2,
    spills: true,
    ..ONE_TAG
};
const REUSE: Scope =
    Scope { length: 3, messages: &[(Kind::Ticket, 0)], receives: &[None], probes: false, ..SPILLS };

fn holds_throughout(scope: Scope) {
    let states = explore(scope).unwrap();
    assert!(states > 1000, "only {states} states were reached");
}

#[test]
fn tickets_and_other_messages_on_one_tag() {
    holds_throughout(Scope { length: 4, ..ONE_TAG });
}

#[test]
fn tickets_on_two_tags_with_wildcards() {
    holds_throughout(WILDCARDS);
}

#[test]
fn tickets_that_are_claimed_refused_spilled_or_failed() {
    holds_throughout(SPILLS);
}

#[test]
fn tickets_whose_entries_are_reused() {
    holds_throughout(REUSE);
}

#[test]
fn tickets_go_wrong_if_a_rule_is_broken() {
    for (mutation, scope, fault) in [
        (Mutation::EarlierReceivesAreNotTested, WILDCARDS, "taken for another"),
        (Mutation::EmptiesAreNotCounted, ONE_TAG, "taken for another"),
        (Mutation::ProbeConsumes, ONE_TAG, "taken for another"),
        (Mutation::EntryIsReusedOnceSent, REUSE, "another|reuse|wrong bytes"),
        (Mutation::ClaimIsNotChecked, SPILLS, "claimed and spilled|wrong bytes"),
        (Mutation::SpillIsNotReleased, SPILLS, "stuck"),
    ] {
        let (found, steps) = explore(Scope { mutation: Some(mutation), ..scope }).unwrap_err();
        assert!(fault.split('|').any(|fault| found.contains(fault)), "{found}, after {steps:?}");
    }
}

#[test]
fn mailboxes_take_at_most_a_mebibyte_a_rank() {
    for ranks in [1, 2, 128] {
        assert!(Mailbox::bytes(ranks).unwrap() <= ranks << 20);
    }
}
