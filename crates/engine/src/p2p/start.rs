//! Starts sends and receives: one at a time as the steps of a run, or many that are known in advance.

use formats::config;
use formats::report::Counter;
use mpi::message::{self as library, Envelope, Target};
use mpi::{Call, Data, Out, Request, Result};

use super::catch_up::{lock, lock_beside};
use super::channel::{self, Channel};
use super::exchange::Made;
use super::plan::{Operation, Plan, Role};
use super::slot::{Id, Naming, State, Wire, Work};
use super::state::{self, CLOSED, Engine, HOLDING, Locked, RECORDING, REPLAYING, UNSETTLED};
use super::{held, post, progress, service, timer};
use crate::datatype;

/// `MPI_Isend` in any mode, and `MPI_Irecv`.
#[inline(always)]
pub fn nonblocking(call: &Call, operation: &Operation, request: Out<Request>) -> Result<()> {
    let ours = match (!request.is_null()).then(|| acquire(operation, false)).transpose()? {
        None => None,
        Some(Some((mut engine, id, accepted))) => {
            Some(named(&mut engine, id, |engine| step(engine, id, call, accepted))?)
        }
        Some(None) if operation.role == Role::Receive => watch(call, operation)?,
        Some(None) => send_from_host(call, operation)?,
    };
    match ours {
        Some(handle) => {
            request.store(handle);
            Ok(())
        }
        None => library::post(call, operation.data, Target::Envelope(operation.envelope), request),
    }
}

/// Begins the slot of a send or receive that has to be staged or may go direct: its step, if it has been made before.
/// Also says whether the library has accepted its envelope before.
#[inline(always)]
pub fn acquire(operation: &Operation, blocking: bool) -> Result<Option<(Locked, Id, bool)>> {
    // A message in host memory must not end a replay by merely being looked for.
    if RECORDING.get() && !(REPLAYING.get() && operation.is_plainly_on_host()?) {
        let mut locked = lock();
        let engine = &mut *locked;
        if let Some(id) = engine.exchanges.find(&engine.table, operation) {
            Counter::ReplayedCalls.add();
            let (tag, slot) = (operation.envelope.tag, &mut engine.table[id]);
            let accepted =
                std::mem::replace(&mut slot.message_mut().tag, tag) == tag && slot.history.trust > 0;
            engine.begin(id);
            UNSETTLED.set(true);
            return Ok(Some((locked, id, accepted)));
        }
    }
    Ok(Plan::resolve(operation, blocking)?.map(|plan| record(operation, plan)))
}

#[inline(never)]
fn record(operation: &Operation, plan: Plan) -> (Locked, Id, bool) {
    let mut locked = lock();
    let engine = &mut *locked;
    note_device_use(engine, &plan);
    let message = engine.message(plan, operation.envelope.tag);
    let id = engine.exchanges.record(&mut engine.table, operation, message);
    engine.table[id].handler = Some(operation.envelope.comm.into());
    engine.begin(id);
    (locked, id, false)
}

/// From its first device buffer on, this rank has a context in which to read peers' memory.
pub fn note_device_use(engine: &mut Engine, plan: &Plan) {
    let Some(gpu) = plan.buffer.gpu() else { return };
    RECORDING.set(true);
    UNSETTLED.set(true);
    engine.default_gpu = Some(gpu.clone());
    engine.senders.resize(node::ENTRIES, Id::default());
    if node::get().is_some()
        && !node::accepts_tickets()
        && let Ok(device) = gpu.device()
        && service::start()
    {
        node::accept_tickets(device.identity);
    }
}

/// Begins a slot that is not recorded.
#[inline]
pub fn begin(engine: &mut Engine, operation: &Operation, plan: Plan) -> Id {
    let message = engine.message(plan, operation.envelope.tag);
    engine.begin_new(Work::Message(message), operation.envelope.comm.into())
}

/// Runs `start` on a slot that has begun, and returns the request for the application to hold. The name comes first,
/// because nothing may fail once the operation is posted.
#[inline(always)]
pub fn named(engine: &mut Locked, id: Id, start: impl FnOnce(&mut Locked) -> Result<()>) -> Result<Request> {
    state::start_or_finish(engine, id, |engine| state::name(engine, id).and_then(|()| start(engine)))?;
    engine.table[id].handle.map_or_else(|| name_past_the_cap(engine, id), Ok)
}

#[cold]
fn name_past_the_cap(engine: &mut Locked, id: Id) -> Result<Request> {
    let slot = &engine.table[id];
    let (sends, is_ticket) = (slot.is_send(), slot.is_send() && slot.message().wire == Wire::Ticket);
    // A direct or held send has none of its own, but there are only so many of those.
    let Some(inner) = slot.inner.filter(|_| slot.state == State::Posted && !is_ticket) else {
        return state::always_name(engine, id);
    };
    // A library may give one handle to all the sends that it completes at once, and those need nothing more of us.
    match sends && engine.reentrant(|| inner.peek()).is_some() {
        true => state::finish(engine, id),
        false => engine.table.name(id, inner, Naming::Inner),
    }
    Ok(inner)
}

/// Starts one message as a call of the present run.
#[inline(always)]
pub fn step(engine: &mut Locked, id: Id, call: &Call, accepted: bool) -> Result<()> {
    if engine.table[id].message().plan.gpu.is_none() && engine.table[id].message().plan.buffer.gpu().is_none()
    {
        return post::prepare(engine, id).and_then(|()| post_in_order(engine, id, call, None));
    }
    UNSETTLED.set(true);
    let inner = &mut **engine;
    let defers = inner.exchanges.enter(&mut inner.table, id) && may_defer();
    let started = post::prepare(engine, id).and_then(|()| {
        let message = engine.table[id].message();
        let packs = message.plan.role != Role::Receive && message.wire != Wire::Ticket;
        // The run's last call joins those that are held, to share their launch.
        let wanted =
            packs && (defers || HOLDING.get()) && engine.table[id].repeats() && timer::allows_holding();
        match wanted && held::may_hold(engine, id, accepted) {
            true => {
                hold(engine, id, call);
                Ok(())
            }
            false => post_in_order(engine, id, call, None),
        }
    });
    if !defers || started.is_err() {
        end_deferral(engine);
    }
    let inner = &mut **engine;
    inner.exchanges.leave(&inner.table, Made { id, defers, known: false });
    started
}

#[inline(always)]
fn may_defer() -> bool {
    !config::get().no_defer && !CLOSED.get()
}

fn hold(engine: &mut Locked, id: Id, call: &Call) {
    if held::hold(engine, id, call) && !timer::wake() {
        held::flush(engine);
    }
}

/// Does what the calls of this run have left to its last.
#[inline(never)]
fn end_deferral(engine: &mut Locked) {
    engine.markers.record();
    if engine.held.waiters == 0 {
        held::flush(engine);
    }
}

/// Packs and posts a prepared message now, behind any held sends that it could overtake.
#[inline(always)]
pub fn post_in_order(engine: &mut Locked, id: Id, call: &Call, target: Option<Target>) -> Result<()> {
    let message = engine.table[id].message();
    let packs = message.is_packed_first();
    if HOLDING.get()
        && message.plan.role != Role::Receive
        && (message.wire != Wire::Ticket || engine.held.on_node)
        && held::would_overtake(engine, message.envelope())
    {
        held::flush(engine);
    }
    if packs {
        post::pack_now(engine, &[id])?;
    }
    post::post(engine, id, call, target)
}

/// A receive into host memory is ours only if a ticket could match it.
#[inline]
fn watch(call: &Call, operation: &Operation) -> Result<Option<Request>> {
    let Some(channel) = operation.host_channel()? else { return Ok(None) };
    let key = channel.key(operation.envelope.tag);
    let (plan, mut engine) = (Plan::as_it_is(operation, Some(channel)), lock_beside(key));
    let id = begin(&mut engine, operation, plan);
    named(&mut engine, id, |engine| {
        post::prepare(engine, id).and_then(|()| post::post(engine, id, call, None))
    })
    .map(Some)
}

/// A send from host memory is ours only if it has to be held behind others.
#[inline]
fn send_from_host(call: &Call, operation: &Operation) -> Result<Option<Request>> {
    let Operation { data, envelope, .. } = *operation;
    // The application may free a derived type while the send is held.
    if HOLDING.get()
        && data.count >= 0
        && datatype::is_known_contiguous(data.datatype)
        && !data.address.is_null()
    {
        let (plan, mut engine) = (Plan::as_it_is(operation, operation.host_channel()?), lock());
        if held::would_overtake(&engine, envelope) {
            let id = begin(&mut engine, operation, plan);
            let start = |engine: &mut Locked| {
                post::prepare(engine, id)?;
                if !(held::may_hold(engine, id, false) && HOLDING.get()) {
                    return post_in_order(engine, id, call, None);
                }
                hold(engine, id, call);
                Ok(())
            };
            return named(&mut engine, id, start).map(Some);
        }
    }
    before_librarys_send(data, envelope).map(|()| None)
}

/// Called before the library is given a send as it is.
#[inline]
pub fn before_librarys_send(data: Data, envelope: Envelope) -> Result<()> {
    if HOLDING.get() {
        let mut engine = lock();
        if held::would_overtake(&engine, envelope) {
            held::flush(&mut engine);
        }
    }
    if node::get().is_some()
        && channel::is_empty(data)
        && let Some(channel) = Channel::to(envelope)?
    {
        // A ticket is either posted by now, or will see it.
        let _engine = lock();
        channel.count_empty(envelope.tag);
    }
    Ok(())
}

/// Prepares and packs messages that are known in advance, in one launch. They must then be posted in order.
pub fn prepare_all(engine: &mut Locked, ids: &[Id]) -> Result<()> {
    let inner = &mut **engine;
    for (index, &id) in ids.iter().enumerate() {
        inner.exchanges.repeat(&mut inner.table, Made { id, defers: index + 1 < ids.len(), known: true });
    }
    let overtakes = |id: &Id| {
        engine.table[*id].is_send() && held::would_overtake(engine, engine.table[*id].message().envelope())
    };
    if HOLDING.get() && (engine.held.waiters == 0 || ids.iter().any(overtakes)) {
        held::flush(engine);
    }
    UNSETTLED.set(true);
    ids.iter().try_for_each(|id| post::prepare(engine, *id))?;
    post::pack_now(engine, ids)
}

/// Posts a message by the nonblocking call for its role.
#[inline(always)]
pub fn post_own(engine: &mut Locked, id: Id) -> Result<()> {
    let call = engine.table[id].message().plan.role.nonblocking_call();
    post::post(engine, id, &call, None)
}

/// Ends the present run, at a call that can block, test or communicate. One that `may_block` leaves no sends held,
/// unless another thread is seeing to them.
#[inline]
pub fn end_run(may_block: bool) {
    if UNSETTLED.get() {
        settle(&mut lock(), may_block);
    }
}

pub fn settle(engine: &mut Locked, may_block: bool) {
    engine.end_run();
    engine.markers.record();
    progress::advance_gpu(engine);
    if may_block && engine.held.waiters == 0 {
        held::flush(engine)
    } else {
        _ = held::advance(engine)
    }
    UNSETTLED.set(HOLDING.get() || !engine.unready.is_empty() || !engine.running.is_empty());
}
