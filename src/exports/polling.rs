//! MPICH's `MPIX_Request_is_complete`, and the poll functions in which programs call it.
//!
//! It answers as `MPI_Request_get_status` does, which knows our requests. But that makes progress, which MPICH
//! doesn't survive in a poll function. So `MPIX_Stream_progress` collects what those ask, finds out when they have
//! returned, and runs them again. Under any other call they get the library's answer.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::boundary::{Entered, world};
use super::export;
use mpi::{Address, Code, Entry, Result, Status};

type Poll = unsafe extern "C-unwind" fn(usize) -> c_int;

/// The application's poll functions. Each is called through its own one of `CALLERS`, since the library passes it
/// nothing of ours.
static POLLS: [AtomicUsize; CALLERS.len()] = [const { AtomicUsize::new(0) }; CALLERS.len()];

macro_rules! callers {
    ($($index:literal)*) => { [$(call_poll::<$index>),*] };
}
const CALLERS: [Poll; 16] = callers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// There are more poll functions than callers, so any call may come from one.
static TOO_MANY_POLLS: AtomicBool = AtomicBool::new(false);

/// The requests that poll functions have asked about in one `MPIX_Stream_progress`.
#[derive(Default)]
struct Questions {
    open: Vec<usize>,
    complete: Vec<usize>,
}

thread_local! {
    static QUESTIONS: RefCell<Option<Questions>> = const { RefCell::new(None) };
    static IN_POLL: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C-unwind" fn call_poll<const INDEX: usize>(thing: usize) -> c_int {
    const DONE: c_int = 1;
    let (outer, earlier) = (IN_POLL.replace(true), with_questions(|questions| questions.open.len()));
    // SAFETY: the library was given this function in place of that one.
    let answer = unsafe { std::mem::transmute::<usize, Poll>(POLLS[INDEX].load(Acquire))(thing) };
    IN_POLL.set(outer);
    if let Some(earlier) = earlier.filter(|_| answer == DONE) {
        // It may have freed them.
        with_questions(|questions| questions.open.truncate(earlier));
    }
    answer
}

fn with_questions<T>(change: impl FnOnce(&mut Questions) -> T) -> Option<T> {
    QUESTIONS.with_borrow_mut(|questions| questions.as_mut().map(change))
}

export!([Stream_progress] as "MPIX_" (stream: usize) on world(), Waits => |call| {
    let run = |complete| {
        let outer = QUESTIONS.replace(Some(Questions { open: Vec::new(), complete }));
        let result = call.forward();
        let questions = QUESTIONS.replace(outer).unwrap_or_default();
        result.map(|()| questions.open)
    };
    let mut complete = run(Vec::new())?;
    complete.retain(|request| has_completed(*request));
    if complete.is_empty() { Ok(()) } else { run(complete).map(drop) }
});

export!([Async_start] as "MPIX_" (poll: usize, state: Address, stream: Address) on world(), Local => |call| {
    forward_poll(call, 0, poll)
});

export!([Async_spawn] as "MPIX_" (thing: Address, poll: usize, state: Address, stream: Address) on world(), Local => |call| {
    forward_poll(call, 1, poll)
});

/// `place` is that of `poll` among the call's arguments.
fn forward_poll(call: &Entered, place: usize, poll: usize) -> Result<()> {
    let takes = |slot: &AtomicUsize| {
        slot.compare_exchange(0, poll, AcqRel, Acquire).err().is_none_or(|had| had == poll)
    };
    match POLLS.iter().position(takes) {
        _ if poll == 0 => call.forward(),
        // SAFETY: it has the type of a poll function.
        Some(index) => unsafe { call.forward_with(&[(place, CALLERS[index] as usize)]) },
        None => {
            TOO_MANY_POLLS.store(true, Relaxed);
            call.forward()
        }
    }
}

unsafe extern "C-unwind" {
    /// Our own export.
    fn PMPI_Request_get_status(request: usize, flag: usize, status: usize) -> Code;
}

fn has_completed(request: usize) -> bool {
    let (mut flag, mut status) = (0 as c_int, Status::default());
    // SAFETY: the request is the application's, and the others are as the call takes them.
    let code =
        unsafe { PMPI_Request_get_status(request, (&raw mut flag) as usize, (&raw mut status) as usize) };
    // One that has failed is complete too.
    flag != 0 || code != Code::SUCCESS
}

fn is_complete(request: usize) -> c_int {
    static ENTRY: Entry = Entry::new("PMPI_Request_is_complete\0");
    if !IN_POLL.get() && !TOO_MANY_POLLS.load(Relaxed) {
        return has_completed(request).into();
    }
    let ask = |questions: &mut Questions| {
        // MPICH's handles are `int`s. An answer serves once, since the handle may then be reused.
        let known = questions.complete.iter().position(|known| *known as u32 == request as u32);
        questions.open.extend(known.is_none().then_some(request));
        known.map(|place| questions.complete.swap_remove(place)).is_some().into()
    };
    // SAFETY: the word is the application's argument to this call.
    with_questions(ask).unwrap_or_else(|| unsafe { ENTRY.call().bypass([request]) }.0)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPIX_Request_is_complete(request: usize) -> c_int {
    is_complete(request)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn PMPIX_Request_is_complete(request: usize) -> c_int {
    is_complete(request)
}
