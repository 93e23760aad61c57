//! Keeps the errors of our own completion calls from the world's error handler.
//!
//! MPICH 4.0 raises a failed `Test` or `Wait` on the world, but a failed blocking call on that call's own
//! communicator. We make some blocking calls out of tests, so the world's handler has to stand aside.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::LazyLock;

use super::abi::Errhandler;
use super::{Error, abi, pmpi};
use cpu::serial::{self, Mutex};

thread_local! {
    /// `None` unless this thread is shielded, and then whether the stand-in has seen an error.
    static CAUGHT: Cell<Option<bool>> = const { Cell::new(None) };
}

/// To other threads, it is the predefined handler that it stands in for.
extern "C" fn catch<const FATAL: bool>(_: usize, code: &c_int) {
    if CAUGHT.get().is_some() {
        CAUGHT.set(Some(true));
    } else if FATAL {
        log::error!("an MPI call failed with class {}, and errors are fatal", super::Code(*code).class());
        let _ = pmpi!(Abort(abi().comm_world, *code));
    }
}

/// For `MPI_ERRORS_ARE_FATAL`, and for any other. `None` if the library needs none.
static STAND_INS: LazyLock<Option<[Errhandler; 2]>> = LazyLock::new(|| {
    super::is_older_mpich().then_some(())?;
    let make = |catch: extern "C" fn(usize, &c_int)| {
        let mut handler = Errhandler::default();
        pmpi!(Comm_create_errhandler(catch as usize, &mut handler)).ok().map(|()| handler)
    };
    Some([make(catch::<true>)?, make(catch::<false>)?])
});

/// How many calls are shielded, and the handler that stands aside.
static ASIDE: Mutex<(usize, Errhandler)> = Mutex::new((0, Errhandler(0)));

struct Shield {
    stand_ins: [Errhandler; 2],
    outer: Option<bool>,
}

impl Shield {
    fn new(stand_ins: [Errhandler; 2]) -> Option<Self> {
        let (world, (users, original)) = (abi().comm_world, &mut *ASIDE.lock());
        if *users == 0 {
            // Other threads are owed the application's own handler.
            (!serial::is_threaded() || world.has_predefined_handler()).then_some(())?;
            pmpi!(Comm_get_errhandler(world, &mut *original)).ok()?;
            let _ = pmpi!(Comm_set_errhandler(
                world,
                stand_ins[usize::from(*original != abi().errors_are_fatal)]
            ));
        }
        *users += 1;
        Some(Self { stand_ins, outer: CAUGHT.replace(Some(false)) })
    }
}

impl Drop for Shield {
    fn drop(&mut self) {
        let (world, mut present, (users, original)) =
            (abi().comm_world, Errhandler::default(), &mut *ASIDE.lock());
        CAUGHT.set(self.outer);
        *users -= 1;
        if *users == 0 && pmpi!(Comm_get_errhandler(world, &mut present)).is_ok() {
            // Another thread may have set a handler meanwhile.
            if self.stand_ins.contains(&present) {
                let _ = pmpi!(Comm_set_errhandler(world, *original));
            }
            let _ = pmpi!(Errhandler_free(&mut present)).and(pmpi!(Errhandler_free(original)));
        }
    }
}

/// Runs `complete`, which returns a value and perhaps an error.
#[inline]
pub fn around<T>(complete: impl FnOnce() -> (T, Option<Error>)) -> (T, Option<Error>) {
    let _shield = STAND_INS.and_then(Shield::new);
    let (value, error) = complete();
    (value, error.map(reclaim))
}

/// An error that only the stand-in has seen is still to be raised.
#[cold]
pub fn reclaim(error: Error) -> Error {
    if CAUGHT.replace(CAUGHT.get().map(|_| false)) == Some(true) { error.unraised() } else { error }
}
