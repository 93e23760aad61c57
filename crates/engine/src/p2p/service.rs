//! The thread that acts for this rank on the direct route while its own threads are elsewhere. It never calls MPI, and
//! sleeps until a peer rings.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use node::mailbox;
use parking_lot::Mutex;

use super::catch_up::lock;
use super::{offer, progress};
use crate::route::direct::exports;

/// How long it polls the GPU when asked. A peer that is still waiting asks again.
const POLLING: Duration = Duration::from_micros(50);

static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
static STOPPING: AtomicBool = AtomicBool::new(false);

/// Whether it is running.
pub fn start() -> bool {
    let mut thread = THREAD.lock();
    if thread.is_none() && !STOPPING.load(SeqCst) {
        *thread = cuda::spawn("tempi-service", run).ok();
    }
    thread.is_some()
}

/// The engine must not be locked.
pub fn stop() {
    STOPPING.store(true, SeqCst);
    if let Some(thread) = THREAD.lock().take() {
        mailbox().own().ring_bell();
        let _ = thread.join();
    }
}

fn run() {
    let (station, mut pause) = (mailbox().own(), None);
    loop {
        let rung = station.bell.load(SeqCst);
        if STOPPING.load(SeqCst) {
            return;
        }
        let (mut engine, start) = (lock(), Instant::now());
        engine.imports.drop_dead();
        if station.asked.swap(0, SeqCst) != 0 {
            engine.markers.record();
            offer::spill_refused(&mut engine);
            // Twice at least, however slow the driver is.
            for polls in 0.. {
                let moved = progress::advance_gpu(&mut engine);
                let idle = engine.unready.is_empty() && engine.running.is_empty();
                if idle || (!moved && polls > 1 && start.elapsed() > POLLING) {
                    break;
                }
                engine.bump();
            }
        }
        drop(engine);
        pause = exports::look_for_freed(pause);
        node::sleep(&station.bell, rung, pause);
    }
}
