//! Handles, and the other values that fill one argument.
//!
//! A handle travels by value as a machine word on every ABI, because an `int` takes a whole register or
//! stack slot on the 64-bit little-endian machines that we run on. Only handles in memory differ in width.

use std::ffi::c_int;

pub use address::Address;

/// For a buffer that the library only reads. The caller gives it a count that fits, in a call that ends in time.
pub(crate) fn address_of<T: ?Sized>(value: &T) -> Address {
    // SAFETY: as just said.
    unsafe { Address::new(std::ptr::from_ref(value).expose_provenance() as u64) }
}

pub(crate) fn address_of_mut<T: ?Sized>(value: &mut T) -> Address {
    // SAFETY: as in `address_of`.
    unsafe { Address::new(std::ptr::from_mut(value).expose_provenance() as u64) }
}

/// A rank in some communicator, or a constant such as `MPI_ANY_SOURCE`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Rank(pub c_int);

/// Only this crate can make one, and so make a handle out of a number.
pub struct Private(pub(crate) ());

/// Only this crate can name it, and so add a kind of handle.
pub trait Sealed {}

/// An opaque MPI object.
pub trait Handle: Copy + Sealed {
    /// It is a pointer even where the others are `int`s.
    const IS_ALWAYS_WIDE: bool;

    #[doc(hidden)]
    fn from_bits(bits: usize, _: Private) -> Self;

    fn bits(self) -> usize;
}

macro_rules! handles {
    ($($name:ident: $wide:literal),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub(crate) usize);

        impl Sealed for $name {}

        impl Handle for $name {
            const IS_ALWAYS_WIDE: bool = $wide;

            #[inline]
            fn from_bits(bits: usize, _: Private) -> Self {
                Self(bits)
            }

            #[inline]
            fn bits(self) -> usize {
                self.0
            }
        }
    )*};
}
handles! {
    Comm: false, Datatype: false, Errhandler: false, File: true, Group: false, Info: false, Message: false,
    Op: false, Request: false, Win: false
}

/// What a pointer into a C array of handles points to. Its width is the ABI's.
pub struct InArray<H>(std::marker::PhantomData<H>);
