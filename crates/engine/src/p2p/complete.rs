//! The `Wait`, `Test` and `Request_get_status` families (MPI 4.1, section 3.7).
//!
//! The library makes the same call on an array in which our requests are replaced by its own, so statuses,
//! errors and handlers are its own too. We then unpack for those that it completed.

use std::ffi::c_int;

use smallvec::SmallVec;

use super::operation::Outcome;
use super::round::{Claim, Round};
use super::table::{self, State};
use super::{burst, join, poll, progress, ticket};
use mpi::request::{Manner, Progress, Quorum, Report, Requests};
use mpi::{Call, Class, Code, Error, Handler, Statuses, abi};

#[derive(Clone, Copy)]
pub struct Completion {
    /// The application's call, for error messages.
    pub name: &'static str,
    pub call: Call,
    pub quorum: Quorum,
    pub manner: Manner,
    /// The requests are the pairs of a collective.
    pub collective: bool,
}

/// A failure that the library doesn't know of, with the place of its status.
type Failure = (usize, Handler, Error);

impl Completion {
    pub fn own(name: &'static str, quorum: Quorum, manner: Manner) -> Self {
        Self::new(name, quorum.call(manner), quorum, manner)
    }

    pub fn new(name: &'static str, call: Call, quorum: Quorum, manner: Manner) -> Self {
        Self { name, call, quorum, manner, collective: false }
    }

    pub fn run(self, requests: Requests, statuses: Statuses) -> Report {
        let mut advanced = false;
        loop {
            if let Some(report) = node::get().and_then(|_| poll::advance(&self, requests, statuses)) {
                return report;
            }
            let round = Round::gather(&mut table::lock(), requests, self.quorum);
            if let Some(handler) = round.contested {
                round.release(requests);
                let error =
                    Error::new(Class::Request, "a request is in the array twice, or in use by another call");
                return Report { code: error.raise(self.name, handler), progress: Progress::Pending };
            }
            // The library has no request for these, so they are advanced before it is asked.
            let abandoned = round.done.iter().any(|(.., outcome)| outcome.abandoned);
            if round.is_unready() && !abandoned && (!advanced || self.wants_all()) {
                let (joins, busy) = (round.joins.clone(), round.busy);
                round.release(requests);
                if self.manner != Manner::Wait
                    && self.wants_all()
                    && (advanced || (joins.is_empty() && !busy))
                {
                    poll::advance_files(requests);
                    progress::serve_peers();
                    return Report { code: Code::SUCCESS, progress: Progress::Pending };
                }
                joins.into_iter().for_each(|index| join::advance(&self, requests.get(index)));
                if busy {
                    burst::close_holding(|held| requests.iter().any(|request| request == held));
                    std::thread::yield_now();
                }
                advanced = true;
                continue;
            }
            let report = if round.is_foreign() && !self.must_serve_peers(&round) {
                self.by_library(requests, statuses)
            } else {
                statuses.or_temporary(self.quorum.statuses(requests.len()), |statuses| {
                    self.ask(round, requests, statuses)
                })
            };
            if report.progress == Progress::Pending {
                progress::serve_peers();
            }
            if self.manner != Manner::Wait
                || report.progress != Progress::Pending
                || report.code != Code::SUCCESS
            {
                return report;
            }
            advanced = false;
        }
    }

    /// Whether to test in a loop rather than let the library block. Testing a long array over and over would
    /// cost more than the spills that it saves.
    fn must_serve_peers(&self, round: &Round) -> bool {
        const LONGEST: usize = 256;
        self.manner == Manner::Wait
            && ticket::may_be_awaited()
            && round.substitutes.len() <= LONGEST
            && round.substitutes.iter().any(|request| !request.is_null())
    }

    #[inline]
    pub fn by_library(&self, requests: Requests, statuses: Statuses) -> Report {
        match self.collective {
            true => requests.complete_singly(self.manner, statuses),
            false => self.quorum.complete(&self.call, self.manner, requests, statuses),
        }
    }

    pub fn is_applications_array_call(&self) -> bool {
        matches!(self.quorum, Quorum::Some | Quorum::All) && self.name == self.call.name() && !self.collective
    }

    pub fn wants_all(&self) -> bool {
        matches!(self.quorum, Quorum::One | Quorum::All)
    }

    /// Asks the library about the round's substitutes, and adds what we know.
    fn ask(&self, mut round: Round, requests: Requests, statuses: Statuses) -> Report {
        let unready = round.is_unready();
        let mut report =
            if self.wants_all() && requests.len() > 1 && round.done.iter().any(|done| done.2.abandoned) {
                for (place, request) in requests.iter().enumerate() {
                    statuses.set_error(place, Code(if request.is_null() { 0 } else { abi().err_pending }));
                }
                Report { code: Code(abi().err_in_status), progress: Progress::Pending }
            } else {
                let impatient = unready
                    || self.must_serve_peers(&round)
                    || (self.quorum == Quorum::Some && !round.done.is_empty());
                let this = if impatient && self.manner == Manner::Wait {
                    Self { call: self.quorum.call(Manner::Test), manner: Manner::Test, ..*self }
                } else {
                    *self
                };
                // With one done already the array is empty, and MPICH would fill in every field of an empty status.
                let statuses = if self.quorum == Quorum::Any && !round.done.is_empty() {
                    Statuses::ignored()
                } else {
                    statuses
                };
                Requests::lend(&mut round.substitutes, |array| this.by_library(array, statuses))
            };
        let mut failures = self.settle(&mut round, &report, requests, statuses);
        if unready && report.progress == Progress::Idle {
            report.progress = Progress::Pending;
        }
        self.report_done(&round, &mut report, requests, statuses, &mut failures);
        if let Some((_, handler, error)) = failures.first() {
            report.code = self.fail(&report, requests, statuses, &failures, error.raise(self.name, *handler));
        }
        report
    }

    /// Delivers for the claims that the library completed, and updates the table and the array.
    fn settle(
        &self,
        round: &mut Round,
        report: &Report,
        requests: Requests,
        statuses: Statuses,
    ) -> Vec<Failure> {
        let in_status = self.is_in_status(report.code);
        let mut places =
            vec![None; if let Progress::These(_) = report.progress { requests.len() } else { 0 }];
        if let Progress::These(indices) = &report.progress {
            indices.iter().enumerate().for_each(|(place, index)| places[*index as usize] = Some(place));
        }
        let place_of = |index: usize| match report.progress {
            Progress::These(_) => places[index],
            _ if self.quorum == Quorum::All && in_status => {
                Some(index).filter(|_| statuses.get(index).error().0 != abi().err_pending)
            }
            Progress::All => Some(index),
            _ => None,
        };
        for claim in &mut round.claimed {
            let place = place_of(claim.index);
            let freed = round.substitutes[claim.index].is_null();
            claim.complete =
                if claim.operation.lasting || self.manner == Manner::Peek { place.is_some() } else { freed };
            if let Some(place) = place.filter(|_| claim.complete) {
                claim.operation.outcome.status = statuses.get(place);
            }
        }

        // The rest go back first, so that the sweep can take those that have arrived meanwhile.
        round.foreign.iter().for_each(|index| requests.set(*index, round.substitutes[*index]));
        let (mut complete, mut sweep_from, mut table) = (SmallVec::<[Claim; 1]>::new(), None, table::lock());
        for claim in round.claimed.drain(..) {
            if claim.complete {
                sweep_from = sweep_from.or(table[claim.id].flight);
                table.land(claim.id);
                complete.push(claim);
            } else {
                table.set(requests.get(claim.index), State::Active(claim.operation));
            }
        }
        drop(table);

        progress::deliver(complete.iter_mut().map(|claim| &mut *claim.operation), sweep_from);

        let (mut failures, mut table) = (Vec::new(), table::lock());
        for Claim { index, handler, mut operation, .. } in complete {
            if let Some(error) = &mut operation.outcome.error {
                failures.push((place_of(index).unwrap_or(0), handler, self.take_error(error)));
            }
            if self.manner == Manner::Peek {
                table.set(requests.get(index), State::Active(operation));
            } else {
                requests.set(index, table.finish(requests.get(index)));
            }
        }
        failures
    }

    /// A peek leaves the error for the completion, but the handler runs only once.
    fn take_error(&self, error: &mut Error) -> Error {
        let taken = error.clone();
        if self.manner == Manner::Peek {
            *error = Error::Raised(error.code(self.name));
        }
        taken
    }

    fn report_done(
        &self,
        round: &Round,
        report: &mut Report,
        requests: Requests,
        statuses: Statuses,
        failures: &mut Vec<Failure>,
    ) {
        let in_status = self.is_in_status(report.code);
        if round.done.is_empty() || (self.wants_all() && report.progress != Progress::All && !in_status) {
            return;
        }
        let mut table = table::lock();
        for (index, handler, outcome) in &round.done {
            let place = match &mut report.progress {
                _ if self.wants_all() => *index,
                Progress::These(indices) => {
                    indices.push(*index as c_int);
                    indices.len() - 1
                }
                other => {
                    *other = Progress::These(smallvec::smallvec![*index as c_int]);
                    0
                }
            };
            statuses.set(place, outcome.status);
            if in_status {
                statuses.set_error(place, Code::SUCCESS);
            }
            let handle = requests.get(*index);
            if let Some(State::Done(Outcome { error: Some(error), .. })) =
                table.get(handle).map(|slot| &mut slot.state)
            {
                failures.push((place, *handler, self.take_error(error)));
            }
            if self.manner != Manner::Peek {
                requests.set(*index, table.finish(handle));
            }
        }
    }

    fn is_in_status(&self, code: Code) -> bool {
        code != Code::SUCCESS
            && matches!(self.quorum, Quorum::Some | Quorum::All)
            && code.class() == abi().err_in_status
    }

    /// The call's code, given that of the first failure.
    fn fail(
        &self,
        report: &Report,
        requests: Requests,
        statuses: Statuses,
        failures: &[Failure],
        first: Code,
    ) -> Code {
        if matches!(self.quorum, Quorum::One | Quorum::Any) {
            return if report.code == Code::SUCCESS { first } else { report.code };
        }
        if !self.is_in_status(report.code) {
            let reported =
                if let Progress::These(indices) = &report.progress { indices.len() } else { requests.len() };
            (0..reported).for_each(|place| statuses.set_error(place, Code::SUCCESS));
        }
        for (place, _, error) in failures {
            let same = matches!((error, &failures[0].2), (Error::Fault(a), Error::Fault(b)) if a == b);
            statuses.set_error(*place, if same { first } else { error.code(self.name) });
        }
        Code(abi().err_in_status)
    }
}
