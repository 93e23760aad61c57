//! What a rank has done so far. Nothing is counted unless somebody is watching.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

use super::format::{CallCount, Counters, Reason, Routes, Traffic};

static WATCHING: AtomicBool = AtomicBool::new(false);

/// Whether counters will be shown, or a profiler is attached.
#[inline(always)]
pub fn is_watching() -> bool {
    WATCHING.load(Relaxed)
}

pub fn start_watching() {
    WATCHING.store(true, Relaxed);
}

macro_rules! counters {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Counter { $($variant),* }
        const NAMES: &[&str] = &[$($name),*];
    };
}

counters! {
    KernelLaunches = "kernel_launches",
    TableUploads = "table_uploads",
    DeviceAllocations = "device_allocations",
    DeviceSlabBytes = "device_slab_bytes",
    PinnedAllocations = "pinned_allocations",
    PinnedSlabBytes = "pinned_slab_bytes",
    SlabLeases = "slab_leases",
    PageableAllocations = "pageable_allocations",
    TypesDecoded = "types_decoded",
    TypeCacheHits = "type_cache_hits",
    TableCacheHits = "table_cache_hits",
    ReplayedCalls = "replayed_calls",
    ReplayedLaunches = "replayed_launches",
    HeldSends = "held_sends",
    Markers = "markers",
    Spills = "spills",
    Mappings = "mappings",
}

static EVENTS: [AtomicU64; NAMES.len()] = [const { AtomicU64::new(0) }; NAMES.len()];

impl Counter {
    #[inline(always)]
    pub fn add(self) {
        self.add_many(1);
    }

    #[inline(always)]
    pub fn add_many(self, many: u64) {
        if is_watching() {
            EVENTS[self as usize].fetch_add(many, Relaxed);
        }
    }
}

/// What moves a buffer's bytes: a route, the CPU engine, or a kernel for `MPI_Pack`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Via {
    OneShot,
    Staged,
    Device,
    Direct,
    Host,
    Pack,
}

impl Via {
    fn of<T: Default>(self, routes: &mut Routes<T>) -> &mut T {
        match self {
            Self::OneShot => &mut routes.oneshot,
            Self::Staged => &mut routes.staged,
            Self::Device => &mut routes.device,
            Self::Direct => &mut routes.direct,
            Self::Host => &mut routes.host,
            Self::Pack => &mut routes.pack,
        }
    }

    /// Counts one side of a message, or one buffer of another call.
    #[inline(always)]
    pub fn count(self, bytes: impl FnOnce() -> u64) {
        if is_watching() {
            self.count_watched(bytes());
        }
    }

    #[cold]
    fn count_watched(self, bytes: u64) {
        note_handled();
        let counters = &mut TALLY.lock().counters;
        *self.of(&mut counters.routes) += 1;
        *self.of(&mut counters.route_bytes) += bytes;
    }

    pub(super) fn add_time(self, seconds: f64) {
        *self.of(&mut TALLY.lock().counters.route_seconds) += seconds;
    }
}

#[derive(Default)]
struct Tally {
    counters: Counters,
    calls: BTreeMap<&'static str, CallCount>,
    left: BTreeMap<Reason, u64>,
    sent: BTreeMap<u32, Traffic>,
}

static TALLY: std::sync::LazyLock<Mutex<Tally>> = std::sync::LazyLock::new(Mutex::default);

thread_local! {
    static HANDLED: Cell<bool> = const { Cell::new(false) };
}

/// Notes that the current call is one in which we move data, or set up to.
#[inline(always)]
pub fn note_handled() {
    if is_watching() {
        HANDLED.set(true);
    }
}

/// Whether [`note_handled`] has been called on this thread since this last was.
pub fn take_handled() -> bool {
    HANDLED.replace(false)
}

pub fn count_call(name: &'static str, time: Duration, handled: bool, left: Option<Reason>) {
    let tally = &mut *TALLY.lock();
    let call = tally.calls.entry(name).or_default();
    call.made += 1;
    call.handled += u64::from(handled);
    call.seconds += time.as_secs_f64();
    left.into_iter().for_each(|reason| *tally.left.entry(reason).or_default() += 1);
}

/// Counts a message of so many bytes to each of these world ranks.
pub fn count_sent(messages: &[(u32, u64)]) {
    let sent = &mut TALLY.lock().sent;
    for &(to, bytes) in messages {
        let traffic = sent.entry(to).or_insert(Traffic { to, messages: 0, bytes: 0 });
        traffic.messages += 1;
        traffic.bytes = traffic.bytes.saturating_add(bytes);
    }
}

pub fn counters() -> Counters {
    let tally = TALLY.lock();
    Counters {
        events: NAMES
            .iter()
            .zip(&EVENTS)
            .map(|(name, count)| (name.to_string(), count.load(Relaxed)))
            .collect(),
        calls: tally.calls.iter().map(|(name, count)| (name.to_string(), count.clone())).collect(),
        left_to_library: tally.left.iter().map(|(why, count)| (why.key().to_owned(), *count)).collect(),
        ..tally.counters.clone()
    }
}

pub fn sent() -> Vec<Traffic> {
    TALLY.lock().sent.values().cloned().collect()
}
