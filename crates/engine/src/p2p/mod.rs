//! Sends, receives and requests.
//!
//! Each file imports only from those in rows below its own:
//!
//! | Files | Job |
//! |---|---|
//! | `blocking`, `sendrecv`, `probe`, `group`, `persistent`, `partitioned`, `staged`, `complete`, `control`, `attached` | One family of calls each |
//! | `replay`, `replay_wait` | Making and completing the calls of a recorded run |
//! | `wait`, `start` | Waiting for operations, and starting them as the calls of a run |
//! | `freed`, `service`, `timer`, `progress` | The progress loop, and who else runs it |
//! | `catch_up` | The lock, which first ends any replay |
//! | `held`, `post`, `unpack`, `arrival`, `offer`, `submit` | The stages of a message |
//! | `state`, `recording`, `exchange`, `launches`, `markers`, `table`, `slot`, `plan`, `channel` | What is known and recorded |

mod arrival;
pub mod attached;
pub mod blocking;
mod catch_up;
mod channel;
pub mod complete;
pub mod control;
mod exchange;
mod freed;
pub mod group;
mod held;
mod launches;
mod markers;
mod offer;
pub mod partitioned;
pub mod persistent;
mod plan;
mod post;
pub mod probe;
mod progress;
mod recording;
pub mod replay;
pub mod replay_wait;
pub mod sendrecv;
mod service;
mod slot;
pub mod staged;
mod start;
mod state;
mod submit;
mod table;
mod timer;
mod unpack;
mod wait;

use catch_up::lock;
use mpi::{Comm, Handler, Result, abi};
pub use plan::{Operation, Role, Routes};
use slot::{Naming, Owner, State, Work};
pub use start::{end_run, nonblocking};
use state::{ANY_FREED, CLOSED, RECORDING, TRACKING};
pub use timer::allow_posting;

use crate::route::direct::exports;
use crate::route::policy;
use crate::topology;

/// Whether any request is ours.
#[inline]
pub fn is_tracking() -> bool {
    TRACKING.get()
}

/// Whether a nonblocking call may be one of a replay.
#[inline(always)]
pub fn is_replaying() -> bool {
    state::REPLAYING.get()
}

/// Called at the end of a call that may be how the application learns that a freed receive has arrived.
#[inline]
pub fn deliver_freed() {
    if ANY_FREED.get() {
        freed::deliver(&mut lock());
    }
}

/// Opens the direct route, if every rank of the node allows it. Collective over the world.
pub fn open() -> Result<()> {
    topology::world().map_or(Ok(()), |world| channel::open(world.node_comm, policy::allows_direct()))
}

/// Called as `MPI_Finalize` begins. From then on every operation is posted by its own call.
pub fn close() {
    CLOSED.set(true);
    timer::stop();
    post_held();
}

/// Returns once no send is held, whichever thread made it.
pub fn post_held() {
    if RECORDING.get() {
        let mut engine = lock();
        start::settle(&mut engine, true);
        held::flush(&mut engine);
    }
}

/// Waits until no rank can need this one for the direct route, or send to a receive that it has freed. Collective
/// over the world.
pub fn leave_world(world: &topology::World) -> Result<()> {
    close();
    let mut barrier = world.comm.barrier_start()?;
    loop {
        if let Some((_, result)) = barrier.test() {
            return result;
        }
        wait::serve_peers();
        deliver_freed();
        std::thread::yield_now();
    }
}

/// Forgets what has been recorded, since the routes that it chose may no longer hold.
pub fn forget_routes() {
    let engine = &mut *lock();
    engine.exchanges.release_idle_staging(&mut engine.table);
    for id in engine.table.ids() {
        if let (State::Inactive, Work::Message(message)) =
            (engine.table[id].state, &mut engine.table[id].work)
        {
            message.offer = None;
        }
    }
    engine.launches = Default::default();
    engine.recordings.clear();
}

/// Called before a communicator is freed. One that `waits` for its operations gets those that were freed too.
pub fn forget_comm(comm: Comm, waits: bool) {
    probe::forget_comm(comm);
    if !(TRACKING.get() || RECORDING.get()) {
        return;
    }
    let mut locked = lock();
    held::flush(&mut locked);
    if waits {
        freed::finish_on(&mut locked, comm);
    }
    let engine = &mut *locked;
    engine.quiet_comm = None;
    engine.recordings.retain(|_, recording| recording.comm != comm);
    for id in engine.table.ids() {
        // A persistent request keeps its communicator alive. Other operations may outlast theirs.
        if engine.table[id].handler == Some(Handler::Comm(comm))
            && engine.table[id].owner != Owner::Application
        {
            engine.table[id].handler = Some(abi().comm_world.into());
            engine.exchanges.forget(&mut engine.table, id);
        }
    }
}

/// Called while the library still works, when the application has made its last call.
pub fn prepare_to_finalise() {
    let mut engine = lock();
    start::settle(&mut engine, true);
    freed::deliver_all(&mut engine);
    for id in engine.table.ids() {
        let slot = &engine.table[id];
        if slot.naming == Naming::Generalised && (slot.state == State::Inactive || slot.freed) {
            let handle = slot.handle;
            engine.table.unname(id);
            let _ = engine.reentrant(|| handle.map(mpi::Request::retire));
        }
    }
    if let Some(request) = engine.incomplete.take() {
        let _ = engine.reentrant(|| request.end_incomplete());
    }
}

/// Called once the library has let go of our staging. Returns how many operations on GPU memory never completed.
pub fn finalise() -> usize {
    attached::finalise();
    probe::finalise();
    service::stop();
    let mut engine = std::mem::take(&mut *lock());
    [&TRACKING, &ANY_FREED, &state::UNSETTLED, &state::EXPECTING, &state::REPLAYING]
        .iter()
        .for_each(|flag| flag.set(false));
    let is_pending = |slot: &slot::Slot| match &slot.work {
        _ if matches!(slot.state, State::Inactive | State::Starting) => false,
        // A freed send may end inside `MPI_Finalize`.
        Work::Message(message) => message.plan.buffer.gpu().is_some() && !(slot.freed && slot.is_send()),
        work => matches!(work, Work::Staged(_)),
    };
    engine.running.clear();
    engine.imports.close();
    exports::clear();
    engine.table.ids().filter(|id| is_pending(&engine.table[*id])).count()
}
