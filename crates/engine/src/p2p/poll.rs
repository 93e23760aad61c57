//! Completes the operations of the direct route, which the library can't be left to wait for.

use std::ops::Range;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::complete::Completion;
use super::operation::{Load, Operation};
use super::progress;
use super::table::{self, Id, Slot, State};
use crate::route::direct;
use mpi::quirks;
use mpi::request::{Manner, Progress, Quorum, Report, Requests};
use mpi::{Code, Handler, Statuses, abi};
use node::Activity;

/// Tickets that have come wait for those that are expected, for about the time of a launch.
const LINGER: Duration = Duration::from_micros(10);
/// Every rank of a collective is on its way, so one launch serves all but stragglers.
const LINGER_IN_COLLECTIVE: Duration = Duration::from_millis(5);
/// How often a wait in which nothing happens looks beyond its own requests.
const LOOK_AROUND: Duration = Duration::from_micros(5);
/// How long nothing must happen before a wait looks to the requests of files.
const LOOK_TO_FILES: Duration = Duration::from_micros(200);
/// Once a request has failed, the others may never end. Open MPI doesn't wait for them at all.
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// With its place in the array and in the table.
type Taken = ((u32, Id), Box<Operation>);
type List = SmallVec<[Taken; 2]>;

#[derive(Default)]
struct Polling {
    receives: List,
    sends: List,
    /// Receives that are complete but for delivery.
    arrived: List,
    done: List,
    /// The array also has requests of the library's, or of ours that are not polled.
    foreign: bool,
    other_kinds: bool,
}

/// Turns the polled operations among `requests` into finished ones: all of them, or those that it can now.
///
/// Mostly that leaves only the library's own requests, or none. It then completes the whole array, and
/// returns the report.
#[inline]
pub fn advance(completion: &Completion, requests: Requests, statuses: Statuses) -> Option<Report> {
    let until_all = completion.manner == Manner::Wait && completion.wants_all();
    if direct::has_unready() {
        direct::ready_own();
    }
    if completion.quorum == Quorum::Any && any_is_done(requests) {
        return None;
    }
    let mut polling = Polling::take(requests, 0..requests.len());
    if polling.receives.is_empty() && polling.sends.is_empty() {
        return None;
    }
    if completion.is_applications_array_call() && quirks::raises_array_errors_elsewhere() {
        polling.receives.iter().for_each(|(_, operation)| operation.note_array_call());
    }
    let linger = if completion.collective { LINGER_IN_COLLECTIVE } else { LINGER };
    let (mut last_event, mut lingering, mut last_look, mut last_files) =
        (None, None, Duration::ZERO, Duration::ZERO);
    loop {
        let moved = polling.test(completion.quorum == Quorum::All && !until_all);
        let now = (!polling.receives.is_empty() || !polling.sends.is_empty()).then(Instant::now);
        if moved || last_event.is_none() {
            (last_event, last_look, last_files) = (now, Duration::ZERO, Duration::ZERO);
        }
        let quiet = now.zip(last_event).map_or(Duration::MAX, |(now, then)| now - then);
        if !polling.arrived.is_empty() && (polling.receives.is_empty() || !until_all || quiet > linger) {
            polling.deliver();
            lingering = None;
        } else if !polling.arrived.is_empty() {
            // Their senders needn't spill: this rank will get to them.
            lingering.get_or_insert_with(Activity::working);
        } else if let Some(now) = now.filter(|_| !moved && (!until_all || quiet > last_look + LOOK_AROUND)) {
            // While receives are awaited, finishing a send sooner would not end a wait for all.
            if !until_all || polling.receives.is_empty() {
                polling.spill_overdue(now);
            }
            progress::serve_peers();
            last_look = quiet;
            if until_all && quiet > last_files + LOOK_TO_FILES {
                last_files = quiet;
                advance_files(requests);
            }
            if quiet > AFTER_FAILURE && polling.abandon_if_failed() {
                polling.put_back();
                return None;
            }
        }
        if !until_all || now.is_none() {
            let all_well =
                now.is_none() && polling.done.iter().all(|(_, operation)| operation.outcome.error.is_none());
            let plain = completion.wants_all()
                && completion.manner != Manner::Peek
                && !completion.call.has_profiler();
            let finishes = all_well && plain && !polling.other_kinds && (until_all || !polling.foreign);
            let report = finishes.then(|| polling.finish(completion, requests, statuses));
            polling.put_back();
            return report;
        }
    }
}

/// Whether a request is finished, or one of the first few that are pending can be. Messages mostly come in the order
/// of the array, and then a long one needn't be gone through for each.
fn any_is_done(requests: Requests) -> bool {
    const FEW: usize = 8;
    let null = abi().request_null;
    let first = requests.iter().position(|handle| handle != null).unwrap_or(requests.len());
    let window = first..requests.len().min(first + FEW);
    let is_done = |range: Range<usize>| table::lock().first_done(requests, range).is_some();
    if requests.len() - first > 8 * FEW && !is_done(window.clone()) {
        let mut polling = Polling::take(requests, window);
        if polling.test(false) && !polling.arrived.is_empty() {
            polling.deliver();
        }
        polling.put_back();
    }
    is_done(first..requests.len())
}

/// MPICH advances a file's request only when that very request is tested.
pub fn advance_files(requests: Requests) {
    for handle in requests.iter().filter(|_| quirks::advances_file_requests_only_when_tested()) {
        let of_file = |slot: &&mut Slot| matches!(slot.handler, Handler::File(_));
        let Some(mut operation) =
            table::lock().get(handle).filter(of_file).and_then(|slot| slot.claim(|_| true))
        else {
            continue;
        };
        let complete = operation.test();
        progress::deliver(complete.then_some(&mut *operation), None);
        table::lock()
            .set(handle, if complete { State::Done(operation.outcome) } else { State::Active(operation) });
    }
}

/// Returns whether there were any.
#[inline]
fn move_complete(from: &mut List, to: &mut List, until_a_miss: bool) -> bool {
    let mut complete = 0;
    let before = from.len();
    for index in 0..before {
        if from[index].1.test() {
            from.swap(complete, index);
            complete += 1;
        } else if until_a_miss && !from[index].1.has_ticket() {
            break;
        }
    }
    if complete == before && to.is_empty() {
        std::mem::swap(from, to);
    } else if complete > 0 {
        to.extend(from.drain(..complete));
    }
    complete > 0
}

impl Polling {
    fn take(requests: Requests, indices: Range<usize>) -> Self {
        let (mut polling, mut table) = (Self::default(), table::lock());
        for index in indices.clone() {
            let handle = requests.get(index);
            let Some(id) = table.find(handle) else {
                polling.foreign |= !handle.is_null();
                continue;
            };
            let Some(operation) = table[id].claim(Operation::is_polled) else {
                polling.other_kinds = true;
                continue;
            };
            let list = if operation.may_deliver() { &mut polling.receives } else { &mut polling.sends };
            if list.is_empty() {
                list.reserve(indices.len());
            }
            list.push(((index as u32, id), operation));
        }
        polling
    }

    /// Whether anything completed.
    fn test(&mut self, all_or_nothing: bool) -> bool {
        let moved = move_complete(&mut self.receives, &mut self.arrived, all_or_nothing);
        // A peer's launch ends our sends, so they can wait while ours is due.
        moved || (self.arrived.is_empty() && move_complete(&mut self.sends, &mut self.done, false))
    }

    fn deliver(&mut self) {
        if self.arrived.iter().any(|(_, operation)| operation.may_deliver()) {
            self.launch();
        }
        match self.done.is_empty() {
            true => std::mem::swap(&mut self.done, &mut self.arrived),
            false => self.done.append(&mut self.arrived),
        }
    }

    fn launch(&mut self) {
        let table = table::lock();
        let elsewhere = table.in_flight().len()
            > self.receives.len() + self.sends.len() + self.arrived.len() + self.done.len();
        let sweep_from = table[self.arrived[0].0.1].flight.filter(|_| elsewhere);
        drop(table);
        // Launches are looked up by their transfers in order, which must not depend on who came first.
        self.arrived.sort_unstable_by_key(|((index, _), _)| *index);
        progress::deliver(self.arrived.iter_mut().map(|(_, operation)| &mut **operation), sweep_from);
    }

    fn abandon_if_failed(&mut self) -> bool {
        let failed = self.done.iter_mut().find(|(_, operation)| operation.outcome.error.is_some());
        failed.map(|(_, operation)| operation.outcome.abandoned = true).is_some()
    }

    fn spill_overdue(&mut self, now: Instant) {
        let (only_sends, mut overdue) = (self.receives.is_empty(), Vec::new());
        for (_, operation) in &mut self.sends {
            let Load::Offered(offered) = &mut operation.load else { continue };
            if offered.outgoing.is_cancelled() && !operation.inner.is_null() {
                let _ = std::mem::replace(&mut operation.inner, abi().request_null).free();
            }
            // Its ticket's request is complete at once, or for a synchronous one when that is matched.
            if operation.inner.is_null()
                && (offered.outgoing.is_cancelled() || offered.is_overdue(now, only_sends))
            {
                overdue.push(offered.outgoing.clone());
            }
        }
        if !overdue.is_empty() {
            direct::spill(overdue.into_iter());
        }
    }

    fn finish(&mut self, completion: &Completion, requests: Requests, statuses: Statuses) -> Report {
        let (mut report, mut table) =
            (Report { code: Code::SUCCESS, progress: Progress::All }, table::lock());
        // Backwards, so that what is given back is taken in the same order next time.
        self.done
            .iter()
            .rev()
            .for_each(|((index, id), _)| requests.set(*index as usize, table.finish_at(*id)));
        drop(table);
        if self.done.len() < requests.len() {
            report = completion.by_library(requests, statuses);
        }
        while let Some(((index, _), operation)) = self.done.pop() {
            statuses.set(index as usize, operation.outcome.status);
            operation.recycle();
        }
        report
    }

    fn put_back(&mut self) {
        let mut table = table::lock();
        while let Some(((_, id), operation)) = self.receives.pop().or_else(|| self.sends.pop()) {
            table.set_at(id, State::Active(operation));
        }
        while let Some(((_, id), operation)) = self.done.pop() {
            table.set_at(id, State::Done(operation.outcome));
        }
    }
}
