//! Completes a replayed run as a whole, if the same messages come as last time, and come soon.

use std::collections::VecDeque;
use std::time::Instant;

use cuda::Order;
use mpi::request::{Manner, Quorum, Requests};
use mpi::{Statuses, abi, quirks};
use node::entry::State as EntryState;
use node::{Activity, Key, Ticket, mailbox};
use rustc_hash::FxHashMap;

use super::catch_up::catch_up;
use super::launches::stamp_of;
use super::recording::{Action, Array, Arrivals, Call, Recording, Stage};
use super::replay::PATIENCE;
use super::slot::Id;
use super::state::{self, Engine, Locked, REPLAYING, TRACKING, UNSETTLED};
use crate::route::direct::exports;
use crate::route::{self, Direction};
use crate::topology;

/// For any completion call. Returns whether the call is complete if that is its answer, and `None` if the call has to
/// go the long way. That may then find all of the run's requests done.
#[inline]
pub fn complete(quorum: Quorum, manner: Manner, array: (Requests, Statuses)) -> Option<bool> {
    complete_run(state::lock_as_it_is(), quorum, manner, Some(array))
}

/// For a blocking collective that has replayed these slots. Returns whether they are complete.
pub(super) fn complete_members(ids: &[Id]) -> bool {
    let engine = state::lock_as_it_is();
    // Another thread may have ended that replay since, and begun its own.
    let is_theirs = |replay: &Recording| replay.calls.iter().map(|call| &call.made.id).eq(ids);
    engine.replay.as_deref().is_some_and(is_theirs)
        && complete_run(engine, Quorum::All, Manner::Wait, None).is_some()
}

/// With no `array`, the caller is waiting for the whole run.
fn complete_run(
    mut engine: Locked,
    quorum: Quorum,
    manner: Manner,
    array: Option<(Requests, Statuses)>,
) -> Option<bool> {
    let mut replay = engine.replay.take()?;
    let (is_array_call, world) =
        (array.is_some() && matches!(quorum, Quorum::All | Quorum::Some), abi().comm_world);
    let whole = quorum == Quorum::All
        && manner != Manner::Peek
        && array.is_none_or(|(array, _)| is_whole(&mut replay, array));
    // An error must have the effect that it would in the call for its request, which this may not be.
    let is_fatal_anyway =
        || replay.comm.has_fatal_handler() && topology::world().is_some() && world.has_fatal_handler();
    let may = !matches!(replay.stage, Stage::Posting)
        && (replay.comm == world
            || !quirks::raises_array_errors_elsewhere()
            || (is_array_call && (whole || engine.reentrant(is_fatal_anyway))));
    let _working = Activity::working();
    while may && advance(&mut engine, &mut replay).is_some() && !matches!(replay.stage, Stage::Done) {
        // A sender that is late with its entries may have to be asked for them.
        let patience =
            if whole && !matches!(replay.stage, Stage::Checked) { 10 * PATIENCE } else { PATIENCE };
        let (polls, since) = &mut replay.polls;
        *polls += 1;
        if (*polls > 16 && since.get_or_insert_with(Instant::now).elapsed() > patience)
            || (manner != Manner::Wait && !whole)
        {
            break;
        } else if manner != Manner::Wait {
            engine.replay = Some(replay);
            return Some(false);
        }
    }
    if !(whole && matches!(replay.stage, Stage::Done)) {
        engine.replay = Some(replay);
        catch_up(&mut engine);
        return None;
    }
    array.inspect(|(requests, statuses)| report(&replay, *requests, *statuses));
    finish(&mut engine, replay);
    Some(true)
}

/// Whether the array has each of the run's requests once, and no other.
fn is_whole(replay: &mut Recording, requests: Requests) -> bool {
    let is_known = replay.array.as_ref().is_some_and(|array| requests.equals(&array.before));
    if !is_known && requests.len() == replay.calls.len() {
        let mut calls: FxHashMap<_, _> = replay.calls.iter().map(|call| call.handle).zip(0..).collect();
        let calls: Option<Vec<usize>> = requests.iter().map(|handle| calls.remove(&Some(handle))).collect();
        let after = |call: &usize| match &replay.calls[*call] {
            Call { step: None, handle: Some(persistent), .. } => *persistent,
            _ => abi().request_null,
        };
        replay.array = calls.map(|calls| Array {
            before: requests.iter().collect(),
            after: calls.iter().map(after).collect(),
            calls,
        });
        return replay.array.is_some();
    }
    is_known
}

fn report(replay: &Recording, requests: Requests, statuses: Statuses) {
    let (Some(array), Some(arrivals)) = (&replay.array, &replay.arrivals) else { return };
    requests.copy_from(&array.after);
    if !statuses.is_ignored() {
        array
            .calls
            .iter()
            .enumerate()
            .for_each(|(place, call)| statuses.set(place, arrivals.outcomes[*call]));
    }
}

fn finish(engine: &mut Engine, mut replay: Box<Recording>) {
    replay.calls.iter().filter_map(Call::entry).for_each(|reserved| engine.outbox.release(reserved, true));
    engine.exchanges.end_replay(replay.calls[replay.made - 1].made.id);
    (replay.stage, replay.failures) = (Stage::Posting, 0);
    engine.shelve(replay);
    TRACKING.set(engine.tracked > 0);
    UNSETTLED.set(!engine.unready.is_empty() || !engine.running.is_empty());
    REPLAYING.set(true);
}

/// Goes through as many stages as it can without waiting. `None` if anything is not as it was last time.
fn advance(engine: &mut Locked, replay: &mut Recording) -> Option<()> {
    loop {
        let next = match &mut replay.stage {
            Stage::Posted => {
                engine.markers.poll();
                let reached = engine.markers.is_reached(&replay.gpu, replay.calls.last()?.marker).ok()?;
                reached.then(|| {
                    replay.calls.iter().filter_map(Call::entry).for_each(|own| own.entry.ready(true));
                    node::get().inspect(|_| exports::note_send());
                    Stage::Ready
                })
            }
            Stage::Ready => engine.reentrant(|| replay.requests.test_all()).then_some(Stage::Completed),
            Stage::Completed => {
                let is_contested = |key| engine.inbox.could_match(key, 0).is_some();
                let contested = engine.in_inbox > 0 && replay.receive_keys(replay.made).any(is_contested);
                (!contested && !engine.inbox.has_unbound() && !replay.requests.has_errors()).then_some(())?;
                if find_entries(engine, replay).is_none() {
                    replay.arrivals = learn(engine, replay);
                    find_entries(engine, replay)?;
                }
                Some(Stage::Checked)
            }
            Stage::Checked => {
                // Claims wait until all can be had, since a sender can't take back an entry that is claimed.
                if let Some(late) =
                    replay.entries.iter().map(|entry| entry.state()).find(|state| *state != EntryState::Ready)
                {
                    return (late == EntryState::Logged).then_some(());
                }
                replay.entries.iter().all(|entry| entry.claim()).then_some(())?;
                let unpack = |launch| {
                    route::submit_again(Direction::Unpack, &[], Order::AtOnce, (&replay.gpu, launch))
                };
                let launch = replay.arrivals.as_ref()?.launch.clone();
                Some(Stage::Unpacking(launch.map_or_else(|| Ok(Default::default()), unpack).ok()?))
            }
            Stage::Unpacking(fence) => {
                // After an error, the long way unpacks again and reports it.
                let done = fence.is_done().inspect_err(|_| replay.stage = Stage::Checked).ok()?;
                done.then(|| {
                    let senders = replay.arrivals.iter().flat_map(|arrivals| &arrivals.entries);
                    senders.for_each(|(sender, entries)| engine.inbox.pass_over(*sender, entries.len()));
                    replay.entries.iter().for_each(|entry| entry.release(true));
                    Stage::Unpacked
                })
            }
            Stage::Unpacked => replay
                .calls
                .iter()
                .filter_map(Call::entry)
                .all(|own| own.entry.state().frees_sender())
                .then_some(Stage::Done),
            Stage::Posting | Stage::Done => None,
        };
        let Some(next) = next else { return Some(()) };
        (replay.stage, replay.polls) = (next, Default::default());
    }
}

/// `None` unless the statuses, and the senders' next entries, are those of last time.
fn find_entries(
    engine: &Engine,
    Recording { arrivals, entries, requests, .. }: &mut Recording,
) -> Option<()> {
    let arrivals = arrivals.as_ref().filter(|arrivals| requests.statuses() == arrivals.statuses)?;
    entries.clear();
    for (sender, expected) in &arrivals.entries {
        for ((index, logged), expected) in
            engine.inbox.upcoming(mailbox(), *sender, expected.len())?.zip(expected)
        {
            (logged == *expected).then(|| entries.push(mailbox().entry(*sender, index)))?;
        }
    }
    Some(())
}

/// Pairs the empty messages that have come with the next entries, as the inbox would. `None` unless all are tickets
/// that fit, and the long way has launched for just these messages before.
#[cold]
fn learn(engine: &mut Engine, replay: &Recording) -> Option<Arrivals> {
    let mut outcomes: Vec<_> = replay.requests.completed().map(|(_, status, _)| status).collect();
    (!replay.requests.has_errors()).then_some(())?;
    let (mut waiting, mut senders) = (FxHashMap::<Key, VecDeque<usize>>::default(), FxHashMap::default());
    let mut stamps = Vec::new();
    let message = |call: usize| engine.table[replay.calls[call].made.id].message();
    for call in (0..outcomes.len()).filter(|call| matches!(replay.calls[*call].action, Action::Receive(_))) {
        match (
            message(call).plan.channel.as_ref().and_then(|from| from.empty(&outcomes[call])),
            outcomes[call].bytes(),
        ) {
            (Some(empty), _) => {
                waiting.entry(empty.key).or_default().push_back(call);
                *senders.entry(empty.sender).or_insert(0) += 1;
            }
            (None, 0) => {}
            (None, bytes) => stamps.push((replay.calls[call].made.id, stamp_of(message(call), None, bytes))),
        }
    }
    let mut entries = Vec::new();
    for (sender, count) in senders {
        let upcoming: Vec<_> = engine.inbox.upcoming(mailbox(), sender, count)?.collect();
        for &(index, logged) in &upcoming {
            let (call, bytes) = (waiting.get_mut(&logged.key())?.pop_front()?, logged.bytes());
            let stamp = stamp_of(message(call), Some(Ticket { sender, index, bytes }), bytes);
            (bytes <= message(call).plan.bytes).then(|| stamps.push((replay.calls[call].made.id, stamp)))?;
            outcomes[call] = outcomes[call].with_bytes(bytes);
        }
        entries.push((sender, upcoming.into_iter().map(|(_, logged)| logged).collect()));
    }
    stamps.sort_unstable();
    let stamps: Vec<_> = stamps.into_iter().map(|(_, stamp)| stamp).collect();
    let launch = if stamps.is_empty() { None } else { Some(engine.launches.find(&stamps)?) };
    Some(Arrivals { statuses: replay.requests.statuses().to_vec(), entries, outcomes, launch })
}
