//! Ends a replay wherever it has got to, by bringing the slots of its calls up to date.
//!
//! A replay keeps its state to itself. So whoever else needs the engine comes through [`lock`].

use node::entry::State as EntryState;
use node::inbox::has_wildcard;

use super::recording::{Action, Recording, Stage};
use super::slot::{Id, State, Wire};
use super::state::{self, HOLDING, Locked, Purpose, REPLAYING, Running, Submitted};
use super::{arrival, held, post};

#[inline(always)]
pub fn lock() -> Locked {
    let mut engine = state::lock_as_it_is();
    if engine.replay.is_some() {
        catch_up(&mut engine);
    }
    engine
}

/// For a receive in host memory. One that can match none of a replay's messages needn't end that.
#[inline]
pub fn lock_beside(key: node::Key) -> Locked {
    let mut engine = state::lock_as_it_is();
    let may_match =
        |replay: &Recording| has_wildcard(key) || replay.receive_keys(replay.made).any(|other| other == key);
    if engine.replay.as_deref().is_some_and(may_match) {
        catch_up(&mut engine);
    }
    engine
}

#[inline(never)]
pub fn catch_up(engine: &mut Locked) {
    let Some(mut replay) = engine.replay.take() else { return };
    let stage = std::mem::take(&mut replay.stage);
    let failed = replay.made > 0 && !matches!(stage, Stage::Done);
    begin_slots(engine, &replay, &stage);
    // Not cleared meanwhile, since a send from the host reads it without the lock, and would overtake them.
    HOLDING.set(!engine.held.unpacked.is_empty() || engine.held.packing.is_some());
    if matches!(stage, Stage::Completed | Stage::Checked | Stage::Unpacking(_)) {
        take_outcomes(engine, &replay, stage);
    }
    // A replay that keeps being given up only costs time.
    replay.failures = if failed { replay.failures + 1 } else { 0 };
    replay.rest = replay.failures.saturating_sub(2).min(8).pow(2);
    engine.shelve(replay);
    state::TRACKING.set(engine.tracked > 0);
    REPLAYING.set(false);
}

fn begin_slots(engine: &mut Locked, replay: &Recording, stage: &Stage) {
    let (engine, unpacked) = (&mut **engine, matches!(stage, Stage::Unpacked | Stage::Done));
    let outcomes = replay.arrivals.as_ref().filter(|_| unpacked).map(|arrivals| &arrivals.outcomes);
    let mut settles = 0;
    for (index, call) in replay.calls[..replay.made].iter().enumerate() {
        let (id, inner) = (call.made.id, replay.requests.get(index));
        engine.begin(id);
        engine.exchanges.repeat(&mut engine.table, call.made);
        if index >= replay.settled && !matches!(call.action, Action::Hold(_)) {
            post::promise_marker(engine, id);
        } else if index < replay.settled && !unpacked {
            settles = (settles.max(index)..replay.settled)
                .find(|call| !replay.calls[*call].made.defers)
                .unwrap_or(0);
            engine.table[id].marker = replay.calls[settles].marker;
        }
        let slot = &mut engine.table[id];
        let message = slot.message_mut();
        (message.tag, message.wire) = (call.tag, Wire::Staging);
        if let Some(reserved) = call.entry() {
            (message.wire, message.entry) = (Wire::Ticket, Some(reserved));
            engine.senders[usize::from(reserved.index)] = id;
        }
        match (call.action, outcomes) {
            (Action::Ticket(..), Some(outcomes)) => {
                (slot.state, slot.status) = (State::Offered, outcomes[index])
            }
            (_, Some(outcomes)) => (slot.state, slot.status) = (State::Done, outcomes[index]),
            (Action::Hold(false), _) => {
                let call = slot.message().plan.role.nonblocking_call();
                held::hold(engine, id, &call);
            }
            _ => post::posted(engine, id, inner),
        }
    }
}

/// For a replay whose requests the library has completed.
fn take_outcomes(engine: &mut Locked, replay: &Recording, stage: Stage) {
    let ids: Vec<Id> = replay.calls.iter().map(|call| call.made.id).collect();
    arrival::take_batch(engine, &replay.requests, &ids);
    let engine = &mut **engine;
    for id in &ids {
        let message = engine.table[*id].message_mut();
        let state = message.ticket.map(|ticket| node::mailbox().entry(ticket.sender, ticket.index).state());
        message.claimed = state == Some(EntryState::Claimed);
    }
    if let Stage::Unpacking(fence) = stage {
        let ids: Vec<_> = ids.into_iter().filter(|id| engine.table[*id].state == State::Arrived).collect();
        ids.iter().for_each(|id| engine.table[*id].state = State::Copying);
        engine.arrived.retain(|id| engine.table[*id].state == State::Arrived);
        engine.running.push(Running {
            copies: Submitted { fence, stamps: None },
            ids,
            purpose: Purpose::Unpack,
        });
    }
}
