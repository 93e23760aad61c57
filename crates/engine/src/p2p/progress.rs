//! Delivers what has arrived, and advances operations that the current call was not asked about.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use smallvec::SmallVec;

use super::operation::Operation;
use super::table::{self, Id, State};
use super::ticket;
use crate::route::{Direction, Legs, carry, direct};
use cpu::serial::{Mutex, MutexGuard};
use mpi::{Comm, Handler};

/// A sweep gives up after this many receives in a row that are not complete, so that its cost doesn't grow
/// with the number outstanding.
const PATIENCE: usize = 16;
/// Sends are quicker to pass over, and the receives may lie behind them.
const SENDS_A_RECEIVE: usize = 8;

type Swept = Vec<(Id, Box<Operation>)>;

/// Unpacks for these completed operations. As a launch is then due anyway, all else that has arrived for that
/// GPU joins it, starting at this index of the operations in flight.
pub fn deliver<'a>(completed: impl IntoIterator<Item = &'a mut Operation>, sweep_from: Option<usize>) {
    let mut due: SmallVec<[&mut Operation; 2]> = completed.into_iter().collect();
    due.retain(|operation| operation.may_deliver());
    let gpu = due.iter().find_map(|operation| operation.gpu()).filter(|_| table::is_tracking());
    let mut swept = gpu.zip(sweep_from).map_or(Vec::new(), |(gpu, mut cursor)| {
        sweep(&mut cursor, |other| {
            !other.may_deliver() || other.gpu().is_some_and(|other| Arc::ptr_eq(other, gpu))
        })
    });

    if swept.is_empty() {
        return unpack(&mut due);
    }
    let mut all: Vec<&mut Operation> = due.iter_mut().map(|operation| &mut **operation).collect();
    all.extend(swept.iter_mut().map(|(_, operation)| &mut **operation));
    unpack(&mut all);

    finish(swept);
}

#[inline]
fn unpack(all: &mut [&mut Operation]) {
    all.iter_mut().for_each(|operation| operation.begin_delivery());
    let mut legs = Legs::with_capacity(all.len());
    all.iter().for_each(|operation| operation.inbound(&mut legs));
    let failure = carry(Direction::Unpack, &legs).err();
    drop(legs);
    all.iter_mut().for_each(|operation| operation.end_delivery(failure.as_ref()));
}

fn finish(swept: Swept) {
    if !swept.is_empty() {
        let mut table = table::lock();
        swept.into_iter().for_each(|(id, operation)| table.set_at(id, State::Done(operation.outcome)));
    }
}

/// Does what peers on the direct route may be waiting for, in a call that is itself waiting.
pub fn serve_peers() {
    static CURSOR: AtomicUsize = AtomicUsize::new(0);
    if direct::has_unready() {
        direct::ready_own();
    }
    if ticket::may_be_awaited() {
        let mut cursor = CURSOR.load(Relaxed);
        let mut swept = sweep(&mut cursor, |operation| operation.is_polled() && operation.may_deliver());
        CURSOR.store(cursor, Relaxed);
        unpack(&mut swept.iter_mut().map(|(_, operation)| &mut **operation).collect::<Vec<_>>());
        finish(swept);
        advance_freed(false);
    }
}

/// Takes out the `wanted` operations in flight that are complete but for delivery.
///
/// Testing one that has failed runs its error handler. So that the application's own handlers run in the
/// call that completes the request, as they would without us, their operations are left alone.
fn sweep(cursor: &mut usize, wanted: impl Fn(&Operation) -> bool) -> Swept {
    let (mut swept, mut misses, mut checked) = (Vec::new(), 0, None::<(Handler, bool)>);
    let mut table = table::lock();
    for _ in 0..table.in_flight().len() {
        *cursor = if *cursor < table.in_flight().len() { *cursor } else { 0 };
        let Some(&id) = table.in_flight().get(*cursor).filter(|_| misses < PATIENCE * SENDS_A_RECEIVE) else {
            break;
        };
        (*cursor, misses) = (*cursor + 1, misses + 1);
        let slot = &mut table[id];
        let Some(mut operation) = slot.take(|operation| wanted(operation).then_some(State::Busy)) else {
            continue;
        };
        let handler = slot.handler;
        let complete = MutexGuard::unlocked(&mut table, || {
            let quiet = || matches!(handler, Handler::Comm(comm) if comm.has_predefined_handler());
            let known = checked.filter(|known| known.0 == handler);
            checked.insert(known.unwrap_or_else(|| (handler, quiet()))).1 && operation.test()
        });
        if complete {
            swept.push((id, operation));
            misses = 0;
        } else {
            misses += if operation.may_deliver() { SENDS_A_RECEIVE - 1 } else { 0 };
            table.set_at(id, State::Active(operation));
        }
    }
    swept
}

/// Operations whose requests the application has freed.
#[derive(Default)]
struct Freed {
    receives: VecDeque<Box<Operation>>,
    sends: VecDeque<Box<Operation>>,
}

static FREED: Mutex<Freed> = Mutex::new(Freed { receives: VecDeque::new(), sends: VecDeque::new() });
static ANY_FREED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn has_freed() -> bool {
    ANY_FREED.load(Relaxed)
}

pub fn adopt(operation: Box<Operation>) {
    let mut freed = FREED.lock();
    if operation.may_deliver() { &mut freed.receives } else { &mut freed.sends }.push_back(operation);
    ANY_FREED.store(true, Relaxed);
}

/// Runs at the end of each of our calls. One that `informs` the application of other ranks may be how it
/// learns that a freed receive has arrived, so then all are tested. Otherwise a few at a time will do.
#[inline]
pub fn advance_freed(informs: bool) {
    if ANY_FREED.load(Relaxed) {
        advance(if informs { usize::MAX } else { 2 }, PATIENCE);
    }
}

pub fn advance_all_freed() {
    advance(usize::MAX, usize::MAX);
}

/// `MPI_Comm_disconnect` waits for these, and MPICH's for their requests to be freed too.
pub fn finish_freed_on(comm: Comm) {
    let is_pending = || {
        let freed = FREED.lock();
        freed.receives.iter().chain(&freed.sends).any(|operation| operation.freed_on == Some(comm.into()))
    };
    while is_pending() {
        serve_peers();
        advance_all_freed();
    }
}

fn advance(most_receives: usize, most_sends: usize) {
    let taken: Vec<_> = {
        let Freed { receives, sends } = &mut *FREED.lock();
        receives
            .drain(..receives.len().min(most_receives))
            .chain(sends.drain(..sends.len().min(most_sends)))
            .collect()
    };
    let mut complete = Vec::new();
    for mut operation in taken {
        if operation.test_thoroughly() { complete.push(operation) } else { adopt(operation) }
    }
    deliver(complete.iter_mut().map(|operation| &mut **operation), Some(0));
    for operation in complete {
        // Nobody is left to be told, so a failure of ours is only logged.
        let _ = operation.outcome.error.map(|error| error.code("an operation whose request was freed"));
        if operation.lasting {
            let _ = operation.inner.free();
        }
    }
    let freed = FREED.lock();
    ANY_FREED.store(!freed.receives.is_empty() || !freed.sends.is_empty(), Relaxed);
}

/// Returns how many freed receives never completed. A freed send may end inside `MPI_Finalize`.
pub fn clear() -> usize {
    ANY_FREED.store(false, Relaxed);
    std::mem::take(&mut *FREED.lock())
        .receives
        .iter()
        .filter(|operation| !operation.is_in_host_memory())
        .count()
}
