//! The thread that acts for this rank while its own threads are elsewhere. It never calls MPI, and sleeps
//! until a peer rings.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use super::{exports, imports, mailbox, outbox};

/// Nothing tells us that the application has freed an exported allocation, so the thread looks: soon after a
/// send, then less and less often, and in the end not at all.
const FIRST_LOOK: Duration = Duration::from_millis(20);
const LAST_LOOK: Duration = Duration::from_millis(700);

static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
static STOPPING: AtomicBool = AtomicBool::new(false);
/// There has been a send since the thread last looked.
static SENT: AtomicBool = AtomicBool::new(false);
static DORMANT: AtomicBool = AtomicBool::new(false);

/// Whether it is running.
pub fn start() -> bool {
    let mut thread = THREAD.lock();
    if thread.is_none() && !STOPPING.load(SeqCst) {
        *thread = cuda::spawn("tempi-service", run).ok();
    }
    thread.is_some()
}

pub fn stop() {
    STOPPING.store(true, SeqCst);
    if let Some(thread) = THREAD.lock().take() {
        mailbox().own().ring_bell();
        let _ = thread.join();
    }
}

#[inline]
pub fn watch_exports() {
    if !SENT.load(Relaxed) {
        SENT.store(true, SeqCst);
        if DORMANT.swap(false, SeqCst) {
            mailbox().own().ring_bell();
        }
    }
}

fn run() {
    let (station, mut pause) = (mailbox().own(), None::<Duration>);
    loop {
        let rung = station.bell.load(SeqCst);
        if STOPPING.load(SeqCst) {
            return;
        }
        if station.asked.swap(0, SeqCst) != 0 {
            outbox::ready_all();
        }
        outbox::spill_refused();
        imports::drop_dead();
        let sent = SENT.swap(false, SeqCst);
        exports::retire_freed();
        pause = if sent {
            Some(FIRST_LOOK)
        } else {
            pause.map(|pause| 2 * pause).filter(|pause| *pause < LAST_LOOK)
        };
        DORMANT.store(pause.is_none(), SeqCst);
        if pause.is_some() || !SENT.load(SeqCst) {
            node::sleep(&station.bell, rung, pause);
        }
    }
}
