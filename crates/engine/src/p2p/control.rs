//! `MPI_Cancel` and `MPI_Request_free` (MPI 4.1, sections 3.7.3 and 3.8.4).

use mpi::{Call, Class, Error, Request, Result, abi};

use super::catch_up::lock;
use super::slot::{Id, Naming, Owner, State, Wire, Work};
use super::state::{self, Locked};
use super::{freed, held};

pub fn cancel(call: &Call, handle: Request) -> Result<()> {
    let mut engine = lock();
    match engine.table.find(handle, Id::default()).filter(|id| engine.table[*id].state != State::Inactive) {
        Some(id) => cancel_slot(&mut engine, call, id),
        None => engine.unlocked(|| handle.cancel(call)),
    }
}

fn cancel_slot(engine: &mut Locked, call: &Call, id: Id) -> Result<()> {
    if engine.table[id].state == State::Starting {
        held::flush(engine);
    }
    let slot = &mut engine.table[id];
    let inner = slot.inner.filter(|_| slot.state == State::Posted);
    match &mut slot.work {
        Work::Join(join) => {
            join.parts.clone().into_iter().try_for_each(|part| cancel_slot(engine, call, part))
        }
        // A ticket can't be called back. But a wait after `MPI_Cancel` must not depend on the receiver, so it spills.
        Work::Message(message) if message.wire == Wire::Ticket && message.entry.is_some() => {
            message.delay.get_or_insert_default().cancelled = true;
            (slot.state, slot.status) = (State::Offered, mpi::Status::empty());
            engine.reentrant(|| inner.map_or(Ok(()), Request::free))
        }
        _ => engine.reentrant(|| inner.map_or(Ok(()), |inner| inner.cancel(call))),
    }
}

/// Frees the request, and lets its operation run on.
pub fn free(call: &Call, handle: &mut Request) -> Result<()> {
    let mut engine = lock();
    let Some(id) = engine.table.find(*handle, Id::default()) else {
        return engine.unlocked(|| handle.free_by(call));
    };
    let slot = &engine.table[id];
    if engine.claims.0.contains(&slot.claim) {
        return Err(Error::new(Class::Request, "another call is completing the request"));
    }
    // A persistent request of the library's that is running the operation has to stay until that is over.
    let runs_it = slot.state != State::Inactive && matches!(slot.work, Work::Staged(_));
    let ours_to_free = slot.naming == Naming::Persistent && !runs_it;
    let parts = if let Work::Join(join) = &slot.work { join.parts.clone() } else { Vec::new() };
    if ours_to_free {
        engine.table.unname(id);
        engine.unlocked(|| handle.free_by(call))?;
    }
    *handle = abi().request_null;
    parts.into_iter().chain([id]).for_each(|id| let_go(&mut engine, id));
    Ok(())
}

fn let_go(engine: &mut Locked, id: Id) {
    let slot = &mut engine.table[id];
    let (state, is_join, was_freed) = (slot.state, matches!(slot.work, Work::Join(_)), slot.freed);
    if slot.owner == Owner::Application {
        slot.owner = Owner::Nobody;
        engine.untrack();
    }
    match state {
        State::Inactive => state::remove(engine, id),
        _ if is_join => state::finish(engine, id),
        _ if was_freed => {}
        _ => freed::add(engine, id),
    }
}
