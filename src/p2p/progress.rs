//! Delivers what has arrived, and advances operations that the current call was not asked about.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::operation::Operation;
use super::table::{self, State};
use crate::mpi::{Handler, Request};
use crate::route::{Direction, Legs, carry};

/// A sweep gives up after this many operations in a row that are not complete, so that its cost doesn't
/// grow with the number outstanding.
const PATIENCE: usize = 16;

/// Unpacks for these completed operations. As a launch is then due anyway, all else that has arrived joins
/// it, starting from the operation after `number`.
pub fn deliver<'a>(completed: impl IntoIterator<Item = &'a mut Operation>, number: u64) {
    let mut due: SmallVec<[&mut Operation; 2]> =
        completed.into_iter().filter(|op| op.may_deliver()).collect();
    if due.is_empty() {
        return;
    }
    let mut swept = if table::is_tracking() { sweep(number) } else { Vec::new() };
    let mut legs = Legs::new();
    due.iter().for_each(|operation| operation.inbound(&mut legs));
    swept.iter().for_each(|(_, operation)| operation.inbound(&mut legs));
    let failure = carry(Direction::Unpack, &legs).err();
    drop(legs);
    let all = due.iter_mut().map(|op| &mut **op).chain(swept.iter_mut().map(|(_, op)| &mut **op));
    for operation in all.filter(|operation| operation.may_deliver()) {
        operation.delivered = true;
        operation.outcome.error = operation.outcome.error.take().or_else(|| failure.clone());
    }
    if !swept.is_empty() {
        let mut table = table::lock();
        swept.into_iter().for_each(|(handle, operation)| table.set(handle, State::Done(operation.outcome)));
    }
}

/// Takes out the operations in flight that the library has completed.
///
/// Testing one that has failed runs its error handler. So that the application's own handlers run in the
/// call that completes the request, as they would without us, their operations are left alone.
fn sweep(mut number: u64) -> Vec<(Request, Box<Operation>)> {
    let (mut swept, mut misses, mut checked) = (Vec::new(), 0, None::<(Handler, bool)>);
    let mut table = table::lock();
    for _ in 0..table.in_flight() {
        let Some((next, handle)) = table.next_in_flight(number).filter(|_| misses < PATIENCE) else { break };
        (number, misses) = (next, misses + 1);
        let Some(slot) = table.get(handle) else { continue };
        let (handler, mut operation) = match std::mem::replace(&mut slot.state, State::Busy) {
            State::Active(operation) => (slot.handler, operation),
            other => {
                slot.state = other;
                continue;
            }
        };
        let complete = parking_lot::MutexGuard::unlocked(&mut table, || {
            let quiet = || matches!(handler, Handler::Comm(comm) if comm.has_predefined_handler());
            let known = checked.filter(|known| known.0 == handler);
            checked.insert(known.unwrap_or_else(|| (handler, quiet()))).1 && operation.test()
        });
        if complete {
            swept.push((handle, operation));
            misses = 0;
        } else {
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
        if operation.test() { complete.push(operation) } else { adopt(operation) }
    }
    deliver(complete.iter_mut().map(|operation| &mut **operation), 0);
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
    std::mem::take(&mut *FREED.lock()).receives.len()
}
