//! Caches a Rust value on an MPI handle, for as long as the handle lives.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use super::{Argument, Call, Comm, Datatype, Result, pmpi};

const NO_KEY: i64 = i64::MIN;

/// A kind of handle that takes attributes.
pub trait Attributed: Argument + Copy {
    const CREATE_KEY: Call;
    const GET: Call;
    const SET: Call;
}

impl Attributed for Datatype {
    const CREATE_KEY: Call = pmpi!(Type_create_keyval);
    const GET: Call = pmpi!(Type_get_attr);
    const SET: Call = pmpi!(Type_set_attr);
}

impl Attributed for Comm {
    const CREATE_KEY: Call = pmpi!(Comm_create_keyval);
    const GET: Call = pmpi!(Comm_get_attr);
    const SET: Call = pmpi!(Comm_set_attr);
}

/// The attribute holds one reference to its value. A duplicate of the handle does not inherit it.
pub struct Attribute<H, T> {
    key: AtomicI64,
    /// Replacing a value would free it under a thread that has just looked it up.
    setting: Mutex<()>,
    types: PhantomData<fn(H) -> T>,
}

impl<H: Attributed, T: Send + Sync> Attribute<H, T> {
    pub const fn new() -> Self {
        Self { key: AtomicI64::new(NO_KEY), setting: Mutex::new(()), types: PhantomData }
    }

    #[inline]
    pub fn get(&self, handle: H) -> Result<Option<Arc<T>>> {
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
        let _setting = self.setting.lock();
        if let Some(first) = self.get(handle)? {
            return Ok(first);
        }
        if self.key.load(Acquire) == NO_KEY {
            let (copy, delete, mut key) = (never_copy as *const (), release::<T> as *const (), 0 as c_int);
            H::CREATE_KEY.invoke([copy as usize, delete as usize, (&mut key).word(), 0])?;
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
    // SAFETY: the library calls this once, for the reference that `set` left with it.
    drop(unsafe { Arc::from_raw(value) });
    0
}
