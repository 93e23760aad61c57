//! Blocking point-to-point calls, and the description of an exchange.

use super::types::Message;
use super::world::{Entry, Mpi};
use anyhow::Result;
use mpi::{Rank, Statuses};
use std::ffi::c_int;

/// One send or receive of an exchange.
#[derive(Clone)]
pub struct Transfer<'a> {
    pub message: Message<'a>,
    pub peer: usize,
    pub tag: usize,
}

/// Receives and sends that are in flight together.
#[derive(Clone, Default)]
pub struct Exchange<'a> {
    pub receives: Vec<Transfer<'a>>,
    pub sends: Vec<Transfer<'a>>,
}

impl Mpi {
    #[inline]
    pub fn send(&self, entry: Entry, message: &Message, peer: usize) -> Result<()> {
        let (data, count, datatype) = message.parts();
        Ok(entry.calls().Send(data, count, datatype, Rank(peer as c_int), 0, self.abi.comm_world)?)
    }

    #[inline]
    pub fn receive(&self, entry: Entry, message: &Message, peer: usize) -> Result<()> {
        let ((data, count, datatype), world) = (message.parts(), self.abi.comm_world);
        Ok(entry.calls().Recv(data, count, datatype, Rank(peer as c_int), 0, world, Statuses::ignored())?)
    }
}
