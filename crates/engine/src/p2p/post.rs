//! Takes a message from its plan to the library: its route and staging, its pack, and the library's call.

use cuda::Order;
use formats::report;
use mpi::message::{self as library, Target};
use mpi::{Call, Data, PMPI, Request, Result};
use node::Activity;

use super::plan::Role;
use super::slot::{Id, Message, State, Wire};
use super::state::{EXPECTING, Engine, Locked, UNSETTLED};
use super::{arrival, offer, submit};
use crate::route::{self, BufferCopy, Direction, Route, Staging};

/// Settles what the library will be given, and which marker the buffer must wait for.
#[inline(always)]
pub fn prepare(engine: &mut Engine, id: Id) -> Result<()> {
    let plan = &engine.table[id].message().plan;
    let receives = plan.role == Role::Receive;
    if plan.as_it_is.is_some() {
        return Ok(());
    }
    report::note_handled();
    let wire = if !receives && offer::reserve(engine, id) { Wire::Ticket } else { stage(engine, id)? };
    engine.table[id].message_mut().wire = wire;
    // A pack follows the default stream by itself.
    if receives || wire == Wire::Ticket {
        promise_marker(engine, id);
    }
    Ok(())
}

#[inline(always)]
pub fn promise_marker(engine: &mut Engine, id: Id) {
    let (slot, markers) = (&mut engine.table[id], &mut engine.markers);
    let plan = &slot.message().plan;
    let marker = match &plan.gpu {
        Some(gpu) => markers.promise(gpu),
        None => plan.buffer.gpus().fold(0, |_, gpu| markers.promise(gpu)),
    };
    (slot.batched, slot.marker) = (plan.role == Role::Receive && plan.gpu.is_some(), marker);
}

#[inline(always)]
fn stage(engine: &mut Engine, id: Id) -> Result<Wire> {
    let message = engine.table[id].message();
    // Whether a library can take device memory depends on the thread's current context.
    let as_before =
        message.keeps_staging && message.wire == Wire::Staging && !message.plan.constraints.device_allowed;
    if as_before { Ok(Wire::Staging) } else { stage_anew(engine, id) }
}

#[inline(never)]
fn stage_anew(Engine { table, exchanges, .. }: &mut Engine, id: Id) -> Result<Wire> {
    let (repeats, message) = (table[id].repeats(), table[id].message_mut());
    let (plan, kept) = (&message.plan, message.staging.as_ref().filter(|_| message.wire == Wire::Staging));
    let route = plan.buffer.route(plan.constraints, plan.bytes);
    let in_place = route == Route::Device && plan.constraints.in_place_allowed && plan.buffer.suits_library();
    if !in_place && kept.is_some_and(|staging| staging.route == route) {
        return Ok(Wire::Staging);
    }
    exchanges.release_staging(message);
    if in_place {
        return Ok(Wire::InPlace);
    }
    let lease = |message: &Message| Staging::new(message.plan.buffer.gpu(), route, message.plan.bytes);
    let mut staging = lease(message)?;
    let is_as_asked = |staging: &Staging| staging.route == route && !staging.is_pageable();
    if !is_as_asked(&staging) && message.plan.gpu.is_some() && exchanges.release_idle_staging(table) {
        drop(staging);
        staging = lease(table[id].message())?;
    }
    let message = table[id].message_mut();
    if repeats && is_as_asked(&staging) {
        exchanges.keep_staging(id, message);
    }
    message.staging = Some(staging);
    Ok(Wire::Staging)
}

/// Packs those of these prepared messages that need it, in one launch, and waits for that.
pub fn pack_now(engine: &mut Locked, ids: &[Id]) -> Result<()> {
    let mut on_gpus = engine.list();
    for id in ids {
        match engine.table[*id].message() {
            message if !message.is_packed_first() => {}
            message if message.plan.gpu.is_some() => on_gpus.push(*id),
            // The CPU may have much to copy, so other threads are let in.
            message => {
                let (buffer, packed) = (message.plan.buffer.clone(), message.copy().packed.detached());
                engine
                    .unlocked(|| route::copy_now(Direction::Pack, &[BufferCopy::whole(&buffer, packed)]))?;
            }
        }
    }
    if !on_gpus.is_empty() {
        let (_working, mut copies) =
            (Activity::working(), submit::pack(engine, &on_gpus, Order::AfterDefaultStream)?);
        engine.unlocked(|| copies.fence.wait())?;
        submit::record(engine, copies);
    }
    engine.recycle(on_gpus);
    Ok(())
}

/// Gives the library a message that is prepared and packed. `call` is a nonblocking one for its role.
#[inline(always)]
pub fn post(engine: &mut Locked, id: Id, call: &Call, target: Option<Target>) -> Result<()> {
    if engine.table[id].message().wire == Wire::Ticket {
        return post_ticket(engine, id, call);
    }
    let message = engine.table[id].message();
    let (data, target) = (message.data(), target.unwrap_or(Target::Envelope(message.envelope())));
    if message.plan.role != Role::Receive {
        count_send(message);
    }
    let inner = engine.reentrant(|| library::start(call, data, target))?;
    posted(engine, id, inner);
    Ok(())
}

/// Called once the library has a message or its ticket.
#[inline(always)]
pub fn posted(engine: &mut Engine, id: Id, inner: Request) {
    let slot = &mut engine.table[id];
    (slot.inner, slot.state) = (Some(inner), State::Posted);
    let (batched, message) = (slot.batched, slot.message_mut());
    if message.wire == Wire::Ticket {
        engine.unready.push(id);
        UNSETTLED.set(true);
    } else if let (Role::Receive, Some(channel)) = (message.plan.role, &message.plan.channel) {
        message.receipt = engine.inbox.add(channel.key(message.tag), id.0, message.receipt);
        engine.in_inbox += 1;
        EXPECTING.set(true);
    }
    if batched {
        arrival::expect(engine, id);
    }
}

#[inline(always)]
fn count_send(message: &Message) {
    message.count(message.plan.bytes);
    // In host memory, only an empty send has a channel.
    if let (Wire::AsItIs, Some(channel)) = (message.wire, &message.plan.channel) {
        channel.count_empty(message.tag);
    }
}

#[inline(always)]
fn post_ticket(engine: &mut Locked, id: Id, call: &Call) -> Result<()> {
    if !offer::log(engine, id) {
        return post_ordinary_instead(engine, id, call);
    }
    let message = engine.table[id].message();
    let (envelope, bytes, Some(reserved)) = (message.envelope(), message.plan.bytes, message.entry) else {
        unreachable!("it has been logged")
    };
    message.count(bytes);
    let own = if reserved.room == 0 { PMPI.Issend.call() } else { PMPI.Isend.call() };
    let started = engine.reentrant(|| {
        library::announce(call, bytes, envelope, true);
        library::start(&own, Data::empty(), Target::Envelope(envelope))
    });
    let inner = started.inspect_err(|_| reserved.entry.withdraw())?;
    posted(engine, id, inner);
    Ok(())
}

#[cold]
fn post_ordinary_instead(engine: &mut Locked, id: Id, call: &Call) -> Result<()> {
    if let Some(reservation) = engine.table[id].message_mut().entry.take() {
        engine.outbox.release(reservation, false);
    }
    engine.table[id].message_mut().wire = stage_anew(engine, id)?;
    pack_now(engine, &[id])?;
    post(engine, id, call, None)
}

/// As [`post`], by a blocking call, for a message that is no ticket and that none could match.
pub fn post_blocking(engine: &mut Locked, id: Id, call: &Call, target: Option<Target>) {
    let message = engine.table[id].message();
    let (data, target) = (message.data(), target.unwrap_or(Target::Envelope(message.envelope())));
    if message.plan.role != Role::Receive {
        count_send(message);
    }
    let (mut status, receives) = (mpi::Status::unset(), message.plan.role == Role::Receive);
    let result = engine.unlocked(|| match receives {
        true => library::post(call, data, target, &mut status),
        false => library::post(call, data, target, ()),
    });
    engine.receives.1 += usize::from(engine.table[id].batched);
    arrival::note(engine, id, status, result);
}
