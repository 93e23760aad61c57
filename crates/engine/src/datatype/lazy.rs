//! Types that a pending receive may turn out to need.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::decoded::Type;
use super::look_up;
use mpi::brief_lock::Mutex;
use mpi::datatype::OwnedType;
use mpi::{Datatype, Result, abi};

static PENDING: Mutex<FxHashMap<Datatype, Weak<LazyType>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
/// Spares `MPI_Type_free` the lock.
static ANY_PENDING: AtomicBool = AtomicBool::new(false);

/// It is decoded only if its layout is asked for, or if the application frees it first.
pub struct LazyType {
    datatype: Datatype,
    decoded: OnceLock<Result<Type>>,
    /// How many threads are decoding it. None waits for another, since it may be in a callback that holds the
    /// library's lock.
    decoders: AtomicUsize,
    /// A type made from this one, which keeps it alive for a thread that was decoding it when it was freed.
    holder: OnceLock<Result<OwnedType>>,
}

impl LazyType {
    pub fn new(datatype: Datatype) -> Arc<Self> {
        let mut pending = PENDING.lock();
        ANY_PENDING.store(true, Relaxed);
        let known = pending.entry(datatype).or_default();
        known.upgrade().unwrap_or_else(|| {
            let (decoded, decoders, holder) = Default::default();
            let lazy = Arc::new(Self { datatype, decoded, decoders, holder });
            *known = Arc::downgrade(&lazy);
            lazy
        })
    }

    pub fn decoded(&self) -> Result<&Type> {
        self.decoded.get().unwrap_or_else(|| self.decode()).as_ref().map_err(Clone::clone)
    }

    fn decode(&self) -> &Result<Type> {
        self.decoders.fetch_add(1, AcqRel);
        // It may have been decoded and freed since the caller looked.
        let decoded = self.decoded.get().unwrap_or_else(|| {
            let decoded = look_up::with(self.datatype, abi().comm_world, Type::clone);
            self.decoded.get_or_init(|| decoded)
        });
        self.decoders.fetch_sub(1, AcqRel);
        decoded
    }
}

#[inline]
pub fn decode_before_free(datatype: Datatype) {
    if ANY_PENDING.load(Relaxed)
        && let Some(lazy) = take(datatype)
    {
        let _ = lazy.decoded();
        if lazy.decoders.fetch_add(0, AcqRel) > 0 {
            let _ = lazy.holder.set(datatype.contiguous(1));
        }
    }
}

fn take(datatype: Datatype) -> Option<Arc<LazyType>> {
    let mut pending = PENDING.lock();
    let lazy = pending.remove(&datatype)?;
    ANY_PENDING.store(!pending.is_empty(), Relaxed);
    lazy.upgrade()
}

pub fn finalise() {
    PENDING.lock().clear();
}
