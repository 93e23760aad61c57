//! Persistent requests (MPI 4.1, section 3.9).
//!
//! For a send or receive, the application holds a persistent request of the library's that is never started,
//! and each start posts a fresh operation. So no staging is held between uses.

use std::sync::Arc;

use super::message::{Message, Prepared, Role};
use super::operation::{Cargo, Load, Operation};
use super::partitioned::Partitions;
use super::table::{self, State};
use crate::mpi::message::{self as library, Envelope, Target};
use crate::mpi::request::Requests;
use crate::mpi::{Call, Class, Data, Error, Out, Request, Result, pmpi};
use crate::route::{Direction, Legs, carry};

pub enum Plan {
    Message(Message, Envelope),
    /// The request is the library's own, on staging that it keeps.
    Partitioned(Arc<Partitions>),
}

impl Plan {
    /// Requests that it owns.
    pub fn parts(&self) -> &[Request] {
        &[]
    }
}

pub fn init(call: &Call, role: Role, data: Data, envelope: Envelope, request: Out<Request>) -> Result<()> {
    let target = Target::Envelope(envelope);
    let Some(message) = Message::find(role, data, target)?.filter(|_| !request.is_null()) else {
        return library::post(call, data, target, request);
    };
    let handle = library::start(call, Data::bytes(0, 0), target)?;
    table::lock().insert(handle, envelope.comm, Some(Arc::new(Plan::Message(message, envelope))));
    request.store(handle);
    Ok(())
}

/// One request of a `Startall`, ready to go.
enum Step {
    Foreign,
    Post(Prepared, Call, Envelope),
    Start(Arc<dyn Cargo>),
}

/// Packs for all the requests in one launch, then starts them in array order. `None` if none is ours.
pub fn start(call: &Call, requests: Requests) -> Option<Result<()>> {
    let mut table = table::lock();
    let slots = requests.iter().map(|handle| {
        let slot = table.get(handle)?;
        Some((slot.plan.clone().filter(|_| matches!(slot.state, State::Inactive)), slot.comm))
    });
    let slots: Vec<_> = slots.collect();
    drop(table);
    let comm = slots.iter().flatten().next()?.1;
    let step = |slot: &Option<(Option<Arc<Plan>>, _)>| match slot.as_ref().map(|(plan, _)| plan.as_deref()) {
        None => Ok(Step::Foreign),
        Some(None) => Err(Error::new(Class::Request, "a request is already active, or is not persistent")),
        Some(Some(Plan::Partitioned(partitions))) => Ok(Step::Start(partitions.clone())),
        Some(Some(Plan::Message(message, envelope))) => {
            let call = if let Role::Send(mode) = message.role { mode.isend() } else { pmpi!(Irecv) };
            Ok(Step::Post(message.clone().stage()?, call, *envelope))
        }
    };
    let result = slots.iter().map(step).collect::<Result<Vec<_>>>().and_then(|steps| run(steps, requests));
    Some(result.map_err(|error| Error::Raised(error.raise(call.name(), comm))))
}

fn run(steps: Vec<Step>, requests: Requests) -> Result<()> {
    let mut legs = Legs::new();
    for step in &steps {
        match step {
            Step::Foreign => {}
            Step::Post(prepared, ..) => legs.extend(prepared.outbound()),
            Step::Start(cargo) => cargo.outbound(&mut legs),
        }
    }
    carry(Direction::Pack, &legs)?;
    drop(legs);
    for (index, step) in steps.into_iter().enumerate() {
        let mut handle = requests.get(index);
        let operation = match step {
            Step::Foreign => {
                handle.start()?;
                requests.set(index, handle);
                continue;
            }
            Step::Post(prepared, call, envelope) => prepared.post(&call, Target::Envelope(envelope))?,
            Step::Start(cargo) => {
                handle.start()?;
                Box::new(Operation { lasting: true, ..*Operation::new(handle, Load::Cargo(cargo)) })
            }
        };
        table::lock().set(handle, State::Active(operation));
    }
    Ok(())
}
