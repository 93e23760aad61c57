//! The layout of a datatype handle, decoded at first use and cached on the handle.

mod decode;
mod loan;

use std::sync::{Arc, OnceLock};

use rustc_hash::{FxBuildHasher, FxHashMap};

pub use loan::Loan;

use cpu::serial::{self, Mutex};
use formats::report::{Counter, Range};
use layout::{Layout, Offset};
use mpi::attribute::{self, Attribute};
use mpi::{Class, Comm, Datatype, Error, Result, abi};

/// No machine's memory comes near this, so a larger buffer is a mistake.
const MOST_BYTES: u64 = 1 << 48;

#[derive(Clone, Debug)]
pub struct Type {
    pub layout: Layout,
    pub extent: Offset,
    /// The size of its basic types, if they all have the same and no padding.
    pub basic_size: Option<u64>,
}

static CACHE: Attribute<Datatype, Type> = Attribute::new();

/// What we know of each derived type that has been used, which is quicker to find here than on its handle.
static USED: Mutex<FxHashMap<Datatype, Used>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

enum Used {
    /// The library has moved this many bytes of it, counting each call as some.
    Undecoded { bytes: u64 },
    /// Good until the next handle is freed, which the library may do without our seeing it.
    Decoded { freed: u64, known: Arc<Type> },
}

impl Used {
    #[inline(always)]
    fn decoded(&self) -> Option<&Arc<Type>> {
        match self {
            Self::Decoded { freed, known } if *freed == attribute::freed() => Some(known),
            _ => None,
        }
    }
}

/// Predefined types are never freed, so they can be found without asking the library or taking its lock.
static PREDEFINED: [OnceLock<(Datatype, Type)>; 256] = [const { OnceLock::new() }; 256];

impl Type {
    /// Whether its elements lie end to end from the buffer's address.
    pub fn is_dense(&self) -> bool {
        self.layout.is_contiguous()
            && self.layout.offset() == 0
            && self.layout.size() as Offset == self.extent
    }

    /// Whether a library's fragment of a message, which is a multiple of 16 bytes, may end inside a basic type.
    pub fn is_uneven(&self) -> bool {
        !self.is_dense() && self.basic_size.is_none_or(|size| !16u64.is_multiple_of(size))
    }

    /// The layout of `count` elements.
    #[inline]
    pub fn repeated(&self, count: u64) -> Result<Layout> {
        let layout = self.layout.clone().repeated(count, self.extent);
        if layout.size() > MOST_BYTES {
            return Err(Error::new(Class::Count, format!("{count} of this datatype are more than 256 TiB")));
        }
        Ok(layout)
    }
}

#[inline]
fn slot(datatype: Datatype) -> &'static OnceLock<(Datatype, Type)> {
    &PREDEFINED[datatype.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56]
}

/// Whether it is a predefined type that we have seen, and that has no gaps.
#[inline]
pub fn is_known_contiguous(datatype: Datatype) -> bool {
    slot(datatype).get().is_some_and(|(handle, known)| *handle == datatype && known.is_dense())
}

/// Lends `read` the decoded type. One that is not committed raises the library's error on `comm`.
#[inline]
pub fn with<T>(datatype: Datatype, comm: Comm, read: impl FnOnce(&Type) -> T) -> Result<T> {
    match slot(datatype).get().filter(|(handle, _)| *handle == datatype) {
        Some((_, known)) => Ok(read(known)),
        None => Ok(read(
            &*if_decoded(datatype)
                .inspect(|_| Counter::TypeCacheHits.add())
                .map_or_else(|| look_up(datatype, comm), Ok)?,
        )),
    }
}

/// The decoded type, once the library has moved enough of it to pay for decoding. A type that is made for one
/// small call is never decoded.
#[inline(always)]
pub fn if_worthwhile(datatype: Datatype, count: u64, comm: Comm) -> Result<Option<Arc<Type>>> {
    match if_decoded(datatype).inspect(|_| Counter::TypeCacheHits.add()) {
        Some(known) => Ok(Some(known)),
        None => count_use(datatype, count, comm),
    }
}

fn count_use(datatype: Datatype, count: u64, comm: Comm) -> Result<Option<Arc<Type>>> {
    // In bytes that the library moves in the same time.
    const A_CALL: u64 = 4 << 10;
    const DECODING: u64 = 512 << 10;
    const AN_ARGUMENT: u64 = 128;
    let more = (datatype.size()?.max(0) as u64).saturating_mul(count).saturating_add(A_CALL);
    let moved = match USED.lock().entry(datatype).or_insert(Used::Undecoded { bytes: 0 }) {
        Used::Undecoded { bytes } => {
            *bytes = bytes.saturating_add(more);
            *bytes
        }
        Used::Decoded { .. } => u64::MAX,
    };
    let worthwhile = moved >= DECODING && moved - DECODING >= AN_ARGUMENT * datatype.arguments()? as u64;
    worthwhile.then(|| look_up(datatype, comm)).transpose()
}

#[inline(always)]
pub fn if_decoded(datatype: Datatype) -> Option<Arc<Type>> {
    USED.lock().get(&datatype)?.decoded().cloned()
}

/// Lends `read`, which may not call MPI, a type that has been decoded.
#[inline(always)]
pub fn peek<T>(datatype: Datatype, read: impl FnOnce(&Type) -> T) -> Option<T> {
    let (used, own);
    let known = if serial::is_threaded() {
        own = if_decoded(datatype)?;
        &own
    } else {
        used = USED.lock();
        used.get(&datatype)?.decoded()?
    };
    Counter::TypeCacheHits.add();
    Some(read(known))
}

#[inline(never)]
fn look_up(datatype: Datatype, comm: Comm) -> Result<Arc<Type>> {
    let freed = attribute::freed();
    let known = match CACHE.get(datatype)? {
        Some(known) => known,
        None => {
            datatype.check_committed(comm)?;
            let _range = Range::open(format_args!("decode a datatype"));
            let contents = datatype.contents()?;
            let predefined = contents.combiner == abi().combiner_named;
            let decoded = decode::decode(datatype, contents)?;
            Counter::TypesDecoded.add();
            let in_table = predefined && slot(datatype).set((datatype, decoded.clone())).is_ok();
            if in_table { Arc::new(decoded) } else { CACHE.set(datatype, Arc::new(decoded))? }
        }
    };
    USED.lock().insert(datatype, Used::Decoded { freed, known: known.clone() });
    Ok(known)
}

pub fn finalise() {
    USED.lock().clear();
    CACHE.forget_key();
}

/// Called before the application frees a datatype.
#[inline]
pub fn forget(datatype: Datatype) -> Result<()> {
    loan::call_in(datatype);
    let used = USED.lock().remove(&datatype);
    if matches!(used, Some(Used::Decoded { .. })) { CACHE.remove(datatype) } else { Ok(()) }
}
