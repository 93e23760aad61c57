//! Starting and ending MPI (MPI 4.1, chapter 11).

use std::ffi::c_int;
use std::hash::BuildHasher;
use std::sync::Once;

use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use super::boundary::{Entered, world};
use super::export;
use engine::collective;
use engine::datatype;
use engine::file;
use engine::p2p;
use engine::route::{model, policy};
use engine::topology;
use formats::config;
use formats::report;
use mpi::abi::Errhandler;
use mpi::{Address, Error, Info, Out, Rank, Result, abi};

export!([Init] (argc: Address, argv: Address) on world(), Lifecycle => |call| {
    if wants_thread_multiple() {
        mpi::init_at_level(call, abi().thread_multiple)?;
    } else {
        call.forward()?;
    }
    start_world()
});

export!([Init_thread] (argc: Address, argv: Address, required: c_int, provided: Out<c_int>) on world(), Lifecycle => |call| {
    let level = if wants_thread_multiple() { abi().thread_multiple } else { required };
    mpi::init_at_level(call, level)?;
    start_world()
});

export!([Finalize] () on world(), Lifecycle => |call| {
    // The application's callbacks, and then ours, use MPI from inside the call.
    p2p::close();
    let result = call.forward();
    mpi::set_has_world(false);
    if USERS.lock().leave(|users| std::mem::take(&mut users.world)) {
        release_all(call);
    }
    result
});

export!([Session_init] (info: Info, handler: Errhandler, session: Address) on world(), Lifecycle => |call| {
    // There may be no communicator yet, so the caller is left to see the code.
    call.forward().map_err(|error| match error {
        Error::Fault(_) => Error::Raised(Code(abi().err_unsupported_operation)),
        raised => raised,
    })?;
    if !config::get().disable {
        let mut users = USERS.lock();
        users.sessions += 1;
        mpi::set_has_world(users.world);
        drop(users);
        // Each session has a thread level of its own.
        mpi::set_threaded(true);
        start().iter().for_each(|complaint| log::warn!("{complaint}"));
    }
    Ok(())
});

export!([Session_finalize] (session: Address) on world(), Lifecycle => |call| {
    p2p::post_held();
    if !USERS.lock().leave(|users| users.sessions.checked_sub(1).map(|rest| users.sessions = rest).is_some()) {
        return call.forward();
    }
    stop();
    let result = call.forward();
    release_all(call);
    result
});

/// Who has the library initialised.
struct Users {
    world: bool,
    sessions: usize,
}

impl Users {
    /// `remove` takes a user away, and says whether there was one. Returns whether that was the last.
    fn leave(&mut self, remove: impl FnOnce(&mut Self) -> bool) -> bool {
        remove(self) && !self.world && self.sessions == 0
    }
}

static USERS: Mutex<Users> = Mutex::new(Users { world: false, sessions: 0 });

fn wants_thread_multiple() -> bool {
    config::get().burst && !config::get().disable
}

/// Does what needs no other rank, the first time. Returns what is wrong with the knobs.
fn start() -> Vec<String> {
    static ONCE: Once = Once::new();
    let mut complaints = Vec::new();
    mpi::set_running(true);
    ONCE.call_once(|| {
        report::start_logging(config::get().output_level);
        if config::get().output_level >= log::Level::Debug || report::is_profiled() {
            report::start_watching();
        }
        complaints = [config::get().complaints.clone(), policy::settle()].concat();
    });
    complaints
}

fn start_world() -> Result<()> {
    // A profiler after us may have come back in with another call that starts MPI.
    if config::get().disable || std::mem::replace(&mut USERS.lock().world, true) {
        return Ok(());
    }
    mpi::set_has_world(true);
    let rank = world().rank()?;
    report::set_rank(rank.0);
    let complaints = start();
    let threaded = mpi::thread_level()? == abi().thread_multiple;
    mpi::set_threaded(threaded || USERS.lock().sessions > 0);
    meet_other_ranks(&complaints).map_err(Error::unraised)?;
    mpi::attribute::at_finalize(end_world)?;
    if threaded {
        p2p::allow_posting();
    } else if wants_thread_multiple() && rank == Rank(0) {
        log::warn!("TEMPI_BURST needs MPI_THREAD_MULTIPLE, which this MPI does not provide; ignoring it");
    }
    Ok(())
}

/// Collective, on communicators of our own.
fn meet_other_ranks(complaints: &[String]) -> Result<()> {
    let world = topology::discover()?;
    // What rank 0 says needn't be said again.
    let digest = FxBuildHasher.hash_one(complaints);
    if world.comm.broadcast(digest)? != digest || world.comm.rank()? == Rank(0) {
        complaints.iter().for_each(|complaint| log::warn!("{complaint}"));
    }
    model::load()?;
    p2p::open()?;
    super::ending::prepare(world)
}

/// Called while the library still works, when the application has made its last call.
fn stop() {
    p2p::prepare_to_finalise();
    mpi::set_running(false);
}

fn end_world() {
    super::ending::end();
    if USERS.lock().sessions == 0 {
        stop();
    }
}

/// Called once the library has finalised.
fn release_all(call: &Entered) {
    match p2p::finalise() {
        0 => {}
        1 => log::warn!("1 operation on GPU memory was still pending at {}", call.name()),
        pending => log::warn!("{pending} operations on GPU memory were still pending at {}", call.name()),
    }
    report::log_counters();
    file::finalise();
    collective::private::finalise();
    datatype::finalise();
    topology::finalise();
    mpi::forget_error_codes();
    cuda::release_all();
    cpu::release_spare();
}
