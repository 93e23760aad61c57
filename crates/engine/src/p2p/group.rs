//! Many sends and receives that start in one launch and complete as one request.
//!
//! They travel on a private communicator whose errors are returned, and are raised here on the
//! application's.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

use super::control::give_up;
use super::message::{Message, Prepared, Role};
use super::persistent::{self, Plan};
use super::table::{self, Join, State};
use super::{join, single, ticket};
use crate::route::{Direction, Legs, Survey, carry};
use mpi::message::{self as library, Envelope, Target};
use mpi::request::{Manner, Requests};
use mpi::{Code, Comm, Data, Error, Request, Result, Statuses};

pub struct Member {
    pub role: Role,
    pub data: Data,
    pub envelope: Envelope,
    pub through_host: bool,
}

impl Member {
    fn find(&self) -> Result<Option<Message>> {
        let message = Message::find(self.role, self.data, self.envelope)?;
        Ok(message.map(|message| if self.through_host { message.kept_to_host() } else { message }))
    }
}

/// Makes a request of each item, or of none.
fn all_or_none<T>(
    items: impl Iterator<Item = T>,
    mut make: impl FnMut(T) -> Result<Request>,
) -> Result<Vec<Request>> {
    let mut requests = Vec::with_capacity(items.size_hint().0);
    for item in items {
        let made = make(item).inspect_err(|_| give_up(&requests));
        requests.push(made?);
    }
    Ok(requests)
}

fn post(members: &[Member]) -> Result<Vec<Request>> {
    let stage = |member: &Member| member.find()?.map(Message::stage).transpose();
    let staged = members.iter().map(stage).collect::<Result<Vec<_>>>()?;
    carry(Direction::Pack, &staged.iter().flatten().filter_map(Prepared::outbound).collect::<Legs>())?;
    all_or_none(members.iter().zip(staged), |(Member { role, data, envelope, .. }, prepared)| {
        let (call, target) = (role.nonblocking_call(), Target::Envelope(*envelope));
        match prepared {
            Some(prepared) => prepared.start(&call, target, envelope.comm),
            None => library::start(&call, *data, target),
        }
    })
}

/// With all in host memory, the library can do the waiting. No later receive can be posted on the private
/// communicator meanwhile, so tickets may be judged afterwards. `None` if that is not so.
fn run_on_host(name: &'static str, members: &[Member]) -> Result<Option<()>> {
    let mut survey = Survey::default();
    for member in members {
        if survey.for_message(member.data, member.envelope.comm)?.is_some() || ticket::may_be_awaited() {
            return Ok(None);
        }
    }
    let mut parts = all_or_none(members.iter(), |Member { role, data, envelope, .. }| {
        if *role != Role::Receive {
            ticket::count_if_empty(*data, *envelope)?;
        }
        library::start(&role.nonblocking_call(), *data, Target::Envelope(*envelope))
    })?;
    Statuses::ignored().or_temporary(parts.len().max(1), |statuses| {
        let code = Requests::lend(&mut parts, |array| array.complete_singly(Manner::Wait, statuses)).code;
        let mut tickets = Vec::new();
        for (place, member) in members.iter().enumerate().filter(|(_, member)| member.role == Role::Receive) {
            let arrived = code == Code::SUCCESS || statuses.get(place).error() == Code::SUCCESS;
            tickets.extend(
                arrived
                    .then(|| single::judge(member.data, member.envelope, statuses.get(place)))
                    .transpose()?
                    .flatten(),
            );
        }
        let fetched = (!tickets.is_empty())
            .then(|| join::complete(name, &mut tickets, Manner::Wait, true))
            .flatten()
            .and_then(|outcome| outcome.error);
        give_up(&parts);
        statuses.first_error(code, parts.len()).or(fetched).map_or(Ok(Some(())), Err)
    })
}

pub fn run(name: &'static str, members: Vec<Member>) -> Result<()> {
    if let Some(result) = run_on_host(name, &members).transpose() {
        return result.map_err(Error::unraised);
    }
    let mut parts = post(&members).map_err(Error::unraised)?;
    let error = join::complete(name, &mut parts, Manner::Wait, true).and_then(|outcome| outcome.error);
    error.map_or(Ok(()), |error| {
        give_up(&parts);
        Err(error.unraised())
    })
}

pub fn start(members: Vec<Member>, comm: Comm) -> Result<Request> {
    let parts = post(&members).map_err(Error::unraised)?;
    table::track(State::Joined(Join { parts, private: true }), comm.into())
}

/// Makes `handle`, a persistent request that is never started, stand for the group. `owner` is kept until
/// it is freed.
pub fn init(
    members: Vec<Member>,
    comm: Comm,
    handle: Request,
    owner: Arc<dyn Any + Send + Sync>,
) -> Result<()> {
    let make = |member: &Member| {
        persistent::make(&member.role.persistent_call(), member.find()?, member.data, member.envelope)
    };
    let parts = all_or_none(members.iter(), make).map_err(Error::unraised)?;
    table::lock().insert(
        handle,
        comm.into(),
        Some(Arc::new(Plan::Group { parts: Mutex::new(parts), _owner: owner })),
    );
    Ok(())
}
