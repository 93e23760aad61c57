//! The progress loop: one step of everything that can move, which never waits.

use std::time::{Duration, Instant};

use mpi::request::Quorum;
use node::Activity;

use super::slot::{Id, Message, State, Work};
use super::state::{Engine, Locked, Purpose, Running};
use super::{arrival, held, offer, submit, unpack};

/// Arrivals wait for those that are expected, for about the time of a launch.
pub const LINGER: Duration = Duration::from_micros(10);
/// How often a call in which nothing happens looks to what its peers may be waiting for.
const LOOK_AROUND: Duration = Duration::from_micros(20);

/// What one call is waiting for.
pub struct Focus {
    pub quorum: Quorum,
    pub linger: Duration,
    /// Its operations, with the parts of joins in place of those.
    pub all: Vec<Id>,
    /// Those that the library may not have completed.
    pub posted: Vec<Id>,
    /// How many of those are batched receives.
    receives: usize,
    /// Shows senders that they needn't spill: this rank is getting to them.
    working: Option<Activity>,
}

impl Focus {
    pub fn new(engine: &mut Engine, quorum: Quorum) -> Self {
        Self { quorum, linger: LINGER, all: engine.list(), posted: engine.list(), receives: 0, working: None }
    }

    pub fn recycle(&mut self, engine: &mut Engine) {
        engine.recycle(std::mem::take(&mut self.posted));
        engine.recycle(std::mem::take(&mut self.all));
    }

    #[inline]
    pub fn wants_all(&self) -> bool {
        matches!(self.quorum, Quorum::One | Quorum::All)
    }
}

/// Returns whether anything moved.
pub fn advance(engine: &mut Locked, focus: &mut Focus) -> bool {
    held::advance(engine);
    let mut moved = advance_gpu(engine);
    if !focus.posted.is_empty() {
        moved |= arrival::test(engine, &focus.posted, focus.quorum);
        focus.receives = 0;
        focus.posted.retain(|id| {
            let slot = &engine.table[*id];
            let pending = matches!(slot.state, State::Starting | State::Posted);
            focus.receives += usize::from(pending && slot.batched);
            pending
        });
    }
    let waiting = !(engine.arrived.is_empty() && engine.arrived_alone.is_empty());
    if waiting {
        engine.markers.poll();
        if !engine.arrived_alone.is_empty() && unpack::start_each_alone(engine) {
            // What the CPU has copied is done already.
            reap(engine);
            moved = true;
        }
        moved |= !engine.arrived.is_empty() && unpack_if_due(engine, focus);
    }
    match waiting || !engine.running.is_empty() {
        true => _ = focus.working.get_or_insert_with(Activity::working),
        false => focus.working = None,
    }
    moved
}

/// The part of a step that calls no MPI, and that peers may be waiting for.
#[inline]
pub fn advance_gpu(engine: &mut Engine) -> bool {
    let readied = !engine.unready.is_empty() && {
        engine.markers.poll();
        offer::make_ready(engine)
    };
    readied | (!engine.running.is_empty() && reap(engine))
}

/// Ends the copies that are done.
fn reap(engine: &mut Engine) -> bool {
    let (before, mut index) = (engine.running.len(), 0);
    while let Some(running) = engine.running.get_mut(index) {
        let result = match running.copies.fence.is_done() {
            Ok(false) => {
                index += 1;
                continue;
            }
            other => other.map(drop),
        };
        let Running { copies, ids, purpose } = engine.running.remove(index);
        // After an error, dropping the fence waits for its other GPUs.
        if result.is_ok() {
            submit::record(engine, copies)
        } else {
            drop(copies)
        }
        match purpose {
            Purpose::Unpack => unpack::end(engine, &ids, result),
            Purpose::Fetch => unpack::end_fetch(engine, ids[0], result),
            Purpose::Offer => offer::end_pack(engine, &ids, result),
            Purpose::Spill(stagings) => ids
                .iter()
                .zip(stagings)
                .for_each(|(id, staging)| offer::end_spill(engine, *id, result.clone().map(|()| staging))),
        }
        engine.recycle(ids);
    }
    engine.running.len() < before
}

/// Launches for the batched arrivals, unless more are likely to join them soon.
fn unpack_if_due(engine: &mut Locked, focus: &Focus) -> bool {
    /// After so many launches in a row that had lingered in vain, the rest of a cycle don't linger.
    const IN_VAIN: u8 = 4;
    const CYCLE: u8 = 20;
    let needs_more = focus.wants_all() && focus.receives > 0;
    let run = engine.table[engine.arrived[0]].history.run;
    let expects_more = needs_more || (engine.receives.1 > 0 && arrival::sweep(engine, run));
    // While the call has to go on anyway, only a peer's send can be waiting for the launch.
    let keeps_a_peer_waiting = |id: &Id| matches!(&engine.table[*id].work, Work::Message(Message { ticket: Some(ticket), .. }) if ticket.sender != node::mailbox().place);
    // After a failure, the rest may never come.
    if needs_more
        && !engine.arrived.iter().any(|id| keeps_a_peer_waiting(id) || engine.table[*id].error.is_some())
    {
        return false;
    }
    let (available, arrived) = (unpack::count_available(engine), engine.arrived.len());
    let linger = &mut engine.linger;
    let optional = expects_more && !needs_more;
    if available < arrived || needs_more || (optional && linger.in_vain < IN_VAIN) {
        let (now, same) = (Instant::now(), linger.since.filter(|(_, a, b)| (*a, *b) == (arrived, available)));
        if now - linger.since.insert(same.unwrap_or((now, arrived, available))).0 <= focus.linger {
            return false;
        }
    }
    let launched = unpack::launch(engine, available);
    if launched {
        let in_vain = if optional { (engine.linger.in_vain + 1) % CYCLE } else { 0 };
        (engine.linger.since, engine.linger.in_vain) = (None, in_vain);
    }
    launched
}

/// For a call in which nothing moved: does what other ranks may be waiting for, and prods those that it is waiting for.
/// Returns whether it was time to.
pub fn look_around(engine: &mut Locked, focus: &Focus, now: Instant) -> bool {
    if engine.last_look.is_some_and(|then| now.saturating_duration_since(then) < LOOK_AROUND) {
        return false;
    }
    engine.last_look = Some(now);
    if node::accepts_tickets() {
        unpack::ask_senders(engine, now);
        let only_sends =
            focus.all.iter().all(|id| engine.table[*id].is_send() || engine.table[*id].state == State::Done);
        // While receives are awaited, finishing a send sooner would not end a wait for all.
        if only_sends || !focus.wants_all() {
            offer::hasten(engine, &focus.all, now, only_sends);
        }
        if engine.in_inbox > focus.posted.iter().filter(|id| engine.table[**id].is_in_inbox()).count() {
            arrival::test_awaited(engine);
        }
    }
    true
}
