//! The only way to name memory to the CPU loops, the GPU or the MPI library.
//!
//! An [`Address`] is a buffer argument, as MPI has them. A [`Region`] is a place that a copy can use: in such a
//! buffer, or in memory of our own, whose ends it knows and whose owner it borrows. A copy, or a call into the
//! library, that would pass those ends panics before it starts. Making either from a number is `unsafe`:
//!
//! ```compile_fail,E0133
//! tempi_address::Address::new(0x1000);
//! ```
//! ```compile_fail,E0133
//! tempi_address::Region::new(0x1000, 8);
//! ```
//!
//! # Taken on trust
//!
//! The safe functions of `cpu`, `cuda` and `mpi` rely on three rules that no type holds them to. They are those that
//! MPI gives the application, and the engine keeps them in turn.
//!
//! 1. An `Address` has no length. The offset, count, datatype or layout that is used with one describes its buffer.
//! 2. Memory stays until the request, fence or recorded launch that uses it has ended. Meanwhile nothing else writes
//!    it, or reads what is being written, so the two sides of a copy don't overlap.
//! 3. Memory goes only to what can reach it: the CPU is given no device memory.

use std::marker::PhantomData;
use std::ops::Range;

/// A buffer argument: host or device memory, or a constant such as `MPI_BOTTOM`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Address(u64);

impl Address {
    pub const NULL: Self = Self(0);

    /// # Safety
    /// It must be an argument of the application's, or be used only for memory that the caller may use so.
    #[inline]
    pub const unsafe fn new(address: u64) -> Self {
        Self(address)
    }

    #[inline]
    pub fn addr(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn offset(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }
}

/// A place in a piece of memory. It may be moved outside, but not used there.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    here: u64,
    start: u64,
    length: u64,
    owner: PhantomData<&'a ()>,
}

/// The length of an application's buffer.
const UNKNOWN: u64 = u64::MAX;

impl From<Address> for Region<'_> {
    #[inline]
    fn from(address: Address) -> Self {
        Self { here: address.0, start: 0, length: UNKNOWN, owner: PhantomData }
    }
}

impl Region<'_> {
    /// Has no bytes.
    pub const EMPTY: Self = Self { here: 0, start: 0, length: 0, owner: PhantomData };

    /// # Safety
    /// The bytes must be the caller's to read and write for the result's lifetime, with no reference to them.
    #[inline]
    pub unsafe fn new(start: u64, length: u64) -> Self {
        Self { here: start, start, length, owner: PhantomData }
    }

    #[inline]
    pub fn addr(self) -> u64 {
        self.here
    }

    #[inline]
    pub fn offset(self, bytes: i64) -> Self {
        Self { here: self.here.wrapping_add_signed(bytes), ..self }
    }

    /// For use while its owner can't be borrowed. Then only rule 2 keeps the memory.
    #[inline]
    pub fn detached(self) -> Region<'static> {
        Region { here: self.here, start: self.start, length: self.length, owner: PhantomData }
    }

    /// Whether its ends are known.
    #[inline]
    pub fn is_bounded(self) -> bool {
        self.length != UNKNOWN
    }

    /// This place, for use with these offsets from it. Panics if they pass an end.
    #[inline]
    pub fn spanning(self, span: Range<i64>) -> Address {
        self.offset(span.start)
            .holding(span.end.wrapping_sub(span.start) as u64)
            .offset(span.start.wrapping_neg())
    }

    /// As [`Self::spanning`], for the next `bytes` bytes.
    #[inline]
    pub fn holding(self, bytes: u64) -> Address {
        let room = self.length.checked_sub(self.here.wrapping_sub(self.start));
        assert!(!self.is_bounded() || room.is_some_and(|room| bytes <= room), "outside the memory");
        Address(self.here)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_ends_on_both_sides() {
        // SAFETY: nothing is read or written.
        let middle = unsafe { Region::new(1000, 16) }.offset(8);
        let allows = |span| std::panic::catch_unwind(|| middle.spanning(span).addr()).ok();
        assert_eq!([-8..8, 8..8].map(allows), [Some(1008); 2]);
        assert_eq!(
            [-9..0, 0..9, 9..9, i64::MIN..i64::MAX, Range { start: 4, end: 0 }].map(allows),
            [None; 5]
        );
    }
}
