//! Maps the requests that the application holds to our state.
//!
//! The lock is held only to change a slot. Whoever works on an operation takes it out first, so the library
//! is never called under the lock.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use super::operation::{Cancellable, Operation, Outcome};
use super::persistent::Plan;
use crate::mpi::{Comm, Handler, Request, Result, abi};

pub enum State {
    /// A persistent request between uses.
    Inactive,
    Active(Box<Operation>),
    Joined(Join),
    /// Complete and delivered, but not yet reported.
    Done(Outcome),
    /// One of our threads has it for a moment: in a burst, or being swept.
    Busy,
    /// A completion call has it, and may be blocked on it.
    Claimed(Cancellable),
}

/// Complete when all its parts are.
#[derive(Clone)]
pub struct Join {
    pub parts: Vec<Request>,
    /// They are on a private communicator. If not, the status is that of the first.
    pub private: bool,
}

pub struct Slot {
    pub state: State,
    pub handler: Handler,
    /// How to start it, if it is persistent.
    pub plan: Option<Arc<Plan>>,
    /// Its key in `Table::in_flight`, or 0.
    pub number: u64,
}

impl Slot {
    /// Takes out its operation for a completion call, if it has one that is `wanted`.
    #[inline]
    pub fn claim(&mut self, wanted: impl FnOnce(&Operation) -> bool) -> Option<Box<Operation>> {
        self.take(|operation| wanted(operation).then(|| State::Claimed(operation.cancellable())))
    }

    /// Takes out its operation, if it has one for which `instead` gives a state.
    #[inline]
    pub fn take(&mut self, instead: impl FnOnce(&Operation) -> Option<State>) -> Option<Box<Operation>> {
        let State::Active(operation) = &self.state else { return None };
        let instead = instead(operation)?;
        match std::mem::replace(&mut self.state, instead) {
            State::Active(operation) => Some(operation),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Table {
    slots: FxHashMap<Request, Slot>,
    /// Operations that the library has not been seen to complete, in posting order.
    in_flight: BTreeMap<u64, Request>,
    posted: u64,
    /// Generalised requests that name nothing at present.
    spare: Vec<Request>,
}

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);
static TRACKING: AtomicBool = AtomicBool::new(false);

/// Whether any request is ours.
#[inline]
pub fn is_tracking() -> bool {
    TRACKING.load(Relaxed)
}

pub fn lock() -> MutexGuard<'static, Table> {
    TABLE.lock()
}

/// Gives `state` a request for the application to hold.
pub fn track(state: State, handler: Handler) -> Result<Request> {
    let mut table = lock();
    let handle = match table.spare.pop() {
        Some(handle) => handle,
        None => MutexGuard::unlocked(&mut table, Request::generalised)?,
    };
    table.insert(handle, handler, None);
    table.set(handle, state);
    Ok(handle)
}

/// Posts an operation and tracks it. The name comes first, because nothing may fail once it is posted.
pub fn track_operation(handler: Handler, post: impl FnOnce() -> Result<Box<Operation>>) -> Result<Request> {
    let handle = track(State::Busy, handler)?;
    let posted = post();
    let mut table = lock();
    posted
        .map(|operation| table.set(handle, State::Active(operation)))
        .inspect_err(|_| drop(table.remove(handle)))?;
    Ok(handle)
}

impl Table {
    pub fn insert(&mut self, handle: Request, handler: Handler, plan: Option<Arc<Plan>>) {
        self.slots.insert(handle, Slot { state: State::Inactive, handler, plan, number: 0 });
        TRACKING.store(true, Relaxed);
    }

    #[inline]
    pub fn get(&mut self, handle: Request) -> Option<&mut Slot> {
        self.slots.get_mut(&handle)
    }

    pub fn set(&mut self, handle: Request, state: State) {
        let Some(slot) = self.slots.get_mut(&handle) else { return };
        match state {
            State::Active(_) if slot.number == 0 => {
                self.posted += 1;
                slot.number = self.posted;
                self.in_flight.insert(slot.number, handle);
            }
            State::Done(_) | State::Inactive => _ = self.in_flight.remove(&std::mem::take(&mut slot.number)),
            _ => {}
        }
        slot.state = state;
    }

    /// Notes that the library has completed an operation, so that sweeps pass it by.
    pub fn land(&mut self, handle: Request) {
        if let Some(slot) = self.slots.get_mut(&handle) {
            self.in_flight.remove(&std::mem::take(&mut slot.number));
        }
    }

    /// Ends an operation, and returns what the application's handle becomes.
    pub fn finish(&mut self, handle: Request) -> Request {
        if self.slots.get(&handle).is_some_and(|slot| slot.plan.is_some()) {
            self.set(handle, State::Inactive);
            return handle;
        }
        self.remove(handle);
        abi().request_null
    }

    pub fn remove(&mut self, handle: Request) -> Option<Slot> {
        let slot = self.slots.remove(&handle)?;
        self.in_flight.remove(&slot.number);
        if slot.plan.is_none() {
            self.spare.push(handle);
        }
        if self.slots.is_empty() {
            TRACKING.store(false, Relaxed);
        }
        Some(slot)
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// The operation in flight that was posted next after `number`, going round at the end.
    pub fn next_in_flight(&self, number: u64) -> Option<(u64, Request)> {
        let next =
            self.in_flight.range((Excluded(number), Unbounded)).next().or(self.in_flight.first_key_value());
        next.map(|(number, handle)| (*number, *handle))
    }

    /// A persistent request keeps its communicator alive. Other operations may outlast theirs.
    pub fn forget_comm(&mut self, comm: Comm) {
        let orphaned =
            self.slots.values_mut().filter(|slot| slot.handler == comm.into() && slot.plan.is_none());
        orphaned.for_each(|slot| slot.handler = abi().comm_world.into());
    }

    pub fn take_spare(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.spare)
    }

    /// Returns how many operations were never completed. A join counts through its parts.
    pub fn clear(&mut self) -> usize {
        TRACKING.store(false, Relaxed);
        let pending = |slot: &&Slot| match &slot.state {
            State::Inactive | State::Joined(_) => false,
            State::Active(operation) => !operation.is_in_host_memory(),
            _ => true,
        };
        std::mem::take(self).slots.values().filter(pending).count()
    }
}
