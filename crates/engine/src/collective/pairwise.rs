//! The pairwise form: each pair of a neighbour or all-to-all call is a send and a receive of ours.
//!
//! All ranks must make the same choice, so it depends on nothing that only one of them knows, such as what
//! memory its buffers are in.

use super::blocks::data_blocks;
use super::private::Private;
use super::stage::Share;
use crate::p2p::{Operation, Role, Routes, group};
use crate::topology::{self, Communicator};
use formats::config::Alltoallv;
use mpi::collective::{Arguments, Form, Pattern, Shape, Signature};
use mpi::message::{Envelope, Mode};
use mpi::{Data, PMPI, Rank, Result, abi};

/// Beyond this many ranks on several nodes, the library's own algorithms are likely to be better.
const MOST_RANKS: usize = 64;
/// Below this, the library's `Alltoall` combines messages.
const SMALL_PAIR: i64 = 8 << 10;

/// Whether a call of this kind may be pairwise, in which case no rank may pass it by.
#[inline]
pub fn is_possible(signature: Signature) -> bool {
    matches!(signature.pattern, Pattern::Alltoall | Pattern::NeighborAllgather | Pattern::NeighborAlltoall)
        && topology::world().is_some_and(|world| world.all_active)
}

fn method(signature: Signature) -> Alltoallv {
    let knobs =
        topology::world().filter(|_| signature.pattern == Pattern::Alltoall && signature.shape == Shape::V);
    knobs.map_or(Alltoallv::Auto, |world| world.alltoallv)
}

fn is_chosen(arguments: &Arguments, comm: &Communicator) -> bool {
    let (signature, side) = (arguments.signature, &arguments.receive);
    if !is_possible(signature)
        || comm.identity.is_none()
        || arguments.send.is_in_place()
        || side.is_in_place()
    {
        return false;
    }
    match (signature.pattern, signature.shape, method(signature)) {
        (Pattern::Alltoall, Shape::Even, _) => {
            let size = Some(side.datatype(0))
                .filter(|datatype| !datatype.is_null())
                .and_then(|datatype| datatype.size().ok());
            size.is_some_and(|size| size.saturating_mul(side.counts.get(0)) >= SMALL_PAIR)
                && comm.is_on_one_node()
        }
        (Pattern::Alltoall, _, Alltoallv::Auto) => comm.size <= MOST_RANKS || comm.is_on_one_node(),
        (Pattern::Alltoall, _, method) => !matches!(method, Alltoallv::Library | Alltoallv::Staged),
        _ => comm.neighbours().is_some_and(|with| !with.ambiguous),
    }
}

/// `None` if the call is to take the general form.
#[inline]
pub fn run(arguments: &Arguments, comm: &Communicator, share: Share) -> Option<Result<()>> {
    is_chosen(arguments, comm).then(|| exchange(arguments, comm, share).transpose()).flatten()
}

fn exchange(arguments: &Arguments, comm: &Communicator, share: Share) -> Result<Option<()>> {
    let (Signature { pattern, shape, form, .. }, request) = (arguments.signature, arguments.request());
    if form == Form::Persistent && !PMPI.Barrier_init.exists() {
        return Ok(None);
    }
    let sent = data_blocks(&arguments.send, share.sent)?;
    let (Some(sent), Some(received)) = (sent, data_blocks(&arguments.receive, share.received)?) else {
        return Ok(None);
    };
    let private = match Private::find(comm.handle)? {
        Some(private) => private,
        // Making it blocks, which a nonblocking call may not.
        None if form == Form::Nonblocking => return Ok(None),
        None => Private::make(comm.handle)?,
    };
    // MPICH 4.0 fills the blocks of repeated edges in reverse, in this call alone.
    let disputed = private.repeats_edges && (pattern, shape) == (Pattern::NeighborAlltoall, Shape::Even);
    let Some(twin) = private.comm.filter(|_| !disputed) else { return Ok(None) };
    let tag = if form == Form::Persistent { private.next_persistent_tag() } else { 0 };
    let members =
        members(arguments.signature, comm, (sent, received), Envelope { peer: Rank(0), tag, comm: twin });
    let user = comm.handle;
    match form {
        Form::Blocking => group::run(&members, user)?,
        Form::Nonblocking => request.store(group::start(&members, user)?),
        Form::Persistent => {
            // Open MPI's Fortran bindings write into the request, so it has to be a collective's.
            let handle = user.barrier_init()?;
            group::init(&members, user, handle, private).inspect_err(|_| _ = handle.free())?;
            request.store(handle);
        }
    }
    Ok(Some(()))
}

/// The receives, then the sends.
fn members(
    signature: Signature,
    comm: &Communicator,
    (sent, received): (impl Iterator<Item = Data> + Clone, impl Iterator<Item = Data>),
    envelope: Envelope,
) -> Vec<Operation> {
    let method = method(signature);
    let member = |role: Role| {
        move |(peer, data): (Rank, Data)| {
            let through_host = method == Alltoallv::IsirStaged
                || (method == Alltoallv::IsirRemoteStaged && !comm.is_on_node(peer));
            let data = if data.count == 0 { Data::empty() } else { data };
            let routes = if through_host { Routes::ThroughHost } else { Routes::All };
            Operation { role, routes, data, envelope: Envelope { peer, ..envelope } }
        }
    };
    let (receive, send) = (member(Role::Receive), member(Role::Send(Mode::Standard)));
    if let Some(with) = comm.neighbours().filter(|_| signature.pattern != Pattern::Alltoall) {
        let receives = with.sources.iter().copied().zip(received).map(receive);
        let sends = with.destinations.iter().copied().zip(sent.cycle()).map(send);
        return receives.chain(sends).filter(|member| member.envelope.peer.0 != abi().proc_null).collect();
    }
    // Both ends of a pair know whether it has bytes. Each rank starts with its successor, to spread the load.
    let has_bytes =
        |(_, data): &(Rank, Data)| data.count > 0 && data.datatype.size().is_ok_and(|size| size > 0);
    let mut members: Vec<_> = (0..).map(Rank).zip(received).filter(has_bytes).map(receive).collect();
    let receives = members.len();
    members.extend((0..).map(Rank).zip(sent).filter(has_bytes).map(send));
    let sends = &mut members[receives..];
    sends.rotate_left(sends.partition_point(|member| member.envelope.peer <= comm.rank));
    if matches!(method, Alltoallv::RemoteFirst | Alltoallv::IsirRemoteStaged) {
        sends.sort_by_key(|member| comm.is_on_node(member.envelope.peer));
    }
    members
}
