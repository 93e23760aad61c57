//! Collective calls on device memory.
//!
//! In the *general form*, which each rank may choose alone, we pack, make the same call on staging, and
//! unpack. In the *pairwise form*, which ranks choose from what they all know, each pair is a message of ours.

mod blocks;
mod pairwise;
pub mod private;
mod reduction;
mod stage;
pub mod window;

use std::sync::Arc;

use crate::datatype;
use crate::p2p::staged;
use crate::route::{Survey, policy};
use crate::topology::Communicator;
use mpi::collective::{Arguments, Form, Pattern, Shape, Side};
use mpi::{Call, Data, Error, Rank, Result, abi, quirks};
use stage::{Share, Stage};

pub fn run(call: &Call, arguments: &Arguments) -> Result<()> {
    let (signature, request) = (arguments.signature, arguments.request());
    let forward = || arguments.forward();
    // Where the library lacks a large-count call, its arguments must be narrowed even for host memory.
    let narrowing = signature.large && !call.takes_large_counts();
    let wanted = narrowing || pairwise::is_possible(signature) || !is_plainly_on_host(arguments)?;
    if !wanted || arguments.comm.is_null() || (signature.form != Form::Blocking && request.is_null()) {
        return forward();
    }
    let comm = communicator(arguments)?;
    let Some(share) = share(arguments, &comm) else { return forward() };
    let arguments = &arguments.measured()?;
    if let Some(result) = pairwise::run(arguments, &comm, share) {
        return result;
    }
    if !narrowing && !Survey::is_needed() && has_only_predefined_types(arguments, share) {
        return forward();
    }
    let mut stage = Stage::new(arguments);
    if signature.pattern.reduces() {
        reduction::stage(&mut stage, arguments, &comm, share)?;
    } else {
        blocks::stage(&mut stage, arguments, &comm, share)?;
    }
    let Some((rewritten, buffers)) = stage.finish() else { return forward() };
    let start = || rewritten.start();
    let handler = arguments.comm.into();
    match signature.form {
        Form::Nonblocking => request.store(staged::start(Arc::new(buffers), handler, start)?),
        Form::Persistent => {
            if quirks::copies_own_block_at_init() {
                staged::pack([&buffers as _].into_iter())?;
            }
            request.store(staged::keep(Arc::new(buffers), handler, start()?))
        }
        Form::Blocking => staged::around(&buffers, || rewritten.run())?,
    }
    Ok(())
}

#[inline]
fn communicator(arguments: &Arguments) -> Result<Arc<Communicator>> {
    match arguments.signature.pattern {
        Pattern::ReduceLocal => Ok(Communicator::alone()),
        _ => Communicator::of(arguments.comm),
    }
}

/// A call as the report sees it.
#[derive(Default)]
pub struct Contents {
    pub buffers: Vec<Data>,
    /// What it sends to whom, where that doesn't depend on the library's algorithm.
    pub pairs: Vec<(Rank, Data)>,
}

pub fn contents(arguments: &Arguments) -> Result<Contents> {
    if arguments.comm.is_null() {
        return Ok(Default::default());
    }
    let arguments = &arguments.measured()?;
    let (Arguments { send, receive, signature, .. }, comm) = (arguments, communicator(arguments)?);
    let Some(share) = share(arguments, &comm) else { return Ok(Default::default()) };
    let blocks =
        |side, count| Ok::<Vec<_>, Error>(blocks::data_blocks(side, count)?.into_iter().flatten().collect());
    let (sent, received) = (blocks(send, share.sent)?, blocks(receive, share.received)?);
    let outgoing = if send.is_in_place() { &received } else { &sent }.iter().copied();
    let pairs = match (signature.pattern, comm.neighbours()) {
        (Pattern::Alltoall, _) => (0..).map(Rank).zip(outgoing).filter(|(_, data)| data.count > 0).collect(),
        (Pattern::NeighborAllgather | Pattern::NeighborAlltoall, Some(with)) => {
            with.destinations.iter().copied().zip(outgoing.cycle()).collect()
        }
        _ => Vec::new(),
    };
    let mut buffers = [sent, received].concat();
    buffers.dedup_by_key(|data| (data.count, data.datatype));
    Ok(Contents { buffers, pairs })
}

/// Tells most calls in host memory from their two addresses.
#[inline]
fn is_plainly_on_host(Arguments { send, receive, signature, .. }: &Arguments) -> Result<bool> {
    let mut survey = Survey::default();
    let mut on_host = |side: &Side| -> Result<bool> {
        let one_type = side.shape == Shape::Even || (side.shape == Shape::V && !Survey::is_needed());
        Ok(side.is_in_place() || (one_type && survey.is_plainly_the_librarys(side.elements(1))?))
    };
    Ok((!Survey::is_needed() && (signature.pattern.reduces() || !policy::takes_host_messages()))
        || (on_host(send)? && on_host(receive)?))
}

#[inline]
fn has_only_predefined_types(Arguments { send, receive, .. }: &Arguments, share: Share) -> bool {
    let plain = |side: &Side, block| {
        side.counts.get(block) == 0 || datatype::is_known_contiguous(side.datatype(block))
    };
    send.shape == Shape::W
        && (0..share.sent).all(|block| plain(send, block))
        && (0..share.received).all(|block| plain(receive, block))
}

/// `None` for a call that the library will refuse.
fn share(arguments: &Arguments, comm: &Communicator) -> Option<Share> {
    let (abi, root) = (abi(), arguments.root);
    let is_root = root == Some(if comm.inter { Rank(abi.root) } else { comm.rank });
    let (at_root, at_leaf) =
        (usize::from(is_root), usize::from(!comm.inter || root.is_some_and(|root| root.0 >= 0)));
    let (sent, received) = match arguments.signature.pattern {
        Pattern::Bcast => (at_root, at_leaf * (1 - at_root)),
        Pattern::Gather => (at_leaf, at_root * comm.peers),
        Pattern::Scatter => (at_root * comm.peers, at_leaf),
        Pattern::Allgather => (1, comm.peers),
        Pattern::Alltoall => (comm.peers, comm.peers),
        Pattern::NeighborAllgather => {
            comm.neighbours().map(|with| (with.destinations.len().min(1), with.sources.len()))?
        }
        Pattern::NeighborAlltoall => {
            comm.neighbours().map(|with| (with.destinations.len(), with.sources.len()))?
        }
        Pattern::Reduce => (at_leaf, at_root),
        Pattern::Allreduce | Pattern::Exscan | Pattern::ReduceScatter | Pattern::ReduceLocal => (1, 1),
    };
    let significant = |side: &Side, blocks: usize| if side.is_in_place() { 0 } else { blocks };
    let share = Share {
        sent: significant(&arguments.send, sent),
        received: significant(&arguments.receive, received),
    };
    let broken = (share.sent > 0 && arguments.send.has_null_array())
        || (share.received > 0 && arguments.receive.has_null_array());
    (!broken).then_some(share)
}
