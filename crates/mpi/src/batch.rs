//! Tests many requests of our own in one call, with memory that is used again.

use std::ffi::c_int;

use crate::abi::abi;
use crate::error::{Code, Error, Result};
use crate::handle::Request;
use crate::status::{Status, Statuses};
use crate::table::PMPI;

#[derive(Default)]
pub struct Batch {
    /// In the library's layout.
    requests: Vec<usize>,
    length: usize,
    indices: Vec<c_int>,
    /// In the library's layout, which is no wider than ours.
    statuses: Vec<Status>,
    completed: c_int,
    /// The code of a test that failed. Success stands for those in the statuses.
    failure: Option<Code>,
}

impl Batch {
    /// Replaces its contents.
    #[inline]
    pub fn fill(&mut self, requests: impl ExactSizeIterator<Item = Request>) {
        let (abi, room) = (abi(), requests.len());
        if self.requests.len() < room {
            self.requests.resize(room, 0);
            self.indices.resize(room, 0);
            self.statuses.resize(room, Status::default());
        }
        (self.length, self.completed) = (0, 0);
        for request in requests.take(room) {
            // SAFETY: there is a word for each request.
            unsafe { abi.write(self.requests.as_mut_ptr().cast(), self.length, request) };
            self.length += 1;
        }
    }

    /// `MPI_Testsome`.
    pub fn test_some(&mut self) {
        let (requests, indices) = (self.requests.as_mut_ptr().cast(), self.indices.as_mut_ptr());
        let statuses = Statuses::over(&mut self.statuses);
        // What stands if an error handler throws.
        self.failure = Some(Code::SUCCESS);
        // SAFETY: each array has room for `length` items.
        if unsafe { PMPI.Testsome(self.length as c_int, requests, &mut self.completed, indices, statuses) }
            .is_ok()
        {
            self.failure = None;
        }
    }

    /// `MPI_Testany`.
    pub fn test_any(&mut self) {
        let Some(index) = self.indices.first_mut() else { return };
        let (requests, status) = (self.requests.as_mut_ptr().cast(), Statuses::over(&mut self.statuses));
        (*index, self.completed, self.failure) = (-1, 1, Some(Code(abi().err_other)));
        // SAFETY: there are `length` requests, and room for a status.
        let result = unsafe { PMPI.Testany(self.length as c_int, requests, index, &mut 0, status) };
        self.failure = result.err().map(|error| error.code("MPI_Testany"));
    }

    /// What the last test completed, each with its index.
    #[inline]
    pub fn completed(&self) -> impl Iterator<Item = (usize, Status, Result<()>)> {
        let size = abi().status.size;
        let indices = self.indices[..self.completed.max(0) as usize].iter().take_while(|index| **index >= 0);
        indices.enumerate().map(move |(place, index)| {
            // SAFETY: a status of ours that starts at one of the library's ends inside the vector.
            let status = unsafe {
                self.statuses.as_ptr().cast::<c_int>().add(place * size).cast::<Status>().read_unaligned()
            };
            let result = match self.failure {
                None => Ok(()),
                Some(Code::SUCCESS) => status.error().check(),
                Some(code) => Err(Error::Raised(code)),
            };
            (*index as usize, status, result)
        })
    }
}
