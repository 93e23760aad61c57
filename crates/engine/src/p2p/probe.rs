//! Probes, and receives of the messages that they match (MPI 4.1, section 3.8).

use std::sync::LazyLock;

use mpi::message::{self as library, Envelope, Target};
use mpi::{Call, Comm, Data, Out, PMPI, Request, Result, Status, Statuses, abi};
use node::Ticket;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::catch_up::lock;
use super::channel::Channel;
use super::plan::{Operation, Plan, Role, Routes};
use super::slot::Id;
use super::state::{self, ANY_FREED, Locked};
use super::{arrival, blocking, freed, post, start, wait};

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
        let polls = flag.is_none() && channel.is_some() && !blocking::may_block();
        if polls {
            library::announce_probe(call, envelope, message);
        }
        let probe = |status: Statuses| match polls {
            true => library::try_probe(envelope, message, status),
            false => library::probe(call, envelope, flag, message, status),
        };
        let found = loop {
            let found = match &channel {
                None => probe(status)?,
                Some(channel) => {
                    let (mut engine, look) = (lock(), || own.lend(probe));
                    let found =
                        if polls || flag.is_some() { engine.reentrant(look) } else { engine.unlocked(look) }?;
                    if found {
                        ticket = arrival::judge_latest(&mut engine, channel, &own, message.is_some());
                        status.set(0, ticket.map_or(own, |ticket| own.with_bytes(ticket.bytes)));
                    }
                    found
                }
            };
            if !found {
                wait::serve_peers();
            }
            if found || !polls {
                break found;
            }
        };
        if found && flag.is_some() && ANY_FREED.get() {
            freed::deliver(&mut lock());
        }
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

/// Begins the receive of a matched message, unless the library can have it or will refuse it. With a ticket, which the
/// probe has judged, the receive is then under way.
fn begin(data: Data, matched: Out<mpi::Message>) -> Result<Option<(Locked, Id, bool)>> {
    let Some(Origin { envelope, ticket }) = origin(matched) else { return Ok(None) };
    let operation = Operation { role: Role::Receive, routes: Routes::Ordinary, data, envelope };
    let acquired = start::acquire(&operation, true)?.map(|(engine, id, _)| (engine, id));
    let Some((status, ticket)) = ticket.filter(|_| data.count >= 0 && !data.datatype.is_null()) else {
        return Ok(acquired.map(|(engine, id)| (engine, id, false)));
    };
    let (mut engine, id) = acquired.unwrap_or_else(|| {
        let mut engine = lock();
        let id = start::begin(&mut engine, &operation, Plan::as_it_is(&operation, None));
        (engine, id)
    });
    let take =
        || library::post(&PMPI.Mrecv.call(), Data::empty(), Target::Matched(matched), Statuses::ignored());
    engine.reentrant(take).inspect_err(|_| state::finish(&mut engine, id))?;
    blocking::take_ticket(&mut engine, id, status, ticket);
    Ok(Some((engine, id, true)))
}

pub fn receive(call: &Call, data: Data, matched: Out<mpi::Message>, status: Statuses) -> Result<()> {
    let target = Target::Matched(matched);
    // The handle is gone once the message has been received.
    let comm = comm_of(matched);
    match (!status.is_invalid()).then(|| begin(data, matched)).transpose()?.flatten() {
        Some((engine, id, true)) => wait::until_done(engine, id, status),
        Some((engine, id, false)) => blocking::see_through(engine, id, call, Some(target), status),
        None => library::post(call, data, target, status),
    }
    .map_err(|error| mpi::Error::Raised(error.raise(call.name(), comm)))
}

pub fn start(call: &Call, data: Data, matched: Out<mpi::Message>, request: Out<Request>) -> Result<()> {
    let target = Target::Matched(matched);
    let Some((mut engine, id, under_way)) =
        (!request.is_null()).then(|| begin(data, matched)).transpose()?.flatten()
    else {
        return library::post(call, data, target, request);
    };
    let start = |engine: &mut Locked| {
        if !under_way {
            post::prepare(engine, id)?;
            engine.markers.record();
            start::post_in_order(engine, id, call, Some(target))?;
        }
        Ok(())
    };
    start::named(&mut engine, id, start).map(|handle| request.store(handle))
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
