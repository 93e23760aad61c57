//! Persistent requests (MPI 4.1, section 3.9).
//!
//! For a send or receive, the application holds a persistent request of the library's that is never started, and
//! each start posts a fresh operation, as a step of an exchange does.

use std::sync::Arc;

use mpi::message::{self as library, Target};
use mpi::request::Requests;
use mpi::{Address, Call, Class, Data, Error, Out, Request, Result, abi};

use super::catch_up::lock;
use super::plan::{Operation, Plan};
use super::slot::{Id, State, Work};
use super::state::{self, Engine, Locked, REPLAYING, TRACKING};
use super::{channel, held, replay, staged, start, wait};
use crate::datatype;
use crate::route::Buffer;

pub fn init(call: &Call, operation: &Operation, request: Out<Request>) -> Result<()> {
    // Even with nothing to move, a library may look at what memory it is given.
    let count = if operation.envelope.is_void() { operation.data.count.min(0) } else { operation.data.count };
    let address = if count == 0 { Address::NULL } else { operation.data.address };
    let (data, target) = (Data { address, count, ..operation.data }, Target::Envelope(operation.envelope));
    let (plan, channel) = match Plan::resolve(operation, false)? {
        _ if request.is_null() => (None, None),
        None => (None, operation.host_channel()?),
        plan => (plan, None),
    };
    if plan.is_none() && channel.is_none() {
        return library::post(call, data, target, request);
    }
    // The library checks the arguments, but for device memory.
    let handle = library::start(call, if plan.is_some() { Data::empty() } else { data }, target)?;
    let plan =
        plan.map_or_else(|| lasting_as_it_is(operation, channel), Ok).inspect_err(|_| _ = handle.free())?;
    make(&mut lock(), operation, plan, Some(handle));
    request.store(handle);
    Ok(())
}

/// The application may free its datatype, and a library needn't keep that of a request which moves nothing.
pub(super) fn lasting_as_it_is(operation: &Operation, channel: Option<channel::Channel>) -> Result<Plan> {
    let data = operation.data;
    if channel::is_empty(data) {
        return Ok(Plan::as_it_is(&Operation { data: Data::empty(), ..*operation }, channel));
    }
    let own =
        (!datatype::is_known_contiguous(data.datatype)).then(|| data.datatype.contiguous(1)).transpose()?;
    let data = Data { datatype: own.as_ref().map_or(data.datatype, |own| own.handle()), ..data };
    Ok(Plan::as_it_is(&Operation { data, ..*operation }, channel).keeping(own))
}

pub(super) fn make(engine: &mut Engine, operation: &Operation, plan: Plan, handle: Option<Request>) -> Id {
    start::note_device_use(engine, &plan);
    let message = engine.message(plan, operation.envelope.tag);
    staged::make_persistent(engine, Work::Message(message), operation.envelope.comm.into(), handle)
}

/// `MPI_Start` and `MPI_Startall`. `None` if the library is to have the call.
pub fn start(call: &Call, requests: Requests) -> Option<Result<()>> {
    let replayed = if REPLAYING.get() { replay::persistent(requests) } else { 0 };
    if replayed > 0 && replayed == requests.len() {
        return Some(Ok(()));
    }
    let (mut engine, requests) = (TRACKING.get().then(lock)?, requests.skipping(replayed));
    let (mut ids, mut likely) = (engine.list(), Id::default());
    let mut find = |handle| engine.table.find(handle, likely).inspect(|id| likely = Id(id.0 + 1));
    ids.extend(requests.iter().map(|handle| find(handle).unwrap_or(FOREIGN)));
    // We don't know where the library's own persistent sends go.
    if ids.contains(&FOREIGN) {
        held::flush(&mut engine);
    }
    let handler = ids.iter().find(|id| **id != FOREIGN).and_then(|id| engine.table[*id].handler);
    let handler = handler.or((replayed > 0).then(|| abi().comm_world.into()));
    let result = handler.map(|_| match ids[..] {
        [id] if matches!(engine.table.get(id).map(|slot| &slot.work), Some(Work::Message(_))) => {
            start_one(&mut engine, id)
        }
        _ => start_all(&mut engine, &ids, requests),
    });
    engine.recycle(ids);
    drop(engine);
    Some(
        result?.map_err(|error| Error::Raised(error.raise(call.name(), handler.expect("there is a result")))),
    )
}

const FOREIGN: Id = Id(u32::MAX);

#[inline(always)]
fn begin(engine: &mut Engine, id: Id) -> Result<()> {
    let slot = &engine.table[id];
    if slot.state != State::Inactive {
        return Err(Error::new(Class::Request, "a request is already active, or is not persistent"));
    }
    if let Work::Message(message) = &slot.work
        && message.plan.as_it_is.is_none()
        && !message.plan.buffer.is_as_it_was(engine.exchanges.run())
    {
        renew(engine, id)?;
    }
    engine.begin(id);
    Ok(())
}

/// Other memory may be at its address by now.
#[inline(never)]
fn renew(engine: &mut Engine, id: Id) -> Result<()> {
    let (serial, message) = (engine.serial(), engine.table[id].message_mut());
    let buffer = Buffer::new(message.plan.buffer.address, message.plan.buffer.layout.clone())?;
    engine.exchanges.release_staging(message);
    message.plan.set_buffer(buffer);
    (message.serial, message.offer) = (serial, None);
    Ok(())
}

fn start_one(engine: &mut Locked, id: Id) -> Result<()> {
    begin(engine, id)?;
    let call = engine.table[id].message().plan.role.nonblocking_call();
    state::start_or_finish(engine, id, |engine| start::step(engine, id, &call, true))
}

/// Packs for all the requests in one launch, then starts them in array order.
fn start_all(engine: &mut Locked, ids: &[Id], requests: Requests) -> Result<()> {
    let (mut messages, mut others) = (engine.list(), Vec::new());
    let mut start = |engine: &mut Locked| {
        let mut calls = Vec::new();
        for &id in ids.iter().filter(|id| **id != FOREIGN) {
            begin(engine, id)?;
            match &engine.table[id].work {
                Work::Message(_) => messages.push(id),
                Work::Staged(call) => calls.push(Arc::clone(call)),
                _ => {}
            }
            others.extend((!matches!(engine.table[id].work, Work::Message(_))).then_some(id));
            for part in parts(engine, id) {
                begin(engine, part)?;
                engine.table[part].internal = true;
                messages.push(part);
            }
        }
        start::prepare_all(engine, &messages)?;
        if !calls.is_empty() {
            engine.unlocked(|| staged::pack(calls.iter().map(|call| &**call)))?;
        }
        ids.iter().enumerate().try_for_each(|(index, id)| post(engine, *id, requests, index))
    };
    let result = start(engine);
    engine.markers.record();
    if result.is_err() {
        let unposted =
            messages.iter().chain(&others).copied().filter(|id| engine.table[*id].state == State::Starting);
        let unposted: Vec<_> = unposted.collect();
        wait::give_up(engine, &unposted);
    }
    engine.recycle(messages);
    result
}

#[inline]
fn parts(engine: &Engine, id: Id) -> Vec<Id> {
    if let Work::Join(join) = &engine.table[id].work { join.parts.clone() } else { Vec::new() }
}

#[inline(always)]
fn post(engine: &mut Locked, id: Id, requests: Requests, index: usize) -> Result<()> {
    let mut handle = requests.get(index);
    match engine.table.get(id).map(|slot| &slot.work) {
        Some(Work::Message(_)) => start::post_own(engine, id),
        Some(Work::Join(_)) => {
            parts(engine, id)
                .into_iter()
                .try_for_each(|part| start::post_own(engine, part))
                .map_err(Error::unraised)?;
            let slot = &mut engine.table[id];
            slot.state = State::Posted;
            let Work::Join(join) = &mut slot.work else { unreachable!("it was just now") };
            join.done = 0;
            Ok(())
        }
        work => {
            let is_staged = work.is_some();
            engine.unlocked(|| handle.start())?;
            if is_staged {
                staged::posted(engine, id, handle)
            } else {
                requests.set(index, handle)
            }
            Ok(())
        }
    }
}
