//! Finds a handle's type, and decodes it if need be.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use super::decoded::Type;
use super::{decode, handles};
use formats::report::{Counter, Range};
use mpi::{Argument, Comm, Datatype, Result, abi};

/// Predefined types are never freed, so they can be found without a lock.
static PREDEFINED: [OnceLock<Predefined>; 256] = [const { OnceLock::new() }; 256];

struct Predefined {
    datatype: Datatype,
    is_dense: bool,
    decoded: Arc<Type>,
}

/// A handle's type, as of a generation.
type Recent = Option<(Datatype, u64, Arc<Type>)>;

thread_local! {
    /// Spares a short `MPI_Pack` the lock and the reference count, which would be much of its time.
    static RECENT: RefCell<[Recent; 256]> = const { RefCell::new([const { None }; 256]) };
}

#[inline(always)]
fn place(datatype: Datatype) -> usize {
    datatype.word().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56
}

#[inline(always)]
fn predefined(datatype: Datatype) -> Option<&'static Predefined> {
    PREDEFINED[place(datatype)].get().filter(|known| known.datatype == datatype)
}

/// Whether it is a predefined type that we have seen, and that has no gaps.
#[inline]
pub fn is_known_contiguous(datatype: Datatype) -> bool {
    predefined(datatype).is_some_and(|known| known.is_dense)
}

/// The number of its [`Type`], if it is committed and needs no decoding. It never calls the library.
#[inline]
pub fn id(datatype: Datatype) -> Option<u64> {
    predefined(datatype).map(|known| known.decoded.id).or_else(|| handles::find(datatype, |known| known.id))
}

/// Lends `read` the decoded type. One that is not committed raises the library's error on `comm`.
#[inline]
pub fn with<T>(datatype: Datatype, comm: Comm, read: impl FnOnce(&Type) -> T) -> Result<T> {
    if let Some(known) = predefined(datatype) {
        return Ok(read(&known.decoded));
    }
    let known = if_decoded(datatype).inspect(|_| Counter::TypeCacheHits.add());
    Ok(read(&*known.map_or_else(|| decode(datatype, comm), Ok)?))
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
    let moved = handles::count_moved(datatype, more);
    let worthwhile = moved >= DECODING && moved - DECODING >= AN_ARGUMENT * datatype.arguments()? as u64;
    worthwhile.then(|| decode(datatype, comm)).transpose()
}

#[inline]
pub fn if_decoded(datatype: Datatype) -> Option<Arc<Type>> {
    predefined(datatype).map(|known| known.decoded.clone()).or_else(|| handles::find(datatype, Arc::clone))
}

/// Lends `read`, which may not call MPI, a type that has been decoded.
#[inline(always)]
pub fn peek<T>(datatype: Datatype, read: impl FnOnce(&Type) -> T) -> Option<T> {
    let (now, mut read) = (handles::generation(), Some(read));
    let recent = RECENT.try_with(
        #[inline(always)]
        |recent| match &recent.borrow()[place(datatype)] {
            Some((handle, then, known)) if (*handle, *then) == (datatype, now) => {
                read.take().map(|read| read(known))
            }
            _ => None,
        },
    );
    let answer = recent.ok().flatten().or_else(|| Some(read?(&*find_and_keep(datatype, now)?)));
    answer.inspect(|_| Counter::TypeCacheHits.add())
}

#[inline(never)]
fn find_and_keep(datatype: Datatype, generation: u64) -> Option<Arc<Type>> {
    let known = if_decoded(datatype)?;
    let _ = RECENT.try_with(|recent| {
        if let Some(mut recent) = recent.try_borrow_mut().ok().filter(|_| known.is_small()) {
            recent[place(datatype)] = Some((datatype, generation, known.clone()));
        }
    });
    Some(known)
}

#[inline(never)]
fn decode(datatype: Datatype, comm: Comm) -> Result<Arc<Type>> {
    datatype.check_committed(comm)?;
    let _range = Range::open(format_args!("decode a datatype"));
    let contents = datatype.contents()?;
    let named = contents.combiner == abi().combiner_named;
    let decoded = decode::decode(datatype, contents)?;
    Counter::TypesDecoded.add();
    let known = || Predefined { datatype, is_dense: decoded.is_dense(), decoded: decoded.clone() };
    if !named || PREDEFINED[place(datatype)].set(known()).is_err() {
        handles::store(datatype, &decoded, named)?;
    }
    Ok(decoded)
}
