//! Asks the library which operations it has completed, and tells their tickets from other messages.

use formats::report::Via;
use mpi::batch::Batch;
use mpi::request::Quorum;
use mpi::{Class, Code, Error, Handler, Result, Status, abi, quirks, world_handler};
use node::Ticket;
use node::inbox::{self, Empty, Inbox, Receives};

use super::channel::Channel;
use super::plan::Role;
use super::slot::{Id, Naming, Slot, State, Wire, Work};
use super::state::{self, EXPECTING, Engine, Locked};

/// A search gives up after this many operations in a row that are not complete, so that its cost doesn't grow with
/// the number outstanding.
const PATIENCE: usize = 16;

/// Tests posted operations as a call for this quorum would, so that an error goes to the same handler. Returns whether
/// any has completed.
#[inline]
pub fn test(engine: &mut Locked, ids: &[Id], quorum: Quorum) -> bool {
    let alone = |slot: &Slot| {
        slot.naming == Naming::Inner || (slot.internal && quirks::raises_array_errors_elsewhere())
    };
    if quorum == Quorum::One && ids.len() == 1 {
        return test_one(engine, ids[0]);
    }
    if !ids.iter().any(|id| alone(&engine.table[*id])) {
        let quorum =
            if quorum == Quorum::Any && may_fail_together(engine, ids) { Quorum::Some } else { quorum };
        return test_together(engine, ids, quorum);
    }
    let (singly, together): (Vec<_>, Vec<_>) = ids.iter().partition(|id| alone(&engine.table[**id]));
    // Any one of them may be the only one that ever completes.
    let mut misses = 0;
    let patience = if matches!(quorum, Quorum::Any | Quorum::Some) { usize::MAX } else { PATIENCE };
    let test_singly = || {
        let tested = singly.iter().map_while(|id| {
            misses = if test_one(engine, *id) { 0 } else { misses + 1 };
            (misses < patience).then_some(misses == 0)
        });
        (tested.fold(false, |any, complete| any | complete), None)
    };
    world_handler::suspended(test_singly).0
        | (!together.is_empty() && test_together(engine, &together, quorum))
}

/// Whether an error has the same effect in an array call as in one for a single request.
fn may_fail_together(engine: &mut Locked, ids: &[Id]) -> bool {
    let handler = engine.table[ids[0]].handler;
    let Some(Handler::Comm(comm)) = handler else { return false };
    (comm == abi().comm_world || !quirks::raises_array_errors_elsewhere())
        && ids.iter().all(|id| engine.table[*id].handler == handler)
        && state::is_quiet(engine, comm)
}

#[inline]
fn test_together(engine: &mut Locked, ids: &[Id], quorum: Quorum) -> bool {
    let (mut batch, null) = (std::mem::take(&mut engine.spare.batch), abi().request_null);
    let inner = |slot: &Slot| slot.inner.filter(|_| slot.state == State::Posted).unwrap_or(null);
    batch.fill(ids.iter().map(|id| inner(&engine.table[*id])));
    // This runs even if an error handler throws, since the library has freed those requests.
    let mut testing = scopeguard::guard((engine, batch), |(engine, batch)| {
        take_batch(engine, &batch, ids);
        engine.spare.batch = batch;
    });
    let (engine, batch) = &mut *testing;
    engine.reentrant(|| if quorum == Quorum::Any { batch.test_any() } else { _ = batch.test_some() });
    batch.completed().next().is_some()
}

/// Takes the outcomes of a test of these slots' requests.
pub fn take_batch(engine: &mut Locked, batch: &Batch, ids: &[Id]) {
    // All are noted before any is judged, since judging one may need the outcome of an earlier one.
    let mut to_judge = engine.list();
    for (index, status, result) in batch.completed() {
        if note(engine, ids[index], status, result) {
            to_judge.push(ids[index]);
        }
    }
    to_judge.iter().for_each(|id| judge(engine, *id));
    engine.recycle(to_judge);
}

/// Whether the library has completed it, now or before.
pub fn test_one(engine: &mut Locked, id: Id) -> bool {
    let complete = ask(engine, id);
    judge(engine, id);
    complete
}

fn ask(engine: &mut Locked, id: Id) -> bool {
    let Slot { state, naming, internal, .. } = engine.table[id];
    // It is taken, so that an error handler's calls don't test it too.
    let Some(mut inner) = engine.table[id].inner.take_if(|_| state == State::Posted) else {
        return !matches!(state, State::Starting | State::Posted);
    };
    let mut testing = scopeguard::guard(engine, |engine| {
        // An error handler has thrown.
        note(engine, id, Status::unset(), Err(Error::Raised(Code(abi().err_other))));
        judge(engine, id);
    });
    let tested = testing.reentrant(|| match naming {
        Naming::Inner => inner.peek(),
        _ if internal => world_handler::suspended(|| (inner.test(), None)).0,
        _ => inner.test(),
    });
    let engine = scopeguard::ScopeGuard::into_inner(testing);
    engine.table[id].inner = Some(inner);
    tested.map(|(status, result)| note(engine, id, status, result)).is_some()
}

/// Takes the library's outcome. Returns whether it is a message that has to be judged.
#[inline(always)]
pub fn note(engine: &mut Engine, id: Id, status: Status, result: Result<()>) -> bool {
    let slot = &mut engine.table[id];
    (slot.status, slot.state) = (status, State::Completed);
    if let Err(error) = result {
        slot.fail(error);
    }
    match &slot.work {
        Work::Message(message) if message.wire == Wire::Ticket => slot.state = State::Offered,
        Work::Message(message) if message.plan.role != Role::Receive => engine.done(id),
        Work::Message(message) if message.plan.channel.is_some() => return true,
        Work::Message(_) => take_message(engine, id),
        Work::Staged(call) if !call.written().is_empty() => await_unpacking(engine, id),
        _ => engine.done(id),
    }
    false
}

#[inline(always)]
fn judge(engine: &mut Locked, id: Id) {
    let slot = &engine.table[id];
    if slot.state == State::Completed {
        let receipt = Some(slot.message().receipt);
        let ticket = empty_of(slot)
            .and_then(|empty| inbox::judge(&mut Judge(engine), node::mailbox(), empty, receipt, true));
        Judge(engine).judged(id.0, ticket);
    }
}

/// Judges a message that a blocking receive or a probe has just found.
pub fn judge_latest(
    engine: &mut Locked,
    channel: &Channel,
    status: &Status,
    consume: bool,
) -> Option<Ticket> {
    inbox::judge(&mut Judge(engine), node::get()?, channel.empty(status)?, None, consume)
}

#[inline(always)]
fn empty_of(slot: &Slot) -> Option<Empty> {
    slot.message().plan.channel.as_ref().filter(|_| slot.error.is_none())?.empty(&slot.status)
}

struct Judge<'a>(&'a mut Locked);

impl Receives for Judge<'_> {
    #[inline(always)]
    fn inbox(&mut self) -> &mut Inbox {
        &mut self.0.inbox
    }

    fn test(&mut self, receive: u32) -> Option<Option<Empty>> {
        let (engine, id) = (&mut *self.0, Id(receive));
        let complete =
            engine.table[id].state == State::Completed || (may_test(engine, id) && ask(engine, id));
        if !complete && engine.table[id].inner.is_some() && !may_test(engine, id) {
            engine.passed_over.push(id);
        }
        complete.then(|| empty_of(&engine.table[id]))
    }

    #[inline(always)]
    fn judged(&mut self, receive: u32, ticket: Option<Ticket>) {
        let (engine, id) = (&mut *self.0, Id(receive));
        let receipt = engine.table[id].message().receipt;
        engine.inbox.remove(receipt);
        engine.in_inbox -= 1;
        EXPECTING.set(engine.in_inbox > 0);
        if !engine.passed_over.is_empty() {
            refuse_if_out_of_order(engine, id);
        }
        match ticket {
            Some(ticket) => take_ticket(engine, id, ticket),
            None => take_message(engine, id),
        }
    }
}

/// From inside an error handler, the library may be in the middle of testing what a call has claimed.
fn may_test(engine: &Locked, id: Id) -> bool {
    let slot = &engine.table[id];
    !(engine.is_nested()
        && (engine.claims.0.contains(&slot.claim) || (slot.freed && engine.freed.being_tested)))
}

/// An error handler's receive has been judged before an earlier one, so they may have taken each other's tickets.
#[cold]
fn refuse_if_out_of_order(engine: &mut Locked, id: Id) {
    let was_passed_over = engine.passed_over.extract_if(.., |other| *other == id).count() > 0;
    if (was_passed_over || engine.is_nested()) && engine.table[id].status.is_of_no_bytes() {
        let cause = "an error handler received a message with the same source and tag as one that its call was completing; set TEMPI_NO_DIRECT";
        engine.table[id].fail(Error::new(Class::Other, cause));
    }
}

#[inline]
fn take_message(engine: &mut Engine, id: Id) {
    let slot = &mut engine.table[id];
    engine.receives.1 -= usize::from(slot.batched);
    if slot.message().wire == Wire::AsItIs {
        return engine.done(id);
    }
    // After truncation, the status has more than fit.
    let (bytes, message) = (slot.status.bytes(), slot.message_mut());
    message.arrived = bytes.min(message.plan.bytes);
    message.count(message.arrived);
    if message.wire == Wire::Staging && message.arrived > 0 {
        await_unpacking(engine, id)
    } else {
        engine.done(id)
    }
}

/// The slot's status is the ticket's own.
#[inline(always)]
pub fn take_ticket(engine: &mut Locked, id: Id, ticket: Ticket) {
    if !engine.passed_over.is_empty() {
        refuse_if_out_of_order(engine, id);
    }
    if let Some(host) = engine.table[id].message().plan.as_it_is.clone() {
        let buffer = engine.reentrant(|| host.buffer());
        engine.table[id].message_mut().plan.set_buffer(buffer);
    }
    let engine = &mut **engine;
    let slot = &mut engine.table[id];
    engine.receives.1 -= usize::from(slot.batched);
    let message = slot.message_mut();
    let bytes = ticket.bytes.min(message.plan.bytes);
    (message.ticket, message.arrived) = (Some(ticket), bytes);
    Via::Direct.count(|| bytes);
    slot.status = slot.status.with_bytes(bytes);
    if bytes < ticket.bytes {
        slot.fail(Error::Returned(Code(abi().err_truncate)));
    }
    await_unpacking(engine, id);
}

#[inline(always)]
pub fn await_unpacking(engine: &mut Engine, id: Id) {
    engine.table[id].state = State::Arrived;
    if engine.table[id].batched { engine.arrived.push(id) } else { engine.arrived_alone.push_back(id) }
}

/// Tests an operation that the present call was not asked about. `None` if that could run an error handler of the
/// application's, which has to wait for the call that completes the request.
fn test_aside(engine: &mut Locked, id: Id) -> Option<bool> {
    let quiet = match engine.table[id].handler {
        _ if engine.table[id].freed => true,
        Some(Handler::Comm(comm)) => state::is_quiet(engine, comm),
        _ => false,
    };
    (quiet && may_test(engine, id)).then(|| test_one(engine, id))
}

/// Looks for receives that could share a launch with those of this run. Returns whether some of that run's are pending.
pub fn sweep(engine: &mut Locked, run: u64) -> bool {
    let mut next = engine.receives.0.partition_point(|(posted, _)| *posted < run);
    let (mut misses, mut left) = (0, false);
    while let Some(&(posted, id)) = engine.receives.0.get(next).filter(|_| misses < PATIENCE) {
        if is_pending(engine, (posted, id)) {
            let complete = test_aside(engine, id);
            misses = if complete == Some(true) { 0 } else { misses + 1 };
            left |= complete == Some(false) && posted == run;
        }
        next += 1;
    }
    left
}

fn is_pending(engine: &Engine, (run, id): (u64, Id)) -> bool {
    let slot = &engine.table[id];
    slot.state == State::Posted && slot.batched && slot.history.run == run
}

/// Called when a batched receive has been posted.
#[inline(always)]
pub fn expect(engine: &mut Engine, id: Id) {
    #[cold]
    fn tidy(engine: &mut Engine) {
        let mut posted = std::mem::take(&mut engine.receives.0);
        posted.retain(|receive| is_pending(engine, *receive));
        engine.receives.0 = posted;
    }
    match &mut engine.receives {
        (posted, 0) => posted.clear(),
        (posted, pending) if posted.len() > 2 * *pending + PATIENCE => tidy(engine),
        _ => {}
    }
    let run = engine.exchanges.run();
    engine.table[id].history.run = run;
    engine.receives.0.push_back((run, id));
    engine.receives.1 += 1;
}

/// Tests the receives that peers' entries may have been matched with, since those peers are waiting.
pub fn test_awaited(engine: &mut Locked) {
    if let Some(mailbox) = node::get().filter(|_| node::accepts_tickets()) {
        engine.inbox.awaited(mailbox).into_iter().for_each(|receive| _ = test_aside(engine, Id(receive)));
    }
}
