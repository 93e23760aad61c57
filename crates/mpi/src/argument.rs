//! Arguments as C passes them: each is one machine word.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;

use crate::abi::{Abi, abi};
use crate::handle::{
    Address, Comm, Datatype, Errhandler, File, Group, Handle, Info, Message, Op, Rank, Request, Win,
};

/// What can be passed to MPI in one word.
pub trait Argument: Sized {
    fn word(self) -> usize;

    /// Makes a value that came from C comparable.
    #[inline]
    fn decode(self, _: &Abi) -> Self {
        self
    }
}

/// What an exported call can take. A pointer lasts no longer than the word that it came in.
pub trait FromWord<'a> {
    /// # Safety
    /// The application must have passed `word` for a parameter of this type, in a call that outlasts `'a`.
    unsafe fn from_word(word: &'a usize) -> Self;
}

macro_rules! arguments {
    (
        handles: $($handle:ident),*;
        numbers: $($number:ty),*;
        wrappers: $($wrapper:ident),*;
    ) => {
        $(arguments!(@each $handle, |value| value.0, |word| $handle(word), |value, abi| abi.normalise(value));)*
        $(arguments!(@each $number, |value| value as usize, |word| word as $number, |value, _abi| value);)*
        $(arguments!(@each $wrapper, |value| value.0 as usize, |word| $wrapper(word as _), |value, _abi| value);)*
    };
    (@each $type:ty, |$value:ident| $to:expr, |$word:ident| $from:expr, |$raw:ident, $abi:ident| $decode:expr) => {
        impl Argument for $type {
            #[inline]
            fn word(self) -> usize {
                let $value = self;
                $to
            }

            #[inline]
            fn decode(self, $abi: &Abi) -> Self {
                let $raw = self;
                $decode
            }
        }

        impl FromWord<'_> for $type {
            #[inline]
            unsafe fn from_word(&$word: &usize) -> Self {
                $from
            }
        }
    };
}
arguments! {
    handles: Comm, Datatype, Errhandler, File, Group, Info, Message, Op, Request, Win;
    numbers: c_int, i64, usize;
    wrappers: Rank;
}

impl Argument for Address {
    #[inline]
    fn word(self) -> usize {
        self.addr() as usize
    }
}

impl FromWord<'_> for Address {
    #[inline]
    unsafe fn from_word(word: &usize) -> Self {
        // SAFETY: passed on to the caller.
        unsafe { Self::new(*word as u64) }
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T> Argument for $pointer {
            #[inline]
            fn word(self) -> usize {
                (self as *const T).expose_provenance()
            }
        }
    )*};
}
pointers!(&T, *const T, *mut T);

/// A handle written through one of these is right on every ABI if it was narrow before: the machine is
/// little-endian.
impl<T> Argument for &mut T {
    #[inline]
    fn word(self) -> usize {
        std::ptr::from_mut(self).expose_provenance()
    }
}

impl Argument for &CStr {
    #[inline]
    fn word(self) -> usize {
        self.as_ptr().word()
    }
}

/// The length of an array of ours, as MPI takes one.
#[inline]
pub(crate) fn length(items: usize) -> c_int {
    c_int::try_from(items).expect("an array has no more items than an int can count")
}

/// A pointer from the application to one value, which may be null by mistake. The library gets a null one
/// as it is, and reports it.
#[repr(transparent)]
pub struct Out<'a, T>(*mut T, PhantomData<&'a ()>);

impl<T> Clone for Out<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<'_, T> {}

impl<T> Argument for Out<'_, T> {
    #[inline]
    fn word(self) -> usize {
        self.0.word()
    }
}

impl<'a, T> FromWord<'a> for Out<'a, T> {
    #[inline]
    unsafe fn from_word(word: &'a usize) -> Self {
        // SAFETY: passed on to the caller.
        unsafe { Self::at(*word) }
    }
}

impl<T> Out<'_, T> {
    /// # Safety
    /// `address` must be null, or that of a value which outlasts the result.
    #[inline]
    pub(crate) unsafe fn at(address: usize) -> Self {
        Self(std::ptr::with_exposed_provenance_mut(address), PhantomData)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }
}

impl<'a, T: Copy + Into<i64>> Out<'a, T> {
    #[inline]
    pub fn get(self) -> Option<T> {
        // SAFETY: MPI's rules make the application's pointer valid, unless it is null.
        (!self.is_null()).then(|| unsafe { self.0.read() })
    }

    #[inline]
    pub fn set(self, value: T) {
        if !self.is_null() {
            // SAFETY: as in `get`.
            unsafe { self.0.write(value) }
        }
    }

    /// The array that starts here. It is empty if the pointer is null or `count` negative.
    ///
    /// # Safety
    /// `count` must be the length that the application gave for it.
    #[inline]
    pub unsafe fn list(self, count: c_int) -> List<'a, T> {
        List { first: self, length: if self.is_null() { 0 } else { count.max(0) as usize } }
    }
}

impl<H: Handle> Out<'_, H> {
    /// The array that starts here.
    ///
    /// # Safety
    /// It must have `count` handles.
    #[inline]
    pub unsafe fn handles(self, count: usize) -> impl ExactSizeIterator<Item = H> {
        // SAFETY: passed on to the caller.
        (0..count).map(move |index| unsafe { abi().read(self.0.cast(), index) })
    }

    #[inline]
    pub fn load(self) -> Option<H> {
        // SAFETY: as in `get`.
        (!self.is_null()).then(|| unsafe { abi().read(self.0.cast(), 0) })
    }

    #[inline]
    pub fn store(self, handle: H) {
        if !self.is_null() {
            // SAFETY: as in `get`.
            unsafe { abi().write(self.0.cast(), 0, handle) }
        }
    }
}

/// An array of the application's numbers.
#[derive(Clone, Copy)]
pub struct List<'a, T> {
    first: Out<'a, T>,
    length: usize,
}

impl<T: Copy + Into<i64>> List<'_, T> {
    pub fn is_null(self) -> bool {
        self.first.is_null()
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = T> {
        // SAFETY: the array has `length` numbers.
        (0..self.length).map(move |index| unsafe { self.first.0.add(index).read() })
    }

    #[inline]
    pub fn set(self, index: usize, value: T) {
        assert!(index < self.length);
        // SAFETY: as in `iter`.
        unsafe { self.first.0.add(index).write(value) }
    }
}
