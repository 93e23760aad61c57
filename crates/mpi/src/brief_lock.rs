//! A lock for tables that MPI calls and the library's callbacks visit for a few nanoseconds. Nobody sleeps on it, so
//! unlocking is a plain store, which halves its cost.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::lock_api::{self, GuardNoSend, RawMutex};

pub type Mutex<T> = lock_api::Mutex<Raw, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, Raw, T>;

pub struct Raw(AtomicBool);

// SAFETY: only the thread that changes the flag from false to true holds the lock, until it stores false.
unsafe impl RawMutex for Raw {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        while !self.try_lock() {
            std::thread::yield_now();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.compare_exchange(false, true, Acquire, Relaxed).is_ok()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}
