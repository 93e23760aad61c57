//! The parts of a status that the standard leaves to the library: its count, and whether it was cancelled.

use std::ffi::c_int;
use std::sync::LazyLock;

use crate::abi::abi;
use crate::status::Status;
use crate::table::PMPI;

impl Status {
    /// Whether a message arrived, and was empty.
    #[inline]
    pub fn is_of_no_bytes(&self) -> bool {
        !self.is_cancelled() && self.count() == 0
    }

    pub fn is_empty(&self) -> bool {
        self.source().0 == abi().any_source && self.tag() == abi().any_tag && !self.is_cancelled()
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        let mut flag: c_int = 0;
        match *PRIVATE {
            Some(Private { cancelled, .. }) => self.0[cancelled] & 1 != 0,
            None => PMPI.Test_cancelled(self, &mut flag).is_ok() && flag != 0,
        }
    }

    #[inline]
    pub fn with_bytes(mut self, bytes: u64) -> Self {
        match *PRIVATE {
            Some(Private { count, shift, .. }) => {
                (self.0[count], self.0[count + 1]) = (bytes as c_int, ((bytes >> 32) << shift) as c_int)
            }
            None => _ = PMPI.Status_set_elements_x(&mut self, abi().byte, bytes as i64),
        }
        self
    }

    /// The bytes that arrived.
    #[inline]
    pub fn bytes(&self) -> u64 {
        if self.is_cancelled() { 0 } else { self.count() }
    }

    #[inline]
    fn count(&self) -> u64 {
        let mut bytes = 0i64;
        match *PRIVATE {
            Some(private) => private.bytes(self),
            None => PMPI.Get_elements_x(self, abi().byte, &mut bytes).map_or(0, |()| bytes.max(0) as u64),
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
    PMPI.Status_set_elements_x(&mut status, abi().byte, BYTES as i64).ok()?;
    let before = status;
    PMPI.Status_set_cancelled(&mut status, 1).ok()?;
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
