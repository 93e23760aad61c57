//! What we know of each datatype handle, and how we learn that it names another type.
//!
//! A handle that we have decoded carries an attribute, whose callback runs however it is freed. That costs more than
//! all the rest, so a type that we saw made and committed like an earlier one goes without, and relies on our seeing
//! it freed. In case we don't, every call that hands out or commits a handle discards what was known of it, and after
//! the first sign of an unseen free no type goes without again.
//!
//! The library is never called under the lock, which its callbacks take.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::decoded::Type;
use super::recipe::{Recipe, Recipes, Serial, Shared};
use mpi::attribute::Attribute;
use mpi::brief_lock::{Mutex, MutexGuard};
use mpi::{Datatype, Result};

#[derive(Default)]
struct Known {
    /// Set if we saw it made, or it is predefined.
    serial: Option<Serial>,
    /// We saw that too.
    committed: bool,
    /// Somebody has been told what it is.
    answered: bool,
    has_attribute: bool,
    own: Shared,
}

struct Table {
    handles: FxHashMap<Datatype, Known>,
    recipes: Recipes,
    missed_a_free: bool,
}

static TABLE: Mutex<Table> = Mutex::new(Table {
    handles: FxHashMap::with_hasher(FxBuildHasher),
    recipes: Recipes::new(),
    missed_a_free: false,
});

/// Written only under the table's lock.
static GENERATION: AtomicU64 = AtomicU64::new(1);

static ATTRIBUTE: Attribute<Datatype, OnFree> = Attribute::new();

struct OnFree(Datatype);

impl Drop for OnFree {
    fn drop(&mut self) {
        let mut table = TABLE.lock();
        let stale = table.handles.remove(&self.0);
        stale.inspect(|stale| table.discard_stale(stale));
    }
}

/// Changes whenever a handle that we have answered for may have come to name another type.
#[inline(always)]
pub fn generation() -> u64 {
    GENERATION.load(Acquire)
}

#[inline(always)]
fn next_generation() {
    GENERATION.store(GENERATION.load(Relaxed) + 1, Release);
}

impl Known {
    /// What it has in common with the types that were made like it.
    #[inline(always)]
    fn shared<'a>(&self, recipes: &'a mut Recipes) -> Option<&'a mut Shared> {
        recipes.shared(self.serial.filter(|_| self.committed)?)
    }

    #[inline(always)]
    fn discard(&self) {
        if self.answered {
            next_generation();
        }
    }
}

impl Table {
    /// For what was known of a handle that has been freed without our seeing it.
    #[cold]
    fn discard_stale(&mut self, stale: &Known) {
        stale.discard();
        if stale.serial.is_some() && !std::mem::replace(&mut self.missed_a_free, true) {
            self.recipes.clear();
            next_generation();
        }
    }
}

/// Lends `read`, which may not call MPI, the handle's type if that is known.
#[inline(always)]
pub fn find<T>(datatype: Datatype, read: impl FnOnce(&Arc<Type>) -> T) -> Option<T> {
    let Table { handles, recipes, .. } = &mut *TABLE.lock();
    let known = handles.get_mut(&datatype)?;
    let answer = read(known.own.decoded.as_ref().or_else(|| known.shared(recipes)?.decoded.as_ref())?);
    known.answered = true;
    Some(answer)
}

/// Adds to the bytes that the library has moved of this type and of those made like it, and returns them.
pub fn count_moved(datatype: Datatype, bytes: u64) -> u64 {
    let Table { handles, recipes, .. } = &mut *TABLE.lock();
    let known = handles.entry(datatype).or_default();
    let shared = known.shared(recipes).map_or(0, |shared| {
        shared.moved = shared.moved.saturating_add(bytes);
        shared.moved
    });
    known.own.moved = known.own.moved.saturating_add(bytes);
    known.own.moved.max(shared)
}

/// Notes what a handle has been decoded as.
pub fn store(datatype: Datatype, decoded: &Arc<Type>, predefined: bool) -> Result<()> {
    let attach =
        || !std::mem::replace(&mut TABLE.lock().handles.entry(datatype).or_default().has_attribute, true);
    if !predefined && attach() {
        ATTRIBUTE.set(datatype, Arc::new(OnFree(datatype)))?;
    }
    let Table { handles, recipes, .. } = &mut *TABLE.lock();
    let known = handles.entry(datatype).or_default();
    (known.own.decoded, known.answered) = (Some(decoded.clone()), true);
    if let Some(shared) = known.shared(recipes) {
        // A large one pays for its decoding each time.
        *shared = Shared { decoded: decoded.is_small().then(|| decoded.clone()), moved: 0 };
    }
    Ok(())
}

/// Called when a constructor has made `datatype`.
#[inline]
pub fn made(datatype: Datatype, recipe: &mut Recipe) {
    let mut table = TABLE.lock();
    let words = recipe.resolve(|element| {
        let seen = table.handles.get(&element).and_then(|known| known.serial);
        seen.or_else(|| serial_if_predefined(&mut table, element))
    });
    let serial = match words {
        Some(words) if !table.missed_a_free => table.recipes.intern(words),
        _ => table.recipes.unique(),
    };
    if let Some(stale) = table.handles.insert(datatype, Known { serial: Some(serial), ..Known::default() }) {
        table.discard_stale(&stale);
    }
}

/// Any other type that we didn't see made may well be freed unseen too.
#[cold]
fn serial_if_predefined(table: &mut MutexGuard<Table>, datatype: Datatype) -> Option<Serial> {
    MutexGuard::unlocked(table, || datatype.is_basic().ok().filter(|basic| *basic))?;
    let serial = table.recipes.unique();
    Some(*table.handles.entry(datatype).or_default().serial.get_or_insert(serial))
}

/// Called when the application has committed `datatype`.
#[inline]
pub fn committed(datatype: Datatype) {
    let again = |known: &mut Known| std::mem::replace(&mut known.committed, true);
    if TABLE.lock().handles.get_mut(&datatype).is_some_and(again) {
        handed_out(datatype);
    }
}

/// Called when the library has given the application a handle, which may be an old one or name a new type.
pub fn handed_out(datatype: Datatype) {
    let mut table = TABLE.lock();
    if table.handles.get(&datatype).is_some_and(|known| !known.has_attribute) {
        table.handles.remove(&datatype).inspect(Known::discard);
    }
}

#[inline]
pub fn forget(datatype: Datatype) -> Result<()> {
    let mut table = TABLE.lock();
    let known = table.handles.remove(&datatype).inspect(Known::discard);
    drop(table);
    if known.is_some_and(|known| known.has_attribute) { ATTRIBUTE.remove(datatype) } else { Ok(()) }
}

pub fn finalise() {
    let mut table = TABLE.lock();
    (table.handles, table.missed_a_free) = Default::default();
    table.recipes.clear();
    next_generation();
    ATTRIBUTE.forget_key();
}
