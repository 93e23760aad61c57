//! Persistent requests (MPI 4.1, section 3.9).
//!
//! For a send or receive, the application holds a persistent request of the library's that is never started,
//! and each start posts a fresh operation. So no staging is held between uses.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

use super::cargo::Cargo;
use super::message::{Message, Prepared, Role};
use super::operation::{Load, Operation};
use super::partitioned::Partitions;
use super::table::{self, Join, State};
use crate::route::{Direction, Legs, carry};
use mpi::message::{self as library, Envelope, Target};
use mpi::request::Requests;
use mpi::{Call, Class, Data, Error, Out, Request, Result};

pub enum Plan {
    Message(Message, Envelope),
    /// The request is the library's own, on staging that it keeps.
    Library(Arc<dyn Cargo>),
    /// The same, for a partitioned send or receive.
    Partitioned(Arc<Partitions>),
    /// Persistent requests that start and complete together.
    Group {
        parts: Mutex<Vec<Request>>,
        _owner: Arc<dyn Any + Send + Sync>,
    },
}

pub fn init(call: &Call, role: Role, data: Data, envelope: Envelope, request: Out<Request>) -> Result<()> {
    let target = Target::Envelope(envelope);
    match Message::find(role, data, envelope)?.filter(|_| !request.is_null()) {
        None => library::post(call, data, target, request),
        message => make(call, message, data, envelope).map(|handle| request.store(handle)),
    }
}

/// With no message, the request is the library's own, for `data`.
pub fn make(call: &Call, message: Option<Message>, data: Data, envelope: Envelope) -> Result<Request> {
    // Made on host memory, the request also keeps the datatype alive.
    let data = message.as_ref().map_or(data, |message| message.as_it_is.unwrap_or(Data::bytes(0, 0)));
    let handle = library::start(call, data, Target::Envelope(envelope))?;
    if let Some(message) = message {
        table::lock().insert(handle, envelope.comm.into(), Some(Arc::new(Plan::Message(message, envelope))));
    }
    Ok(handle)
}

/// One request of a `Startall`, ready to go.
enum Step {
    Foreign,
    Post(Prepared, Envelope),
    Start(Arc<dyn Cargo>),
    Group(Arc<Plan>, Vec<Step>),
}

/// Packs for all the requests in one launch, then starts them in array order. `None` if none is ours.
pub fn start(call: &Call, requests: Requests) -> Option<Result<()>> {
    let handler = {
        let mut table = table::lock();
        requests.iter().find_map(|handle| Some(table.get(handle)?.handler))?
    };
    let run = || {
        let steps = requests.iter().map(Step::new).collect::<Result<Vec<_>>>()?;
        let mut legs = Legs::new();
        steps.iter().for_each(|step| step.outbound(&mut legs));
        carry(Direction::Pack, &legs)?;
        drop(legs);
        steps.into_iter().enumerate().try_for_each(|(index, step)| {
            step.take(requests.get(index)).map(|handle| requests.set(index, handle))
        })
    };
    Some(run().map_err(|error| Error::Raised(error.raise(call.name(), handler))))
}

impl Step {
    fn new(handle: Request) -> Result<Self> {
        let slot = table::lock()
            .get(handle)
            .map(|slot| slot.plan.clone().filter(|_| matches!(slot.state, State::Inactive)));
        let Some(plan) = slot else { return Ok(Self::Foreign) };
        let plan = plan
            .ok_or_else(|| Error::new(Class::Request, "a request is already active, or is not persistent"))?;
        Ok(match &*plan {
            Plan::Message(message, envelope) => Self::Post(message.afresh()?.stage()?, *envelope),
            Plan::Library(cargo) => Self::Start(cargo.clone()),
            Plan::Partitioned(partitions) => Self::Start(partitions.clone()),
            Plan::Group { parts, .. } => {
                let steps = parts.lock().iter().copied().map(Self::new).collect::<Result<_>>()?;
                Self::Group(plan.clone(), steps)
            }
        })
    }

    fn outbound<'a>(&'a self, legs: &mut Legs<'a>) {
        match self {
            Self::Foreign => {}
            Self::Post(prepared, _) => legs.extend(prepared.outbound()),
            Self::Start(cargo) => cargo.outbound(legs),
            Self::Group(_, steps) => steps.iter().for_each(|step| step.outbound(legs)),
        }
    }

    /// Returns the handle, which Open MPI may have changed if it is its own.
    fn take(self, mut handle: Request) -> Result<Request> {
        let state = match self {
            Self::Foreign => return handle.start().map(|()| handle),
            Self::Post(prepared, envelope) => {
                let call = prepared.role.nonblocking_call();
                State::Active(prepared.post(&call, Target::Envelope(envelope))?)
            }
            Self::Start(cargo) => {
                cargo.loaded();
                handle.start()?;
                let mut operation = Operation::new(handle, Load::Cargo(cargo));
                operation.lasting = true;
                State::Active(operation)
            }
            Self::Group(plan, steps) => {
                let mut parts = plan.parts();
                let started = parts
                    .iter_mut()
                    .zip(steps)
                    .try_for_each(|(part, step)| step.take(*part).map(|now| *part = now));
                if let Plan::Group { parts: kept, .. } = &*plan {
                    kept.lock().clone_from(&parts);
                }
                started.map_err(Error::unraised)?;
                State::Joined(Join { parts, private: true })
            }
        };
        table::lock().set(handle, state);
        Ok(handle)
    }
}

impl Plan {
    /// The requests that it owns.
    pub fn parts(&self) -> Vec<Request> {
        match self {
            Self::Group { parts, .. } => parts.lock().clone(),
            _ => Vec::new(),
        }
    }
}
