//! One argument of a call.

use std::ffi::c_int;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Word(pub usize);

impl Word {
    /// A number, or a handle.
    pub fn int(self) -> c_int {
        self.0 as c_int
    }

    /// # Safety
    /// It must point to so many items, which nothing else uses while the result lives.
    pub unsafe fn array<'a, T>(self, length: usize) -> &'a mut [T] {
        let first = std::ptr::with_exposed_provenance_mut(self.0);
        // SAFETY: passed on to the caller.
        if length == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(first, length) } }
    }

    /// # Safety
    /// As for [`Self::array`], with one item.
    pub unsafe fn place<'a, T>(self) -> &'a mut T {
        // SAFETY: passed on to the caller.
        unsafe { &mut self.array(1)[0] }
    }
}

/// A predefined handle, as an `int`.
pub fn handle(predefined: impl mpi::Argument) -> c_int {
    predefined.word() as c_int
}
