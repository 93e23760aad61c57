//! MPI for our own programs, which load whichever library the launcher belongs to.
//!
//! They time each call with and without a preload, so they have a [`Table`] for each. Its safe rows serve as they
//! are, and the methods here stand in for the rest.

mod collective;
mod datatype;

use std::ffi::{CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

pub use collective::{Peers, Typed, Varied};

use crate::argument::length;
use crate::error::Result;
use crate::handle::Request;
use crate::handles::Handles;
use crate::status::Statuses;
use crate::symbols::{self, Scope};
use crate::table::Table;

/// The `MPI_` functions that an application gets: a preload's, if there is one.
pub static APPLICATION: Table = Table::new(Scope::Application);

/// The library's own `MPI_` functions, whatever is preloaded.
pub static LIBRARY: Table = Table::new(Scope::Library);

/// Loads an MPI library into the global scope, behind any preload. [`detect`](crate::detect) then finds its ABI.
pub fn load(path: &Path) -> std::io::Result<()> {
    symbols::load(&CString::new(path.as_os_str().as_bytes())?)
}

impl Table {
    /// `MPI_Init`, with no arguments.
    pub fn init(&self) -> Result<()> {
        // SAFETY: they may be null.
        unsafe { self.Init(null_mut(), null_mut()) }
    }

    /// `MPI_Init_thread`, with no arguments. Returns the level provided.
    pub fn init_thread(&self, required: c_int) -> Result<c_int> {
        let mut provided = 0;
        // SAFETY: they may be null.
        unsafe { self.Init_thread(null_mut(), null_mut(), required, &mut provided) }.map(|()| provided)
    }

    #[inline]
    pub fn start_all(&self, requests: &mut Handles<Request>) -> Result<()> {
        // SAFETY: the array has that many requests.
        unsafe { self.Startall(length(requests.len()), requests.as_mut_ptr()) }
    }

    #[inline]
    pub fn wait_all(&self, requests: &mut Handles<Request>) -> Result<()> {
        // SAFETY: the array has that many requests.
        unsafe { self.Waitall(length(requests.len()), requests.as_mut_ptr(), Statuses::ignored()) }
    }

    /// The index of the request that it completed. `None` if none was active.
    #[inline]
    pub fn wait_any(&self, requests: &mut Handles<Request>) -> Result<Option<usize>> {
        let mut index = 0;
        // SAFETY: the array has that many requests.
        unsafe {
            self.Waitany(length(requests.len()), requests.as_mut_ptr(), &mut index, Statuses::ignored())
        }?;
        Ok(usize::try_from(index).ok())
    }

    /// How many it completed. `None` if none was active. It panics unless there is an index for each request.
    #[inline]
    pub fn wait_some(&self, requests: &mut Handles<Request>, indices: &mut [c_int]) -> Result<Option<usize>> {
        assert!(indices.len() >= requests.len());
        let (count, mut found) = (length(requests.len()), 0);
        // SAFETY: both arrays have that many items.
        unsafe {
            self.Waitsome(count, requests.as_mut_ptr(), &mut found, indices.as_mut_ptr(), Statuses::ignored())
        }?;
        Ok(usize::try_from(found).ok())
    }

    #[inline]
    pub fn test_all(&self, requests: &mut Handles<Request>) -> Result<bool> {
        let mut complete = 0;
        // SAFETY: the array has that many requests.
        unsafe {
            self.Testall(length(requests.len()), requests.as_mut_ptr(), &mut complete, Statuses::ignored())
        }?;
        Ok(complete != 0)
    }
}
