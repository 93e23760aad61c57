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
    completed: usize,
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
        let mut count: c_int = 0;
        let (requests, indices) = (self.requests.as_mut_ptr().cast(), self.indices.as_mut_ptr());
        let statuses = Statuses::over(&mut self.statuses);
        // SAFETY: each array has room for `length` items.
        let result = unsafe { PMPI.Testsome(self.length as c_int, requests, &mut count, indices, statuses) };
        (self.completed, self.failure) = (count.max(0) as usize, result.err().map(|_| Code::SUCCESS));
    }

    /// `MPI_Testany`.
    pub fn test_any(&mut self) {
        let (mut index, mut flag) = (-1 as c_int, 0 as c_int);
        let (requests, status) = (self.requests.as_mut_ptr().cast(), Statuses::over(&mut self.statuses));
        // SAFETY: there are `length` requests, and room for a status.
        let result = unsafe { PMPI.Testany(self.length as c_int, requests, &mut index, &mut flag, status) };
        self.indices.iter_mut().take(1).for_each(|first| *first = index);
        (self.completed, self.failure) =
            ((index >= 0).into(), result.err().map(|error| error.code("MPI_Testany")));
    }

    /// What the last test completed, each with its index.
    #[inline]
    pub fn completed(&self) -> impl Iterator<Item = (usize, Status, Result<()>)> {
        let size = abi().status.size;
        self.indices[..self.completed].iter().enumerate().map(move |(place, index)| {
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
