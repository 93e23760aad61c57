//! The facts of one communicator, read once and cached on its handle.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::world::{World, world};
use mpi::attribute::Attribute;
use mpi::{Comm, Rank, Result, abi};

/// A number that a communicator's ranks share, and that no other communicator of theirs has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity(pub u64);

pub struct Communicator {
    pub handle: Comm,
    pub rank: Rank,
    pub size: usize,
    /// How many ranks can be sent to.
    pub peers: usize,
    pub inter: bool,
    /// Set if it descends from the world by calls that we saw. All its ranks are then running our code.
    pub identity: Option<Identity>,
    /// The peers on this node, each with its index in `World::node`.
    on_node: OnceLock<FxHashMap<Rank, usize>>,
    /// Those that have been asked for.
    world_ranks: Mutex<FxHashMap<Rank, Option<Rank>>>,
    edges: OnceLock<Option<Neighbours>>,
    loose_matching: AtomicBool,
    /// Its handle may be about to name another communicator.
    being_freed: AtomicBool,
    /// Its ranks are not to be looked for in the world.
    apart: bool,
}

/// The ranks that a neighbour collective exchanges with, in the order of its blocks.
pub struct Neighbours {
    pub sources: Vec<Rank>,
    pub destinations: Vec<Rank>,
    /// A periodic dimension is shorter than 3, and libraries differ on which block goes where.
    pub ambiguous: bool,
}

static CACHE: Attribute<Comm, Communicator> = Attribute::new();

/// How often the library has finalised, and so freed every handle.
static FINALISED: AtomicU32 = AtomicU32::new(0);

/// The application has made one of MPICH's thread communicators, in which each thread is a rank.
static THREAD_RANKS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Quicker to find than the attribute.
    static LATEST: RefCell<Option<(u32, Arc<Communicator>)>> = const { RefCell::new(None) };
    /// The application's callbacks may be the first to use a communicator, as it is freed.
    static FREEING: Cell<bool> = const { Cell::new(false) };
    static UNSEEN: Cell<bool> = const { Cell::new(false) };
}

impl Communicator {
    #[inline]
    pub fn of(comm: Comm) -> Result<Arc<Self>> {
        let latest = LATEST.try_with(|latest| {
            let latest = latest.borrow();
            let (finalised, known) = latest.as_ref().filter(|(_, known)| known.handle == comm)?;
            (*finalised == FINALISED.load(Relaxed) && !known.being_freed.load(Relaxed)).then(|| known.clone())
        });
        latest.ok().flatten().map_or_else(|| Self::look_up(comm), Ok)
    }

    fn look_up(comm: Comm) -> Result<Arc<Self>> {
        let found = match CACHE.get(comm)? {
            Some(found) => found,
            None if THREAD_RANKS.load(Relaxed) => return Self::read(comm, None).map(Self::apart),
            None => Self::register(comm, None)?,
        };
        if !FREEING.get() {
            let _ = LATEST.try_with(|latest| latest.replace(Some((FINALISED.load(Relaxed), found.clone()))));
        }
        Ok(found)
    }

    /// Stands in for the communicator of a call that has none, since there may be no `MPI_COMM_SELF`.
    pub fn alone() -> Arc<Self> {
        Self { edges: None.into(), ..Self::new(abi().comm_world, Rank(0), 1) }.apart()
    }

    fn new(handle: Comm, rank: Rank, size: usize) -> Self {
        let (inter, identity, on_node, world_ranks, edges, loose_matching, being_freed, apart) =
            Default::default();
        Self {
            handle,
            rank,
            size,
            peers: size,
            inter,
            identity,
            on_node,
            world_ranks,
            edges,
            loose_matching,
            being_freed,
            apart,
        }
    }

    fn read(handle: Comm, identity: Option<Identity>) -> Result<Self> {
        let (peers, inter) = (handle.peers()?, handle.is_inter()?);
        Ok(Self { peers, inter, identity, ..Self::new(handle, handle.rank()?, handle.size()?) })
    }

    fn apart(self) -> Arc<Self> {
        Arc::new(Self { apart: true, ..self })
    }

    fn register(handle: Comm, identity: Option<Identity>) -> Result<Arc<Self>> {
        CACHE.set(handle, Arc::new(Self::read(handle, identity)?))
    }

    /// Sessions may outlive the world.
    fn world(&self) -> Option<&'static World> {
        world().filter(|_| !self.apart && mpi::has_world())
    }

    fn on_node(&self) -> &FxHashMap<Rank, usize> {
        self.on_node.get_or_init(|| {
            let found =
                self.world().and_then(|world| abi().comm_world.translate(&world.node, self.handle).ok());
            found.into_iter().flatten().enumerate().filter_map(|(place, rank)| Some((rank?, place))).collect()
        })
    }

    /// A peer's index among the ranks of this node, if it is one of them.
    #[inline]
    pub fn place_on_node(&self, peer: Rank) -> Option<usize> {
        self.on_node().get(&peer).copied()
    }

    pub fn is_on_one_node(&self) -> bool {
        self.on_node().len() == self.peers
    }

    /// For `MPI_ANY_SOURCE`, whether every peer is.
    pub fn is_on_node(&self, peer: Rank) -> bool {
        if peer.0 == abi().any_source { self.is_on_one_node() } else { self.place_on_node(peer).is_some() }
    }

    /// `None` for `MPI_PROC_NULL`, and for a process of another world.
    pub fn world_rank(&self, peer: Rank) -> Result<Option<Rank>> {
        if peer.0 as usize >= self.peers || self.world().is_none() {
            return Ok(None);
        }
        let known = self.world_ranks.lock().get(&peer).copied();
        known.map(Ok).unwrap_or_else(|| {
            let found = self.handle.translate(&[peer], abi().comm_world)?[0];
            self.world_ranks.lock().insert(peer, found);
            Ok(found)
        })
    }

    /// Whether the library will match empty messages in order, with any receive.
    #[inline]
    pub fn keeps_order(&self) -> bool {
        !self.loose_matching.load(Relaxed)
    }

    /// Called when its hints may have changed.
    pub fn read_hints(&self) -> Result<()> {
        self.loose_matching.store(self.handle.has_loose_matching()?, Relaxed);
        Ok(())
    }

    /// `None` if it has no topology.
    pub fn neighbours(&self) -> Option<&Neighbours> {
        let read = || {
            let edges = self.handle.edges(self.rank).ok()??;
            let ambiguous = edges.axes.iter().any(|axis| axis.periodic && axis.length < 3);
            Some(Neighbours { sources: edges.sources, destinations: edges.destinations, ambiguous })
        };
        self.edges.get_or_init(read).as_ref()
    }
}

pub(super) fn adopt_predefined() -> Result<()> {
    Communicator::register(abi().comm_world, Some(Identity(0)))?;
    Communicator::register(abi().comm_self, Some(Identity(1))).map(drop)
}

/// Gives an identity to a communicator that has just been made from `parent`. Collective over it.
pub fn adopt(parent: Comm, comm: Comm) -> Result<()> {
    static MADE: AtomicU32 = AtomicU32::new(2);
    if comm.is_null() || UNSEEN.get() || Communicator::of(parent)?.identity.is_none() || comm.is_inter()? {
        return Ok(());
    }
    let world_rank = Communicator::of(abi().comm_world)?.rank.0 as u64;
    let number = comm.broadcast(world_rank << 32 | u64::from(MADE.fetch_add(1, Relaxed)))?;
    Communicator::register(comm, Some(Identity(number)))?.read_hints()
}

/// Called once the application has made a thread communicator.
pub fn expect_thread_ranks() {
    THREAD_RANKS.store(true, Relaxed);
}

/// Whether a call on it has to be made by the thread that asked for it. Duplicates of a thread communicator are such
/// too, so any that is new to us may be.
pub fn may_be_of_threads(comm: Comm) -> bool {
    THREAD_RANKS.load(Relaxed) && !matches!(CACHE.get(comm), Ok(Some(_)))
}

/// Runs a library call whose own communicators must get no identity, since it may use them by ways that
/// don't pass through us.
pub fn unseen<T>(call: impl FnOnce() -> T) -> T {
    let outer = UNSEEN.replace(true);
    let result = call();
    UNSEEN.set(outer);
    result
}

pub(super) fn finalise() {
    FINALISED.fetch_add(1, Relaxed);
    CACHE.forget_key();
}

/// Runs the call that frees a communicator, and forgets it.
pub fn free(comm: Comm, call: impl FnOnce() -> Result<()>) -> Result<()> {
    CACHE.get(comm)?.inspect(|known| known.being_freed.store(true, Relaxed));
    let outer = FREEING.replace(true);
    let result = CACHE.drop_after(comm, call);
    FREEING.set(outer);
    result
}
