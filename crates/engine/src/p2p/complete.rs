//! The `Wait`, `Test` and `Request_get_status` families (MPI 4.1, section 3.7).
//!
//! We complete our own requests. The library makes the same call on the rest of the array.

use std::ffi::c_int;

use mpi::batch::Batch;
use mpi::request::{Manner, Progress, Quorum, Report, Requests};
use mpi::{Call, Class, Code, Error, Handler, Request, Status, Statuses, abi};

use super::catch_up::lock;
use super::progress;
use super::slot::{Id, State};
use super::state::{EXPECTING, Locked};
use super::wait::{self, Wait};

/// Testing a longer array of the library's over and over would cost more than the spills that it saves.
const LONGEST_POLLED: usize = 256;

#[derive(Clone, Copy)]
pub struct Completion<'a> {
    pub call: Call,
    pub quorum: Quorum,
    pub manner: Manner,
    pub requests: Requests<'a>,
    pub statuses: Statuses<'a>,
}

/// What an array has besides our active requests.
#[derive(Default)]
struct Rest {
    /// The library's own requests, or inactive ones.
    foreign: bool,
    nulls: bool,
    /// Those that have completed while an `MPI_Waitall` could not block, by index.
    completed: Vec<(usize, Status)>,
}

impl Completion<'_> {
    pub fn run(&self) -> Report {
        self.complete(&mut Wait::new(lock(), self.quorum))
    }

    fn complete(&self, wait: &mut Wait) -> Report {
        let mut rest = match self.gather(wait) {
            Ok(rest) => rest,
            Err(handler) => {
                let error =
                    Error::new(Class::Request, "a request is in the array twice, or in use by another call");
                let code = wait.engine.unlocked(|| error.raise(self.call.name(), handler));
                return Report { code, progress: Progress::Pending };
            }
        };
        let (ours, waits) = (!wait.members.is_empty(), self.manner == Manner::Wait);
        if !ours && waits && (!rest.foreign || self.may_block(&wait.engine)) {
            return self.by_library(wait, &self.call, self.manner, None);
        }
        let test = if waits { self.quorum.call(Manner::Test) } else { self.call };
        let waits_for_all = waits && self.quorum == Quorum::All;
        loop {
            let mut moved = false;
            // A call for some must not go on reporting the same ones while the others stand still.
            let satisfied = (self.quorum != Quorum::Some && wait.is_satisfied()) || {
                moved = progress::advance(&mut wait.engine, &mut wait.focus);
                wait.is_satisfied()
            };
            let all_ours = wait.focus.wants_all() && (satisfied || !ours);
            let looked = !(satisfied || moved) && wait.look_around();
            // Testing anything lets the library progress, and its own requests may need the test themselves.
            let owed = !waits && (self.call.has_profiler() || (wait.focus.posted.is_empty() && !moved));
            let asks = rest.foreign && (looked || !wait.focus.wants_all() || !waits) || owed || !ours;
            let report = if all_ours && (rest.foreign || rest.nulls || self.call.has_profiler() || !ours) {
                let failed = || wait.members.iter().any(|(_, id)| wait.engine.table[*id].error.is_some());
                let blocks = waits && (!rest.foreign || (self.may_block(&wait.engine) && !failed()));
                let (call, manner) =
                    if blocks || !waits { (&self.call, self.manner) } else { (&test, Manner::Test) };
                if !blocks && satisfied {
                    progress::advance(&mut wait.engine, &mut wait.focus);
                    wait.look_around();
                }
                match waits_for_all && !blocks {
                    true => self.test_foreign(wait, &mut rest),
                    false => self.by_library(wait, call, manner, None),
                }
            } else if satisfied && !(self.quorum == Quorum::Some && rest.foreign) {
                self.announce(wait);
                Report {
                    code: Code::SUCCESS,
                    progress: if all_ours { Progress::All } else { Progress::Idle },
                }
            } else if asks && waits_for_all {
                self.test_foreign(wait, &mut rest)
            } else if asks || satisfied {
                let pending = if ours { wait::incomplete(&mut wait.engine) } else { None };
                self.by_library(wait, &test, if waits { Manner::Test } else { self.manner }, pending)
            } else {
                Report { code: Code::SUCCESS, progress: Progress::Pending }
            };
            let by_library = report.progress != Progress::Pending || report.code != Code::SUCCESS;
            if by_library || (satisfied && !all_ours) || (wait.focus.wants_all() && wait.has_given_up()) {
                let report = self.report(wait, report, satisfied);
                for (place, status) in rest.completed {
                    self.statuses.set(place, status);
                    if report.code != Code::SUCCESS {
                        self.statuses.set_error(place, status.error());
                    }
                }
                return report;
            }
            if !waits {
                return report;
            }
            wait.pause(moved);
        }
    }

    /// Finds our active requests. For any one of them, it stops at one that is complete. An error has the handler of a
    /// request that can't be completed here.
    #[inline]
    fn gather(&self, wait: &mut Wait) -> Result<Rest, Handler> {
        let (mut rest, null, mut likely) = (Rest::default(), abi().request_null, Id(0));
        let first = if self.quorum == Quorum::Any { self.requests.first_active() } else { 0 };
        for index in first..self.requests.len() {
            let (handle, table) = (self.requests.get(index), &wait.engine.table);
            if handle == null {
                rest.nulls = true;
                continue;
            }
            let Some(id) = table.find(handle, likely).filter(|id| table[*id].state != State::Inactive) else {
                rest.foreign = true;
                continue;
            };
            likely = Id(id.0 + 1);
            wait.add(index, id)?;
            if self.quorum == Quorum::Any && wait.keeps_only_last_if_done() {
                break;
            }
        }
        Ok(rest)
    }

    /// Whether the library may be left to wait: not while a peer may need this rank.
    fn may_block(&self, engine: &Locked) -> bool {
        !(node::accepts_tickets() && EXPECTING.get() && self.requests.len() <= LONGEST_POLLED)
            && engine.running.is_empty()
    }

    /// Has the library make a call on the array, with none of our requests but for `pending` in the place of one.
    fn by_library(&self, wait: &mut Wait, call: &Call, manner: Manner, pending: Option<Request>) -> Report {
        let complete = |array: Requests| self.quorum.complete(call, manner, array, self.statuses);
        let Wait { engine, members, .. } = wait;
        if members.is_empty() {
            return engine.unlocked(|| complete(self.requests));
        }
        let mut array: Vec<_> = self.requests.iter().collect();
        members.iter().for_each(|(index, _)| array[*index as usize] = abi().request_null);
        pending.inspect(|pending| array[members[0].0 as usize] = *pending);
        let report = engine.unlocked(|| Requests::lend(&mut array, complete));
        if manner != Manner::Peek {
            members.iter().for_each(|(index, _)| array[*index as usize] = self.requests.get(*index as usize));
            array.into_iter().enumerate().for_each(|(index, request)| self.requests.set(index, request));
        }
        report
    }

    /// Polls the library's requests for an `MPI_Waitall`. MPICH's `MPI_Testall` would fail on a persistent collective.
    fn test_foreign(&self, wait: &mut Wait, rest: &mut Rest) -> Report {
        let (mut array, mut batch) = (self.requests.iter().collect::<Vec<_>>(), Batch::default());
        wait.members.iter().for_each(|(index, _)| array[*index as usize] = abi().request_null);
        batch.fill(array.into_iter());
        // This runs even if an error handler throws, since the library has freed those requests.
        let mut batch = scopeguard::guard(batch, |batch| {
            for (index, status, _) in batch.completed() {
                self.requests.set(index, batch.get(index));
                rest.completed.push((index, status));
            }
            (rest.foreign, rest.nulls) = (!batch.is_idle(), true);
        });
        let tested = wait.engine.unlocked(|| batch.test_some().map_err(|error| error.code(self.call.name())));
        drop(batch);
        if tested.is_err_and(|code| code.class() == abi().err_in_status) {
            self.mark_pending(wait, &wait.members.clone());
        }
        Report { code: tested.err().unwrap_or(Code::SUCCESS), progress: Progress::Pending }
    }

    /// For an `MPI_Waitall` that ends early.
    fn mark_pending(&self, wait: &mut Wait, members: &[(u32, Id)]) {
        for (place, request) in self.requests.iter().enumerate() {
            let is_ours = members.binary_search_by_key(&place, |(index, _)| *index as usize).is_ok();
            // An empty status is the only sign of an inactive request.
            let mut is_inactive =
                || wait.engine.reentrant(|| request.peek()).is_some_and(|(status, _)| status.is_empty());
            let is_over = request.is_null() || (!is_ours && is_inactive());
            self.statuses.set_error(place, Code(if is_over { 0 } else { abi().err_pending }));
        }
    }

    /// Shows a profiler after us a call for which the library has nothing to do.
    fn announce(&self, wait: &mut Wait) {
        if self.call.has_profiler() {
            let complete =
                |none: Requests| self.quorum.complete(&self.call, self.manner, none, Statuses::ignored());
            wait.engine.unlocked(|| Requests::lend(&mut [abi().request_null], complete));
        }
    }

    /// Adds our requests to what the library has reported, and ends them.
    fn report(&self, wait: &mut Wait, mut report: Report, satisfied: bool) -> Report {
        let is_array = matches!(self.quorum, Quorum::Some | Quorum::All);
        let mut in_status =
            is_array && report.code != Code::SUCCESS && report.code.class() == abi().err_in_status;
        if !in_status && (report.code != Code::SUCCESS || (self.quorum == Quorum::Any && !satisfied)) {
            return report;
        }
        let (members, mut failures) = (std::mem::take(&mut wait.members), Vec::new());
        if wait.focus.wants_all() && report.progress == Progress::Pending && !in_status && !members.is_empty()
        {
            // One of ours has failed, and the rest may never end.
            self.mark_pending(wait, &members);
            in_status = is_array;
        }
        for &(index, id) in &members {
            let index = index as usize;
            if !(satisfied && wait.focus.wants_all() || wait::is_done(&mut wait.engine, id)) {
                if wait.focus.wants_all() {
                    self.statuses.set_error(index, Code(abi().err_pending));
                }
                continue;
            }
            let place = if wait.focus.wants_all() { index } else { report.progress.push(index as c_int) };
            let slot = &mut wait.engine.table[id];
            self.statuses.set(place, slot.status);
            if in_status {
                self.statuses.set_error(place, Code::SUCCESS);
            }
            if let Some(error) = &slot.error {
                failures.push((place, id, slot.handler.unwrap_or(abi().comm_world.into()), error.clone()));
            }
            if self.manner != Manner::Peek {
                self.requests.set(index, wait::finish(&mut wait.engine, id));
            }
            if self.quorum == Quorum::Any {
                break;
            }
        }
        wait.members = members;
        if !failures.is_empty() {
            report.code = self.fail(wait, &report, in_status, failures);
        }
        report
    }

    /// Raises the first of our requests' errors, and returns the call's code.
    #[cold]
    fn fail(
        &self,
        wait: &mut Wait,
        report: &Report,
        in_status: bool,
        failures: Vec<(usize, Id, Handler, Error)>,
    ) -> Code {
        let (name, (.., handler, first)) = (self.call.name(), &failures[0]);
        let first_code = wait.engine.unlocked(|| first.raise(name, *handler));
        let is_array = matches!(self.quorum, Quorum::Some | Quorum::All);
        if is_array && !in_status {
            let reported = if let Progress::These(indices) = &report.progress {
                indices.len()
            } else {
                self.requests.len()
            };
            (0..reported).for_each(|place| self.statuses.set_error(place, Code::SUCCESS));
        }
        for (number, (place, id, _, error)) in failures.iter().enumerate() {
            let same = number == 0 || matches!((error, first), (Error::Fault(a), Error::Fault(b)) if a == b);
            let code = if same { first_code } else { wait.engine.unlocked(|| error.code(name)) };
            if is_array {
                self.statuses.set_error(*place, code);
            }
            // A peek leaves the error for the completion, but the handler runs only once.
            if self.manner == Manner::Peek {
                wait.engine.table[*id].error = Some(Error::Raised(code));
            }
        }
        if is_array { Code(abi().err_in_status) } else { first_code }
    }
}
