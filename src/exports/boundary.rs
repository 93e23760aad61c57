//! What every exported call does on its way in and out.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use engine::datatype;
use engine::p2p;
use engine::route::policy;
use formats::{config, report};
pub use mpi::Entered;
use mpi::abi::{Errhandler, File, Op, Win};
use mpi::{
    self, Address, Call, Class, Code, Comm, Datatype, Entry, Error, Handler, Info, Message, Out, Rank,
    Request, Result, Statuses,
};
use node::Activity;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Starts or ends MPI, so it is ours even where we are otherwise idle.
    Lifecycle,
    /// Tells nothing of other ranks and waits for none, so a run of nonblocking calls goes on through it.
    Local,
    /// Ends the run, and delivers freed receives before it returns.
    Ordinary,
    /// As `Ordinary`, and may wait for other ranks.
    Waits,
    /// Ends the run without waiting for the GPU. If it finds anything, it delivers freed receives itself.
    Tests,
}

/// An argument, as far as the boundary cares.
pub trait Shown: Copy {
    /// Whether it may concern us on a node with no GPU: a derived type, or a count that an `int` can't hold.
    fn needs_care(self) -> bool;
}

impl Shown for Datatype {
    #[inline(always)]
    fn needs_care(self) -> bool {
        !datatype::is_known_contiguous(mpi::abi().normalise(self))
    }
}

impl Shown for i64 {
    #[inline(always)]
    fn needs_care(self) -> bool {
        i32::try_from(self).is_err()
    }
}

macro_rules! shown {
    ($answer:literal: $($type:ty),*) => {$(
        impl Shown for $type {
            #[inline(always)]
            fn needs_care(self) -> bool {
                $answer
            }
        }
    )*};
}
// A bare word may be anything.
shown!(true: usize, Out<'_, i64>, Out<'_, Datatype>, Out<'_, Comm>);
shown!(false: i32, Address, Rank, Comm, Info, Request, Errhandler, File, Op, Win, Statuses<'_>);
shown!(false: Out<'_, i32>, Out<'_, Request>, Out<'_, Message>);

/// Whether the call is ours, and not to go straight to the library. One that the library lacks always is.
#[inline(always)]
pub fn admits(call: &Call, kind: Kind, needs_care: impl FnOnce() -> bool) -> bool {
    let returns = || call.returns_from_profiler();
    let Some(policy) = policy::get().filter(|_| kind != Kind::Lifecycle) else {
        return !returns() && admits_while_idle(*call, kind);
    };
    let passes = !policy.gpu && !needs_care() && !p2p::is_tracking();
    !returns() && !(passes && (call.exists() || call.has_narrow_form()))
}

/// Before MPI starts, or when we are disabled.
#[inline(never)]
fn admits_while_idle(call: Call, kind: Kind) -> bool {
    let wanted = kind == Kind::Lifecycle || !call.exists() || p2p::is_tracking();
    let known = wanted && mpi::detect().is_some();
    if kind == Kind::Lifecycle && !known {
        report_unknown_library();
    }
    known
}

fn report_unknown_library() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        report::start_logging(config::get().output_level);
        if !config::get().disable {
            log::warn!("this MPI has none of the ABIs of Open MPI, MPICH or MPI 5; leaving every call to it");
        }
    });
}

/// Runs a call's body, with what its kind asks for before and after.
#[inline(always)]
pub fn guard(kind: Kind, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let may_block = matches!(kind, Kind::Ordinary | Kind::Waits);
    if may_block || kind == Kind::Tests {
        p2p::end_run(may_block);
    }
    let _waiting = matches!(kind, Kind::Waits | Kind::Tests).then(Activity::waiting);
    let result = body();
    if may_block {
        p2p::deliver_freed();
    }
    result
}

static HANDLERS_MAY_THROW: AtomicBool = AtomicBool::new(false);

/// Called when the application makes an error handler.
pub fn note_handler() {
    HANDLERS_MAY_THROW.store(mpi::has_cxx_runtime(), Relaxed);
}

/// `None` after a panic. But Rust can't catch one without ending the process on a C++ exception, and error handlers
/// often throw those. In a program that may, exceptions pass and it is a panic that ends the process.
#[inline(always)]
pub fn shelter<T>(body: impl FnOnce() -> T) -> Option<T> {
    struct NoPanic;
    impl Drop for NoPanic {
        fn drop(&mut self) {
            if std::thread::panicking() {
                std::process::abort();
            }
        }
    }
    if !HANDLERS_MAY_THROW.load(Relaxed) {
        return catch_unwind(AssertUnwindSafe(body)).ok();
    }
    let _no_panic = NoPanic;
    Some(body())
}

#[cold]
pub fn report_panic(entry: &'static Entry, handler: Handler) -> Code {
    let error = Error::new(Class::Internal, "tempi-rs has a bug: it panicked");
    shelter(|| error.raise(entry.call().name(), handler)).unwrap_or(Code(mpi::abi().err_intern))
}

/// For errors that belong to no communicator.
pub fn world() -> Comm {
    mpi::abi().comm_world
}
