//! Sends and receives that are known in advance, start in one launch and complete as one request: the pairs of a
//! collective, and the halves of `MPI_Sendrecv`.

use std::any::Any;
use std::sync::Arc;

use mpi::{Comm, Error, Request, Result, Statuses};

use super::catch_up::lock;
use super::plan::{Operation, Plan};
use super::slot::{Id, Join, State, Work};
use super::state::{self, Locked, REPLAYING};
use super::{persistent, replay, replay_wait, staged, start, wait};

/// Begins a part, which is ours whatever memory it is in.
pub(super) fn begin_part(operation: &Operation, blocking: bool) -> Result<Id> {
    start::acquire(operation, blocking)?.map(|(_, id, _)| id).map_or_else(|| begin_on_host(operation), Ok)
}

pub(super) fn begin_on_host(operation: &Operation) -> Result<Id> {
    let plan = Plan::as_it_is(operation, operation.host_channel()?);
    Ok(start::begin(&mut lock(), operation, plan))
}

/// Starts the parts after the `replayed` ones, which have begun, unless `begun` is an error. Returns their join.
pub(super) fn start_parts(
    (parts, replayed): (Vec<Id>, usize),
    begun: Result<()>,
    comm: Comm,
    (private, blocks): (bool, bool),
) -> Result<(Locked, Id)> {
    let mut engine = lock();
    parts.iter().for_each(|part| engine.table[*part].internal = private || blocks);
    let started = begun
        .and_then(|()| start::prepare_all(&mut engine, &parts[replayed..]))
        .and_then(|()| parts[replayed..].iter().try_for_each(|part| start::post_own(&mut engine, *part)));
    engine.markers.record();
    started.inspect_err(|_| wait::give_up(&mut engine, &parts))?;
    let id = engine.begin_new(Work::Join(Join { parts, done: 0, private, _keeps: None }), comm.into());
    engine.table[id].state = State::Posted;
    Ok((engine, id))
}

/// Returns the request for the application to hold.
pub(super) fn name((mut engine, id): (Locked, Id)) -> Result<Request> {
    state::always_name(&mut engine, id).inspect_err(|_| _ = wait::finish(&mut engine, id))
}

/// The members travel on a private communicator whose errors are returned, and those are raised on `comm`.
fn start_members(members: &[Operation], mut parts: Vec<Id>, comm: Comm) -> Result<(Locked, Id)> {
    let replayed = parts.len();
    let begun =
        members[replayed..].iter().try_for_each(|member| begin_part(member, false).map(|id| parts.push(id)));
    start_parts((parts, replayed), begun, comm, (true, false)).map_err(Error::unraised)
}

fn replay(members: &[Operation]) -> Vec<Id> {
    if REPLAYING.get() { replay::members(members) } else { Vec::new() }
}

pub fn run(members: &[Operation], comm: Comm) -> Result<()> {
    let replayed = replay(members);
    if replayed.len() == members.len() && replay_wait::complete_members(&replayed) {
        return Ok(());
    }
    start_members(members, replayed, comm)
        .and_then(|(engine, id)| wait::until_done(engine, id, Statuses::ignored()))
}

pub fn start(members: &[Operation], comm: Comm) -> Result<Request> {
    start_members(members, replay(members), comm).and_then(name)
}

/// Makes `handle`, a persistent request that is never started, stand for the group. `owner` is kept until it is freed.
pub fn init(
    members: &[Operation],
    comm: Comm,
    handle: Request,
    owner: Arc<dyn Any + Send + Sync>,
) -> Result<()> {
    let plan = |member: &Operation| match Plan::resolve(member, false)? {
        Some(plan) => Ok(plan),
        None => persistent::lasting_as_it_is(member, member.host_channel()?),
    };
    let plans = members.iter().map(plan).collect::<Result<Vec<_>>>().map_err(Error::unraised)?;
    let mut engine = lock();
    let parts = members
        .iter()
        .zip(plans)
        .map(|(member, plan)| persistent::make(&mut engine, member, plan, None))
        .collect();
    let join = Join { parts, done: 0, private: true, _keeps: Some(owner) };
    staged::make_persistent(&mut engine, Work::Join(join), comm.into(), Some(handle));
    Ok(())
}
