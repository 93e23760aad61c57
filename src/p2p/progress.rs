//! Delivers what has arrived, and advances operations that the current call was not asked about.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::operation::Operation;
use super::table::{self, State};
use super::ticket;
use crate::mpi::{Handler, Request};
use crate::route::{Direction, Legs, carry, direct};

/// A sweep gives up after this many receives in a row that are not complete, so that its cost doesn't grow
/// with the number outstanding.
const PATIENCE: usize = 16;
/// Sends are quicker to pass over, and the receives may lie behind them.
const SENDS_A_RECEIVE: usize = 8;

type Swept = Vec<(Request, Box<Operation>)>;

/// Unpacks for these completed operations. As a launch is then due anyway, all else that has arrived for that
/// GPU joins it, starting from the operation after `sweep_from`.
pub fn deliver<'a>(completed: impl IntoIterator<Item = &'a mut Operation>, sweep_from: Option<u64>) {
    let due: SmallVec<[&mut Operation; 2]> = completed.into_iter().filter(|op| op.may_deliver()).collect();
    let gpu = due.iter().find_map(|operation| operation.gpu()).filter(|_| table::is_tracking());
    let swept = gpu.zip(sweep_from).map_or(Vec::new(), |(gpu, mut number)| {
        sweep(&mut number, |other| {
            !other.may_deliver() || other.gpu().is_some_and(|other| Arc::ptr_eq(other, gpu))
        })
    });
    deliver_with(due, swept);
}

fn deliver_with(mut due: SmallVec<[&mut Operation; 2]>, mut swept: Swept) {
    let mut all: SmallVec<[&mut Operation; 2]> =
        due.iter_mut().map(|op| &mut **op).chain(swept.iter_mut().map(|(_, op)| &mut **op)).collect();
    all.iter_mut().for_each(|operation| operation.begin_delivery());
    let mut legs = Legs::with_capacity(all.len());
    all.iter().for_each(|operation| operation.inbound(&mut legs));
    let failure = carry(Direction::Unpack, &legs).err();
    drop(legs);
    all.into_iter().for_each(|operation| operation.end_delivery(failure.as_ref()));
    if !swept.is_empty() {
        let mut table = table::lock();
        swept.into_iter().for_each(|(handle, operation)| table.set(handle, State::Done(operation.outcome)));
    }
}

/// Does what peers on the direct route may be waiting for, in a call that is itself waiting.
pub fn serve_peers() {
    static CURSOR: AtomicU64 = AtomicU64::new(0);
    if direct::has_unready() {
        direct::ready_all();
    }
    if ticket::may_be_awaited() {
        let mut number = CURSOR.load(Relaxed);
        let swept = sweep(&mut number, |operation| operation.is_polled() && operation.may_deliver());
        CURSOR.store(number, Relaxed);
        deliver_with(SmallVec::new(), swept);
        advance_freed();
    }
}

/// Takes out the `wanted` operations in flight that are complete but for delivery.
///
/// Testing one that has failed runs its error handler. So that the application's own handlers run in the
/// call that completes the request, as they would without us, their operations are left alone.
fn sweep(number: &mut u64, wanted: impl Fn(&Operation) -> bool) -> Swept {
    let (mut swept, mut misses, mut checked) = (Vec::new(), 0, None::<(Handler, bool)>);
    let mut table = table::lock();
    for _ in 0..table.in_flight() {
        let Some((next, handle)) =
            table.next_in_flight(*number).filter(|_| misses < PATIENCE * SENDS_A_RECEIVE)
        else {
            break;
        };
        (*number, misses) = (next, misses + 1);
        let Some(slot) = table.get(handle) else { continue };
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
            swept.push((handle, operation));
            misses = 0;
        } else {
            misses += if operation.may_deliver() { SENDS_A_RECEIVE - 1 } else { 0 };
            table.set(handle, State::Active(operation));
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

pub fn adopt(operation: Box<Operation>) {
    let mut freed = FREED.lock();
    if operation.may_deliver() { &mut freed.receives } else { &mut freed.sends }.push_back(operation);
    ANY_FREED.store(true, Relaxed);
}

/// Runs at the end of each of our calls, since any of them may be how the application learns that a freed
/// receive has arrived. Sends only hold staging, so a few at a time will do.
#[inline]
pub fn advance_freed() {
    if ANY_FREED.load(Relaxed) {
        advance(PATIENCE);
    }
}

pub fn advance_all_freed() {
    advance(usize::MAX);
}

fn advance(most_sends: usize) {
    let taken: Vec<_> = {
        let Freed { receives, sends } = &mut *FREED.lock();
        receives.drain(..).chain(sends.drain(..sends.len().min(most_sends))).collect()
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
