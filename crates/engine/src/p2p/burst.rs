//! Holds back-to-back nonblocking sends, so that one launch packs them all.
//!
//! The application may never call MPI again, so a timer thread must be able to post them, and that takes
//! `MPI_THREAD_MULTIPLE`. A *run* is a series of sends with nothing but receives between them. Its sends go
//! out when it is as long as the last run, when it ends, or on the timer.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard, ReentrantMutex};

use super::message::{Message, Prepared, Role};
use super::operation::Outcome;
use super::table::{self, State};
use crate::route::{Direction, Legs, Route, carry};
use formats::report::Counter;
use mpi::message::{Envelope, Mode, Target};
use mpi::{Call, Comm, Rank, Request, Result, Status};

/// A longer pause ends a run: the application is computing, and means its sends to overlap with that.
const PAUSE: Duration = Duration::from_micros(100);
/// The timer polls while runs are frequent, because waking it would cost each run a system call.
const TICK: Duration = Duration::from_micros(500);
const TICKS_BEFORE_SLEEP: u32 = 200;
const MOST_HELD: usize = 1024;

struct Held {
    handle: Request,
    call: Call,
    message: Message,
    envelope: Envelope,
}

struct Burst {
    held: Vec<Held>,
    /// Where sends are going that are held or being posted.
    unposted: Vec<(Comm, Rank)>,
    /// Whose run this is, and when it last sent.
    latest: Option<(ThreadId, Instant)>,
    run: usize,
    last_run: usize,
    timer: Option<JoinHandle<()>>,
    timer_asleep: bool,
}

static ENABLED: AtomicBool = AtomicBool::new(false);
/// A run is under way, or some of its sends are not yet posted.
static OPEN: AtomicBool = AtomicBool::new(false);
static BURST: Mutex<Burst> = Mutex::new(Burst {
    held: Vec::new(),
    unposted: Vec::new(),
    latest: None,
    run: 0,
    last_run: 1,
    timer: None,
    timer_asleep: false,
});
static WAKE_TIMER: Condvar = Condvar::new();
/// Keeps bursts in order. An error handler may come back in on the same thread.
static POSTING: ReentrantMutex<()> = ReentrantMutex::new(());

pub fn enable() {
    ENABLED.store(true, Relaxed);
}

pub fn stop() {
    ENABLED.store(false, Relaxed);
    close_all();
    let timer = BURST.lock().timer.take();
    WAKE_TIMER.notify_all();
    let _ = timer.map(JoinHandle::join);
}

/// Takes a send into the burst and returns its request, or else clears the way for it to be posted now.
#[inline]
pub fn offer(call: &Call, message: &mut Option<Message>, envelope: Envelope) -> Result<Option<Request>> {
    if !ENABLED.load(Relaxed) {
        return Ok(None);
    }
    // Only what can't fail in the library is held, and only what has to be packed.
    let packs = |message: &&Message| {
        matches!(message.role, Role::Send(Mode::Standard | Mode::Synchronous))
            && message.buffer.gpu().is_some()
            && !(message.buffer.route(message.trip, message.buffer.size()) == Route::Device
                && message.buffer.suits_library())
    };
    if message.as_ref().filter(packs).is_none() || !envelope.is_plainly_valid()? {
        close_before(envelope);
        return Ok(None);
    }
    let (now, me) = (Instant::now(), thread::current().id());
    let mut burst = BURST.lock();
    // Another thread's launch could hold this one up.
    if !burst.unposted.is_empty() && burst.latest.is_some_and(|(owner, _)| owner != me) {
        drop(burst);
        close_before(envelope);
        return Ok(None);
    }
    if burst.latest.is_some_and(|(_, then)| now.saturating_duration_since(then) > PAUSE) {
        burst.end_run();
    }
    (burst.run, burst.latest) = (burst.run + 1, Some((me, now)));
    OPEN.store(true, Release);
    let due = burst.run == burst.last_run || burst.held.len() >= MOST_HELD;
    if burst.unposted.is_empty() && (due || !burst.start_timer()) {
        return Ok(None);
    }
    let handle = table::track(State::Busy, envelope.comm.into())?;
    burst.held.extend(message.take().map(|message| Held { handle, call: *call, message, envelope }));
    burst.unposted.push((envelope.comm, envelope.peer));
    if std::mem::take(&mut burst.timer_asleep) {
        WAKE_TIMER.notify_one();
    }
    drop(burst);
    if due {
        flush();
    }
    note_send();
    Ok(Some(handle))
}

/// A pause counts from the end of a send, however long that took.
#[inline]
pub fn note_send() {
    if OPEN.load(Relaxed)
        && let Some((_, then)) = &mut BURST.lock().latest
    {
        *then = Instant::now();
    }
}

/// Ends this thread's run. Another thread's is left to that thread, whose launch could hold this one up.
#[inline]
pub fn close() {
    close_if(|_| false);
}

/// As [`close`], and no send may overtake one that is held for the same peer.
#[inline]
pub fn close_before(envelope: Envelope) {
    close_if(|burst| burst.unposted.contains(&(envelope.comm, envelope.peer)));
}

pub fn close_on(comm: Comm) {
    close_if(|burst| burst.unposted.iter().any(|(held, _)| *held == comm));
}

pub fn close_holding(wanted: impl Fn(Request) -> bool) {
    close_if(|burst| burst.held.iter().any(|held| wanted(held.handle)));
}

#[inline]
pub fn close_all() {
    close_if(|_| true);
}

#[inline]
fn close_if(concerns_us: impl FnOnce(&Burst) -> bool) {
    if OPEN.load(Acquire) {
        close_open(concerns_us);
    }
}

#[inline(never)]
fn close_open(concerns_us: impl FnOnce(&Burst) -> bool) {
    let mut burst = BURST.lock();
    if burst.latest.is_some_and(|(owner, _)| owner == thread::current().id()) || concerns_us(&burst) {
        burst.end_run();
        if !burst.unposted.is_empty() {
            drop(burst);
            flush();
        }
    }
}

impl Burst {
    fn end_run(&mut self) {
        if self.run > 0 {
            self.last_run = std::mem::take(&mut self.run);
        }
        OPEN.store(!self.unposted.is_empty(), Release);
    }

    /// Whether the timer is running.
    fn start_timer(&mut self) -> bool {
        if self.timer.is_none() {
            self.timer = cuda::spawn("tempi-burst", run_timer).ok();
        }
        self.timer.is_some()
    }
}

fn run_timer() {
    let (mut burst, mut idle) = (BURST.lock(), 0);
    while ENABLED.load(Relaxed) {
        let pause = burst.latest.map_or(Duration::MAX, |(_, then)| then.elapsed());
        if !burst.held.is_empty() && pause > PAUSE {
            burst.end_run();
            MutexGuard::unlocked(&mut burst, flush);
            continue;
        }
        idle = if pause < TICK { 0 } else { idle + 1 };
        burst.timer_asleep = idle > TICKS_BEFORE_SLEEP;
        if burst.timer_asleep {
            WAKE_TIMER.wait(&mut burst);
            idle = 0;
        } else {
            WAKE_TIMER.wait_for(&mut burst, TICK);
        }
    }
}

/// Returns once all that was held is posted, by this thread or another.
fn flush() {
    let _posting = POSTING.lock();
    let held = std::mem::take(&mut BURST.lock().held);
    if held.is_empty() {
        return;
    }
    Counter::Bursts.add();
    let count = held.len();
    let stage = |Held { handle, call, message, envelope }| (handle, call, envelope, message.stage_ordinary());
    let staged: Vec<_> = held.into_iter().map(stage).collect();
    let legs: Legs = staged
        .iter()
        .filter_map(|(.., prepared)| prepared.as_ref().ok())
        .filter_map(Prepared::outbound)
        .collect();
    let packed = carry(Direction::Pack, &legs);
    drop(legs);
    for (handle, call, envelope, prepared) in staged {
        let state = match packed
            .clone()
            .and(prepared)
            .and_then(|prepared| prepared.post(&call, Target::Envelope(envelope)))
        {
            Ok(operation) => State::Active(operation),
            Err(error) => {
                State::Done(Outcome { status: Status::empty(), error: Some(error), abandoned: true })
            }
        };
        table::lock().set(handle, state);
    }
    let mut burst = BURST.lock();
    burst.unposted.drain(..count);
    OPEN.store(burst.run > 0 || !burst.unposted.is_empty(), Release);
}
