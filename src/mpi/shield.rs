//! Keeps the errors of our own completion calls from the world's error handler.
//!
//! MPICH 4.0 raises a failed `Test` or `Wait` on the world, but a failed blocking call on that call's own
//! communicator. We make some blocking calls out of tests, so the world's handler has to stand aside.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::abi::{Errhandler, Family};
use super::{Error, abi, pmpi};
use crate::serial;

static CAUGHT: AtomicBool = AtomicBool::new(false);

extern "C" fn catch() {
    CAUGHT.store(true, Relaxed);
}

/// `None` if the library needs none, or if other threads would find it on the world.
#[inline]
fn stand_in() -> Option<Errhandler> {
    static HANDLER: OnceLock<Option<Errhandler>> = OnceLock::new();
    (!serial::is_threaded()).then_some(())?;
    *HANDLER.get_or_init(|| {
        let old_mpich = abi().family == Family::Mpich && !pmpi!(Request_get_status_any).exists();
        let mut handler = Errhandler::default();
        old_mpich.then_some(())?;
        pmpi!(Comm_create_errhandler(catch as *const () as usize, &mut handler)).ok().map(|()| handler)
    })
}

/// Runs `complete`. It must pass any error that the library returns through [`reclaim`].
#[inline]
pub fn around<T>(complete: impl FnOnce() -> T) -> T {
    let (world, mut original) = (abi().comm_world, Errhandler::default());
    let Some(stand_in) = stand_in().filter(|_| pmpi!(Comm_get_errhandler(world, &mut original)).is_ok())
    else {
        return complete();
    };
    let _ = pmpi!(Comm_set_errhandler(world, stand_in));
    let outcome = complete();
    let _ = pmpi!(Comm_set_errhandler(world, original)).and(pmpi!(Errhandler_free(&mut original)));
    outcome
}

/// An error that only the stand-in has seen is still to be raised.
#[cold]
pub fn reclaim(error: Error) -> Error {
    if CAUGHT.swap(false, Relaxed) { error.unraised() } else { error }
}
