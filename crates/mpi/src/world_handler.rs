//! Keeps the errors of our own completion calls from the world's error handler.
//!
//! We make some blocking calls out of tests. Where the library
//! [raises their errors on the world](quirks::raises_completion_errors_on_world), a handler of ours stands in for
//! the world's meanwhile, and the error is then raised where the blocking call would have raised it.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::LazyLock;

use parking_lot::Mutex;

use crate::abi::abi;
use crate::error::{Code, Error};
use crate::handle::Errhandler;
use crate::library::is_threaded;
use crate::quirks;
use crate::table::PMPI;

thread_local! {
    /// `None` unless this thread has suspended the handler, and then whether the stand-in has seen an error.
    static CAUGHT: Cell<Option<bool>> = const { Cell::new(None) };
}

/// To other threads, it is the predefined handler that it stands in for.
extern "C" fn catch<const FATAL: bool>(_: usize, code: &c_int) {
    if CAUGHT.get().is_some() {
        CAUGHT.set(Some(true));
    } else if FATAL {
        log::error!("an MPI call failed with class {}, and errors are fatal", Code(*code).class());
        let _ = PMPI.Abort(abi().comm_world, *code);
    }
}

/// For `MPI_ERRORS_ARE_FATAL`, and for any other. `None` if the library needs none.
static STAND_INS: LazyLock<Option<[Errhandler; 2]>> = LazyLock::new(|| {
    quirks::raises_completion_errors_on_world().then_some(())?;
    let make = |catch: extern "C" fn(usize, &c_int)| {
        let mut handler = Errhandler(0);
        // SAFETY: a handler may ignore the arguments after these two.
        unsafe { PMPI.Comm_create_errhandler(catch as *const (), &mut handler) }.ok().map(|()| handler)
    };
    Some([make(catch::<true>)?, make(catch::<false>)?])
});

/// How many calls have suspended it, and the handler that stands aside.
static ASIDE: Mutex<(usize, Errhandler)> = Mutex::new((0, Errhandler(0)));

struct Suspension {
    stand_ins: [Errhandler; 2],
    outer: Option<bool>,
}

impl Suspension {
    fn new(stand_ins: [Errhandler; 2]) -> Option<Self> {
        let (world, (users, original)) = (abi().comm_world, &mut *ASIDE.lock());
        if *users == 0 {
            // Other threads are owed the application's own handler.
            (!is_threaded() || world.has_predefined_handler()).then_some(())?;
            PMPI.Comm_get_errhandler(world, &mut *original).ok()?;
            let _ =
                PMPI.Comm_set_errhandler(world, stand_ins[usize::from(*original != abi().errors_are_fatal)]);
        }
        *users += 1;
        Some(Self { stand_ins, outer: CAUGHT.replace(Some(false)) })
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        let (world, mut present, (users, original)) = (abi().comm_world, Errhandler(0), &mut *ASIDE.lock());
        CAUGHT.set(self.outer);
        *users -= 1;
        if *users == 0 && PMPI.Comm_get_errhandler(world, &mut present).is_ok() {
            // Another thread may have set a handler meanwhile.
            if self.stand_ins.contains(&present) {
                let _ = PMPI.Comm_set_errhandler(world, *original);
            }
            let _ = PMPI.Errhandler_free(&mut present).and(PMPI.Errhandler_free(original));
        }
    }
}

/// Runs `complete`, which returns a value and perhaps an error.
#[inline]
pub fn suspended<T>(complete: impl FnOnce() -> (T, Option<Error>)) -> (T, Option<Error>) {
    let _suspension = STAND_INS.and_then(Suspension::new);
    let (value, error) = complete();
    (value, error.map(reclaim))
}

/// An error that only the stand-in has seen is still to be raised.
#[cold]
pub fn reclaim(error: Error) -> Error {
    if CAUGHT.replace(CAUGHT.get().map(|_| false)) == Some(true) { error.unraised() } else { error }
}
