//! Completes the operations of the direct route, which the library can't be left to wait for.

use std::time::{Duration, Instant};

use super::operation::{Load, Operation};
use super::progress;
use super::table::{self, State};
use crate::mpi::Request;
use crate::mpi::request::Requests;
use crate::route::direct;

/// While more tickets are expected, those that have come wait about as long as their launch would take.
const LINGER: Duration = Duration::from_micros(10);
/// How often a wait in which nothing happens looks beyond its own requests.
const LOOK_AROUND: Duration = Duration::from_micros(5);

type Taken = (Request, Box<Operation>);

#[derive(Default)]
struct Polling {
    receives: Vec<Taken>,
    sends: Vec<Taken>,
    /// Receives that are complete but for delivery.
    arrived: Vec<Taken>,
    done: Vec<Taken>,
}

/// Turns the polled operations among `requests` into finished ones: all of them, or those that it can now.
pub fn advance(requests: Requests, until_all: bool) {
    if direct::has_unready() {
        direct::ready_all();
    }
    let mut polling = Polling::take(requests);
    if polling.receives.is_empty() && polling.sends.is_empty() {
        return;
    }
    let mut last_event = None;
    loop {
        let moved = polling.test();
        let now = (!polling.receives.is_empty() || !polling.sends.is_empty()).then(Instant::now);
        last_event = if moved || last_event.is_none() { now } else { last_event };
        let quiet = now.zip(last_event).map_or(Duration::MAX, |(now, then)| now - then);
        if !polling.arrived.is_empty() && (polling.receives.is_empty() || !until_all || quiet > LINGER) {
            polling.deliver();
        } else if let Some(now) =
            now.filter(|_| !moved && polling.arrived.is_empty() && (!until_all || quiet > LOOK_AROUND))
        {
            // While receives are awaited, finishing a send sooner would not end a wait for all.
            if !until_all || polling.receives.is_empty() {
                polling.spill_overdue(now);
            }
            progress::serve_peers();
            last_event = Some(now);
        }
        if !until_all || now.is_none() {
            return polling.put_back();
        }
    }
}

impl Polling {
    fn take(requests: Requests) -> Self {
        let (mut polling, mut table) = (Self::default(), table::lock());
        for handle in requests.iter() {
            let Some(operation) = table.get(handle).and_then(|slot| slot.claim(Operation::is_polled)) else {
                continue;
            };
            let list = if operation.may_deliver() { &mut polling.receives } else { &mut polling.sends };
            if list.is_empty() {
                list.reserve(requests.len());
            }
            list.push((handle, operation));
        }
        polling
    }

    /// Whether anything completed.
    fn test(&mut self) -> bool {
        let before = self.arrived.len() + self.done.len();
        self.arrived.extend(self.receives.extract_if(.., |(_, operation)| operation.test()));
        // A peer's launch ends our sends, so they can wait while ours is due.
        if self.arrived.is_empty() {
            self.done.extend(self.sends.extract_if(.., |(_, operation)| operation.test()));
        }
        self.arrived.len() + self.done.len() > before
    }

    fn deliver(&mut self) {
        let mut table = table::lock();
        let elsewhere =
            table.in_flight() > self.receives.len() + self.sends.len() + self.arrived.len() + self.done.len();
        let number = table.get(self.arrived[0].0).map(|slot| slot.number).filter(|_| elsewhere);
        drop(table);
        progress::deliver(self.arrived.iter_mut().map(|(_, operation)| &mut **operation), number);
        self.done.append(&mut self.arrived);
    }

    fn spill_overdue(&mut self, now: Instant) {
        let (only_sends, mut overdue) = (self.receives.is_empty(), Vec::new());
        for (_, operation) in &mut self.sends {
            let Load::Offered(offered) = &mut operation.load else { continue };
            if offered.outgoing.is_cancelled() && !operation.inner.is_null() {
                let _ = std::mem::replace(&mut operation.inner, crate::mpi::abi().request_null).free();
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

    fn put_back(self) {
        let mut table = table::lock();
        for (handle, operation) in self.receives.into_iter().chain(self.sends) {
            table.set(handle, State::Active(operation));
        }
        for (handle, operation) in self.done {
            table.set(handle, State::Done(operation.outcome));
        }
    }
}
