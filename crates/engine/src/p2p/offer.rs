//! The sender's side of the direct route: offering a message, making its entry ready, and spilling it.
//!
//! Nothing here calls MPI, so the service thread may do any of it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cuda::Order;
use formats::report::{Counter, Range, Via};
use layout::{Bytes, Layout};
use mpi::message::Mode;
use mpi::{Class, Error, Result};
use node::entry::State as EntryState;
use node::{Place, mailbox};

use super::plan::{Plan, Role};
use super::slot::{Delay, Id, Message, Offer, State};
use super::state::{CLOSED, Engine, Purpose, Running, Submitted};
use super::submit;
use crate::route::direct::exports::{self, Terms};
use crate::route::direct::source;
use crate::route::{self, BufferCopy, Copies, Direction, Staging, model};

/// Reserves an entry for a send, if the direct route is open to it.
#[inline(always)]
pub fn reserve(engine: &mut Engine, id: Id) -> bool {
    let message = engine.table[id].message_mut();
    let Plan { channel: Some(channel), gpu: Some(_), role, bytes, .. } = &message.plan else { return false };
    let Some(peer) = channel.peer.filter(|_| message.tag >= 0 && channel.comm.keeps_order() && !CLOSED.get())
    else {
        return false;
    };
    let (bytes, synchronous) = (*bytes, *role == Role::Send(Mode::Synchronous));
    if !message.offer.as_ref().is_some_and(|offer| offer.lasts) {
        return reserve_anew(engine, id, peer, synchronous);
    }
    message.entry = engine.outbox.reserve(peer, bytes, synchronous);
    message.entry.is_some()
}

#[inline(never)]
fn reserve_anew(engine: &mut Engine, id: Id, peer: Place, synchronous: bool) -> bool {
    let (repeats, Engine { table, outbox, exchanges, .. }) = (engine.table[id].repeats(), engine);
    let message = table[id].message_mut();
    let way = way_to(&message.plan, peer);
    let reserved =
        (way != model::Offer::Nothing).then(|| outbox.reserve(peer, message.plan.bytes, synchronous));
    let Some(reservation) = reserved.flatten() else { return false };
    let Some((offer, slab)) = make(&message.plan, peer, way, exchanges.run()) else {
        outbox.release(reservation, false);
        return false;
    };
    exchanges.release_staging(message);
    if slab.is_some() && offer.lasts && repeats {
        exchanges.keep_staging(id, message);
    }
    (message.entry, message.offer, message.staging) = (Some(reservation), Some(Box::new(offer)), slab);
    true
}

fn way_to(plan: &Plan, peer: Place) -> model::Offer {
    let theirs = mailbox().station(peer).gpu.load(Relaxed);
    match plan.gpu.as_ref().and_then(|gpu| gpu.device().ok()) {
        _ if theirs == 0 || !node::accepts_tickets() => model::Offer::Nothing,
        _ if peer == mailbox().place => model::Offer::InPlace,
        Some(own) => plan.buffer.shape(plan.bytes).offer(theirs == own.identity),
        None => model::Offer::Nothing,
    }
}

/// With the slab that the message is packed into, if the peer can't read its buffer.
fn make(plan: &Plan, peer: Place, way: model::Offer, run: u64) -> Option<(Offer, Option<Staging>)> {
    let Plan { buffer, bytes, .. } = plan;
    let offer = |source, packed, lasts| Offer { source, packed, lasts };
    if peer == mailbox().place {
        return Some((offer(source::encode(0, 0, &Layout::block(0)), false, true), None));
    }
    let readable = buffer.plain_allocation().filter(|_| source::fits(&buffer.layout));
    let prefers_in_place = way == model::Offer::InPlace && readable.is_some();
    let in_place = |terms, lasts| {
        let allocation = readable?;
        let (export, offset) = (
            exports::slot(allocation, peer, terms)?,
            buffer.view().origin().addr() - allocation.range().start,
        );
        Some((offer(source::encode(export, offset, &buffer.layout), false, lasts), None))
    };
    let packed = || {
        let slab = Staging::on_device(plan.gpu.as_ref()?, *bytes)?;
        let allocation = cuda::find_allocation(slab.address()).ok()??;
        let (export, offset) =
            (exports::slot(&allocation, peer, Terms::Always)?, slab.address() - allocation.range().start);
        let lasts = !prefers_in_place || readable.is_some_and(|allocation| exports::is_too_large(allocation));
        Some((offer(source::encode(export, offset, &Layout::block(*bytes)), true, lasts), Some(slab)))
    };
    let first = prefers_in_place.then(|| in_place(Terms::IfReused { run }, true)).flatten();
    first.or_else(packed).or_else(|| in_place(Terms::IfAffordable, false))
}

/// Logs a reserved entry, unless an empty message has got in the way. Its ticket must follow before any other does.
#[inline(always)]
pub fn log(engine: &mut Engine, id: Id) -> bool {
    let Message {
        plan: Plan { channel: Some(channel), bytes, .. },
        entry: Some(reserved),
        offer: Some(offer),
        tag,
        ..
    } = engine.table[id].message()
    else {
        return false;
    };
    let (mailbox, key, peer, index) =
        (mailbox(), channel.key(*tag), reserved.peer.into(), reserved.index.into());
    if !mailbox.may_log(peer, key) {
        return false;
    }
    mailbox.log(peer, index, key, *bytes, &offer.source);
    engine.senders[index] = id;
    true
}

/// Makes ready the entries whose markers have been reached, or launches their pack. Returns whether there were any.
pub fn make_ready(engine: &mut Engine) -> bool {
    let Engine { unready, table, markers, .. } = engine;
    let (before, mut to_pack, mut last) = (unready.len(), Vec::new(), (std::ptr::null(), 0, Ok(false)));
    unready.retain(|id| {
        let (marker, message) = (table[*id].marker, table[*id].message());
        let Some((gpu, reserved)) = message.plan.gpu.as_ref().zip(message.entry) else { return false };
        if (last.0, last.1) != (std::sync::Arc::as_ptr(gpu), marker) {
            last = (std::sync::Arc::as_ptr(gpu), marker, markers.is_reached(gpu, marker));
        }
        match &last.2 {
            Ok(false) => return true,
            Ok(true) if message.offer.as_ref().is_some_and(|offer| offer.packed) => to_pack.push(*id),
            Ok(true) => reserved.entry.ready(true),
            Err(error) => {
                table[*id].fail(error.clone());
                reserved.entry.ready(false);
            }
        }
        false
    });
    if !to_pack.is_empty() {
        match submit::pack(engine, &to_pack, Order::AtOnce) {
            Ok(copies) => engine.running.push(Running { copies, ids: to_pack, purpose: Purpose::Offer }),
            Err(error) => end_pack(engine, &to_pack, Err(error)),
        }
    }
    exports::note_send();
    engine.unready.len() < before
}

pub fn end_pack(engine: &mut Engine, ids: &[Id], result: Result<()>) {
    for id in ids {
        let slot = &mut engine.table[*id];
        slot.error = slot.error.take().or(result.clone().err());
        slot.message().entry.inspect(|reserved| reserved.entry.ready(result.is_ok()));
    }
}

/// Completes an offered send, if its buffer is no longer needed.
#[inline(always)]
pub fn complete_if_read(engine: &mut Engine, id: Id) -> bool {
    let read = engine.table[id].message().entry.is_none_or(|reserved| reserved.entry.state().frees_sender());
    if read {
        engine.done(id);
    }
    read
}

impl Delay {
    /// Adds the time since the last look, and returns it.
    pub fn look(&mut self, now: Instant) -> Duration {
        let step =
            self.last_look.replace(now).map_or(Duration::ZERO, |then| now.saturating_duration_since(then));
        self.total += step;
        step
    }

    /// Wakes a peer's service thread: at first when the peer has had time to act by itself, and then ever more rarely.
    pub fn ask(&mut self, peer: Place) {
        const SOONEST: Duration = Duration::from_micros(100);
        const LATEST: Duration = Duration::from_millis(2);
        if self.total - self.asked > self.asked.clamp(SOONEST, LATEST) {
            self.asked = self.total;
            mailbox().station(peer).ask();
        }
    }
}

/// Sees to offered sends that a call is waiting for. With receives still awaited, a receiver that is itself waiting is
/// no sign of a deadlock.
pub fn hasten(engine: &mut Engine, sends: &[Id], now: Instant, only_sends: bool) {
    /// About what a spill manages.
    const BYTES_A_MICROSECOND: Bytes = 2000;
    let (mut overdue, mut asked) = (Vec::new(), None);
    for id in sends.iter().filter(|id| engine.table[**id].state == State::Offered).collect::<Vec<_>>() {
        let message = engine.table[*id].message_mut();
        let (Some(reserved), delay) = (message.entry, message.delay.get_or_insert_default()) else {
            continue;
        };
        let (step, peer) = (delay.look(now), reserved.peer.into());
        let spill = Duration::from_micros(message.plan.bytes / BYTES_A_MICROSECOND);
        // A receiver that is computing is likely to come, and spills are slow for both sides.
        let (if_stalled, otherwise) =
            (Duration::from_micros(100) + spill, Duration::from_millis(10) + 2 * spill);
        if only_sends && mailbox().station(peer).is_stalled() {
            // After a long gap, what the receiver did meanwhile is unknown.
            delay.stalled += step.min(if_stalled / 4);
        }
        match reserved.entry.state() {
            // Its launch may have outlived the call that made it.
            EntryState::Claimed if asked.replace(peer) != Some(peer) => delay.ask(peer),
            EntryState::Ready if delay.cancelled || delay.stalled > if_stalled || delay.total > otherwise => {
                (delay.total, delay.stalled, delay.asked) = Default::default();
                overdue.push(*id);
            }
            EntryState::Logged => (delay.total, delay.stalled, delay.asked) = Default::default(),
            _ => {}
        }
    }
    spill(engine, overdue);
}

/// Spills the entries that receivers can't map.
pub fn spill_refused(engine: &mut Engine) {
    let is_refused = |index: &usize| mailbox().entry(mailbox().place, *index).state() == EntryState::Refused;
    let refused: Vec<_> =
        (0..engine.senders.len()).filter(is_refused).map(|index| engine.senders[index]).collect();
    refused
        .iter()
        .for_each(|id| engine.table[*id].message_mut().delay.get_or_insert_default().refused = true);
    spill(engine, refused);
}

/// Starts to move those that are not claimed to shared host memory, in one launch.
fn spill(engine: &mut Engine, mut ids: Vec<Id>) {
    ids.retain(|id| engine.table[*id].message().entry.is_some_and(|reserved| reserved.entry.begin_spill()));
    if ids.is_empty() {
        return;
    }
    let _range = Range::open(format_args!("spill {} messages", ids.len()));
    let buffers = || ids.iter().map(|id| &engine.table[*id].message().plan.buffer);
    let started =
        buffers().map(|buffer| buffer.host_staging()).collect::<Result<Vec<_>>>().and_then(|stagings| {
            let copies = buffers()
                .zip(&stagings)
                .map(|(buffer, to)| BufferCopy::whole(buffer, to.packed()).via(Via::Direct));
            let fence = route::submit(Direction::Pack, &copies.collect::<Copies>(), Order::AtOnce)?;
            Ok((Submitted { fence, stamps: None }, Purpose::Spill(stagings)))
        });
    match started {
        Ok((copies, purpose)) => engine.running.push(Running { copies, ids, purpose }),
        Err(error) => ids.iter().for_each(|id| end_spill(engine, *id, Err(error.clone()))),
    }
}

/// If the spill failed, the receiver may yet read the buffer. But if it is waiting for this send to end, an error is
/// better than a deadlock.
pub fn end_spill(engine: &mut Engine, id: Id, packed: Result<Staging>) {
    const LONGEST_DEADLOCK: Duration = Duration::from_secs(5);
    let message = engine.table[id].message_mut();
    let (Some(reserved), bytes) = (message.entry, message.plan.bytes) else { return };
    let written = packed.and_then(|mut staging| {
        mailbox()
            .write_spill(reserved.index.into(), staging.host_bytes(bytes).expect("it is on the host"))
            .map_err(|cause| {
                Error::new(Class::NoMemory, format!("can't buffer {bytes} bytes in shared memory: {cause}"))
            })
    });
    engine.outbox.note_spill(reserved.peer.into(), written.is_ok());
    let Err(error) = written else {
        Counter::Spills.add();
        return reserved.entry.end_spill(true);
    };
    let delay = message.delay.get_or_insert_default();
    let stuck = delay.spill_failed_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_DEADLOCK
        && mailbox().station(reserved.peer.into()).is_stalled();
    if !(stuck || delay.cancelled || delay.refused) {
        return reserved.entry.postpone_spill();
    }
    engine.table[id].fail(error);
    reserved.entry.end_spill(false);
}
