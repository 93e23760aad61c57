//! Runs any call of the library's on staging that a higher layer has laid out.

use std::sync::Arc;

use mpi::{Handler, Request, Result};

use super::catch_up::lock;
pub use super::slot::StagedCall;
use super::slot::{Id, Naming, Owner, State, Work};
use super::state::{Engine, Locked};
use super::{progress, start};
use crate::route::{Buffer, Copies, Direction, copy_now};

/// Packs for all these calls in one launch.
pub fn pack<'a>(calls: impl Iterator<Item = &'a dyn StagedCall> + Clone) -> Result<()> {
    let mut copies = Copies::new();
    calls.clone().for_each(|call| call.to_pack(&mut copies));
    copy_now(Direction::Pack, &copies).map(|()| calls.for_each(StagedCall::after_packing))
}

pub fn unpack(call: &dyn StagedCall) -> Result<()> {
    let mut copies = Copies::new();
    call.to_unpack(&mut copies);
    copy_now(Direction::Unpack, &copies)
}

/// Makes a blocking call.
pub fn around(staged: &dyn StagedCall, call: impl FnOnce() -> Result<()>) -> Result<()> {
    pack([staged].into_iter())?;
    call()?;
    unpack(staged)
}

/// Makes a nonblocking call, and returns the request for the application to hold.
pub fn start(
    staged: Arc<dyn StagedCall>,
    handler: Handler,
    call: impl FnOnce() -> Result<Request>,
) -> Result<Request> {
    pack([&*staged].into_iter())?;
    let mut engine = lock();
    let id = engine.begin_new(Work::Staged(staged), handler);
    start::named(&mut engine, id, |engine: &mut Locked| {
        let inner = engine.unlocked(call)?;
        posted(engine, id, inner);
        engine.markers.record();
        Ok(())
    })
}

/// Called once the library has started the call. A marker has yet to be recorded.
pub(super) fn posted(engine: &mut Engine, id: Id, inner: Request) {
    let (slot, markers) = (&mut engine.table[id], &mut engine.markers);
    let Work::Staged(call) = &slot.work else { return };
    let marker = call.written().into_iter().flat_map(Buffer::gpus).fold(0, |_, gpu| markers.promise(gpu));
    (slot.inner, slot.state, slot.marker) = (Some(inner), State::Posted, marker);
}

/// Ties staging to a persistent request of the library's, until that is freed.
pub fn keep(staged: Arc<dyn StagedCall>, handler: Handler, request: Request) -> Request {
    make_persistent(&mut lock(), Work::Staged(staged), handler, Some(request));
    request
}

/// With no `handle`, it is a part of another.
pub(super) fn make_persistent(
    engine: &mut Engine,
    work: Work,
    handler: Handler,
    handle: Option<Request>,
) -> Id {
    let id = engine.table.insert(Owner::Application, work);
    engine.table[id].handler = Some(handler);
    handle.inspect(|handle| engine.table.name(id, *handle, Naming::Persistent));
    engine.track();
    id
}

pub(super) fn is_unpacking(request: Request) -> bool {
    let mut engine = lock();
    progress::advance_gpu(&mut engine);
    engine.table.find(request, Id::default()).is_some_and(|id| engine.table[id].state == State::Copying)
}
