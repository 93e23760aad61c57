//! Calls that take requests (MPI 4.1, sections 3.7 to 3.9).

use std::ffi::c_int;

use super::boundary::{Entered, world};
use super::export;
use super::watch::Seen;
use engine::p2p::complete::Completion;
use engine::p2p::{self, control, persistent, replay_wait};
use mpi::request::Manner::{self, Peek, Test, Wait};
use mpi::request::{Answers, Progress, Quorum, Report, Requests};
use mpi::{Code, Out, Request, Result, Statuses};
use node::Activity;

type Array<'a> = Out<'a, Request>;
type Int<'a> = Out<'a, c_int>;

export!([Wait] (request: Array, status: Statuses) on world(), Local => |call| {
    complete(call, (Quorum::One, Wait), Requests::one(request), status, Answers::default())
});

export!([Test] (request: Array, flag: Int, status: Statuses) on world(), Local => |call| {
    complete(call, (Quorum::One, Test), Requests::one(request), status, Answers::flag(flag))
});

export!([Request_get_status] (request: Request, flag: Int, status: Statuses) on world(), Local => |call| {
    Requests::lend(&mut [request], |array| {
        complete(call, (Quorum::One, Peek), Some(array), status, Answers::flag(flag))
    })
});

export!([Waitany] (count: c_int, array: Array, index: Int, status: Statuses) on world(), Local => |call| {
    let answers = Answers { number: Some(index), ..Answers::default() };
    // SAFETY: the array has `count` requests.
    complete(call, (Quorum::Any, Wait), unsafe { Requests::new(array, count) }, status, answers)
});

export!([Testany = Test, Request_get_status_any = Peek] (
    count: c_int, array: Array, index: Int, flag: Int, status: Statuses
) on world(), Local => |call, manner| {
    let answers = Answers { number: Some(index), ..Answers::flag(flag) };
    // SAFETY: the array has `count` requests.
    complete(call, (Quorum::Any, manner), unsafe { Requests::new(array, count) }, status, answers)
});

export!([Waitsome = Wait, Testsome = Test, Request_get_status_some = Peek] (
    count: c_int, array: Array, found: Int, indices: Int, statuses: Statuses
) on world(), Local => |call, manner| {
    // SAFETY: each array has `count` items.
    let (requests, indices, statuses) =
        unsafe { (Requests::new(array, count), indices.list(count), statuses.with_length(count)) };
    let answers = Answers { flag: None, number: Some(found), indices: Some(indices).filter(|_| count != 0) };
    complete(call, (Quorum::Some, manner), requests, statuses, answers)
});

export!([Waitall] (count: c_int, array: Array, statuses: Statuses) on world(), Local => |call| {
    // SAFETY: each array has `count` items.
    let (requests, statuses) = unsafe { (Requests::new(array, count), statuses.with_length(count)) };
    complete(call, (Quorum::All, Wait), requests, statuses, Answers::default())
});

export!([Testall = Test, Request_get_status_all = Peek] (
    count: c_int, array: Array, flag: Int, statuses: Statuses
) on world(), Local => |call, manner| {
    // SAFETY: each array has `count` items.
    let (requests, statuses) = unsafe { (Requests::new(array, count), statuses.with_length(count)) };
    complete(call, (Quorum::All, manner), requests, statuses, Answers::flag(flag))
});

export!([Cancel] (request: Array) on world(), Local => |call| match request.load().inspect(|_| p2p::end_run(false)) {
    Some(handle) if p2p::is_tracking() => control::cancel(call, handle),
    _ => call.forward(),
});

export!([Request_free] (request: Array) on world(), Local => |call| match request.load().inspect(|_| p2p::end_run(false)) {
    Some(mut handle) if p2p::is_tracking() => control::free(call, &mut handle).map(|()| request.store(handle)),
    _ => call.forward(),
}; request.load().map_or(Seen::Nothing, Seen::Free));

export!([Start] (request: Array) on world(), Local => |call| {
    start(call, Requests::one(request))
}; Seen::Start(Requests::one(request)));

export!([Startall] (count: c_int, array: Array) on world(), Local => |call| {
    // SAFETY: the array has `count` requests.
    start(call, unsafe { Requests::new(array, count) })
}; {
    // SAFETY: as above.
    Seen::Start(unsafe { Requests::new(array, count) })
});

/// These are `Local` to the boundary, since only a call that is no part of a replay ends the run here.
#[inline]
fn complete(
    call: &Entered,
    (quorum, manner): (Quorum, Manner),
    requests: Option<Requests>,
    statuses: Statuses,
    answers: Answers,
) -> Result<()> {
    let requests = requests.filter(|_| answers.are_valid() && !statuses.is_invalid());
    let (waits, _waiting) = (manner == Wait, Activity::waiting());
    let replay = |requests| replay_wait::complete(quorum, manner, (requests, statuses));
    let report = match requests.filter(|_| p2p::is_replaying() && call.goes_straight_on()).and_then(replay) {
        Some(done) => {
            Report { code: Code::SUCCESS, progress: if done { Progress::All } else { Progress::Pending } }
        }
        None => {
            call.resolve();
            p2p::end_run(waits);
            let Some(requests) = requests.filter(|_| p2p::is_tracking() || !call.exists()) else {
                return call.forward();
            };
            Completion { call: **call, quorum, manner, requests, statuses }.run()
        }
    };
    if report.progress != Progress::Pending {
        p2p::deliver_freed();
    }
    answers.write(&report.progress);
    report.code.check()
}

fn start(call: &Entered, requests: Option<Requests>) -> Result<()> {
    let ours = requests.and_then(|requests| persistent::start(call, requests));
    ours.unwrap_or_else(|| call.forward())
}
