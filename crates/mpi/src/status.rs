//! Statuses, singly and in the arrays that completion calls fill.

use std::ffi::c_int;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use crate::abi::abi;
use crate::argument::{Argument, FromWord, Out};
use crate::error::Code;
use crate::handle::{Rank, Request};
use crate::prototype::Ending;

/// Room for any ABI's `MPI_Status`. The default counts no bytes.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Status(pub(crate) [c_int; 8]);

impl Status {
    /// What the library reports for a null request.
    pub fn empty() -> Self {
        let (mut status, abi) = (Self::default(), abi());
        status.0[abi.status.source] = abi.any_source;
        status.0[abi.status.tag] = abi.any_tag;
        status
    }

    /// For a call that may fail without setting it: it names no sender.
    pub fn unset() -> Self {
        let mut status = Self::default();
        status.0[abi().status.source] = abi().proc_null;
        status
    }

    /// Lends it as a status argument.
    #[inline]
    pub fn lend<T>(&mut self, body: impl FnOnce(Statuses) -> T) -> T {
        body(self.into())
    }

    #[inline]
    pub fn source(&self) -> Rank {
        Rank(self.0[abi().status.source])
    }

    #[inline]
    pub fn tag(&self) -> c_int {
        self.0[abi().status.tag]
    }

    pub fn error(&self) -> Code {
        Code(self.0[abi().status.error])
    }
}

/// A status argument: one status or an array in the library's layout, or the constant that ignores them. It
/// panics at an index that it has no status for.
#[derive(Clone, Copy)]
pub struct Statuses<'a> {
    first: *mut c_int,
    /// At least 1.
    length: usize,
    memory: PhantomData<&'a ()>,
}

impl Argument for Statuses<'_> {
    #[inline]
    fn word(self) -> usize {
        self.first.word()
    }
}

/// It is one status, until [`Statuses::with_length`] says more.
impl<'a> FromWord<'a> for Statuses<'a> {
    #[inline]
    unsafe fn from_word(word: &'a usize) -> Self {
        Self::new(std::ptr::with_exposed_provenance_mut(*word), 1)
    }
}

impl<'a> From<&'a mut Status> for Statuses<'a> {
    #[inline]
    fn from(status: &'a mut Status) -> Self {
        Self::new(status.0.as_mut_ptr(), 1)
    }
}

impl<'a> Statuses<'a> {
    /// The library's statuses, which are no wider than ours, in the memory of these.
    pub(crate) fn over(room: &'a mut [Status]) -> Self {
        if room.is_empty() { Self::ignored() } else { Self::new(room.as_mut_ptr().cast(), room.len()) }
    }

    #[inline]
    fn new(first: *mut c_int, length: usize) -> Self {
        Self { first, length, memory: PhantomData }
    }

    #[inline]
    pub fn ignored() -> Self {
        Self::new(abi().status_ignore as *mut c_int, 1)
    }

    /// The array that starts at this status. An empty one is as good as ignored.
    ///
    /// # Safety
    /// `count` must be the length that the application gave for it.
    #[inline]
    pub unsafe fn with_length(self, count: c_int) -> Self {
        match count {
            1.. => Self::new(self.first, count as usize),
            _ if self.first.is_null() => self,
            _ => Self::ignored(),
        }
    }

    /// Whether a call may be given it for `count` statuses.
    #[inline]
    pub(crate) fn has_room_for(self, count: usize) -> bool {
        count <= self.length || self.is_ignored() || self.first.is_null()
    }

    /// Null where that is not how statuses are ignored: a mistake for the library to report.
    pub fn is_invalid(self) -> bool {
        self.first.is_null() && abi().status_ignore != 0
    }

    #[inline]
    pub fn is_ignored(self) -> bool {
        self.first as usize == abi().status_ignore
    }

    #[inline]
    fn with_fields<T>(self, index: usize, use_fields: impl FnOnce(&mut [c_int]) -> T) -> Option<T> {
        if self.is_ignored() || self.first.is_null() {
            return None;
        }
        assert!(index < self.length);
        let size = abi().status.size;
        // SAFETY: there are `length` statuses, and no other reference to this one while it is used.
        Some(use_fields(unsafe { std::slice::from_raw_parts_mut(self.first.add(index * size), size) }))
    }

    pub fn get(self, index: usize) -> Status {
        let mut status = Status::default();
        self.with_fields(index, |fields| status.0[..fields.len()].copy_from_slice(fields));
        status
    }

    /// Leaves the error field alone, as MPI does unless it returns `MPI_ERR_IN_STATUS`.
    #[inline]
    pub fn set(self, index: usize, mut status: Status) {
        self.with_fields(index, |fields| {
            status.0[abi().status.error] = fields[abi().status.error];
            fields.copy_from_slice(&status.0[..fields.len()]);
        });
    }

    pub fn set_error(self, index: usize, code: Code) {
        self.with_fields(index, |fields| fields[abi().status.error] = code.0);
    }
}

/// What ends the arguments of a call that moves data: a status, the place for a request, or `()` for nothing.
pub trait Last: sealed::Last {}

mod sealed {
    pub trait Last {
        const ENDING: super::Ending;
        fn last_word(self) -> usize;
    }
}

macro_rules! lasts {
    ($($type:ty: $ending:ident, $word:expr;)*) => {$(
        impl Last for $type {}

        impl sealed::Last for $type {
            const ENDING: Ending = Ending::$ending;

            #[inline(always)]
            fn last_word(self) -> usize {
                $word(self)
            }
        }
    )*};
}
lasts! {
    (): Nothing, |()| 0;
    Statuses<'_>: Status, Argument::word;
    &mut Status: Status, Argument::word;
    Out<'_, Request>: Request, Argument::word;
    &mut Request: Request, Argument::word;
}
