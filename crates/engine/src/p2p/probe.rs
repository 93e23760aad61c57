//! Probes, and receives of the messages that they match (MPI 4.1, section 3.8).

use std::sync::LazyLock;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::message::{Message, Role};
use super::ticket::{self, Channel};
use super::{progress, single};
use mpi::message::{self as library, Envelope, Target};
use mpi::{Call, Comm, Data, Out, PMPI, Request, Result, Status, Statuses, abi};
use node::Ticket;

/// What `MPI_Mrecv` needs to know, and is not told.
#[derive(Clone, Copy)]
struct Origin {
    envelope: Envelope,
    ticket: Option<(Status, Ticket)>,
}

/// The library reuses handles, so this grows only with the most messages ever matched at once.
static ORIGINS: LazyLock<Mutex<FxHashMap<mpi::Message, Origin>>> = LazyLock::new(Mutex::default);

/// The arguments of any of the four probes.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    pub envelope: Envelope,
    /// `None` in the blocking forms.
    pub flag: Option<Out<'a, i32>>,
    /// `None` in those that match nothing.
    pub message: Option<Out<'a, mpi::Message>>,
}

impl Probe<'_> {
    pub fn run(self, call: &Call, status: Statuses) -> Result<()> {
        let Self { envelope, flag, message } = self;
        let channel = Channel::from(envelope)?.filter(|_| !status.is_invalid());
        let (mut own, mut ticket) = (Status::unset(), None);
        // Finding a message and judging it must be one step, and a peer may need this rank meanwhile.
        let polls = flag.is_none() && channel.is_some() && !single::may_block();
        if polls {
            library::announce_probe(call, envelope, message);
        }
        let found = loop {
            let order = channel.as_ref().and_then(|_| ticket::in_order());
            let found = match channel {
                Some(_) if polls => own.lend(|own| library::try_probe(envelope, message, own))?,
                Some(_) => own.lend(|own| library::probe(call, envelope, flag, message, own))?,
                None => library::probe(call, envelope, flag, message, status)?,
            };
            if let Some(channel) = channel.as_ref().filter(|_| found) {
                ticket = channel.judge(&own, message.is_some());
                status.set(0, ticket.map_or(own, |ticket| own.with_bytes(ticket.bytes)));
            }
            drop(order);
            if !found {
                progress::serve_peers();
            }
            if found || !polls {
                break found;
            }
        };
        if let Some(message) = message.filter(|_| found).and_then(Out::<mpi::Message>::load) {
            ORIGINS.lock().insert(message, Origin { envelope, ticket: ticket.map(|ticket| (own, ticket)) });
        }
        Ok(())
    }
}

/// `None` for a message from `MPI_PROC_NULL`, and for a handle that the library will refuse.
fn origin(message: Out<mpi::Message>) -> Option<Origin> {
    let message = message.load().filter(|message| *message != abi().message_no_proc)?;
    ORIGINS.lock().get(&message).copied()
}

/// Whose handler gets our errors.
pub fn comm_of(message: Out<mpi::Message>) -> Comm {
    origin(message).map_or(abi().comm_world, |origin| origin.envelope.comm)
}

/// The probe has judged the message, so this is an ordinary receive.
fn on_device(data: Data, envelope: Envelope) -> Result<Option<Message>> {
    Ok(Message::on_device(Role::Receive, data, envelope)?.map(|message| Message { channel: None, ..message }))
}

/// `None` unless the message is a ticket, and the arguments are ones that the library would accept.
fn take_ticket(data: Data, matched: Out<mpi::Message>, origin: Origin) -> Result<Option<Request>> {
    let Some((status, ticket)) = origin.ticket.filter(|_| data.count >= 0 && !data.datatype.is_null()) else {
        return Ok(None);
    };
    let request = single::track_ticket(data, origin.envelope.comm, status, ticket)?;
    library::post(&PMPI.Mrecv.call(), Data::bytes(0, 0), Target::Matched(matched), Statuses::ignored())?;
    Ok(Some(request))
}

pub fn receive(call: &Call, data: Data, matched: Out<mpi::Message>, status: Statuses) -> Result<()> {
    let target = Target::Matched(matched);
    let Some(origin) = origin(matched).filter(|_| !status.is_invalid()) else {
        return library::post(call, data, target, status);
    };
    if let Some(request) = take_ticket(data, matched, origin)? {
        return single::wait(call, request, status);
    }
    let Some(message) = on_device(data, origin.envelope)? else {
        return library::post(call, data, target, status);
    };
    let prepared = message.stage()?.packed()?;
    let wire = prepared.wire();
    prepared.receive(status, |status| library::post(call, wire, target, status))
}

pub fn start(call: &Call, data: Data, matched: Out<mpi::Message>, request: Out<Request>) -> Result<()> {
    let target = Target::Matched(matched);
    let Some(origin) = origin(matched).filter(|_| !request.is_null()) else {
        return library::post(call, data, target, request);
    };
    request.store(match take_ticket(data, matched, origin)? {
        Some(request) => request,
        None => match on_device(data, origin.envelope)? {
            Some(message) => message.stage()?.packed()?.start(call, target, origin.envelope.comm)?,
            None => library::start(call, data, target)?,
        },
    });
    Ok(())
}

pub fn forget_comm(freed: Comm) {
    for origin in ORIGINS.lock().values_mut().filter(|origin| origin.envelope.comm == freed) {
        origin.envelope =
            Envelope { comm: abi().comm_world, peer: mpi::Rank(abi().any_source), ..origin.envelope };
    }
}

pub fn finalise() {
    ORIGINS.lock().clear();
}
