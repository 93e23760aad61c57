//! Caches a Rust value on an MPI handle, for as long as the handle lives.
//!
//! A communicator's value is dropped when the application frees the handle, and not by a callback: see
//! `quirks::needs_delete_callback`.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use crate::abi::abi;
use crate::error::Result;
use crate::handle::{Comm, Datatype};
use crate::quirks;
use crate::table::PMPI;
use sealed::Attributed;

const NO_KEY: i64 = i64::MIN;

mod sealed {
    use super::*;

    /// A kind of handle that takes attributes. Each method has the contract of its row in the table.
    #[allow(clippy::missing_safety_doc)]
    pub trait Attributed: Copy + PartialEq + 'static {
        /// The library may free one without our seeing it, so a callback has to drop the value.
        const FREED_UNSEEN: bool;
        unsafe fn create_key(delete: *const (), key: &mut c_int, state: *mut c_void) -> Result<()>;
        unsafe fn get(self, key: c_int, value: *mut c_void, found: &mut c_int) -> Result<()>;
        unsafe fn set(self, key: c_int, value: *mut c_void) -> Result<()>;
    }

    macro_rules! attributed {
        ($handle:ty, $unseen:literal, $create_key:ident, $get:ident, $set:ident) => {
            impl Attributed for $handle {
                const FREED_UNSEEN: bool = $unseen;

                unsafe fn create_key(delete: *const (), key: &mut c_int, state: *mut c_void) -> Result<()> {
                    // SAFETY: passed on to the caller.
                    unsafe { PMPI.$create_key(never_copy as *const (), delete, key, state) }
                }

                #[inline]
                unsafe fn get(self, key: c_int, value: *mut c_void, found: &mut c_int) -> Result<()> {
                    // SAFETY: passed on to the caller.
                    unsafe { PMPI.$get(self, key, value, found) }
                }

                unsafe fn set(self, key: c_int, value: *mut c_void) -> Result<()> {
                    // SAFETY: passed on to the caller.
                    unsafe { PMPI.$set(self, key, value) }
                }
            }
        };
    }
    attributed!(Datatype, true, Type_create_keyval, Type_get_attr, Type_set_attr);
    attributed!(Comm, false, Comm_create_keyval, Comm_get_attr, Comm_set_attr);
}

/// What the library holds a pointer to. It is reused but never freed, so that pointer can't dangle, and it names
/// its handle, so a stale one finds nothing.
type Slot<H, T> = Mutex<Option<(H, Arc<T>)>>;

/// A duplicate of the handle does not inherit the value.
pub struct Attribute<H: 'static, T: 'static> {
    key: AtomicI64,
    /// Held while a value is set or deleted. The library's callback takes only the other locks.
    changing: Mutex<()>,
    spare: Mutex<Vec<&'static Slot<H, T>>>,
}

impl<H: Attributed, T: Send + Sync> Attribute<H, T> {
    #[allow(clippy::new_without_default, reason = "it is of use only as a static")]
    pub const fn new() -> Self {
        Self { key: AtomicI64::new(NO_KEY), changing: Mutex::new(()), spare: Mutex::new(Vec::new()) }
    }

    #[inline]
    pub fn get(&self, handle: H) -> Result<Option<Arc<T>>> {
        let Some(slot) = self.slot(handle)? else { return Ok(None) };
        Ok(slot.lock().as_ref().filter(|(owner, _)| *owner == handle).map(|(_, value)| value.clone()))
    }

    #[inline]
    fn slot(&self, handle: H) -> Result<Option<&'static Slot<H, T>>> {
        let (key, mut slot, mut found) = (self.key.load(Acquire), null::<Slot<H, T>>(), 0);
        if key != NO_KEY {
            // SAFETY: the library writes one pointer.
            unsafe { handle.get(key as c_int, (&raw mut slot).cast(), &mut found) }?;
        }
        // SAFETY: only `set` stores anything under this key.
        Ok((found != 0).then(|| unsafe { &*slot }))
    }

    /// Returns the value that the handle ends up with, which is another thread's if that was first.
    pub fn set(&'static self, handle: H, value: Arc<T>) -> Result<Arc<T>> {
        let _changing = self.changing.lock();
        if let Some(first) = self.get(handle)? {
            return Ok(first);
        }
        if self.key.load(Acquire) == NO_KEY {
            let delete = match H::FREED_UNSEEN {
                true => Self::on_delete as *const (),
                false if quirks::needs_delete_callback() => keep as *const (),
                false => null(),
            };
            let mut key = 0;
            // SAFETY: both are delete callbacks, and `on_delete` expects this state.
            unsafe { H::create_key(delete, &mut key, std::ptr::from_ref(self).cast_mut().cast()) }?;
            self.key.store(key.into(), Release);
        }
        let slot = self.spare.lock().pop().unwrap_or_else(|| Box::leak(Box::default()));
        *slot.lock() = Some((handle, value.clone()));
        // SAFETY: `slot` and `on_delete` expect such a value.
        unsafe { handle.set(self.key.load(Acquire) as c_int, std::ptr::from_ref(slot).cast_mut().cast()) }
            .inspect_err(|_| self.empty(slot))?;
        Ok(value)
    }

    fn empty(&self, slot: &'static Slot<H, T>) {
        let value = slot.lock().take();
        self.spare.lock().extend(value.is_some().then_some(slot));
    }

    extern "C" fn on_delete(_: usize, _: c_int, slot: &'static Slot<H, T>, this: &Self) -> c_int {
        this.empty(slot);
        0
    }

    /// Keys don't outlive the library's finalisation, and a later session may start it again.
    pub fn forget_key(&self) {
        self.key.store(NO_KEY, Release);
    }
}

impl<T: Send + Sync> Attribute<Datatype, T> {
    /// Called before the application frees the handle.
    #[inline]
    pub fn remove(&self, datatype: Datatype) -> Result<()> {
        if self.slot(datatype)?.is_some() {
            let _changing = self.changing.lock();
            if self.slot(datatype)?.is_some() {
                PMPI.Type_delete_attr(datatype, self.key.load(Acquire) as c_int)?;
            }
        }
        Ok(())
    }
}

impl<T: Send + Sync> Attribute<Comm, T> {
    /// Runs `free`, in which the application's own callbacks may still use the communicator, and then drops
    /// the value.
    pub fn drop_after(&self, comm: Comm, free: impl FnOnce() -> Result<()>) -> Result<()> {
        let slot = self.slot(comm)?;
        free()?;
        slot.into_iter().for_each(|slot| self.empty(slot));
        Ok(())
    }
}

/// Has `MPI_Finalize` run `last` while the library still works, after the callbacks that the application hangs on
/// `MPI_COMM_SELF` from now on (MPI 4.1, section 11.2.4).
pub fn at_finalize(last: fn()) -> Result<()> {
    extern "C" fn run(_: usize, _: c_int, last: usize, _: usize) -> c_int {
        // SAFETY: the attribute's value is `last`.
        let _ = std::panic::catch_unwind(unsafe { std::mem::transmute::<usize, fn()>(last) });
        0
    }
    let mut key = 0;
    // SAFETY: `run` is a delete callback that expects this value.
    unsafe {
        Comm::create_key(run as *const (), &mut key, null_mut())?;
        abi().comm_self.set(key, last as *mut c_void)?;
        PMPI.Comm_free_keyval(&mut key)
    }
}

extern "C" fn keep() -> c_int {
    0
}

unsafe extern "C" fn never_copy(
    _: usize,
    _: c_int,
    _: usize,
    _: usize,
    _: usize,
    copied: *mut c_int,
) -> c_int {
    // SAFETY: the library passes a valid flag.
    unsafe { copied.write(0) };
    0
}
