//! Which sends and receives may involve tickets: the empty messages by which the library matches those that go by
//! the direct route.

use std::ffi::c_int;
use std::sync::Arc;

use mpi::message::Envelope;
use mpi::{Comm, Data, Result, Status, abi};
use node::inbox::{ANY, Empty};
use node::{Invitation, Key, Mailbox, Place, Segment};

use crate::datatype;
use crate::topology::Communicator;

/// The way between two ranks of this node, on a communicator that has tickets.
#[derive(Clone)]
pub struct Channel {
    pub comm: Arc<Communicator>,
    identity: u64,
    /// The sender's rank, or [`ANY`].
    source: c_int,
    /// `None` for `MPI_ANY_SOURCE`.
    pub peer: Option<Place>,
}

impl Channel {
    #[inline]
    fn new(envelope: Envelope, sends: bool) -> Result<Option<Self>> {
        if node::get().is_none() || envelope.comm.is_null() {
            return Ok(None);
        }
        let comm = Communicator::of(envelope.comm)?;
        let peer = comm.place_on_node(envelope.peer);
        let source = match peer {
            Some(_) if sends => comm.rank.0,
            Some(_) => envelope.peer.0,
            None if !sends && envelope.peer.0 == abi().any_source => ANY,
            None => return Ok(None),
        };
        Ok(comm.identity.map(|identity| Self { identity: identity.0, comm, source, peer }))
    }

    #[inline]
    pub fn to(envelope: Envelope) -> Result<Option<Self>> {
        Self::new(envelope, true)
    }

    #[inline]
    pub fn from(envelope: Envelope) -> Result<Option<Self>> {
        Self::new(envelope, false)
    }

    /// The library refuses any negative tag but a receive's wildcard.
    #[inline]
    pub fn key(&self, tag: c_int) -> Key {
        Key { comm: self.identity, source: self.source, tag: if tag < 0 { ANY } else { tag } }
    }

    pub fn is_on_node(&self) -> bool {
        self.peer.is_some() || self.comm.is_on_one_node()
    }

    /// Called before the application sends an empty message, while no ticket is being posted.
    pub fn count_empty(&self, tag: c_int) {
        self.peer.filter(|_| tag >= 0).inspect(|peer| node::mailbox().count_empty(*peer, self.key(tag)));
    }

    /// The message of this status, if it is an empty one from this node.
    #[inline]
    pub fn empty(&self, status: &Status) -> Option<Empty> {
        let (source, tag) = status.is_of_no_bytes().then(|| (status.source(), status.tag()))?;
        let sender = self.peer.or_else(|| self.comm.place_on_node(source))?;
        Some(Empty { key: Key { comm: self.identity, source: source.0, tag }, sender })
    }
}

#[inline]
pub fn is_empty(data: Data) -> bool {
    let has_bytes = || {
        datatype::is_known_contiguous(data.datatype)
            || data.datatype.is_null()
            || data.datatype.size().is_ok_and(|size| size > 0)
    };
    data.count == 0 || (data.count > 0 && !has_bytes())
}

/// Makes the node's mailbox, if every rank of the node can use one. Collective over `node_comm`.
pub fn open(node_comm: Comm, wanted: bool) -> Result<()> {
    let (ranks, place) = (node_comm.size()?, node_comm.rank()?.0 as usize);
    let created = (wanted && place == 0).then(|| Segment::create(Mailbox::bytes(ranks)?));
    let own = created.as_ref().and_then(|created| Some(created.as_ref().ok()?.1));
    let invitation = node_comm.broadcast(own.unwrap_or(Invitation::default()))?;
    let segment = match created {
        Some(created) => Some(created.map(|(segment, _)| segment)),
        None => wanted.then(|| Segment::open(invitation, Mailbox::bytes(ranks)?)),
    };
    let segment =
        segment.and_then(|segment| segment.inspect_err(|cause| log::debug!("no direct route: {cause}")).ok());
    if let Some(segment) = node_comm.all(segment.is_some())?.then_some(segment).flatten() {
        node::install(Mailbox::new(segment, ranks, place));
    }
    Ok(())
}
