//! One mapping of a peer's allocation, and the thread that closes them.
//!
//! Closing waits for every running kernel, and one of those may be waiting for a message. So no thread that moves
//! messages ever closes one.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use cuda::{Gpu, Import};
use node::Export;

/// Several times what a close takes on an idle device.
const PATIENCE: Duration = Duration::from_millis(10);

static CLOSER: Mutex<Option<(Sender<Open>, JoinHandle<()>)>> = Mutex::new(None);
static CLOSING: AtomicUsize = AtomicUsize::new(0);

/// Tells the owner that a mapping may exist, until it is dropped.
struct Counted(&'static AtomicU32);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Dropped in this order.
type Open = (Import, Counted);

pub struct Mapping(Option<Open>);

impl Mapping {
    /// `None` if the export is no longer that of allocation `id`, or the driver refuses.
    pub fn open(gpu: &Arc<Gpu>, export: &'static Export, id: u64) -> Option<Self> {
        export.mappings.fetch_add(1, SeqCst);
        let counted = Counted(&export.mappings);
        let handle = (id != 0 && export.id.load(SeqCst) == id)
            .then(|| export.handle.each_ref().map(|word| word.load(Relaxed)))?;
        let busy = CLOSING.load(SeqCst) > 0;
        // The driver refuses while a freed allocation that had the same address is mapped.
        let import = gpu.import(handle).or_else(|error| {
            let start = Instant::now();
            while CLOSING.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
                std::thread::yield_now();
            }
            if busy { gpu.import(handle) } else { Err(error) }
        });
        let import = import.inspect_err(|error| log::debug!("can't map a peer's memory: {error}")).ok()?;
        Some(Self(Some((import, counted))))
    }

    pub fn import(&self) -> &Import {
        &self.0.as_ref().expect("only dropping takes it").0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut closer = CLOSER.lock();
        if closer.is_none() {
            let (sender, receiver) = mpsc::channel();
            let close = move || {
                for open in receiver {
                    drop(open);
                    CLOSING.fetch_sub(1, SeqCst);
                }
            };
            *closer = cuda::spawn("tempi-unmap", close).ok().map(|thread| (sender, thread));
        }
        if let Some(((sender, _), open)) = closer.as_ref().zip(self.0.take()) {
            CLOSING.fetch_add(1, SeqCst);
            let _ = sender.send(open);
        }
    }
}

/// Returns once all that have been dropped are closed.
pub fn finalise() {
    let thread = CLOSER.lock().take().map(|(_, thread)| thread);
    let _ = thread.map(JoinHandle::join);
}
