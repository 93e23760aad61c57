//! One send or receive that is ours to handle, from finding that out to posting it.

use std::sync::Arc;

use super::operation::{Arrival, Load, Operation};
use super::ticket::{self, Channel, Offered};
use super::{progress, recent, table};
use crate::route::direct::{self, Outgoing};
use crate::route::{Buffer, Direction, Leg, Parcel, Survey, Trip, carry, policy};
use crate::topology::Communicator;
use formats::report;
use layout::{Bytes, Layout};
use mpi::message::{self as library, Envelope, Mode, Target};
use mpi::{Call, Comm, Data, PMPI, Request, Result, Status, Statuses, abi};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Send(Mode),
    Receive,
}

impl Role {
    pub fn nonblocking_call(self) -> Call {
        match self {
            Self::Send(Mode::Standard) => PMPI.Isend.call(),
            Self::Send(Mode::Buffered) => PMPI.Ibsend.call(),
            Self::Send(Mode::Synchronous) => PMPI.Issend.call(),
            Self::Send(Mode::Ready) => PMPI.Irsend.call(),
            Self::Receive => PMPI.Irecv.call(),
        }
    }

    /// For a receive or a standard send.
    pub fn persistent_call(self) -> Call {
        if self == Self::Receive { PMPI.Recv_init.call() } else { PMPI.Send_init.call() }
    }
}

#[derive(Clone)]
pub struct Message {
    pub role: Role,
    pub buffer: Arc<Buffer>,
    pub trip: Trip,
    /// Set if it may go by the direct route, or if it has to be told from one that does.
    pub channel: Option<Channel>,
    /// Host memory that the library is given as it is.
    pub as_it_is: Option<Data>,
}

/// A message with its staging, or with its entry for the direct route.
pub struct Prepared {
    pub role: Role,
    channel: Option<Channel>,
    way: Way,
}

enum Way {
    Ordinary(Parcel),
    Direct(Arc<Outgoing>, Trip),
}

impl Message {
    /// A message that only the ordinary routes may take, through the host.
    pub fn through_host(role: Role, buffer: impl Into<Arc<Buffer>>) -> Self {
        Self { role, buffer: buffer.into(), trip: Trip::default(), channel: None, as_it_is: None }
    }

    /// `None` unless it is in device memory, or the CPU engine packs it.
    #[inline]
    pub fn on_device(role: Role, data: Data, envelope: Envelope) -> Result<Option<Self>> {
        let mut survey = Survey::of_blocking_call();
        if survey.is_plainly_the_librarys(data)? || survey.declines(data) {
            return Ok(None);
        }
        Self::survey(survey, role, data, envelope)
    }

    #[inline(never)]
    fn survey(mut survey: Survey, role: Role, data: Data, envelope: Envelope) -> Result<Option<Self>> {
        let buffer = if envelope.is_void() { None } else { survey.for_message(data, envelope.comm)? };
        buffer.map(|buffer| Self::new(role, buffer, envelope)).transpose()
    }

    fn new(role: Role, buffer: Buffer, envelope: Envelope) -> Result<Self> {
        direct::note_use(&buffer);
        let channel = if role == Role::Receive { Channel::from(envelope) } else { Channel::to(envelope) }?;
        // The library copies a buffered send with the CPU.
        let device_allowed =
            policy::cuda_aware() && buffer.gpu().is_some() && role != Role::Send(Mode::Buffered);
        let expects_ticket = role == Role::Receive && channel.as_ref().is_some_and(Channel::is_on_node);
        let on_node =
            device_allowed && (expects_ticket || Communicator::of(envelope.comm)?.is_on_node(envelope.peer));
        // Receiving in place would wait for the default stream now, most likely for nothing.
        let trip = Trip { device_allowed, in_place_allowed: !expects_ticket, on_node };
        Ok(Self { role, buffer: Arc::new(buffer), trip, channel, as_it_is: None })
    }

    /// As [`Self::on_device`], but also the host messages that the direct route must know of: receives that
    /// a ticket could match, and empty sends.
    #[inline]
    pub fn find(role: Role, data: Data, envelope: Envelope) -> Result<Option<Self>> {
        let may_concern_us = node::get().is_some() && (role == Role::Receive || data.count == 0);
        if !may_concern_us
            && (Survey::default().is_plainly_the_librarys(data)? || Survey::default().declines(data))
            && !(node::get().is_some() && ticket::is_empty(data))
        {
            return Ok(None);
        }
        let found = recent::or_find((role, data, envelope), || Self::find_anew(role, data, envelope));
        if matches!(found, Ok(Some(Self { as_it_is: None, .. }))) {
            report::note_handled();
        }
        found
    }

    fn find_anew(role: Role, data: Data, envelope: Envelope) -> Result<Option<Self>> {
        if let Some(message) = Self::survey(Survey::default(), role, data, envelope)? {
            return Ok(Some(message));
        }
        let channel = match role {
            Role::Receive if data.count >= 0 => Channel::from(envelope)?,
            Role::Send(_) if node::get().is_some() && ticket::is_empty(data) => Channel::to(envelope)?,
            _ => None,
        };
        channel.map(|channel| Self::on_host(role, data, envelope.comm, Some(channel))).transpose()
    }

    pub fn on_host(role: Role, data: Data, comm: Comm, channel: Option<Channel>) -> Result<Self> {
        let buffer = Buffer::anywhere(data, comm)?.unwrap_or_else(|| Buffer::on_host(0, Layout::block(0)));
        Ok(Self { channel, as_it_is: Some(data), ..Self::through_host(role, buffer) })
    }

    /// A copy for another use, by which time other memory may be at its address.
    pub fn afresh(&self) -> Result<Self> {
        if self.as_it_is.is_some() || (self.buffer.is_quick_to_check() && self.buffer.is_as_it_was()) {
            return Ok(self.clone());
        }
        Ok(Self {
            buffer: Arc::new(Buffer::new(self.buffer.address, self.buffer.layout.clone())?),
            ..self.clone()
        })
    }

    /// Keeps it off the device and direct routes. A receive must still expect a ticket.
    pub fn kept_to_host(self) -> Self {
        let keeps_channel = self.role == Role::Receive || self.as_it_is.is_some();
        Self { trip: Trip::default(), channel: self.channel.filter(|_| keeps_channel), ..self }
    }

    /// The direct route, if it is open to this send.
    #[inline]
    pub fn offer(self) -> std::result::Result<Prepared, Self> {
        let (Role::Send(mode), Some(channel)) = (self.role, &self.channel) else { return Err(self) };
        let Some(outgoing) = channel.offer(&self.buffer, mode) else { return Err(self) };
        Ok(Prepared { role: self.role, channel: self.channel, way: Way::Direct(outgoing, self.trip) })
    }

    pub fn stage(self) -> Result<Prepared> {
        self.offer().or_else(Self::stage_ordinary)
    }

    #[inline]
    pub fn stage_ordinary(self) -> Result<Prepared> {
        let Self { role, buffer, trip, channel, as_it_is } = self;
        let parcel = match as_it_is {
            Some(data) => Parcel::as_it_is(buffer, data),
            None => Parcel::new(buffer, trip)?,
        };
        match (role, &channel) {
            // The library completes one that it has in place. Any other is counted when it arrives.
            (Role::Receive, None) if parcel.is_in_place() => parcel.count(|| Bytes::MAX),
            (Role::Receive, _) => {}
            (Role::Send(_), Some(channel)) if as_it_is.is_some() => channel.count_empty(),
            _ => parcel.count(|| Bytes::MAX),
        }
        Ok(Prepared { role, channel, way: Way::Ordinary(parcel) })
    }
}

impl Prepared {
    /// What has to be packed before it is posted.
    #[inline]
    pub fn outbound(&self) -> Option<Leg<'_>> {
        match (&self.way, self.role) {
            (Way::Direct(..), _) => None,
            (Way::Ordinary(parcel), Role::Send(_)) => parcel.before_send(),
            (Way::Ordinary(parcel), Role::Receive) => parcel.before_receive(),
        }
    }

    /// Packs it in a launch of its own.
    #[inline]
    pub fn packed(self) -> Result<Self> {
        self.outbound().map_or(Ok(()), |leg| carry(Direction::Pack, &[leg]))?;
        Ok(self)
    }

    /// What the library is given.
    #[inline]
    pub fn wire(&self) -> Data {
        match &self.way {
            Way::Ordinary(parcel) => parcel.wire(),
            Way::Direct(..) => Data::bytes(0, 0),
        }
    }

    /// Whether a blocking call of the library's can't see it through.
    #[inline]
    pub fn is_polled(&self) -> bool {
        matches!(self.way, Way::Direct(..)) || (self.role == Role::Receive && self.channel.is_some())
    }

    /// Makes the staging of a send that of a receive.
    pub fn turned_round(self) -> Self {
        Self { role: Role::Receive, ..self }
    }

    /// `call` is the nonblocking one for its role.
    #[inline]
    pub fn post(self, call: &Call, target: Target) -> Result<Box<Operation>> {
        let (wire, null) = (self.wire(), abi().request_null);
        let start = || library::start(call, wire, target);
        Ok(match (self.way, self.role, self.channel, target) {
            (Way::Ordinary(parcel), Role::Receive, Some(channel), _) => {
                Operation::new(null, Load::Expected(parcel, Arrival::Awaited(channel.post_receive(start)?)))
            }
            (Way::Ordinary(parcel), Role::Receive, ..) => Operation::new(start()?, Load::Received(parcel)),
            (Way::Ordinary(parcel), ..) => Operation::new(start()?, Load::Sent(parcel)),
            (Way::Direct(outgoing, trip), role, Some(channel), Target::Envelope(envelope)) => {
                match channel.post_ticket(&outgoing, call, envelope)? {
                    Some(inner) => Operation::new(inner, Load::Offered(Offered::new(outgoing))),
                    None => {
                        let message =
                            Message { trip, ..Message::through_host(role, outgoing.buffer().clone()) };
                        message.stage_ordinary()?.packed()?.post(call, target)?
                    }
                }
            }
            (Way::Direct(..), ..) => unreachable!("only a send with a channel is offered"),
        })
    }

    /// Posts it, and returns the request for the application to hold.
    #[inline]
    pub fn start(self, call: &Call, target: Target, comm: Comm) -> Result<Request> {
        if !self.is_polled() && matches!(&self.way, Way::Ordinary(parcel) if parcel.is_in_place()) {
            return library::start(call, self.wire(), target);
        }
        table::track_operation(comm.into(), || self.post(call, target))
    }

    /// Runs a blocking call that receives into [`Self::wire`], and unpacks what that got.
    pub fn receive(self, status: Statuses, receive: impl FnOnce(&mut Status) -> Result<()>) -> Result<()> {
        let Way::Ordinary(parcel) = self.way else { unreachable!("only a send is offered") };
        let mut operation = Operation::new(abi().request_null, Load::Received(parcel));
        operation.outcome.error = receive(&mut operation.outcome.status).err();
        progress::deliver([&mut *operation], Some(0));
        status.set(0, operation.outcome.status);
        operation.outcome.error.map_or(Ok(()), Err)
    }
}
