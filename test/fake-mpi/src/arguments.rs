//! The pointers that a C program would pass, for tests that have no `unsafe`.

use std::cell::Cell;

use cuda::owned::DeviceMemory;
use mpi::{Address, Data, FromWord, Out, Request, Status, Statuses, abi};

/// Lends `call` the place for a request.
pub fn request_from(call: impl FnOnce(Out<Request>) -> mpi::Result<()>) -> mpi::Result<Request> {
    let mut request = Request::default();
    let word = (&raw mut request).expose_provenance();
    // SAFETY: the request outlasts the call.
    call(unsafe { Out::from_word(&word) }).map(|()| request)
}

/// Lends `call` an array of statuses.
pub fn with_statuses<T>(count: usize, call: impl FnOnce(Statuses) -> T) -> T {
    let mut room = vec![Status::default(); count];
    let word = room.as_mut_ptr().expose_provenance();
    // SAFETY: there is room for so many, which outlasts the call.
    call(unsafe { Statuses::from_word(&word).with_length(count as i32) })
}

/// All of it. Once it is freed, the driver faults on it.
pub fn device_bytes(memory: &DeviceMemory) -> Data {
    // SAFETY: it is device memory of that size.
    Data::new(unsafe { Address::new(memory.address()) }, memory.size() as i64, abi().byte)
}

/// Host memory that is never freed, so that no operation can outlive it.
pub struct HostBytes(&'static [Cell<u8>]);

impl HostBytes {
    pub fn new(bytes: &[u8]) -> Self {
        Self(Cell::from_mut(bytes.to_vec().leak()).as_slice_of_cells())
    }

    pub fn data(&self) -> Data {
        // SAFETY: the cells are there for ever.
        let address = unsafe { Address::new(self.0.as_ptr().expose_provenance() as u64) };
        Data::new(address, self.0.len() as i64, abi().byte)
    }

    pub fn contents(&self) -> Vec<u8> {
        self.0.iter().map(Cell::get).collect()
    }
}
