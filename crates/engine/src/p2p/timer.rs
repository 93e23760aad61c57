//! The thread that watches held sends. Where it may call MPI it posts them, since another thread may be blocked on the
//! reply. Elsewhere it can only tell the user.

use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::catch_up::lock;
use super::held;
use super::state::{CLOSED, HOLDING};

/// It polls while runs are frequent, because waking it would cost each run a system call.
const TICK_IF_POSTING: Duration = Duration::from_millis(1);
const TICK: Duration = Duration::from_millis(100);
const AWAKE: Duration = Duration::from_millis(200);
pub const BEFORE_WARNING: Duration = Duration::from_secs(10);

static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
static ASLEEP: AtomicBool = AtomicBool::new(true);
static POSTS: AtomicBool = AtomicBool::new(false);

/// Called if the world has `MPI_THREAD_MULTIPLE`.
pub fn allow_posting() {
    POSTS.store(true, SeqCst);
}

/// Whether sends may be held. They may not if threads can overlap in MPI, as a session's might, but ours can't join in.
#[inline]
pub fn allows_holding() -> bool {
    POSTS.load(SeqCst) || !mpi::is_threaded()
}

/// Called when holding has begun. Returns whether the thread is running.
#[inline]
pub fn wake() -> bool {
    !ASLEEP.load(SeqCst) || {
        let mut timer = THREAD.lock();
        if timer.is_none() {
            *timer = cuda::spawn("tempi-timer", run).ok();
        }
        timer.as_ref().inspect(|timer| timer.thread().unpark()).is_some()
    }
}

/// The engine must be closed, and not locked.
pub fn stop() {
    let timer = THREAD.lock().take();
    let _ = timer.inspect(|timer| timer.thread().unpark()).map(JoinHandle::join);
}

pub fn warn(what: &str) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let seconds = BEFORE_WARNING.as_secs();
        log::warn!("{what} for {seconds} s, since an exchange that this rank repeats was left to its last call; if the job hangs, set TEMPI_NO_DEFER");
    });
}

fn run() {
    let (mut seen, mut since, posts) = (u64::MAX, Instant::now(), POSTS.load(SeqCst));
    while !CLOSED.get() {
        ASLEEP.store(false, SeqCst);
        let begun = held::BEGUN.load(SeqCst);
        if std::mem::replace(&mut seen, begun) != begun {
            since = Instant::now();
        } else if HOLDING.get() {
            if posts {
                let mut engine = lock();
                engine.markers.record();
                held::advance(&mut engine);
            }
            if since.elapsed() > BEFORE_WARNING {
                warn("sends have been held");
            }
        } else if since.elapsed() > AWAKE {
            ASLEEP.store(true, SeqCst);
            if held::BEGUN.load(SeqCst) == seen {
                thread::park();
            }
            continue;
        }
        thread::park_timeout(if posts { TICK_IF_POSTING } else { TICK });
    }
}
