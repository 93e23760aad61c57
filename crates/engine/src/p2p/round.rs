//! Sorts the requests of one completion call by what each needs.

use smallvec::SmallVec;

use super::operation::{Operation, Outcome};
use super::table::{self, Id, Slot, State, Table};
use mpi::request::{Quorum, Requests};
use mpi::{Handler, Request, abi};

/// One look at the array.
#[derive(Default)]
pub struct Round {
    /// What the library is given.
    pub substitutes: SmallVec<[Request; 2]>,
    pub claimed: SmallVec<[Claim; 1]>,
    /// Ours that were complete already.
    pub done: SmallVec<[(usize, Handler, Outcome); 1]>,
    /// The library's own, or inactive.
    pub foreign: SmallVec<[usize; 2]>,
    pub joins: Vec<usize>,
    /// Some are on the direct route, and not complete.
    pub polled: bool,
    pub busy: bool,
    /// Another call is completing one of them.
    pub contested: Option<Handler>,
}

pub struct Claim {
    pub index: usize,
    pub handler: Handler,
    pub id: Id,
    pub operation: Box<Operation>,
    pub complete: bool,
}

impl Round {
    pub fn gather(table: &mut Table, requests: Requests, quorum: Quorum) -> Self {
        let (mut round, null) = (Self::default(), abi().request_null);
        if quorum == Quorum::Any
            && let Some((index, Slot { state: State::Done(outcome), handler, .. })) =
                table.first_done(requests, 0..requests.len())
        {
            round.done.push((index, *handler, outcome.clone()));
            return round;
        }
        round.substitutes.reserve(requests.len());
        for (index, handle) in requests.iter().enumerate() {
            let Some(id) = table.find(handle).filter(|id| !matches!(table[*id].state, State::Inactive))
            else {
                round.substitutes.push(handle);
                round.foreign.extend((!handle.is_null()).then_some(index));
                continue;
            };
            round.substitutes.push(null);
            let slot = &mut table[id];
            if let Some(operation) = slot.claim(|operation| !operation.is_polled()) {
                round.substitutes[index] = operation.inner;
                round.claimed.push(Claim { index, handler: slot.handler, id, operation, complete: false });
                continue;
            }
            match &slot.state {
                State::Active(_) => round.polled = true,
                State::Done(outcome) => round.done.push((index, slot.handler, outcome.clone())),
                State::Joined(_) => round.joins.push(index),
                State::Claimed(_) => round.contested = Some(slot.handler),
                State::Busy | State::Inactive => round.busy = true,
            }
        }
        round
    }

    pub fn is_unready(&self) -> bool {
        self.busy || self.polled || !self.joins.is_empty()
    }

    pub fn is_foreign(&self) -> bool {
        self.claimed.is_empty() && self.done.is_empty() && !self.is_unready()
    }

    pub fn release(self, requests: Requests) {
        let mut table = table::lock();
        for claim in self.claimed {
            table.set(requests.get(claim.index), State::Active(claim.operation));
        }
    }
}
