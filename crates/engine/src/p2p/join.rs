//! Requests that are complete when all their parts are.

use super::complete::Completion;
use super::operation::{Cancellable, Outcome};
use super::table::{self, Slot, State};
use mpi::request::{Manner, Progress, Quorum, Report, Requests};
use mpi::{Error, Request, Status, Statuses, world_handler};

/// Completes all these requests, or none. The outcome has the first one's status, and the first error.
pub fn complete(
    name: &'static str,
    parts: &mut [Request],
    manner: Manner,
    collective: bool,
) -> Option<Outcome> {
    Statuses::ignored().or_temporary(parts.len().max(1), |statuses| {
        let completion = Completion { collective, ..Completion::own(name, Quorum::All, manner) };
        let (progress, error) = world_handler::suspended(|| {
            let Report { code, progress } = Requests::lend(parts, |array| completion.run(array, statuses));
            (progress, statuses.first_error(code, parts.len()))
        });
        (progress == Progress::All || error.is_some()).then(|| Outcome {
            status: statuses.get(0),
            error,
            abandoned: false,
        })
    })
}

/// Advances a join that is in the array of `completion`.
pub fn advance(completion: &Completion, handle: Request) {
    let mut table = table::lock();
    let Some(Slot { state: State::Joined(joined), plan, .. }) = table.get(handle) else { return };
    let (mut joined, persistent) = (joined.clone(), plan.is_some());
    table.set(handle, State::Claimed(Cancellable::Parts(joined.parts.clone())));
    drop(table);
    let manner =
        if completion.manner == Manner::Wait && completion.wants_all() { Manner::Wait } else { Manner::Test };
    let state = match complete(completion.name, &mut joined.parts, manner, joined.private) {
        None => State::Joined(joined),
        Some(mut outcome) => {
            if outcome.error.is_some() && !persistent {
                super::control::give_up(&joined.parts);
            }
            if joined.private {
                (outcome.status, outcome.error) = (Status::empty(), outcome.error.map(Error::unraised));
            }
            State::Done(outcome)
        }
    };
    table::lock().set(handle, state);
}
