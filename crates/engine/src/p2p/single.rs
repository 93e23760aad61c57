//! The calls that make one send or receive, blocking or not (MPI 4.1, sections 3.2 to 3.7).

use super::burst;
use super::complete::Completion;
use super::message::{Message, Prepared, Role};
use super::operation::{Load, Operation, Watched};
use super::table::{self, State};
use super::ticket::{self, Channel};
use crate::route::{Parcel, Survey, direct};
use mpi::message::{self as library, Envelope, Mode, Target};
use mpi::request::{Manner, Quorum, Requests};
use mpi::{Call, Comm, Data, Out, PMPI, Request, Result, Status, Statuses, abi, world_handler};
use node::Ticket;

#[inline]
pub fn send(call: &Call, mode: Mode, data: Data, envelope: Envelope) -> Result<()> {
    burst::close_before(envelope);
    let target = Target::Envelope(envelope);
    let Some(message) = Message::on_device(Role::Send(mode), data, envelope)? else {
        return ticket::count_if_empty(data, envelope).and_then(|()| library::post(call, data, target, ()));
    };
    let (bytes, prepared) = (message.buffer.size(), message.stage()?.packed()?);
    if !prepared.is_polled() {
        return library::post(call, prepared.wire(), target, ());
    }
    library::announce(call, bytes, envelope, false);
    start_and_wait(call, prepared, envelope, Statuses::ignored())
}

/// Whether a blocking call in host memory may leave the waiting to the library, and judge its message
/// afterwards. Not if another thread could judge a later one first, nor if a peer needs this rank meanwhile.
#[inline]
pub fn may_block() -> bool {
    !mpi::is_threaded() && !ticket::may_be_awaited() && !direct::has_unready()
}

#[inline]
pub fn receive(call: &Call, data: Data, envelope: Envelope, status: Statuses) -> Result<()> {
    let target = Target::Envelope(envelope);
    let message = match may_block() {
        _ if status.is_invalid() => None,
        true => Message::on_device(Role::Receive, data, envelope)?,
        false => match to_watch(data, envelope)?.filter(|_| !call.has_profiler()) {
            Some(channel) => return wait(call, watch(&PMPI.Irecv.call(), data, envelope, channel)?, status),
            None => Message::find(Role::Receive, data, envelope)?,
        },
    };
    let Some(message) = message else {
        return receive_on_host(call, data, envelope, status, |status| {
            library::post(call, data, target, status)
        });
    };
    let (bytes, prepared) = (message.buffer.size(), message.stage()?.packed()?);
    if prepared.is_polled() {
        library::announce(call, bytes, envelope, false);
        return start_and_wait(call, prepared, envelope, status);
    }
    let wire = prepared.wire();
    prepared.receive(status, |status| library::post(call, wire, target, status))
}

/// Runs a blocking call that receives into host memory, and fetches the data if it got a ticket.
#[inline]
pub fn receive_on_host(
    call: &Call,
    data: Data,
    envelope: Envelope,
    status: Statuses,
    receive: impl FnOnce(Statuses) -> Result<()>,
) -> Result<()> {
    if node::get().is_none() || status.is_invalid() {
        return receive(status);
    }
    let mut own = Status::unset();
    let result = own.lend(receive);
    status.set(0, own);
    result?;
    judge(data, envelope, own)?.map_or(Ok(()), |request| wait(call, request, status))
}

/// A request for the data, if what the library has just received into host memory was a ticket.
#[inline]
pub fn judge(data: Data, envelope: Envelope, status: Status) -> Result<Option<Request>> {
    if !status.is_of_no_bytes() {
        return Ok(None);
    }
    let (channel, _order) = (Channel::from(envelope)?, ticket::in_order());
    let ticket = channel.and_then(|channel| channel.judge(&status, true));
    ticket.map(|ticket| track_ticket(data, envelope.comm, status, ticket)).transpose()
}

/// A request for a receive whose message is known to be this ticket.
pub fn track_ticket(data: Data, comm: Comm, status: Status, ticket: Ticket) -> Result<Request> {
    let buffer = Message::on_host(Role::Receive, data, comm, None)?.buffer;
    table::track(
        State::Active(Operation::of_ticket(Parcel::as_it_is(buffer, data), status, ticket)),
        comm.into(),
    )
}

fn start_and_wait(call: &Call, prepared: Prepared, envelope: Envelope, status: Statuses) -> Result<()> {
    let own = prepared.role.nonblocking_call();
    wait(call, prepared.start(&own, Target::Envelope(envelope), envelope.comm)?, status)
}

pub fn wait(call: &Call, request: Request, status: Statuses) -> Result<()> {
    let completion = Completion::own(call.name(), Quorum::One, Manner::Wait);
    let complete =
        || ((), Requests::lend(&mut [request], |array| completion.run(array, status)).code.check().err());
    world_handler::suspended(complete).1.map_or(Ok(()), Err)
}

/// The channel of a receive that a ticket could match, if it is known without its layout to be the library's
/// otherwise.
#[inline]
fn to_watch(data: Data, envelope: Envelope) -> Result<Option<Channel>> {
    let plain = node::get().is_some()
        && data.count >= 0
        && Survey::default().leaves_undecoded(data, envelope.comm)?;
    if plain { Channel::from(envelope) } else { Ok(None) }
}

#[inline]
fn watch(call: &Call, data: Data, envelope: Envelope, channel: Channel) -> Result<Request> {
    table::track_operation(envelope.comm.into(), || {
        let receipt = channel.post_receive(|| library::start(call, data, Target::Envelope(envelope)))?;
        Ok(Operation::new(abi().request_null, Load::Watched(Watched::new(data), receipt)))
    })
}

/// Any nonblocking send or receive.
#[inline]
pub fn start(call: &Call, role: Role, data: Data, envelope: Envelope, request: Out<Request>) -> Result<()> {
    if role == Role::Receive
        && !request.is_null()
        && let Some(channel) = to_watch(data, envelope)?
    {
        return watch(call, data, envelope, channel).map(|handle| request.store(handle));
    }
    let target = Target::Envelope(envelope);
    let found = Message::find(role, data, envelope)?.filter(|_| !request.is_null());
    let prepared = match found.map_or(Err(None), |message| message.offer().map_err(Some)) {
        Ok(prepared) => {
            burst::close_before(envelope);
            prepared
        }
        Err(mut message) => {
            if role != Role::Receive
                && let Some(held) = burst::offer(call, &mut message, envelope)?
            {
                request.store(held);
                return Ok(());
            }
            let Some(message) = message else { return library::post(call, data, target, request) };
            message.stage_ordinary()?.packed()?
        }
    };
    request.store(prepared.start(call, target, envelope.comm)?);
    if role != Role::Receive {
        burst::note_send();
    }
    Ok(())
}
