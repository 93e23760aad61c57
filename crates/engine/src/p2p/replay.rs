//! Makes the calls of a recorded run: each is compared with the next one recorded, and posts what that posted.

use std::time::{Duration, Instant};

use cuda::Order;
use mpi::message::Mode;
use mpi::request::Requests;
use mpi::{Error, Request, Result};
use node::{Activity, mailbox};

use super::catch_up::catch_up;
use super::exchange::Key;
use super::plan::{Operation, Role};
use super::recording::{Action, Call, Recording, Stage};
use super::slot::{Id, State, Work};
use super::state::{self, CLOSED, Engine, HOLDING, Locked, REPLAYING, Submitted, TRACKING, UNSETTLED};
use super::{held, timer};
use crate::datatype;
use crate::route::{self, Direction};

/// One replay in so many goes the long way, which times the program's pauses and shows that the steps are in use.
const CHECKED_EVERY: u32 = 64;
/// How long a replay keeps other threads out while it waits.
pub const PATIENCE: Duration = Duration::from_micros(100);

/// `MPI_Isend` or `MPI_Irecv`. `None` if it is not the call that was expected, or is to go the long way.
#[inline(always)]
pub fn nonblocking(operation: &Operation) -> Option<Result<Request>> {
    let mut engine = state::lock_as_it_is();
    let find = |engine: &mut Engine| engine.exchanges.find(&engine.table, operation);
    let is_expected =
        |call: &mut Call| call.handle.is_some() && !call.made.known && has_arguments(call, operation);
    step(&mut engine, find, is_expected)
        .map(|call| call.map(|(_, handle)| handle.expect("it was expected to")))
}

/// The pairs of a collective. Returns the slots of as many as were expected.
pub fn members(members: &[Operation]) -> Result<Vec<Id>> {
    let mut engine = state::lock_as_it_is();
    let post = |member: &Operation| {
        let find = |engine: &mut Engine| engine.exchanges.find(&engine.table, member);
        let is_last = std::ptr::eq(member, members.last()?);
        let is_expected = |call: &mut Call| !(is_last && call.made.defers) && has_arguments(call, member);
        Some(step(&mut engine, find, is_expected)?.map(|(id, _)| id))
    };
    let mut ids = Vec::with_capacity(members.len());
    members.iter().map_while(post).try_for_each(|id| id.map(|id| ids.push(id))).map(|()| ids)
}

/// `MPI_Start` or `MPI_Startall`. Returns how many of the requests were expected.
pub fn persistent(requests: Requests) -> Result<usize> {
    let mut engine = state::lock_as_it_is();
    let post = |(index, handle): (usize, Request)| {
        let find = |engine: &mut Engine| engine.table.find(handle, Id::default());
        let is_last = index + 1 == requests.len();
        let is_expected = |call: &mut Call| {
            call.handle == Some(handle)
                && call.step.is_none()
                && !(is_last && call.made.defers && call.made.known)
        };
        step(&mut engine, find, is_expected)
    };
    requests.iter().enumerate().map_while(post).try_fold(0, |count, started| started.map(|_| count + 1))
}

#[inline(always)]
fn has_arguments(Call { step, tag, .. }: &mut Call, operation: &Operation) -> bool {
    let Some((key, handle, type_id)) = step else { return false };
    let datatype = (operation.data.datatype, datatype::generation());
    (*key, *tag) == (Key::of(operation), operation.envelope.tag)
        && (*handle == datatype
            || datatype::id(datatype.0).is_some_and(|id| {
                id == *type_id && {
                    *handle = datatype;
                    true
                }
            }))
}

#[inline(always)]
fn step(
    engine: &mut Locked,
    find: impl FnOnce(&mut Engine) -> Option<Id>,
    is_expected: impl FnOnce(&mut Call) -> bool,
) -> Option<Result<(Id, Option<Request>)>> {
    // It is out of the engine meanwhile, where a call from inside the library can't end it.
    let mut replay = engine.replay.take().or_else(|| begin(engine, find))?;
    let index = replay.made;
    let posted = replay
        .calls
        .get_mut(index)
        .is_some_and(is_expected)
        .then(|| post(engine, &mut replay, index))
        .flatten();
    let Some(Ok(())) = posted else { return give_up(engine, replay, posted.and_then(Result::err)) };
    let call = &replay.calls[index];
    let (made, handle) = (call.made, call.handle);
    replay.made += 1;
    if made.defers {
        engine.replay = Some(replay)
    } else {
        settle(engine, replay)
    }
    Some(Ok((made.id, handle)))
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
fn give_up<T>(engine: &mut Locked, replay: Box<Recording>, error: Option<Error>) -> Option<Result<T>> {
    engine.replay = Some(replay);
    catch_up(engine);
    error.map(Err)
}

/// `None` if something is not as it was.
#[inline(always)]
fn post(locked: &mut Locked, replay: &mut Recording, index: usize) -> Option<Result<()>> {
    let (call, engine) = (&mut replay.calls[index], &mut **locked);
    let slot = engine.table.get(call.made.id).filter(|slot| slot.state == State::Inactive)?;
    let Work::Message(message) = &slot.work else { return None };
    let (plan, run) = (&message.plan, engine.exchanges.run());
    let is_usable =
        || plan.buffer.is_as_it_was(run) && (!plan.constraints.device_allowed || replay.gpu.is_current());
    if message.serial != call.serial || (call.checks_memory && !is_usable()) {
        replay.digest = 0;
        return None;
    }
    let entry = match &mut call.action {
        Action::Receive => None,
        Action::Hold(posted) => {
            *posted = false;
            return (!call.made.defers || HOLDING.get() || {
                held::begin();
                timer::wake()
            })
            .then_some(Ok(()));
        }
        Action::Ticket(peer, key, entry) => {
            let (mailbox, offer) = (mailbox(), message.offer.as_ref()?);
            (mailbox.may_log(*peer, *key) && plan.channel.as_ref()?.comm.keeps_order()).then_some(())?;
            let reserved = entry.insert(engine.outbox.reserve(
                *peer,
                plan.bytes,
                plan.role == Role::Send(Mode::Synchronous),
            )?);
            mailbox.log(*peer, reserved.index.into(), *key, plan.bytes, &offer.source);
            Some(*reserved)
        }
    };
    Some(locked.reentrant(|| replay.requests.start(index, &call.posting)).inspect_err(|_| {
        entry
            .inspect(|reserved| reserved.entry.withdraw())
            .into_iter()
            .for_each(|reserved| locked.outbox.release(reserved, false))
    }))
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
    let post = |(index, call): (usize, &mut Call)| match &mut call.action {
        Action::Hold(posted) => replay.requests.start(index, &call.posting).map(|()| *posted = true),
        _ => Ok(()),
    };
    let held = replay.calls.iter_mut().enumerate().take(last + 1).skip(first);
    let posted = match packed {
        None => Ok(None),
        Some(Ok(None)) => engine.reentrant(|| held.into_iter().try_for_each(post)).map(|()| None),
        Some(unfinished) => unfinished,
    };
    HOLDING.set(false);
    if let Ok(None) = posted {
        replay.calls[last].marker = engine.markers.record_for(&replay.gpu, last + 1 - first);
        replay.settled = replay.made;
        replay.stage = if replay.made == replay.calls.len() { Stage::Posted } else { Stage::Posting };
        return engine.replay = Some(replay);
    }
    give_up::<()>(engine, replay, None);
    // After an error, the long way tries again and reports it.
    if let Ok(Some(fence)) = posted {
        engine.held.packing =
            Some((std::mem::take(&mut engine.held.unpacked), Ok(Submitted { fence, stamps: None })));
    }
    engine.markers.record();
    held::flush(engine);
}
