//! A lock that can be held over a call into the library, which may call back: an error handler, a user's
//! operator and the library's own file layer can all make MPI calls.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RawMutex;
use parking_lot::lock_api::{RawMutex as _, RawMutexFair};

const NOBODY: usize = 0;

pub struct Lock<T> {
    mutex: RawMutex,
    /// The thread that holds the mutex, while it is inside [`Guard::reentrant`] and has no newer guard.
    open_to: AtomicUsize,
    /// How many guards have let other threads in. Only the holder of the mutex changes it.
    away: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: only one guard at a time can reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    nested: bool,
    stays_on_its_thread: PhantomData<*mut T>,
}

/// The thread pointer. `pthread_self` gives the same, but a call would spill every argument of a replayed send.
#[inline(always)]
fn this_thread() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer at the start of that segment.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
    }
    // SAFETY: it has no preconditions.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        pointer = libc::pthread_self() as usize;
    }
    pointer
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self {
            mutex: RawMutex::INIT,
            open_to: AtomicUsize::new(NOBODY),
            away: AtomicUsize::new(0),
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let nested = !self.mutex.try_lock() && self.reenter_or_wait();
        Guard { lock: self, nested, stays_on_its_thread: PhantomData }
    }

    #[cold]
    fn reenter_or_wait(&self) -> bool {
        let reenters = self.open_to.load(Relaxed) == this_thread();
        if reenters {
            self.open_to.store(NOBODY, Relaxed)
        } else {
            self.mutex.lock()
        }
        reenters
    }
}

impl<T> Guard<'_, T> {
    /// Whether an older guard of this thread is waiting for the library.
    #[inline]
    pub fn is_nested(&self) -> bool {
        self.nested
    }

    /// Runs `call` with other threads kept out, but not this one.
    #[inline(always)]
    pub fn reentrant<R>(&mut self, call: impl FnOnce() -> R) -> R {
        let (open_to, me) = (&self.lock.open_to, this_thread());
        open_to.store(me, Relaxed);
        let _close = scopeguard::guard((), |()| match open_to.load(Relaxed) == me {
            true => open_to.store(NOBODY, Relaxed),
            // A newer guard has outlived the call, and would share the value with this one.
            false => std::process::abort(),
        });
        call()
    }

    /// Runs `call`, which may block, with other threads let in. A nested guard has to keep them out.
    #[inline]
    pub fn unlocked<R>(&mut self, call: impl FnOnce() -> R) -> R {
        if self.nested {
            return self.reentrant(call);
        }
        // SAFETY: this guard holds the mutex, and can't be used until it does again.
        unsafe { self.count_away(1).unlock_fair() };
        let _relock = scopeguard::guard((), |()| {
            self.lock.mutex.lock();
            self.count_away(-1);
        });
        call()
    }

    /// Lets in any thread that is waiting.
    #[inline]
    pub fn bump(&mut self) {
        if !self.nested {
            // SAFETY: as in `unlocked`.
            unsafe { self.count_away(1).bump() };
            self.count_away(-1);
        }
    }

    #[inline]
    fn count_away(&self, change: isize) -> &RawMutex {
        self.lock.away.store(self.lock.away.load(Relaxed).wrapping_add_signed(change), Relaxed);
        &self.lock.mutex
    }

    /// Whether no other guard exists.
    pub fn is_alone(&self) -> bool {
        !self.nested && self.lock.away.load(Relaxed) == 0
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: any older guard is mutably borrowed by the call in which this one lives.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.nested {
            true => self.lock.open_to.store(this_thread(), Relaxed),
            // SAFETY: this guard holds the mutex.
            false => unsafe { self.lock.mutex.unlock() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_thread_comes_back_in() {
        let lock = Lock::new(Vec::new());
        std::thread::scope(|scope| {
            let mut outer = lock.lock();
            outer.reentrant(|| {
                scope.spawn(|| lock.lock().push("another thread"));
                std::thread::sleep(std::time::Duration::from_millis(20));
                let mut inner = lock.lock();
                assert!(inner.is_nested());
                inner.unlocked(|| lock.lock().push("innermost"));
            });
            outer.push("outer");
        });
        assert_eq!(*lock.lock(), ["innermost", "outer", "another thread"]);
    }
}
