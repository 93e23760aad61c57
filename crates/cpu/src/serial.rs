//! A lock for state that only MPI calls touch. Below `MPI_THREAD_MULTIPLE` those never overlap, so it costs
//! nothing there.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RawMutex;
use parking_lot::lock_api;

static THREADED: AtomicBool = AtomicBool::new(true);

/// Whether MPI calls may overlap.
#[inline]
pub fn is_threaded() -> bool {
    THREADED.load(Relaxed)
}

/// Called while MPI starts, when no other call is under way.
pub fn set_threaded(threaded: bool) {
    THREADED.store(threaded, Relaxed);
}

pub struct Raw(RawMutex);

// SAFETY: it excludes as the real lock does, or else the thread level that MPI has granted does.
unsafe impl lock_api::RawMutex for Raw {
    const INIT: Self = Self(RawMutex::INIT);
    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock(&self) {
        if is_threaded() {
            self.0.lock();
        }
    }

    fn try_lock(&self) -> bool {
        !is_threaded() || self.0.try_lock()
    }

    #[inline]
    unsafe fn unlock(&self) {
        if self.0.is_locked() {
            // SAFETY: the caller holds this lock, so whoever holds the real one is the caller.
            unsafe { self.0.unlock() };
        }
    }
}

pub type Mutex<T> = lock_api::Mutex<Raw, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, Raw, T>;
