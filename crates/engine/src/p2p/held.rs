//! Holds the sends of a replay until the last call of their run, which packs them in one launch.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use cuda::Order;
use formats::report::Counter;
use mpi::message::{Envelope, Mode};
use mpi::{Call, Result, Status};
use node::Activity;

use super::plan::Role;
use super::slot::{Id, Wire};
use super::state::{self, Engine, HOLDING, Locked, Submitted, UNSETTLED};
use super::{post, submit};

const MOST_HELD: usize = 1024;
/// The least `MPI_TAG_UB` that MPI allows.
const SURE_TAGS: std::ops::RangeInclusive<i32> = 0..=32767;

/// Counts the times that holding has begun, for the timer.
pub static BEGUN: AtomicU64 = AtomicU64::new(0);

/// Whether a prepared send may join those that are held. It can't then fail but for lack of resources, and an error can
/// wait for its completion.
#[inline]
pub fn may_hold(engine: &mut Locked, id: Id, tag_was_accepted: bool) -> bool {
    let (message, held) = (engine.table[id].message(), &engine.held);
    // A thread that packs for another GPU too would wait for that one's default stream.
    let joins = match (&message.plan.gpu, &held.gpu) {
        (Some(own), others) => others.as_ref().is_none_or(|others| Arc::ptr_eq(own, others)),
        (None, _) => message.wire == Wire::AsItIs,
    };
    let (comm, valid) = (message.plan.comm, tag_was_accepted || SURE_TAGS.contains(&message.tag));
    let fits = joins && valid && held.unpacked.len() < MOST_HELD && message.wire != Wire::Ticket;
    fits && message.plan.role != Role::Send(Mode::Buffered) && state::is_quiet(engine, comm)
}

/// Returns whether it is the first.
#[inline]
pub fn hold(engine: &mut Engine, id: Id, call: &Call) -> bool {
    let (plan, held, first) = (&engine.table[id].message().plan, &mut engine.held, !HOLDING.get());
    if held.gpu.is_none() {
        held.gpu.clone_from(&plan.gpu);
    }
    held.on_node |= plan.channel.is_some() || plan.gpu.is_none();
    held.unpacked.push((id, *call));
    Counter::HeldSends.add();
    if first {
        begin();
    }
    first
}

pub fn begin() {
    HOLDING.set(true);
    UNSETTLED.set(true);
    BEGUN.fetch_add(1, SeqCst);
}

/// Whether a send that was posted now would overtake one that is held.
#[inline]
pub fn would_overtake(engine: &Engine, Envelope { peer, comm, .. }: Envelope) -> bool {
    let packing = engine.held.packing.iter().flat_map(|(sends, _)| sends);
    let mut plans =
        engine.held.unpacked.iter().rev().chain(packing).map(|(id, _)| &engine.table[*id].message().plan);
    HOLDING.get() && plans.any(|plan| (plan.peer, plan.comm) == (peer, comm))
}

/// Launches their pack, or posts them if that is done. Returns whether any are still held.
pub fn advance(engine: &mut Locked) -> bool {
    while HOLDING.get() {
        let Some((sends, mut packed)) = engine.held.packing.take() else {
            launch(engine);
            continue;
        };
        let done = packed.as_mut().map_or(Ok(true), |copies| copies.fence.is_done());
        if matches!(done, Ok(false)) {
            engine.held.packing = Some((sends, packed));
            return true;
        }
        post_all(engine, sends, done.and(packed));
    }
    false
}

fn launch(engine: &mut Engine) {
    let (sends, mut ids) = (std::mem::take(&mut engine.held.unpacked), engine.list());
    ids.extend(sends.iter().map(|(id, _)| *id).filter(|id| engine.table[*id].message().is_packed_first()));
    engine.held.packing = Some((sends, submit::pack(engine, &ids, Order::AfterDefaultStream)));
    engine.recycle(ids);
}

fn post_all(engine: &mut Locked, mut sends: Vec<(Id, Call)>, packed: Result<Submitted>) {
    let packed = packed.map(|copies| submit::record(engine, copies));
    for (id, call) in sends.drain(..) {
        let packed = if engine.table[id].message().is_packed_first() { packed.clone() } else { Ok(()) };
        // A library that is given device memory needs its context, which this thread may not have.
        let plan = &engine.table[id].message().plan;
        let gpu = plan.gpu.as_ref().filter(|_| plan.constraints.device_allowed).cloned();
        let mut post = || post::post(engine, id, &call, None);
        if let Err(error) =
            packed.and_then(|()| if let Some(gpu) = gpu { gpu.entered(post)? } else { post() })
        {
            let slot = &mut engine.table[id];
            (slot.status, slot.error, slot.abandoned) = (Status::empty(), Some(error), true);
            engine.done(id);
        }
    }
    let held = &mut engine.held;
    if held.unpacked.is_empty() && held.packing.is_none() {
        (held.unpacked, held.gpu, held.on_node) = (sends, None, false);
        HOLDING.set(false);
    }
}

/// Returns once all are posted, by this thread or another.
#[inline]
pub fn flush(engine: &mut Locked) {
    if HOLDING.get() {
        let (_working, start) = (Activity::working(), Instant::now());
        engine.held.waiters += 1;
        while advance(engine) {
            state::pause(engine, start.elapsed());
        }
        engine.held.waiters -= 1;
    }
}
