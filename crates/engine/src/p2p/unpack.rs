//! Puts what has arrived into the application's buffers, without waiting for the GPU.

use std::sync::Arc;
use std::time::Instant;

use cuda::{Gpu, Order};
use formats::report::Via;
use mpi::{Class, Error, Result};
use node::entry::State as EntryState;
use node::{Entry, Ticket, mailbox};

use super::arrival::await_unpacking;
use super::slot::{Id, Message, Slot, State, Work};
use super::state::{Engine, Locked, Purpose, Running, Submitted};
use super::submit::Candidate;
use crate::route::{self, Buffer, BufferCopy, Copies, Direction};

/// Arrivals wait while this many launches are running, and then share one.
const MOST_RUNNING: usize = 4;

#[inline(always)]
fn entry_of(ticket: Ticket) -> Entry<'static> {
    mailbox().entry(ticket.sender, ticket.index)
}

/// Whether a receive that has arrived can be unpacked now. It may instead turn out to have failed.
#[inline(always)]
fn is_available(engine: &mut Engine, id: Id) -> bool {
    let slot = &engine.table[id];
    let (message, markers) = (slot.message(), &engine.markers);
    match message.ticket.map(|ticket| entry_of(ticket).state()) {
        None | Some(EntryState::Ready) => {}
        Some(EntryState::Logged | EntryState::Refused | EntryState::Spilling) => return false,
        Some(_) => return read_spill(engine, id),
    }
    match &message.plan.gpu {
        Some(gpu) => markers.is_reached(gpu, slot.marker),
        None => markers.are_reached(message.plan.buffer.gpus(), slot.marker),
    }
    .unwrap_or_else(|error| {
        fail(engine, id, error);
        false
    })
}

/// Makes a ticket's spilled bytes those of an ordinary message.
#[cold]
fn read_spill(engine: &mut Engine, id: Id) -> bool {
    let message = engine.table[id].message_mut();
    let (Some(ticket), bytes) = (message.ticket, message.arrived) else { return false };
    let read = match entry_of(ticket).state() {
        EntryState::Spilled => message.plan.buffer.host_staging_for(bytes).and_then(|mut staging| {
            let read = mailbox().read_spill(ticket, staging.host_bytes(bytes).expect("it is on the host"));
            read.map(|()| staging).map_err(|cause| {
                Error::new(Class::Other, format!("can't read a message from shared memory: {cause}"))
            })
        }),
        _ => Err(Error::new(
            Class::Other,
            "the sender's CUDA driver or memory failed before the data was sent",
        )),
    };
    release_entry(&mut engine.table[id]);
    match read {
        Ok(staging) => {
            let message = engine.table[id].message_mut();
            engine.exchanges.release_staging(message);
            message.staging = Some(staging);
            is_available(engine, id)
        }
        Err(error) => {
            fail(engine, id, error);
            false
        }
    }
}

/// Lets the sender of a ticket go on. Returns false if its entry has to change first.
#[inline(always)]
fn release_entry(slot: &mut Slot) -> bool {
    let Work::Message(message) = &mut slot.work else { return true };
    let Some(ticket) = message.ticket else { return true };
    let entry = entry_of(ticket);
    let claimed = std::mem::take(&mut message.claimed) || entry.claim();
    match entry.state() {
        _ if claimed => {}
        EntryState::Spilled => mailbox().discard_spill(ticket),
        EntryState::Failed => {}
        _ => return false,
    }
    entry.release(claimed);
    message.ticket = None;
    true
}

#[cold]
fn fail(engine: &mut Engine, id: Id, error: Error) {
    engine.table[id].fail(error);
    if release_entry(&mut engine.table[id]) {
        engine.done(id);
    }
}

/// How many of the batched arrivals could be unpacked now. They are put first.
pub fn count_available(engine: &mut Engine) -> usize {
    let (mut arrived, mut available) = (std::mem::take(&mut engine.arrived), 0);
    for index in 0..arrived.len() {
        if is_available(engine, arrived[index]) {
            arrived.swap(available, index);
            available += 1;
        }
    }
    if available < arrived.len() {
        arrived.retain(|id| engine.table[*id].state == State::Arrived);
    }
    engine.arrived = arrived;
    available
}

/// Unpacks the first `available` of the batched arrivals: those of one GPU, in one launch. Returns whether it did.
pub fn launch(engine: &mut Engine, available: usize) -> bool {
    if available == 0 || engine.running.len() >= MOST_RUNNING {
        return false;
    }
    let mut ids = engine.list();
    let Engine { arrived, table, .. } = engine;
    let gpu = |id: &Id| table[*id].message().plan.gpu.as_ref().map(Arc::as_ptr);
    let first = gpu(&arrived[0]);
    match arrived[..available].iter().all(|id| gpu(id) == first) {
        true => ids.extend(arrived.drain(..available)),
        false => ids.extend(arrived.extract_if(..available, |id| gpu(id) == first)),
    }
    // A recorded launch is found by its copies in order, which must not depend on who came first.
    ids.sort_unstable();
    launch_these(engine, ids);
    true
}

fn launch_these(engine: &mut Engine, mut ids: Vec<Id>) {
    let (candidate, count, mut sources) = (Candidate::new(engine, &ids), ids.len(), Vec::new());
    if candidate.needs_sources() {
        ids.retain(|id| find_source(engine, *id, &mut sources));
    }
    ids.retain(|id| claim(engine, *id));
    match ids.len() {
        0 => {}
        fewer if fewer < count => launch_these(engine, ids),
        _ => match candidate.submit(engine, (Direction::Unpack, Order::AtOnce), &ids, &sources) {
            Ok(copies) => engine.running.push(Running { copies, ids, purpose: Purpose::Unpack }),
            Err(error) => end(engine, &ids, Err(error)),
        },
    }
}

/// Takes a ticket's entry from its sender, or else puts the receive back to wait for the spill.
#[inline(always)]
fn claim(engine: &mut Engine, id: Id) -> bool {
    let slot = &mut engine.table[id];
    slot.state = State::Copying;
    let message = slot.message_mut();
    let Some(ticket) = message.ticket.filter(|_| !message.claimed) else { return true };
    message.claimed = entry_of(ticket).claim();
    message.claimed || {
        await_unpacking(engine, id);
        false
    }
}

/// Adds where a batched receive's kernel finds its ticket's bytes. If there is no such place, it leaves the batch.
fn find_source(engine: &mut Engine, id: Id, sources: &mut Vec<Buffer>) -> bool {
    let message = engine.table[id].message();
    let (Some(ticket), gpu) = (message.ticket, message.plan.gpu.clone()) else { return true };
    match source_of(engine, id, ticket, gpu.as_ref()) {
        Some(source) if source.is_all_on(gpu.as_ref()) => {
            sources.push(source);
            return true;
        }
        Some(source) => fetch(engine, id, &source),
        None => {}
    }
    false
}

/// `None` if the sender has to spill, for which the receive is put back to wait.
fn source_of(engine: &mut Engine, id: Id, ticket: Ticket, gpu: Option<&Arc<Gpu>>) -> Option<Buffer> {
    let (entry, claimed) = (entry_of(ticket), engine.table[id].message().claimed);
    let source = match gpu.or(engine.default_gpu.as_ref()) {
        _ if ticket.sender == mailbox().place => {
            Some(engine.table[engine.senders[ticket.index]].message().plan.buffer.clone())
        }
        gpu => gpu.and_then(|gpu| engine.imports.read(gpu, ticket)),
    };
    if source.is_none() && claimed {
        fail(
            engine,
            id,
            Error::new(Class::Other, "the sender's buffer was freed before its send was complete"),
        );
    } else if source.is_none() {
        if entry.refuse() {
            mailbox().station(ticket.sender).ask();
        }
        await_unpacking(engine, id);
    }
    source
}

/// Brings a ticket's bytes to the host.
fn fetch(engine: &mut Engine, id: Id, source: &Buffer) {
    if !claim(engine, id) {
        return;
    }
    let message = engine.table[id].message_mut();
    engine.exchanges.release_staging(message);
    let started = source.host_staging_for(message.arrived).and_then(|staging| {
        let to = message.staging.insert(staging).packed().via(Via::Direct);
        route::submit(
            Direction::Pack,
            &[BufferCopy::whole(source, to).part(0, message.arrived)],
            Order::AtOnce,
        )
    });
    run(engine, id, started, Purpose::Fetch);
}

fn run(engine: &mut Engine, id: Id, started: Result<route::Fence>, purpose: Purpose) {
    match started {
        Ok(fence) => {
            engine.running.push(Running { copies: Submitted { fence, stamps: None }, ids: vec![id], purpose })
        }
        Err(error) => fail(engine, id, error),
    }
}

pub fn end_fetch(engine: &mut Engine, id: Id, result: Result<()>) {
    release_entry(&mut engine.table[id]);
    match result {
        Ok(()) => await_unpacking(engine, id),
        Err(error) => fail(engine, id, error),
    }
}

pub fn end(engine: &mut Engine, ids: &[Id], result: Result<()>) {
    for id in ids {
        release_entry(&mut engine.table[*id]);
        if let Err(error) = &result {
            engine.table[*id].fail(error.clone());
        }
        engine.done(*id);
    }
}

/// Starts on each arrival that shares no launch. The CPU may have much to copy, so other threads are let in.
pub fn start_each_alone(engine: &mut Locked) -> bool {
    let mut any = false;
    for _ in 0..engine.arrived_alone.len() {
        let Some(id) = engine.arrived_alone.pop_front() else { break };
        let slot = &engine.table[id];
        let available = match &slot.work {
            Work::Staged(call) => {
                let reached = engine
                    .markers
                    .are_reached(call.written().into_iter().flat_map(Buffer::gpus), slot.marker);
                reached.map_err(|error| fail(engine, id, error)).unwrap_or(false)
            }
            _ => is_available(engine, id),
        };
        if available {
            start_alone(engine, id);
        } else if engine.table[id].state == State::Arrived {
            engine.arrived_alone.push_back(id);
        }
        any |= engine.table[id].state != State::Arrived;
    }
    any
}

fn start_alone(engine: &mut Locked, id: Id) {
    let unpack = |copies: &[BufferCopy]| route::submit(Direction::Unpack, copies, Order::AtOnce);
    let slot = &mut engine.table[id];
    slot.state = State::Copying;
    let started = match &slot.work {
        Work::Message(message @ Message { ticket: Some(ticket), .. }) => {
            let (ticket, gpu) = (*ticket, message.plan.buffer.gpu().cloned());
            return source_of(engine, id, ticket, gpu.as_ref())
                .into_iter()
                .for_each(|from| fetch(engine, id, &from));
        }
        Work::Message(message) => {
            let (buffer, copy) = (message.plan.buffer.clone(), message.copy());
            let (packed, bytes) = (copy.packed.detached(), copy.bytes);
            engine.unlocked(|| unpack(&[BufferCopy { buffer: &buffer, skip: 0, bytes, packed }]))
        }
        Work::Staged(call) => {
            let call = call.clone();
            engine.unlocked(|| {
                let mut copies = Copies::new();
                call.to_unpack(&mut copies);
                unpack(&copies)
            })
        }
        _ => unreachable!("only those arrive"),
    };
    run(engine, id, started, Purpose::Unpack);
}

/// Wakes the senders whose entries have kept arrivals waiting.
pub fn ask_senders(engine: &mut Engine, now: Instant) {
    let mut asked = None;
    for id in engine.arrived.iter().chain(&engine.arrived_alone) {
        if let Work::Message(message) = &mut engine.table[*id].work
            && let Some(ticket) =
                message.ticket.filter(|ticket| entry_of(*ticket).state() != EntryState::Ready)
            && asked.replace(ticket.sender) != Some(ticket.sender)
        {
            let delay = message.delay.get_or_insert_default();
            delay.look(now);
            delay.ask(ticket.sender);
        }
    }
}
