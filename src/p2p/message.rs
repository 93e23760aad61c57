//! One send or receive, blocking or not (MPI 4.1, sections 3.2 to 3.7).

use super::operation::{Load, Operation};
use super::{burst, probe, progress, table};
use crate::mpi::message::{self as library, Envelope, Mode, Target};
use crate::mpi::{Call, Comm, Data, Out, Request, Result, Status, Statuses, abi, pmpi};
use crate::route::{Buffer, Direction, Leg, Parcel, Trip, carry, policy};
use crate::topology::Communicator;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Send(Mode),
    Receive,
}

impl Role {
    pub fn nonblocking_call(self) -> Call {
        match self {
            Self::Send(Mode::Standard) => pmpi!(Isend),
            Self::Send(Mode::Buffered) => pmpi!(Ibsend),
            Self::Send(Mode::Synchronous) => pmpi!(Issend),
            Self::Send(Mode::Ready) => pmpi!(Irsend),
            Self::Receive => pmpi!(Irecv),
        }
    }

    /// For a receive or a standard send.
    pub fn persistent_call(self) -> Call {
        if self == Self::Receive { pmpi!(Recv_init) } else { pmpi!(Send_init) }
    }
}

/// A send or receive that the library can't be given as it is.
#[derive(Clone)]
pub struct Message {
    pub role: Role,
    pub buffer: Buffer,
    pub trip: Trip,
}

/// A message with its staging.
pub struct Prepared {
    pub role: Role,
    parcel: Parcel,
}

impl Message {
    /// `None` if the library can have it.
    #[inline]
    pub fn find(role: Role, data: Data, target: Target) -> Result<Option<Self>> {
        let (comm, peer) = match target {
            Target::Envelope(envelope) if envelope.is_void() => return Ok(None),
            Target::Envelope(envelope) => (envelope.comm, envelope.peer),
            Target::Matched(message) => match probe::origin(message) {
                Some(origin) => origin,
                None => return Ok(None),
            },
        };
        let Some(buffer) = Buffer::on_device(data, comm)? else { return Ok(None) };
        // The library copies a buffered send with the CPU.
        let device_allowed = policy::cuda_aware() && role != Role::Send(Mode::Buffered);
        let on_node = device_allowed && Communicator::of(comm)?.is_on_node(peer);
        Ok(Some(Self { role, buffer, trip: Trip { device_allowed, in_place_allowed: true, on_node } }))
    }

    pub fn through_host(self) -> Self {
        Self { trip: Trip::default(), ..self }
    }

    pub fn stage(self) -> Result<Prepared> {
        Ok(Prepared { role: self.role, parcel: Parcel::new(self.buffer, self.trip)? })
    }

    /// Stages it, and packs it if it is a send.
    pub fn prepare(self) -> Result<Prepared> {
        let prepared = self.stage()?;
        carry(Direction::Pack, prepared.outbound().as_slice())?;
        Ok(prepared)
    }
}

impl Prepared {
    /// What has to be packed before it is posted.
    pub fn outbound(&self) -> Option<Leg<'_>> {
        match self.role {
            Role::Send(_) => Some(self.parcel.before_send()),
            Role::Receive => self.parcel.before_receive(),
        }
    }

    pub fn wire(&self) -> Data {
        self.parcel.wire()
    }

    /// Makes the staging of a send that of a receive.
    pub fn turned_round(self) -> Self {
        Self { role: Role::Receive, ..self }
    }

    fn into_operation(self, inner: Request) -> Box<Operation> {
        let load =
            if self.role == Role::Receive { Load::Received(self.parcel) } else { Load::Sent(self.parcel) };
        Operation::new(inner, load)
    }

    /// `call` is the nonblocking one for its role.
    pub fn post(self, call: &Call, target: Target) -> Result<Box<Operation>> {
        let inner = library::start(call, self.wire(), target)?;
        Ok(self.into_operation(inner))
    }

    /// Posts it, and returns the request for the application to hold.
    pub fn start(self, call: &Call, target: Target, comm: Comm) -> Result<Request> {
        if self.parcel.is_in_place() {
            return library::start(call, self.wire(), target);
        }
        table::track_operation(comm.into(), || self.post(call, target))
    }

    /// Runs a blocking call that receives into [`Self::wire`], and unpacks what that got.
    pub fn receive(self, status: Statuses, receive: impl FnOnce(&mut Status) -> Result<()>) -> Result<()> {
        let mut operation = self.into_operation(abi().request_null);
        operation.outcome.error = receive(&mut operation.outcome.status).err();
        progress::deliver([&mut *operation], 0);
        status.set(0, operation.outcome.status);
        operation.outcome.error.map_or(Ok(()), Err)
    }
}

#[inline]
pub fn send(call: &Call, mode: Mode, data: Data, envelope: Envelope) -> Result<()> {
    burst::close_before(envelope);
    let target = Target::Envelope(envelope);
    let prepared = Message::find(Role::Send(mode), data, target)?.map(Message::prepare).transpose()?;
    library::post(call, prepared.as_ref().map_or(data, Prepared::wire), target, 0)
}

#[inline]
pub fn receive(call: &Call, data: Data, target: Target, status: Statuses) -> Result<()> {
    let Some(message) = Message::find(Role::Receive, data, target)?.filter(|_| !status.is_invalid()) else {
        return library::post(call, data, target, status);
    };
    let prepared = message.prepare()?;
    let wire = prepared.wire();
    prepared.receive(status, |status| library::post(call, wire, target, status))
}

/// Any nonblocking send or receive.
#[inline]
pub fn start(call: &Call, role: Role, data: Data, target: Target, request: Out<Request>) -> Result<()> {
    let mut message = Message::find(role, data, target)?.filter(|_| !request.is_null());
    if let (Role::Send(_), Target::Envelope(envelope)) = (role, target)
        && let Some(held) = burst::offer(call, &mut message, envelope)?
    {
        request.store(held);
        return Ok(());
    }
    let Some(message) = message else { return library::post(call, data, target, request) };
    request.store(message.prepare()?.start(call, target, probe::comm_of(target))?);
    if role != Role::Receive {
        burst::note_send();
    }
    Ok(())
}
