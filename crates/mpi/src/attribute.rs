//! Caches a Rust value on an MPI handle, for as long as the handle lives.
//!
//! MPICH runs a delete callback when the last operation lets go of a handle, inside its progress engine and
//! with its lock released, which other threads don't survive. So values are dropped when the application
//! frees the handle.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};

use parking_lot::RwLock;

use super::abi::Family;
use super::{Argument, Call, Comm, Datatype, Result, abi, pmpi};

use cpu::serial;

const NO_KEY: i64 = i64::MIN;

static FREED: AtomicU64 = AtomicU64::new(0);

/// Changes whenever a handle with a value of ours is freed.
#[inline]
pub fn freed() -> u64 {
    FREED.load(Acquire)
}

/// A kind of handle that takes attributes.
pub trait Attributed: Argument + Copy {
    const CREATE_KEY: Call;
    const GET: Call;
    const SET: Call;
    /// The library may free one without our seeing it, so a callback has to drop the value.
    const FREED_UNSEEN: bool;
}

impl Attributed for Datatype {
    const CREATE_KEY: Call = pmpi!(Type_create_keyval);
    const GET: Call = pmpi!(Type_get_attr);
    const SET: Call = pmpi!(Type_set_attr);
    const FREED_UNSEEN: bool = true;
}

impl Attributed for Comm {
    const CREATE_KEY: Call = pmpi!(Comm_create_keyval);
    const GET: Call = pmpi!(Comm_get_attr);
    const SET: Call = pmpi!(Comm_set_attr);
    const FREED_UNSEEN: bool = false;
}

/// The attribute holds one reference to its value. A duplicate of the handle does not inherit it.
pub struct Attribute<H, T> {
    key: AtomicI64,
    /// Keeps a value from being dropped under a thread that has just looked it up.
    lock: RwLock<()>,
    types: PhantomData<fn(H) -> T>,
}

impl<H: Attributed, T: Send + Sync> Attribute<H, T> {
    pub const fn new() -> Self {
        Self { key: AtomicI64::new(NO_KEY), lock: RwLock::new(()), types: PhantomData }
    }

    #[inline]
    pub fn get(&self, handle: H) -> Result<Option<Arc<T>>> {
        let _reading = serial::is_threaded().then(|| self.lock.read_recursive());
        self.find(handle)
    }

    #[inline]
    fn find(&self, handle: H) -> Result<Option<Arc<T>>> {
        let (key, mut value, mut found) = (self.key.load(Acquire), std::ptr::null::<T>(), 0 as c_int);
        if key != NO_KEY {
            H::GET.invoke([handle.word(), key.word(), (&mut value).word(), (&mut found).word()])?;
        }
        // SAFETY: the value is from `set`, and its reference lasts while the application holds the handle.
        Ok((found != 0).then(|| unsafe {
            Arc::increment_strong_count(value);
            Arc::from_raw(value)
        }))
    }

    /// Returns the value that the handle ends up with, which is another thread's if that was first.
    pub fn set(&self, handle: H, value: Arc<T>) -> Result<Arc<T>> {
        let _writing = self.lock.write();
        if let Some(first) = self.find(handle)? {
            return Ok(first);
        }
        if self.key.load(Acquire) == NO_KEY {
            let delete = match abi().family {
                _ if H::FREED_UNSEEN => release::<T> as *const () as usize,
                Family::OpenMpi => keep as *const () as usize,
                Family::Mpich | Family::Standard => 0,
            };
            let mut key: c_int = 0;
            H::CREATE_KEY.invoke([never_copy as *const () as usize, delete, (&mut key).word(), 0])?;
            self.key.store(key.into(), Release);
        }
        H::SET.invoke([handle.word(), self.key.load(Acquire).word(), Arc::as_ptr(&value) as usize])?;
        std::mem::forget(value.clone());
        Ok(value)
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
        if self.get(datatype)?.is_some() {
            let _writing = self.lock.write();
            if self.find(datatype)?.is_some() {
                pmpi!(Type_delete_attr(datatype, self.key.load(Acquire)))?;
            }
        }
        Ok(())
    }
}

impl<T: Send + Sync> Attribute<Comm, T> {
    /// Runs `free`, in which the application's own callbacks may still use the communicator, and then drops
    /// the value.
    pub fn drop_after(&self, comm: Comm, free: impl FnOnce() -> Result<()>) -> Result<()> {
        let value = self.get(comm)?;
        FREED.fetch_add(1, Release);
        free()?;
        FREED.fetch_add(1, Release);
        // SAFETY: this is the reference that `set` left with the handle, which is now gone.
        value.inspect(|value| unsafe { Arc::decrement_strong_count(Arc::as_ptr(value)) });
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
    let mut key: c_int = 0;
    pmpi!(Comm_create_keyval(never_copy as *const () as usize, run as *const () as usize, &mut key, 0))?;
    pmpi!(Comm_set_attr(abi().comm_self, key, last as usize))?;
    pmpi!(Comm_free_keyval(&mut key))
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

unsafe extern "C" fn release<T>(_: usize, _: c_int, value: *const T, _: usize) -> c_int {
    FREED.fetch_add(1, Release);
    // SAFETY: the library calls this once, for the reference that `set` left with it.
    drop(unsafe { Arc::from_raw(value) });
    0
}
