//! `MPI_Cancel` and `MPI_Request_free` (MPI 4.1, sections 3.7.3 and 3.8.4).

use super::operation::Cancellable;
use super::table::{self, State, Table};
use super::{burst, progress};
use cpu::serial::MutexGuard;
use mpi::{Call, Class, Error, PMPI, Request, Result, abi};

/// Locks the table once none of our threads has the request.
fn lock_when_settled(handle: Request) -> MutexGuard<'static, Table> {
    loop {
        let mut table = table::lock();
        if !table.get(handle).is_some_and(|slot| matches!(slot.state, State::Busy)) {
            return table;
        }
        drop(table);
        burst::close_holding(|held| held == handle);
        std::thread::yield_now();
    }
}

pub fn cancel(call: &Call, handle: Request) -> Result<()> {
    let mut table = lock_when_settled(handle);
    let Some(slot) = table.get(handle) else {
        drop(table);
        return handle.cancel(call);
    };
    // An active one stays busy meanwhile, or a sweep could free the library's request.
    if let Some(operation) = slot.take(|_| Some(State::Busy)) {
        let result = MutexGuard::unlocked(&mut table, || operation.cancellable().cancel(call));
        table.set(handle, State::Active(operation));
        return result;
    }
    let target = match &slot.state {
        State::Joined(join) => Cancellable::Parts(join.parts.clone()),
        State::Claimed(target) => target.clone(),
        State::Inactive => Cancellable::Library(handle),
        _ => return Ok(()),
    };
    drop(table);
    target.cancel(call)
}

impl Cancellable {
    fn cancel(self, call: &Call) -> Result<()> {
        match self {
            Self::Library(request) => request.cancel(call),
            Self::Expected(receipt) => receipt.map_or(Ok(()), |receipt| receipt.cancel(call)),
            Self::Parts(parts) => {
                parts.into_iter().filter(|part| !part.is_null()).try_for_each(|part| cancel(call, part))
            }
            Self::Offered(outgoing) => {
                outgoing.cancel();
                Ok(())
            }
        }
    }
}

/// Frees the request, and lets its operation run on.
pub fn free(call: &Call, handle: &mut Request) -> Result<()> {
    let mut table = lock_when_settled(*handle);
    if table.get(*handle).is_some_and(|slot| matches!(slot.state, State::Claimed(_))) {
        return Err(Error::new(Class::Request, "another call is completing the request"));
    }
    let (handler, slot) = (table.get(*handle).map(|slot| slot.handler), table.remove(*handle));
    drop(table);
    let Some((state, plan)) = slot else { return handle.free_by(call) };
    let mut ours_to_free = plan.is_some();
    match state {
        State::Active(mut operation) => {
            operation.freed_on = handler;
            ours_to_free &= !operation.lasting;
            progress::adopt(operation);
        }
        State::Joined(join) if plan.is_none() => give_up(&join.parts),
        _ => {}
    }
    if let Some(plan) = &plan {
        give_up(&plan.parts());
    }
    if ours_to_free {
        return handle.free_by(call);
    }
    *handle = abi().request_null;
    Ok(())
}

pub fn free_own(mut handle: Request) -> Result<()> {
    free(&PMPI.Request_free.call(), &mut handle)
}

/// Leaves the unfinished parts of a join to end by themselves.
pub fn give_up(parts: &[Request]) {
    parts.iter().filter(|part| !part.is_null()).for_each(|part| _ = free_own(*part));
}
