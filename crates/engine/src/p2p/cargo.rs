//! Runs any call of the library's on staging that a higher layer has laid out.

use std::sync::Arc;

use super::operation::{Load, Operation};
use super::persistent::Plan;
use super::table;
use crate::route::{Direction, Legs, carry};
use mpi::{Handler, Request, Result, Status};

/// Staging that outlives one operation, or serves many buffers.
pub trait Cargo: Send + Sync {
    /// Adds what has to be packed before the operation starts.
    fn outbound<'a>(&'a self, legs: &mut Legs<'a>);
    /// Called once that is done.
    fn loaded(&self) {}
    /// Adds what has to be unpacked now that it has completed.
    fn inbound<'a>(&'a self, status: &Status, legs: &mut Legs<'a>);
}

/// Nothing to carry.
impl Cargo for () {
    fn outbound<'a>(&'a self, _: &mut Legs<'a>) {}
    fn inbound<'a>(&'a self, _: &Status, _: &mut Legs<'a>) {}
}

pub fn load(cargo: &dyn Cargo) -> Result<()> {
    let mut legs = Legs::new();
    cargo.outbound(&mut legs);
    carry(Direction::Pack, &legs).map(|()| cargo.loaded())
}

pub fn unload(cargo: &dyn Cargo) -> Result<()> {
    let mut legs = Legs::new();
    cargo.inbound(&Status::default(), &mut legs);
    carry(Direction::Unpack, &legs)
}

/// Makes a blocking call.
pub fn around(cargo: &dyn Cargo, call: impl FnOnce() -> Result<()>) -> Result<()> {
    load(cargo)?;
    call()?;
    unload(cargo)
}

/// Makes a nonblocking call, and returns the request for the application to hold.
pub fn start(
    cargo: Arc<dyn Cargo>,
    handler: Handler,
    call: impl FnOnce() -> Result<Request>,
) -> Result<Request> {
    load(&*cargo)?;
    table::track_operation(handler, || Ok(Operation::new(call()?, Load::Cargo(cargo))))
}

/// Ties the cargo to a persistent request of the library's, until that is freed.
pub fn keep(cargo: Arc<dyn Cargo>, handler: Handler, request: Request) -> Request {
    table::lock().insert(request, handler, Some(Arc::new(Plan::Library(cargo))));
    request
}
