//! Tests many requests of our own in one call, with memory that is used again.

use std::cell::Cell;
use std::ffi::c_int;

use crate::abi::abi;
use crate::argument::Argument;
use crate::datatype::Data;
use crate::entry::{self, Call};
use crate::error::{Code, Result};
use crate::handle::Request;
use crate::message::Envelope;
use crate::prototype::{Ending, Prototype};
use crate::status::{Status, Statuses};
use crate::table::PMPI;

/// In place of a count: every request, in order.
const ALL: c_int = c_int::MAX;

#[derive(Default)]
pub struct Batch {
    /// In the library's layout.
    requests: Vec<usize>,
    length: usize,
    /// Of a request, in bytes.
    width: usize,
    indices: Vec<c_int>,
    /// In the library's layout, which is no wider than ours.
    statuses: Vec<Status>,
    completed: c_int,
    /// That of an `MPI_Testany`. Other codes are in the statuses, where MPICH 5 may leave one and return success.
    failure: Option<Code>,
    /// The statuses have codes, which a test that succeeds would not clear.
    has_errors: Cell<bool>,
}

/// A nonblocking send or receive whose arguments are ready, to be made again and again.
pub struct Posting {
    function: usize,
    words: [usize; 6],
}

impl Posting {
    /// `None` unless the library can be called directly, with this count.
    pub fn new(call: &Call, data: Data, Envelope { peer, tag, comm }: Envelope) -> Option<Self> {
        call.expect(Prototype::Message(Ending::Request));
        let count = c_int::try_from(data.count).ok()?;
        let words =
            [data.address.word(), count.word(), data.datatype.word(), peer.word(), tag.word(), comm.word()];
        Some(Self { function: call.exists().then(|| call.direct())??, words })
    }
}

impl Batch {
    /// Of null requests.
    pub fn of_length(length: usize) -> Self {
        let mut batch = Self::default();
        batch.fill(std::iter::repeat_n(abi().request_null, length));
        batch
    }

    #[inline]
    pub fn get(&self, index: usize) -> Request {
        assert!(index < self.length);
        // SAFETY: there is a word for each request.
        unsafe { abi().read(self.requests.as_ptr().cast(), index) }
    }

    /// Starts an operation, whose request takes this place. Returns whether the library accepted it.
    #[inline(always)]
    pub fn start(
        &mut self,
        index: usize,
        &Posting { function, words: [a, b, c, d, e, f] }: &Posting,
    ) -> bool {
        assert!(index < self.length);
        let request = self.requests.as_mut_ptr().expose_provenance() + index * self.width;
        // SAFETY: the prototype has been checked, and the place is that of a request in the array.
        unsafe { entry::call(function, &[a, b, c, d, e, f, request]) == Code::SUCCESS }
    }

    /// `MPI_Testall`. Returns whether it completed any, which after an error may not be all.
    pub fn test_all(&mut self) -> bool {
        self.clear_errors();
        let (requests, mut flag) = (self.requests.as_mut_ptr().cast(), 0);
        // SAFETY: each array has room for `length` items.
        let result = unsafe {
            PMPI.Testall(self.length as c_int, requests, &mut flag, Statuses::over(&mut self.statuses))
        };
        self.completed = ALL;
        self.has_errors.set(result.is_err());
        flag != 0 || result.is_err()
    }

    pub fn has_errors(&self) -> bool {
        self.has_errors.get()
    }

    #[inline]
    fn clear_errors(&mut self) {
        if self.has_errors.take() {
            self.statuses.fill(Status::default());
            self.failure = None;
        }
    }

    /// Whether `MPI_Testsome` found no active request.
    pub fn is_idle(&self) -> bool {
        self.completed == abi().undefined
    }

    /// The memory of the statuses, only fit to be compared.
    pub fn statuses(&self) -> &[c_int] {
        &bytemuck::cast_slice(&self.statuses)[..self.length * abi().status.size]
    }

    /// Replaces its contents.
    #[inline]
    pub fn fill(&mut self, requests: impl ExactSizeIterator<Item = Request>) {
        let (abi, room) = (abi(), requests.len());
        if self.requests.len() < room {
            self.requests.resize(room, 0);
            self.indices.resize(room, 0);
            self.statuses.resize(room, Status::default());
        }
        (self.length, self.completed, self.width) = (0, 0, if abi.is_narrow::<Request>() { 4 } else { 8 });
        for request in requests.take(room) {
            // SAFETY: there is a word for each request.
            unsafe { abi.write(self.requests.as_mut_ptr().cast(), self.length, request) };
            self.length += 1;
        }
    }

    /// `MPI_Testsome`.
    pub fn test_some(&mut self) -> Result<()> {
        self.clear_errors();
        let (requests, indices) = (self.requests.as_mut_ptr().cast(), self.indices.as_mut_ptr());
        let statuses = Statuses::over(&mut self.statuses);
        // SAFETY: each array has room for `length` items.
        unsafe { PMPI.Testsome(self.length as c_int, requests, &mut self.completed, indices, statuses) }
    }

    /// `MPI_Testany`.
    pub fn test_any(&mut self) {
        self.clear_errors();
        let Some(index) = self.indices.first_mut() else { return };
        let (requests, status) = (self.requests.as_mut_ptr().cast(), Statuses::over(&mut self.statuses));
        // What stands if an error handler throws.
        (*index, self.completed, self.failure) = (-1, 1, Some(Code(abi().err_other)));
        self.has_errors.set(true);
        // SAFETY: there are `length` requests, and room for a status.
        let result = unsafe { PMPI.Testany(self.length as c_int, requests, index, &mut 0, status) };
        self.failure = result.err().map(|error| error.code("MPI_Testany"));
        self.has_errors.set(self.failure.is_some());
    }

    /// What the last test completed, each with its index.
    #[inline]
    pub fn completed(&self) -> impl Iterator<Item = (usize, Status, Result<()>)> {
        let (abi, all) = (abi(), self.completed == ALL);
        (0..self.length.min(self.completed.max(0) as usize)).filter_map(move |place| {
            let index = if all { place } else { usize::try_from(self.indices[place]).ok()? };
            let first = self.statuses.as_ptr().cast::<c_int>().wrapping_add(place * abi.status.size);
            // SAFETY: a status of ours that starts at one of the library's ends inside the vector.
            let status = unsafe { first.cast::<Status>().read_unaligned() };
            let code = self.failure.unwrap_or(status.error());
            if code != Code::SUCCESS {
                self.has_errors.set(true);
            }
            (code != Code(abi.err_pending)).then(|| (index, status, code.check()))
        })
    }
}
