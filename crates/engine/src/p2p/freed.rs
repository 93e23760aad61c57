//! Operations whose requests the application has freed. It learns of a receive's arrival from some other rank, so
//! each call that can bring news of other ranks delivers them before it returns.

use std::collections::VecDeque;
use std::time::Instant;

use mpi::request::Quorum;
use mpi::{Comm, Handler};

use super::progress::{self, Focus};
use super::slot::{Id, State, Wire, Work};
use super::state::{self, ANY_FREED, Engine, Locked};
use super::{arrival, offer};

/// Messages with one envelope are matched in order, so only the oldest few can be complete, but for long ones that are
/// still under way.
const OLDEST: usize = 3;

pub fn add(engine: &mut Locked, id: Id) {
    let inner = &mut **engine;
    let (slot, freed) = (&mut inner.table[id], &mut inner.freed);
    slot.freed = true;
    match &slot.work {
        Work::Message(message) if slot.is_send() || message.wire != Wire::Staging => {
            freed.others.push_back(id)
        }
        Work::Message(message) => freed.staged.entry(Ok(message.envelope())).or_default().push_back(id),
        _ => freed.staged.entry(Err(id.0)).or_default().push_back(id),
    }
    ANY_FREED.set(true);
    reclaim_some(engine);
}

/// Ends it if it is complete. Nobody is left to be told, so a failure of ours is only logged.
fn end_if_done(engine: &mut Locked, id: Id) -> bool {
    let state = engine.table[id].state;
    let done = state == State::Done || (state == State::Offered && offer::complete_if_read(engine, id));
    if done {
        let error = engine.table[id].error.take();
        engine.reentrant(|| error.map(|error| error.code("an operation whose request was freed")));
        state::finish(engine, id);
    }
    done
}

/// Goes on through those that leave us nothing to do but take back their memory, for as long as they are complete.
fn reclaim_some(engine: &mut Locked) {
    let mut misses = 0;
    while let Some(id) = (misses < 2).then(|| engine.freed.others.pop_front()).flatten() {
        if !(arrival::test_one(engine, id) && end_if_done(engine, id)) {
            engine.freed.others.push_back(id);
            misses += 1;
        }
    }
}

/// Returns once those that the library has completed have their data.
pub fn deliver(engine: &mut Locked) {
    if engine.is_nested() {
        return;
    }
    reclaim_some(engine);
    engine.freed.being_tested = true;
    loop {
        let oldest = engine.freed.staged.values().flat_map(|queue| {
            queue.iter().copied().filter(|id| engine.table[*id].state == State::Posted).take(OLDEST)
        });
        let oldest: Vec<_> = oldest.collect();
        if oldest.is_empty() || !arrival::test(engine, &oldest, Quorum::Some) {
            break;
        }
    }
    engine.freed.being_tested = false;
    arrival::test_awaited(engine);
    let (mut focus, start) = (Focus::new(engine, Quorum::All), Instant::now());
    focus.linger = std::time::Duration::ZERO;
    while progress::advance(engine, &mut focus) | is_unpacking(engine) {
        progress::look_around(engine, &focus, Instant::now());
        state::pause(engine, start.elapsed());
    }
    focus.recycle(engine);

    let mut done = Vec::new();
    let Engine { freed, table, .. } = &mut **engine;
    freed.staged.retain(|_, queue| {
        take_done(queue, |id| table[id].state == State::Done, &mut done);
        !queue.is_empty()
    });
    done.into_iter().for_each(|id| _ = end_if_done(engine, id));
    ANY_FREED.set(!(engine.freed.staged.is_empty() && engine.freed.others.is_empty()));
}

fn take_done(queue: &mut VecDeque<Id>, is_done: impl Fn(Id) -> bool, done: &mut Vec<Id>) {
    let mut index = 0;
    while let Some(&id) = queue.get(index).filter(|_| index < OLDEST) {
        if is_done(id) { done.extend(queue.remove(index)) } else { index += 1 }
    }
}

fn is_unpacking(engine: &Engine) -> bool {
    let running = engine.running.iter().flat_map(|running| &running.ids);
    let mut slots =
        engine.arrived.iter().chain(&engine.arrived_alone).chain(running).map(|id| &engine.table[*id]);
    slots.any(|slot| slot.freed && !slot.is_send())
}

fn all(engine: &Engine) -> Vec<Id> {
    engine.freed.staged.values().flatten().chain(&engine.freed.others).copied().collect()
}

/// Tests every one.
pub fn deliver_all(engine: &mut Locked) {
    all(engine).into_iter().for_each(|id| _ = arrival::test_one(engine, id));
    deliver(engine);
    for _ in 0..engine.freed.others.len() {
        let pending = engine.freed.others.pop_front().filter(|id| !end_if_done(engine, *id));
        engine.freed.others.extend(pending);
    }
}

/// `MPI_Comm_disconnect` waits for these, and MPICH's for their requests to be freed too.
pub fn finish_on(engine: &mut Locked, comm: Comm) {
    let (mut focus, start) = (Focus::new(engine, Quorum::All), Instant::now());
    loop {
        focus.all = all(engine);
        focus.all.retain(|id| engine.table[*id].handler == Some(Handler::Comm(comm)));
        if focus.all.is_empty() || engine.is_nested() {
            return;
        }
        progress::look_around(engine, &focus, Instant::now());
        state::pause(engine, start.elapsed());
        deliver_all(engine);
    }
}
