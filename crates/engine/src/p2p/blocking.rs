//! Blocking sends and receives (MPI 4.1, sections 3.2 to 3.4).

use mpi::message::{self as library, Target};
use mpi::{Call, Result, Status, Statuses};
use node::Ticket;

use super::catch_up::lock;
use super::channel::Channel;
use super::plan::{Operation, Plan, Role};
use super::slot::{Id, Wire};
use super::state::{self, EXPECTING, Locked, UNSETTLED};
use super::{arrival, held, post, start, wait};

#[inline]
pub fn send(call: &Call, operation: &Operation) -> Result<()> {
    let Operation { data, envelope, .. } = *operation;
    match start::acquire(operation, true)? {
        Some((engine, id, _)) => see_through(engine, id, call, None, Statuses::ignored()),
        None => start::before_librarys_send(data, envelope)
            .and_then(|()| library::post(call, data, Target::Envelope(envelope), ())),
    }
}

#[inline]
pub fn receive(call: &Call, operation: &Operation, status: Statuses) -> Result<()> {
    let by_library =
        |status: Statuses| library::post(call, operation.data, Target::Envelope(operation.envelope), status);
    if status.is_invalid() {
        return by_library(status);
    }
    if let Some((engine, id, _)) = start::acquire(operation, true)? {
        return see_through(engine, id, call, None, status);
    }
    let Some(channel) = (!may_block()).then(|| operation.host_channel()).transpose()?.flatten() else {
        return receive_on_host(operation, status, by_library);
    };
    let (plan, mut engine) = (Plan::as_it_is(operation, Some(channel)), lock());
    let id = start::begin(&mut engine, operation, plan);
    see_through(engine, id, call, None, status)
}

/// Whether a blocking call in host memory may leave the waiting to the library, and judge its message afterwards. Not
/// if another thread could judge a later one first, nor if a peer needs this rank meanwhile.
#[inline]
pub fn may_block() -> bool {
    !(mpi::is_threaded() || UNSETTLED.get() || (EXPECTING.get() && node::accepts_tickets()))
}

/// Starts a slot that has begun, and completes it.
pub fn see_through(
    mut engine: Locked,
    id: Id,
    call: &Call,
    target: Option<Target>,
    status: Statuses,
) -> Result<()> {
    let inner = &mut *engine;
    inner.table[id].internal = true;
    if inner.table[id].repeats() {
        inner.exchanges.follow(&mut inner.table, id);
    }
    state::start_or_finish(&mut engine, id, |engine| start_blocking(engine, id, call, target))?;
    wait::until_done(engine, id, status)
}

fn start_blocking(engine: &mut Locked, id: Id, call: &Call, target: Option<Target>) -> Result<()> {
    post::prepare(engine, id)?;
    let (slot, message) = (&engine.table[id], engine.table[id].message());
    let (role, bytes, envelope) = (message.plan.role, message.plan.bytes, message.envelope());
    if message.wire == Wire::Ticket || slot.is_in_inbox() {
        engine.reentrant(|| library::announce(call, bytes, envelope, false));
        return start::post_in_order(engine, id, &role.nonblocking_call(), target);
    }
    if role != Role::Receive && held::would_overtake(engine, envelope) {
        held::flush(engine);
    }
    engine.markers.record();
    post::pack_now(engine, &[id])?;
    post::post_blocking(engine, id, call, target);
    Ok(())
}

/// Runs a blocking call that receives into host memory, and fetches the data if it got a ticket.
#[inline]
pub fn receive_on_host(
    operation: &Operation,
    status: Statuses,
    receive: impl FnOnce(Statuses) -> Result<()>,
) -> Result<()> {
    if node::get().is_none() || status.is_invalid() {
        return receive(status);
    }
    let mut own = Status::unset();
    let result = own.lend(receive);
    status.set(0, own);
    result?;
    let Some(channel) =
        own.is_of_no_bytes().then(|| Channel::from(operation.envelope)).transpose()?.flatten()
    else {
        return Ok(());
    };
    let mut engine = lock();
    let Some(ticket) = arrival::judge_latest(&mut engine, &channel, &own, true) else { return Ok(()) };
    let id = start::begin(&mut engine, operation, Plan::as_it_is(operation, None));
    take_ticket(&mut engine, id, own, ticket);
    wait::until_done(engine, id, status)
}

/// Starts a receive that has begun, and whose message is known to be this ticket.
pub fn take_ticket(engine: &mut Locked, id: Id, status: Status, ticket: Ticket) {
    post::promise_marker(engine, id);
    engine.markers.record();
    engine.table[id].status = status;
    engine.receives.1 += usize::from(engine.table[id].batched);
    arrival::take_ticket(engine, id, ticket);
}
