//! Maps the requests that the application holds to our state.
//!
//! The lock is held only to change a slot. Whoever works on an operation takes it out first, so the library
//! is never called under the lock.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

use super::operation::{Cancellable, Operation, Outcome};
use super::persistent::Plan;
use cpu::serial::{Mutex, MutexGuard};
use mpi::request::Requests;
use mpi::{Comm, Handler, Request, Result, abi};

pub enum State {
    /// A persistent request between uses, or a name that is spare.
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

/// Where a slot is, for as long as its request is in use.
#[derive(Clone, Copy)]
pub struct Id(u32);

pub struct Slot {
    pub handle: Request,
    pub state: State,
    pub handler: Handler,
    /// How to start it, if it is persistent.
    pub plan: Option<Arc<Plan>>,
    /// Its index in `Table::in_flight`.
    pub flight: Option<usize>,
    in_use: bool,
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
    ids: FxHashMap<Request, Id>,
    slots: Vec<Slot>,
    /// Operations that the library has not been seen to complete, roughly in posting order.
    in_flight: Vec<Id>,
    /// Slots whose generalised requests name nothing at present, and slots with no request at all.
    spare: Vec<Id>,
    vacant: Vec<Id>,
}

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);
static TRACKING: AtomicBool = AtomicBool::new(false);

/// Whether any request is ours.
#[inline]
pub fn is_tracking() -> bool {
    TRACKING.load(Relaxed)
}

#[inline]
pub fn lock() -> MutexGuard<'static, Table> {
    TABLE.lock()
}

/// A slot, with a request for the application to hold.
#[inline]
fn name(table: &mut MutexGuard<Table>, handler: Handler) -> Result<Id> {
    let Some(id) = table.spare.pop() else {
        let handle = MutexGuard::unlocked(table, Request::generalised)?;
        return Ok(table.insert(handle, handler, None));
    };
    (table[id].handler, table[id].in_use) = (handler, true);
    TRACKING.store(true, Relaxed);
    Ok(id)
}

/// Gives `state` a request for the application to hold.
pub fn track(state: State, handler: Handler) -> Result<Request> {
    let mut table = lock();
    let id = name(&mut table, handler)?;
    table.set_at(id, state);
    Ok(table[id].handle)
}

/// Posts an operation and tracks it. The name comes first, because nothing may fail once it is posted.
#[inline]
pub fn track_operation(handler: Handler, post: impl FnOnce() -> Result<Box<Operation>>) -> Result<Request> {
    let mut table = lock();
    let id = name(&mut table, handler)?;
    let operation = MutexGuard::unlocked(&mut table, post).inspect_err(|_| _ = table.finish_at(id))?;
    table.set_at(id, State::Active(operation));
    Ok(table[id].handle)
}

impl std::ops::Index<Id> for Table {
    type Output = Slot;

    #[inline]
    fn index(&self, id: Id) -> &Slot {
        &self.slots[id.0 as usize]
    }
}

impl std::ops::IndexMut<Id> for Table {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut Slot {
        &mut self.slots[id.0 as usize]
    }
}

impl Table {
    pub fn insert(&mut self, handle: Request, handler: Handler, plan: Option<Arc<Plan>>) -> Id {
        let slot = Slot { handle, state: State::Inactive, handler, plan, flight: None, in_use: true };
        let id = self.vacant.pop().unwrap_or(Id(self.slots.len() as u32));
        match self.slots.get_mut(id.0 as usize) {
            Some(vacant) => *vacant = slot,
            None => self.slots.push(slot),
        }
        self.ids.insert(handle, id);
        TRACKING.store(true, Relaxed);
        id
    }

    #[inline]
    pub fn find(&self, handle: Request) -> Option<Id> {
        self.ids.get(&handle).copied().filter(|id| self[*id].in_use)
    }

    #[inline]
    pub fn get(&mut self, handle: Request) -> Option<&mut Slot> {
        self.find(handle).map(|id| &mut self[id])
    }

    pub fn set(&mut self, handle: Request, state: State) {
        if let Some(id) = self.find(handle) {
            self.set_at(id, state);
        }
    }

    #[inline]
    pub fn set_at(&mut self, id: Id, state: State) {
        match state {
            State::Active(_) if self[id].flight.is_none() => {
                self[id].flight = Some(self.in_flight.len());
                self.in_flight.push(id);
            }
            State::Done(_) | State::Inactive => self.land(id),
            _ => {}
        }
        self[id].state = state;
    }

    /// Notes that the library has completed an operation, so that sweeps pass it by.
    #[inline]
    pub fn land(&mut self, id: Id) {
        if let Some(index) = self[id].flight.take() {
            self.in_flight.swap_remove(index);
            if let Some(&moved) = self.in_flight.get(index) {
                self[moved].flight = Some(index);
            }
        }
    }

    /// Ends an operation, and returns what the application's handle becomes.
    #[inline]
    pub fn finish_at(&mut self, id: Id) -> Request {
        self.set_at(id, State::Inactive);
        if self[id].plan.is_some() {
            return self[id].handle;
        }
        self.spare.push(id);
        self.retire(id);
        abi().request_null
    }

    pub fn finish(&mut self, handle: Request) -> Request {
        self.find(handle).map_or(abi().request_null, |id| self.finish_at(id))
    }

    /// Takes a request away from the application, and returns its state and plan.
    pub fn remove(&mut self, handle: Request) -> Option<(State, Option<Arc<Plan>>)> {
        let id = self.find(handle)?;
        let (state, plan) = (std::mem::replace(&mut self[id].state, State::Inactive), self[id].plan.take());
        self.land(id);
        if plan.is_some() {
            self.ids.remove(&handle);
        }
        if plan.is_some() { &mut self.vacant } else { &mut self.spare }.push(id);
        self.retire(id);
        Some((state, plan))
    }

    #[inline]
    fn retire(&mut self, id: Id) {
        self[id].in_use = false;
        if self.spare.len() + self.vacant.len() == self.slots.len() {
            TRACKING.store(false, Relaxed);
        }
    }

    /// The first of these requests of an array that is done, with its index.
    pub fn first_done(&self, requests: Requests, indices: Range<usize>) -> Option<(usize, &Slot)> {
        let null = abi().request_null;
        let slots = indices.map(|index| (index, requests.get(index))).filter(|(_, handle)| *handle != null);
        slots
            .filter_map(|(index, handle)| Some((index, &self[self.find(handle)?])))
            .find(|(_, slot)| matches!(slot.state, State::Done(_)))
    }

    pub fn in_flight(&self) -> &[Id] {
        &self.in_flight
    }

    /// A persistent request keeps its communicator alive. Other operations may outlast theirs.
    pub fn forget_comm(&mut self, comm: Comm) {
        let orphaned = self
            .slots
            .iter_mut()
            .filter(|slot| slot.in_use && slot.handler == comm.into() && slot.plan.is_none());
        orphaned.for_each(|slot| slot.handler = abi().comm_world.into());
    }

    pub fn take_spare(&mut self) -> Vec<Request> {
        let spare = std::mem::take(&mut self.spare);
        let handles: Vec<_> = spare.iter().map(|id| self[*id].handle).collect();
        handles.iter().for_each(|handle| _ = self.ids.remove(handle));
        self.vacant.extend(spare);
        handles
    }

    /// Returns how many operations were never completed. A join counts through its parts.
    pub fn clear(&mut self) -> usize {
        TRACKING.store(false, Relaxed);
        let pending = |slot: &&Slot| match &slot.state {
            State::Inactive | State::Joined(_) => false,
            State::Active(operation) => !operation.is_in_host_memory(),
            _ => true,
        };
        std::mem::take(self).slots.iter().filter(pending).count()
    }
}
