//! Makes the calls of a recorded run: each is compared with the next one recorded, and posts what that posted.

use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use cuda::Order;
use mpi::request::Requests;
use mpi::{Error, Request};
use node::{Activity, mailbox};

use super::catch_up::catch_up;
use super::plan::{Operation, Plan};
use super::recording::{Action, Call, Recording, Stage, Ticket};
use super::slot::{CHECKED_EVERY, Id, Message, State, Work};
use super::state::{self, CLOSED, Engine, HOLDING, Locked, REPLAYING, Submitted, TRACKING, UNSETTLED};
use super::{held, timer};
use crate::route::direct::Outbox;
use crate::route::{self, Direction};

/// How long a replay keeps other threads out while it waits.
pub const PATIENCE: Duration = Duration::from_micros(100);

/// `MPI_Isend` or `MPI_Irecv`. `None` if it is to go the long way.
#[inline(always)]
pub fn nonblocking(operation: &Operation) -> Option<Request> {
    let mut engine = state::lock_as_it_is();
    let is_next =
        |replay: &Recording| matches!(replay.calls.get(replay.made), Some(call) if call.has(operation));
    // The copy lets the arguments stay in registers.
    if !matches!(&engine.replay, Some(replay) if is_next(replay)) && !find_next(&mut engine, *operation) {
        return None;
    }
    let replay = engine.replay.take()?;
    let call = &replay.calls[replay.made];
    let handle = if call.made.known { None } else { call.handle };
    if step(&mut engine, replay, handle.is_some()) { handle } else { None }
}

/// For a call that is not plainly the next: it may be the first, have a type that was made again, or be in host memory.
#[cold]
#[inline(never)]
fn find_next(engine: &mut Locked, operation: Operation) -> bool {
    let find = |engine: &mut Engine| engine.exchanges.find(&engine.table, &operation);
    let Some(mut replay) = engine.replay.take().or_else(|| begin(engine, find)) else { return false };
    let is_next = replay.calls.get_mut(replay.made).is_some_and(|call| call.takes(&operation));
    engine.replay = Some(replay);
    if !is_next && !matches!(operation.is_plainly_on_host(), Ok(true)) {
        catch_up(engine);
    }
    is_next
}

/// The pairs of a collective. Returns the slots of as many as it has started.
pub fn members(members: &[Operation]) -> Vec<Id> {
    let (mut engine, mut ids) = (state::lock_as_it_is(), Vec::with_capacity(members.len()));
    for member in members {
        let find = |engine: &mut Engine| engine.exchanges.find(&engine.table, member);
        let Some(mut replay) = engine.replay.take().or_else(|| begin(&mut engine, find)) else { break };
        let (is_last, call) = (ids.len() + 1 == members.len(), replay.calls.get_mut(replay.made));
        let id = call
            .and_then(|call| (call.takes(member) && !(is_last && call.made.defers)).then_some(call.made.id));
        if !step(&mut engine, replay, id.is_some()) {
            break;
        }
        ids.extend(id);
    }
    ids
}

/// `MPI_Start` or `MPI_Startall`. Returns how many of the requests it has started.
pub fn persistent(requests: Requests) -> usize {
    let mut engine = state::lock_as_it_is();
    let start = |&(index, handle): &(usize, Request)| {
        let find = |engine: &mut Engine| engine.table.find(handle, Id::default());
        let Some(replay) = engine.replay.take().or_else(|| begin(&mut engine, find)) else { return false };
        let is_last = index + 1 == requests.len();
        let expected =
            replay.calls.get(replay.made).is_some_and(|Call { handle: own, step, made, .. }| {
                *own == Some(handle) && step.is_none() && !(is_last && made.defers && made.known)
            });
        step(&mut engine, replay, expected)
    };
    requests.iter().enumerate().take_while(start).count()
}

/// Makes the next call, if that is `expected` and all is as it was. Otherwise the replay ends, and the long way makes the
/// call and reports any error.
///
/// The recording is out of the engine meanwhile, where a call from inside the library can't end its replay.
#[inline(always)]
fn step(engine: &mut Locked, mut replay: Box<Recording>, expected: bool) -> bool {
    let Some(defers) = (if expected { post(engine, &mut replay) } else { None }) else {
        give_up(engine, replay);
        return false;
    };
    replay.made += 1;
    if defers {
        engine.replay = Some(replay)
    } else {
        settle(engine, replay)
    }
    true
}

/// The recording of a run that starts with the step that `find` gives.
#[inline(never)]
fn begin(engine: &mut Locked, find: impl FnOnce(&mut Engine) -> Option<Id>) -> Option<Box<Recording>> {
    let may = engine.is_alone() && engine.exchanges.is_between_runs() && !HOLDING.get() && !CLOSED.get();
    REPLAYING.set(may);
    let first = may.then(|| find(engine)).flatten()?;
    REPLAYING.set(false);
    let recording = engine.recordings.get_mut(&first)?;
    recording.replays += 1;
    if recording.rest > 0 || recording.replays.is_multiple_of(CHECKED_EVERY) {
        recording.rest = recording.rest.saturating_sub(1);
        engine.exchanges.time_this_run();
        return None;
    }
    let comm = recording.comm;
    let mut replay = state::is_quiet(engine, comm).then(|| engine.recordings.remove(&first)).flatten()?;
    (replay.made, replay.settled, replay.polls) = Default::default();
    let inner = &mut **engine;
    inner.exchanges.begin_replay(&mut inner.table, first);
    [&REPLAYING, &TRACKING, &UNSETTLED].iter().for_each(|flag| flag.set(true));
    Some(replay)
}

#[cold]
fn give_up(engine: &mut Locked, replay: Box<Recording>) {
    engine.replay = Some(replay);
    catch_up(engine);
}

/// Returns whether the call defers.
#[inline(always)]
fn post(locked: &mut Locked, replay: &mut Recording) -> Option<bool> {
    let (call, engine) = (replay.calls.get_mut(replay.made)?, &mut **locked);
    let slot = engine.table.get(call.made.id)?;
    let (State::Inactive, Work::Message(message)) = (slot.state, &slot.work) else { return None };
    let plan = &message.plan;
    if message.serial != call.serial || (call.checks_memory && !is_usable(plan, engine.exchanges.run())) {
        replay.digest = 0;
        return None;
    }
    match &mut call.action {
        Action::Receive(_) => {}
        Action::Hold(posted) => {
            *posted = false;
            return (HOLDING.get() || !call.made.defers || begin_holding()).then_some(call.made.defers);
        }
        Action::Ticket(ticket) => {
            if ticket.empties.load(Acquire) > 0 || !plan.channel.as_ref()?.comm.keeps_order() {
                return None;
            }
            match &ticket.entry {
                Some(last) if engine.outbox.renew(last) => ticket.ring.log(last.entry, last.index.into()),
                _ => log_anew(&mut engine.outbox, ticket, message)?,
            }
        }
    }
    let (requests, index, posting) = (&mut replay.requests, replay.made, &call.posting);
    if locked.reentrant(
        #[inline(always)]
        || requests.start(index, posting),
    ) {
        return Some(call.made.defers);
    }
    if let Some(reserved) = call.entry() {
        reserved.entry.withdraw();
        locked.outbox.release(reserved, false);
    }
    None
}

#[inline(never)]
fn log_anew(outbox: &mut Outbox, ticket: &mut Ticket, message: &Message) -> Option<()> {
    let (bytes, source) = (message.plan.bytes, &message.offer.as_ref()?.source);
    ticket.entry = outbox.reserve(ticket.peer, bytes, ticket.synchronous);
    ticket.entry.map(|own| mailbox().log(ticket.peer, own.index.into(), ticket.key, bytes, source))
}

#[inline(never)]
fn is_usable(plan: &Plan, run: u64) -> bool {
    plan.buffer.is_as_it_was(run)
        && !(plan.constraints.device_allowed && plan.gpu.as_ref().is_some_and(|gpu| !gpu.is_current()))
}

#[cold]
fn begin_holding() -> bool {
    timer::allows_holding() && {
        held::begin();
        timer::wake()
    }
}

/// Does what the calls since the last one that did not defer have left to this one.
#[inline(never)]
fn settle(engine: &mut Locked, mut replay: Box<Recording>) {
    let (first, last) = (replay.settled, replay.made - 1);
    let packed = replay.calls[last].pack.clone().map(|launch| {
        let (_working, start) = (Activity::working(), Instant::now());
        let mut fence =
            route::submit_again(Direction::Pack, &[], Order::AfterDefaultStream, (&replay.gpu, launch))?;
        for polls in 0.. {
            if fence.is_done()? {
                break;
            } else if polls > 2 && start.elapsed() > PATIENCE {
                return Ok(Some(fence));
            }
        }
        Ok::<_, Error>(None)
    });
    let mut post = |(index, call): (usize, &mut Call)| match &mut call.action {
        Action::Hold(posted) => {
            *posted = replay.requests.start(index, &call.posting);
            *posted
        }
        _ => true,
    };
    let mut calls = (first..).zip(&mut replay.calls[first..=last]);
    let posted = match packed {
        None => Ok(None),
        Some(Ok(None)) => engine.reentrant(|| calls.all(&mut post)).then_some(None).ok_or(()),
        Some(unfinished) => unfinished.map_err(drop),
    };
    if let Ok(None) = posted {
        HOLDING.set(false);
        replay.calls[last].marker = engine.markers.record_for(&replay.gpu, last + 1 - first);
        replay.settled = replay.made;
        replay.stage = if replay.made == replay.calls.len() { Stage::Posted } else { Stage::Posting };
        return engine.replay = Some(replay);
    }
    give_up(engine, replay);
    // After an error, the long way tries again and reports it.
    if let Ok(Some(fence)) = posted {
        engine.held.packing =
            Some((std::mem::take(&mut engine.held.unpacked), Ok(Submitted { fence, stamps: None })));
    }
    engine.markers.record();
    held::flush(engine);
}
