//! Turns the arguments of a send or receive into a plan, or finds that the library can have it as it is.

use std::sync::Arc;

use cuda::Gpu;
use formats::report;
use layout::{Bytes, Layout};
use mpi::datatype::OwnedType;
use mpi::message::{Envelope, Mode};
use mpi::{Call, Comm, Data, PMPI, Rank, Result};

use super::channel::{self, Channel};
use crate::datatype::{self, LazyType};
use crate::route::{Buffer, Constraints, Survey, policy};
use crate::topology::Communicator;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Send(Mode),
    Receive,
}

impl Role {
    #[inline]
    pub fn nonblocking_call(self) -> Call {
        match self {
            Self::Send(Mode::Standard) => PMPI.Isend.call(),
            Self::Send(Mode::Buffered) => PMPI.Ibsend.call(),
            Self::Send(Mode::Synchronous) => PMPI.Issend.call(),
            Self::Send(Mode::Ready) => PMPI.Irsend.call(),
            Self::Receive => PMPI.Irecv.call(),
        }
    }
}

/// The routes that a call leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routes {
    All,
    /// For a message that a probe has found to be no ticket.
    Ordinary,
    /// A receive must still expect a ticket.
    ThroughHost,
}

/// The arguments of one send or receive.
#[derive(Clone, Copy)]
pub struct Operation {
    pub role: Role,
    pub routes: Routes,
    pub data: Data,
    pub envelope: Envelope,
}

impl Operation {
    #[inline]
    pub fn new(role: Role, data: Data, envelope: Envelope) -> Self {
        Self { role, routes: Routes::All, data, envelope }
    }

    pub fn is_plainly_on_host(&self) -> Result<bool> {
        Ok(self.envelope.is_void() || Survey::default().is_plainly_the_librarys(self.data)?)
    }

    /// `None` unless it is in device memory, or the CPU engine packs it. Staging costs least in a `blocking` call.
    #[inline]
    pub fn buffer(&self, blocking: bool) -> Result<Option<Buffer>> {
        let mut survey = if blocking { Survey::of_blocking_call() } else { Survey::default() };
        if self.envelope.is_void() || survey.is_plainly_the_librarys(self.data)? || survey.declines(self.data)
        {
            return Ok(None);
        }
        survey.for_message(self.data, self.envelope.comm)
    }

    /// For one in host memory that the library gets as it is: its channel, if the direct route must know of it. That is
    /// so for a receive that a ticket could match, and for an empty send.
    #[inline]
    pub fn host_channel(&self) -> Result<Option<Channel>> {
        match self.role {
            _ if node::get().is_none() || self.routes == Routes::Ordinary => Ok(None),
            Role::Receive if self.data.count >= 0 => Channel::from(self.envelope),
            Role::Send(_) if channel::is_empty(self.data) => Channel::to(self.envelope),
            _ => Ok(None),
        }
    }
}

/// All about a send or receive that is the same each time it is made. Its tag may differ.
#[derive(Clone)]
pub struct Plan {
    pub role: Role,
    pub peer: Rank,
    pub comm: Comm,
    pub bytes: Bytes,
    /// The GPU that holds all of the buffer.
    pub gpu: Option<Arc<Gpu>>,
    /// Set if it may go by the direct route, or if it has to be told from a message that does.
    pub channel: Option<Channel>,
    pub constraints: Constraints,
    pub buffer: Buffer,
    /// Host memory that the library is given as it is. `buffer` is then empty, unless a ticket comes.
    pub as_it_is: Option<AsItIs>,
}

#[derive(Clone)]
pub struct AsItIs {
    pub data: Data,
    /// For a receive with a derived type, which the application may free before a ticket comes.
    datatype: Option<Arc<LazyType>>,
    _own: Option<Arc<OwnedType>>,
}

impl Plan {
    /// `None` if the operation has no [`Operation::buffer`].
    #[inline]
    pub fn resolve(operation: &Operation, blocking: bool) -> Result<Option<Self>> {
        operation.buffer(blocking)?.map(|buffer| Self::new(operation, buffer)).transpose()
    }

    pub fn new(&Operation { role, routes, envelope, .. }: &Operation, buffer: Buffer) -> Result<Self> {
        report::note_handled();
        let channel = match (role, routes) {
            (Role::Receive, Routes::All | Routes::ThroughHost) => Channel::from(envelope)?,
            // A buffered send has to outlive its buffer, and so does the library's account of its space.
            (Role::Send(mode), Routes::All) if mode != Mode::Buffered => Channel::to(envelope)?,
            _ => None,
        };
        // The library copies a buffered send with the CPU.
        let device_allowed = policy::cuda_aware()
            && buffer.gpu().is_some()
            && role != Role::Send(Mode::Buffered)
            && routes != Routes::ThroughHost;
        let expects_ticket = role == Role::Receive && channel.as_ref().is_some_and(Channel::is_on_node);
        let on_node =
            device_allowed && (expects_ticket || Communicator::of(envelope.comm)?.is_on_node(envelope.peer));
        // Receiving in place would wait for the default stream now, most likely for nothing.
        let constraints = Constraints { device_allowed, in_place_allowed: !expects_ticket, on_node };
        let (Envelope { peer, comm, .. }, bytes, gpu) = (envelope, buffer.size(), sole_gpu(&buffer));
        Ok(Self { role, peer, comm, bytes, gpu, channel, constraints, buffer, as_it_is: None })
    }

    #[inline]
    pub fn as_it_is(&Operation { role, data, envelope, .. }: &Operation, channel: Option<Channel>) -> Self {
        let derived =
            role == Role::Receive && channel.is_some() && !datatype::is_known_contiguous(data.datatype);
        Self {
            role,
            peer: envelope.peer,
            comm: envelope.comm,
            bytes: 0,
            gpu: None,
            channel,
            constraints: Constraints::default(),
            buffer: Buffer::on_host(mpi::Address::NULL, Layout::block(0)),
            as_it_is: Some(AsItIs {
                data,
                datatype: derived.then(|| LazyType::new(data.datatype)),
                _own: None,
            }),
        }
    }

    /// For host memory whose datatype is our own.
    pub fn keeping(mut self, own: Option<OwnedType>) -> Self {
        self.as_it_is.iter_mut().zip(own).for_each(|(host, own)| host._own = Some(Arc::new(own)));
        self
    }

    pub fn set_buffer(&mut self, buffer: Buffer) {
        (self.bytes, self.gpu, self.buffer) = (buffer.size(), sole_gpu(&buffer), buffer);
    }
}

fn sole_gpu(buffer: &Buffer) -> Option<Arc<Gpu>> {
    buffer.gpu().filter(|gpu| buffer.is_all_on(Some(gpu))).cloned()
}

impl AsItIs {
    /// Where a ticket's bytes go. A type that we can't make sense of has no room for them.
    pub fn buffer(&self) -> Buffer {
        let Data { address, count, datatype } = self.data;
        let datatype = self.datatype.clone().unwrap_or_else(|| LazyType::new(datatype));
        let layout = datatype.decoded().and_then(|element| element.repeated(count as u64));
        Buffer::on_host(address, layout.unwrap_or(Layout::block(0)))
    }
}
