//! Statuses, singly and in the arrays that completion calls fill.

use std::ffi::c_int;
use std::sync::LazyLock;

use super::{Argument, Code, Error, Rank, abi, pmpi};

/// Room for any ABI's `MPI_Status`. The default counts no bytes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(8))]
pub struct Status([c_int; 8]);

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
        body(Statuses(self.0.as_mut_ptr()))
    }

    /// Whether a message arrived, and was empty.
    #[inline]
    pub fn is_of_no_bytes(&self) -> bool {
        self.bytes() == 0 && !self.is_cancelled()
    }

    pub fn is_empty(&self) -> bool {
        self.source().0 == abi().any_source && self.tag() == abi().any_tag && !self.is_cancelled()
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

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        let mut flag: c_int = 0;
        match *PRIVATE {
            Some(Private { cancelled, .. }) => self.0[cancelled] & 1 != 0,
            None => pmpi!(Test_cancelled(self, &mut flag)).is_ok() && flag != 0,
        }
    }

    #[inline]
    pub fn with_bytes(mut self, bytes: u64) -> Self {
        match *PRIVATE {
            Some(Private { count, shift, .. }) => {
                (self.0[count], self.0[count + 1]) = (bytes as c_int, ((bytes >> 32) << shift) as c_int)
            }
            None => _ = pmpi!(Status_set_elements_x(&mut self, abi().byte, bytes as i64)),
        }
        self
    }

    /// The bytes that arrived.
    #[inline]
    pub fn bytes(&self) -> u64 {
        let mut bytes = 0i64;
        match *PRIVATE {
            _ if self.is_cancelled() => 0,
            Some(private) => private.bytes(self),
            None => pmpi!(Get_elements_x(self, abi().byte, &mut bytes)).map_or(0, |()| bytes.max(0) as u64),
        }
    }
}

/// Where a library keeps a status's count and cancellation, in `int`s. The count's upper half is shifted.
#[derive(Clone, Copy)]
struct Private {
    count: usize,
    shift: u32,
    cancelled: usize,
}

impl Private {
    #[inline]
    fn bytes(self, status: &Status) -> u64 {
        u64::from(status.0[self.count] as u32)
            | u64::from(status.0[self.count + 1] as u32 >> self.shift) << 32
    }
}

/// Every host receive has its count read, and the calls for that would cost a tenth of a message. So we read
/// the fields, if the library proves to set them as Open MPI or MPICH do.
static PRIVATE: LazyLock<Option<Private>> = LazyLock::new(|| {
    const BYTES: u64 = 0x1234_9678_9abc;
    let mut status = Status::default();
    pmpi!(Status_set_elements_x(&mut status, abi().byte, BYTES as i64)).ok()?;
    let before = status;
    pmpi!(Status_set_cancelled(&mut status, 1)).ok()?;
    let known = [(4, 0, 3), (0, 1, 1), (3, 1, 4)].map(|(count, shift, cancelled)| Private {
        count,
        shift,
        cancelled,
    });
    known.into_iter().find(|private| {
        private.bytes(&status) == BYTES
            && [before, status].map(|status| status.0[private.cancelled] & 1) == [0, 1]
    })
});

/// A status argument: one status or an array in the library's layout, or the constant that ignores them.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Statuses(*mut c_int);

impl Argument for Statuses {
    fn word(self) -> usize {
        self.0 as usize
    }
}

impl Statuses {
    pub fn ignored() -> Self {
        Self(abi().status_ignore as *mut c_int)
    }

    /// Lends `body` these statuses or, if they are ignored, `count` temporary ones.
    pub fn or_temporary<T>(self, count: usize, body: impl FnOnce(Self) -> T) -> T {
        if !self.is_ignored() {
            return body(self);
        }
        let mut room: smallvec::SmallVec<[Status; 2]> = smallvec::smallvec![Status::default(); count];
        body(Self(room.as_mut_ptr().cast()))
    }

    /// Null where that is not how statuses are ignored: a mistake for the library to report.
    pub fn is_invalid(self) -> bool {
        self.0.is_null() && abi().status_ignore != 0
    }

    fn is_ignored(self) -> bool {
        self.0 as usize == abi().status_ignore
    }

    #[inline]
    fn with_fields<T>(self, index: usize, use_fields: impl FnOnce(&mut [c_int]) -> T) -> Option<T> {
        let size = abi().status.size;
        // SAFETY: the pointer is the application's or `or_temporary`'s, and callers stay within the count
        // that came with it.
        let fields = || unsafe { std::slice::from_raw_parts_mut(self.0.add(index * size), size) };
        (!self.is_ignored() && !self.0.is_null()).then(|| use_fields(fields()))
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

    /// Why a call that completes all of `count` requests returned `code`.
    pub fn first_error(self, code: Code, count: usize) -> Option<Error> {
        let mut errors = (0..count).map(|place| self.get(place).error());
        let first = || errors.find(|code| ![0, abi().err_pending].contains(&code.0)).unwrap_or(code);
        (code != Code::SUCCESS).then(first).map(Error::Raised)
    }

    pub fn set_error(self, index: usize, code: Code) {
        self.with_fields(index, |fields| fields[abi().status.error] = code.0);
    }
}
