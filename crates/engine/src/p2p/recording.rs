//! A whole run of calls, recorded so that its replay need not touch the slots of its steps.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Instant;

use cuda::{Gpu, Launch};
use mpi::batch::{Batch, Posting};
use mpi::message::{Envelope, Mode};
use mpi::{Comm, Datatype, Handles, Request, Status};
use node::inbox::Logged;
use node::{Entry, Key as TicketKey, Place, Ring, mailbox};
use rustc_hash::FxHashSet;

use super::exchange::{Exchanges, Key, Made};
use super::launches::{Launches, stamp};
use super::plan::{Operation, Role};
use super::slot::{Naming, Wire};
use super::table::Table;
use crate::datatype;
use crate::route::Fence;
use crate::route::direct::{Outbox, Reservation};

pub struct Call {
    pub made: Made,
    /// `None` for a persistent request, which is known by its handle.
    pub step: Option<(Key, (Datatype, u64), u64)>,
    pub tag: c_int,
    pub handle: Option<Request>,
    /// Of its message, which changes with anything that the rest depends on.
    pub serial: u64,
    /// It is the first in its allocation, or the library will need its context to be current.
    pub checks_memory: bool,
    pub action: Action,
    pub posting: Posting,
    /// For a call that doesn't defer: the pack of the sends that are held until then, and the marker that it recorded.
    pub pack: Option<Arc<Launch>>,
    pub marker: u64,
}

#[derive(Clone, Copy)]
pub enum Action {
    /// With its key, if a ticket could match it.
    Receive(Option<TicketKey>),
    Ticket(Ticket),
    /// Says whether it has been posted in the present replay.
    Hold(bool),
}

#[derive(Clone, Copy)]
pub struct Ticket {
    pub peer: Place,
    pub key: TicketKey,
    pub synchronous: bool,
    /// The peer's count of the application's own empty messages with that key.
    pub empties: &'static AtomicU32,
    pub ring: &'static Ring,
    /// That of the latest replay.
    pub entry: Option<Reservation>,
}

impl Call {
    #[inline(always)]
    pub fn has(&self, operation: &Operation) -> bool {
        let Some((key, handle, _)) = &self.step else { return false };
        *key == Key::of(operation)
            && self.tag == operation.envelope.tag
            && *handle == (operation.data.datatype, datatype::generation())
    }

    /// As [`Self::has`], also under a new handle for the same type.
    pub fn takes(&mut self, operation: &Operation) -> bool {
        let now = (operation.data.datatype, datatype::generation());
        if let Some((_, handle, type_id)) = &mut self.step
            && *handle != now
            && datatype::id(now.0) == Some(*type_id)
        {
            *handle = now;
        }
        self.has(operation)
    }

    #[inline(always)]
    pub fn entry(&self) -> Option<Reservation> {
        if let Action::Ticket(ticket) = &self.action { ticket.entry } else { None }
    }
}

/// How far the present replay has come.
#[derive(Default)]
pub enum Stage {
    #[default]
    Posting,
    /// Every call has been made.
    Posted,
    /// This rank's entries are ready.
    Ready,
    /// The library has completed every request.
    Completed,
    /// The messages are those of last time.
    Checked,
    Unpacking(Fence),
    Unpacked,
    Done,
}

/// What arrived last time, and the launch that unpacks it.
pub struct Arrivals {
    pub statuses: Vec<c_int>,
    /// Each sender's entries, in the order in which it logs them.
    pub entries: Vec<(Place, Vec<Logged>)>,
    /// Each call's status, as the application is to see it.
    pub outcomes: Vec<Status>,
    pub launch: Option<Arc<Launch>>,
}

/// An array of just a run's requests, before and after its completion.
pub struct Array {
    pub before: Handles<Request>,
    pub after: Handles<Request>,
    /// The call for each place.
    pub calls: Vec<usize>,
}

pub struct Recording {
    pub calls: Vec<Call>,
    /// Of their [`Made`].
    pub digest: u64,
    pub gpu: Arc<Gpu>,
    pub comm: Comm,
    /// The library's request for each call.
    pub requests: Batch,
    pub arrivals: Option<Arrivals>,
    pub array: Option<Array>,

    pub stage: Stage,
    /// How many calls have been made, and how many of those have had their markers and packs.
    pub made: usize,
    pub settled: usize,
    /// The entries that have arrived.
    pub entries: Vec<Entry<'static>>,
    /// How many polls have been in vain, and since when.
    pub polls: (u32, Option<Instant>),

    /// How many times it is to be passed over, and how many replays in a row have had to be given up.
    pub rest: u32,
    pub failures: u32,
    pub replays: u32,
}

impl Recording {
    /// The keys of its first so many calls that a ticket could match.
    pub fn receive_keys(&self, calls: usize) -> impl Iterator<Item = TicketKey> {
        self.calls[..calls]
            .iter()
            .filter_map(|call| if let Action::Receive(key) = call.action { key } else { None })
    }

    /// `None` unless all the calls are in one GPU's memory and on one communicator, and need nothing anew.
    pub fn new(
        run: &[Made],
        digest: u64,
        table: &Table,
        exchanges: &Exchanges,
        launches: &mut Launches,
    ) -> Option<Self> {
        let first = &table[run[0].id].message().plan;
        let (gpu, comm) = (first.gpu.clone()?, first.comm);
        let (mut calls, mut allocations, mut held) = (Vec::new(), FxHashSet::default(), Vec::new());
        let (mut any_ticket, mut any_held_on_node) = (false, false);
        for &made in run {
            let (slot, message) = (&table[made.id], table[made.id].message());
            let (plan, Envelope { tag, .. }) = (&message.plan, message.envelope());
            let channel = plan.channel.as_ref();
            let (role, action) = match (plan.role, message.wire, &message.offer) {
                (Role::Send(Mode::Buffered), ..) => return None,
                (_, Wire::Ticket, Some(offer)) if offer.lasts && !offer.packed => {
                    let (peer, key) = (channel?.peer?, channel?.key(tag));
                    let synchronous =
                        Outbox::needs_match(plan.bytes, plan.role == Role::Send(Mode::Synchronous));
                    let (empties, ring) = (mailbox().station(peer).empties(key), mailbox().ring_to(peer));
                    let role = Role::Send(if synchronous { Mode::Synchronous } else { Mode::Standard });
                    (role, Action::Ticket(Ticket { peer, key, synchronous, empties, ring, entry: None }))
                }
                (Role::Receive, Wire::Staging, _) if message.keeps_staging => {
                    (plan.role, Action::Receive(channel.map(|from| from.key(tag))))
                }
                (_, Wire::Staging, _) if message.keeps_staging => (plan.role, Action::Hold(false)),
                _ => return None,
            };
            let wild = channel.is_some_and(|channel| channel.peer.is_none() || tag < 0);
            (plan.comm == comm && Arc::ptr_eq(plan.gpu.as_ref()?, &gpu) && !wild).then_some(())?;
            any_ticket |= matches!(action, Action::Ticket(..));
            if matches!(action, Action::Hold(_)) {
                any_held_on_node |= channel.is_some();
                held.push(stamp(message));
            }
            let packs = !made.defers && !held.is_empty();
            calls.push(Call {
                made,
                step: exchanges.arguments(made.id),
                tag,
                handle: slot.handle.filter(|_| slot.naming != Naming::Inner),
                serial: message.serial,
                checks_memory: allocations.insert(plan.buffer.allocation()?.id)
                    || plan.constraints.device_allowed,
                action,
                posting: Posting::new(&role.nonblocking_call(), message.data(), message.envelope())?,
                pack: if packs { Some(launches.find(&std::mem::take(&mut held))?) } else { None },
                marker: 0,
            });
        }
        // A ticket must not overtake a held send.
        if (any_ticket && any_held_on_node) || run.last()?.defers {
            return None;
        }
        let (arrivals, array, stage, entries, polls) = Default::default();
        let (requests, [made, settled], [rest, failures, replays]) =
            (Batch::of_length(calls.len()), [0; 2], [0; 3]);
        Some(Self {
            calls,
            digest,
            gpu,
            comm,
            requests,
            arrivals,
            array,
            stage,
            made,
            settled,
            entries,
            polls,
            rest,
            failures,
            replays,
        })
    }
}
