//! All the state of sends, receives and requests, behind one lock, and the start and end of a slot's operation.
//!
//! The lock is held over the library's nonblocking calls, which keeps our order of events the library's. It is let go
//! for whatever may wait: a blocking call, the GPU, or a long copy by the CPU.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cuda::Gpu;
use formats::report;
use mpi::batch::Batch;
use mpi::lock::{Guard, Lock};
use mpi::message::Envelope;
use mpi::{Call, Comm, Handler, Request, Result, quirks};
use node::inbox::Inbox;
use rustc_hash::FxHashMap;

use super::exchange::Exchanges;
use super::launches::{Launches, Stamp};
use super::markers::Markers;
use super::plan::Plan;
use super::recording::Recording;
use super::slot::{Id, Message, Naming, Owner, State, Work};
use super::table::Table;
use crate::route::direct::{Imports, Outbox};
use crate::route::{Fence, Staging};
use crate::topology;

/// Where requests are limited, past this many of ours the application holds the library's own.
const MOST_NAMES: usize = 8192;

/// Something that calls read without the lock, to learn that they have nothing to do here.
pub struct Flag(AtomicBool);

impl Flag {
    #[inline(always)]
    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: bool) {
        self.0.store(value, Relaxed);
    }
}

/// Some request is ours.
pub static TRACKING: Flag = Flag(AtomicBool::new(false));
/// Some message has been in device memory.
pub static RECORDING: Flag = Flag(AtomicBool::new(false));
/// A run is open, or has left work that should be done before a call blocks.
pub static UNSETTLED: Flag = Flag(AtomicBool::new(false));
/// A run is being replayed, or the next may be.
pub static REPLAYING: Flag = Flag(AtomicBool::new(false));
pub static HOLDING: Flag = Flag(AtomicBool::new(false));
pub static ANY_FREED: Flag = Flag(AtomicBool::new(false));
/// A ticket could match some receive.
pub static EXPECTING: Flag = Flag(AtomicBool::new(false));
/// MPI is ending: no more tickets are sent, and nothing is deferred.
pub static CLOSED: Flag = Flag(AtomicBool::new(false));

#[derive(Default)]
pub struct Engine {
    pub table: Table,
    pub exchanges: Exchanges,
    pub launches: Launches,
    /// By their first steps.
    pub recordings: FxHashMap<Id, Box<Recording>>,
    pub replay: Option<Box<Recording>>,
    pub markers: Markers,
    /// Operations under way, and persistent requests.
    pub tracked: usize,
    serials: u64,
    /// A communicator that had a predefined error handler in this run.
    pub quiet_comm: Option<(Comm, u64)>,

    pub inbox: Inbox,
    /// How many receives are in it.
    pub in_inbox: usize,
    /// Those that an error handler's call needed the outcome of, while the library was testing them.
    pub passed_over: Vec<Id>,
    pub outbox: Outbox,
    /// The send of each of this rank's entries, once it has a device buffer.
    pub senders: Vec<Id>,
    pub imports: Imports,
    /// Reads peers' memory for receives into host memory.
    pub default_gpu: Option<Arc<Gpu>>,

    // What can move.
    pub held: Held,
    /// Direct sends that are waiting for their markers.
    pub unready: Vec<Id>,
    /// The batched receives that were posted, each with its run, and how many of them still are.
    pub receives: (VecDeque<(u64, Id)>, usize),
    /// Batched receives whose messages have come, and all else that has bytes to unpack.
    pub arrived: Vec<Id>,
    pub arrived_alone: VecDeque<Id>,
    pub linger: Linger,
    pub running: Vec<Running>,
    pub freed: Freed,

    /// The numbers of the completion calls under way, and how many there have been.
    pub claims: (Vec<u64>, u64),
    pub last_look: Option<Instant>,
    /// Stands for our pending requests in an array that the library is given.
    pub incomplete: Option<Request>,
    pub spare: Spare,
}

/// Memory that is used again.
#[derive(Default)]
pub struct Spare {
    pub batch: Batch,
    pub stamps: Vec<Stamp>,
    pub lists: Vec<Vec<Id>>,
    pub members: Vec<(u32, Id)>,
}

/// Copies that have been submitted for some slots.
pub struct Submitted {
    pub fence: Fence,
    /// Set if the launch is to be kept.
    pub stamps: Option<Vec<Stamp>>,
}

/// Copies that any call may find done, and so may the service thread.
pub struct Running {
    pub copies: Submitted,
    pub ids: Vec<Id>,
    pub purpose: Purpose,
}

pub enum Purpose {
    Unpack,
    /// Reading a ticket's bytes to the host, for a receive that no kernel can read them into.
    Fetch,
    /// Packing direct sends into their slabs.
    Offer,
    Spill(Vec<Staging>),
}

type Sends = Vec<(Id, Call)>;

/// Sends whose calls have returned, in order. The library has not been told of them.
#[derive(Default)]
pub struct Held {
    pub unpacked: Sends,
    /// Earlier ones, whose pack has been submitted.
    pub packing: Option<(Sends, Result<Submitted>)>,
    /// The GPU of those in device memory.
    pub gpu: Option<Arc<Gpu>>,
    /// Some go to ranks of this node.
    pub on_node: bool,
    /// How many threads are waiting to post them.
    pub waiters: usize,
}

/// How long arrivals have waited for others to share their launch.
#[derive(Default)]
pub struct Linger {
    /// Since when there have been so many, of which so many could be copied.
    pub since: Option<(Instant, usize, usize)>,
    /// How many launches in a row went without receives that their call did not need.
    pub in_vain: u8,
}

/// Operations whose requests the application has freed.
#[derive(Default)]
pub struct Freed {
    /// Those that we have to unpack, in order for each message's envelope. Any other is alone under its number.
    pub staged: FxHashMap<std::result::Result<Envelope, u32>, VecDeque<Id>>,
    pub others: VecDeque<Id>,
    /// The library is testing some of them, though no call has claimed them.
    pub being_tested: bool,
}

static ENGINE: LazyLock<Lock<Engine>> = LazyLock::new(|| Lock::new(Engine::default()));

pub type Locked = Guard<'static, Engine>;

#[inline(always)]
pub fn lock_as_it_is() -> Locked {
    ENGINE.lock()
}

impl Engine {
    #[inline]
    pub fn message(&mut self, plan: Plan, tag: c_int) -> Message {
        Message::new(plan, self.serial(), tag)
    }

    pub fn serial(&mut self) -> u64 {
        self.serials += 1;
        self.serials
    }

    /// Ends the run, and records it if it has been made just so before.
    pub fn end_run(&mut self) {
        const MOST_CALLS: usize = 16 << 10;
        let (run, digest, repeated) = self.exchanges.end_run(&mut self.table);
        if let Some(first) = run.first().map(|made| made.id) {
            let known = self.recordings.remove(&first).filter(|known| known.digest == digest);
            let is_new = known.is_none();
            let record = || {
                Recording::new(&run, digest, &self.table, &self.exchanges, &mut self.launches).map(Box::new)
            };
            let recording = known.or_else(|| (repeated && !report::is_watching()).then(record).flatten());
            let size = || self.recordings.values().map(|known| known.calls.len() + 64).sum::<usize>();
            if is_new && recording.is_some() && size() > MOST_CALLS {
                self.recordings.clear();
            }
            if is_new && recording.is_some() {
                run.iter().for_each(|made| self.table[made.id].history.recorded = true);
            }
            self.recordings.extend(recording.map(|recording| (first, recording)));
        }
        self.exchanges.recycle(run);
        REPLAYING.set(!self.recordings.is_empty());
    }

    /// Puts back a recording whose replay is over.
    pub fn shelve(&mut self, recording: Box<Recording>) {
        self.exchanges.thaw();
        self.recordings.insert(recording.calls[0].made.id, recording);
    }

    pub fn list(&mut self) -> Vec<Id> {
        self.spare.lists.pop().unwrap_or_default()
    }

    pub fn recycle(&mut self, mut list: Vec<Id>) {
        list.clear();
        self.spare.lists.push(list);
    }

    /// A slot for one operation.
    #[inline]
    pub fn begin_new(&mut self, work: Work, handler: Handler) -> Id {
        let id = self.table.insert(Owner::Nobody, work);
        self.table[id].handler = Some(handler);
        self.begin(id);
        id
    }

    #[inline(always)]
    pub fn begin(&mut self, id: Id) {
        let slot = &mut self.table[id];
        (slot.state, slot.claim) = (State::Starting, 0);
        slot.history.note_use(self.exchanges.run());
        self.track();
    }

    #[inline(always)]
    pub fn track(&mut self) {
        self.tracked += 1;
        TRACKING.set(true);
    }

    #[inline(always)]
    pub fn untrack(&mut self) {
        self.tracked -= 1;
        TRACKING.set(self.tracked > 0);
    }

    /// Ends an operation's use of its buffer and staging.
    #[inline(always)]
    pub fn done(&mut self, id: Id) {
        let slot = &mut self.table[id];
        let logged = std::mem::replace(&mut slot.state, State::Done) != State::Starting;
        if let Work::Message(message) = &mut slot.work {
            if let Some(reservation) = message.entry.take() {
                self.outbox.release(reservation, logged);
            }
            if message.staging.is_some() && !message.keeps_staging {
                self.exchanges.release_staging(message);
            }
            message.delay = None;
        }
    }
}

/// Gives a slot a request for the application to hold, unless its operation's own has to serve.
#[inline(always)]
pub fn name(engine: &mut Locked, id: Id) -> Result<()> {
    let keeps =
        engine.table[id].handle.is_some() || (engine.table.names >= MOST_NAMES && quirks::limits_requests());
    if keeps { Ok(()) } else { always_name(engine, id).map(drop) }
}

pub fn always_name(engine: &mut Locked, id: Id) -> Result<Request> {
    engine.table[id].handle.map(Ok).unwrap_or_else(|| {
        let handle = engine.reentrant(Request::generalised)?;
        engine.table.name(id, handle, Naming::Generalised);
        Ok(handle)
    })
}

/// Runs `start` on a slot that has begun, and ends that if it fails or an error handler throws.
#[inline(always)]
pub fn start_or_finish(
    engine: &mut Locked,
    id: Id,
    start: impl FnOnce(&mut Locked) -> Result<()>,
) -> Result<()> {
    let mut engine = scopeguard::guard(engine, |engine| finish(engine, id));
    start(&mut engine).map(|()| _ = scopeguard::ScopeGuard::into_inner(engine))
}

/// Ends an operation that is done, or was never posted.
#[inline(always)]
pub fn finish(engine: &mut Locked, id: Id) {
    let slot = &mut engine.table[id];
    let plain =
        slot.state == State::Done && slot.error.is_none() && !slot.freed && slot.naming != Naming::Inner;
    if plain && slot.owner != Owner::Nobody && matches!(slot.work, Work::Message(_)) {
        (slot.state, slot.internal) = (State::Inactive, false);
        return engine.untrack();
    }
    finish_any(engine, id);
}

fn finish_any(engine: &mut Locked, id: Id) {
    engine.done(id);
    engine.untrack();
    let slot = &mut engine.table[id];
    (slot.state, slot.error, slot.internal, slot.abandoned) = (State::Inactive, None, false, false);
    let (freed, handle) = (std::mem::take(&mut slot.freed), slot.handle);
    // The library's persistent request is running the operation, so it could not be freed until now.
    if slot.naming == Naming::Inner || (freed && slot.naming == Naming::Persistent) {
        engine.table.unname(id);
        let _ = engine.reentrant(|| handle.map(Request::free));
    }
    if engine.table[id].owner == Owner::Nobody {
        remove(engine, id);
    }
}

/// Vacates an inactive slot.
pub fn remove(engine: &mut Locked, id: Id) {
    let mut work = engine.table.remove(id);
    if let Work::Message(message) = &mut work {
        engine.exchanges.release_staging(message);
    }
    // It may free datatypes and communicators.
    engine.reentrant(|| drop(work));
}

/// Whether an error on a communicator runs none of the application's code.
#[inline]
pub fn is_quiet(engine: &mut Locked, comm: Comm) -> bool {
    let now = Some((comm, engine.exchanges.run()));
    if engine.quiet_comm != now
        && engine.reentrant(|| comm.has_predefined_handler() && !topology::may_be_of_threads(comm))
    {
        engine.quiet_comm = now;
    }
    engine.quiet_comm == now
}

/// Lets other threads in between two polls, and other processes too once nothing has happened for a while.
pub fn pause(engine: &mut Locked, quiet: Duration) {
    const SPIN: Duration = Duration::from_micros(50);
    if quiet < SPIN { engine.bump() } else { engine.unlocked(std::thread::yield_now) }
}
