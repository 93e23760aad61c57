//! The ways of exchanging a halo.

use super::grid::{CELL, Direction};
use crate::benchmarks::session::Session;
use anyhow::Result;
use cuda::owned::Gpu;
use harness::buffer::{Buffer, Output};
use harness::datatype::{Axis, Constructor, Scalar};
use harness::floor::Direction as Way;
use harness::floor::fused::{self, Pair, Region};
use harness::ipc::Shared;
use harness::mpi::{Entry, Exchange, Transfer};
use harness::shape::Strided;
use harness::timer::Operation;

/// The peer and region of one end of a direction.
type End = fn(&Direction) -> (usize, &[Axis]);
const SENDING: End = |direction| (direction.to, &direction.interior);
const RECEIVING: End = |direction| (direction.from, &direction.ghosts);

#[derive(Clone, Copy)]
pub enum Messages {
    PerNeighbour,
    PerNeighbourAndQuantity,
}

/// The packed halo, on its way out and on its way in.
pub struct Wire<'a> {
    pub outgoing: Buffer<'a>,
    pub incoming: Buffer<'a>,
}

#[derive(Clone, Copy)]
pub struct Halo<'a> {
    pub session: &'a Session,
    pub directions: &'a [Direction],
    pub fields: &'a [Output<'a>],
}

impl<'a> Halo<'a> {
    /// A subarray for each neighbour and quantity.
    pub fn with_datatypes(self) -> Result<Exchange<'a>> {
        Ok(Exchange { receives: self.subarrays(RECEIVING)?, sends: self.subarrays(SENDING)? })
    }

    pub fn by_hand(self, wire: &'a Wire<'a>, messages: Messages, entry: Entry) -> Result<Operation<'a>> {
        let (mut pack, sends) = self.packed(SENDING, &wire.outgoing, Way::Pack, messages)?;
        let (mut unpack, receives) = self.packed(RECEIVING, &wire.incoming, Way::Unpack, messages)?;
        let mut requests = self.session.mpi.requests(Exchange { receives, sends }).through(entry);
        Ok(Box::new(move || requests.run(&mut pack).and_then(|()| unpack())))
    }

    /// The neighbours' copies of each field, unless some rank can't map them.
    pub fn share(self, gpu: &'a Gpu) -> Result<Option<Vec<Shared<'a>>>> {
        let sources: Vec<_> = self.directions.iter().map(|direction| direction.from).collect();
        self.fields.iter().map(|field| Shared::map(&self.session.mpi, gpu, &field.buffer, &sources)).collect()
    }

    /// One barrier says that every field is ready, and another that every field has been read.
    pub fn through_ipc(self, gpu: &'a Gpu, shared: &'a [Shared]) -> Result<Operation<'a>> {
        let mut pairs = vec![];
        for Direction { from, source, ghosts, .. } in self.directions {
            pairs.extend(self.fields.iter().zip(shared).map(|(field, shared)| Pair {
                from: (shared.of(*from), Strided::subarray(source, CELL)),
                to: (&field.buffer, Strided::subarray(ghosts, CELL)),
            }));
        }
        let (mpi, mut copy) = (&self.session.mpi, fused::copy_directly(gpu, &pairs)?);
        Ok(Box::new(move || mpi.barrier().and_then(|()| copy()).and_then(|()| mpi.barrier())))
    }

    fn subarrays(self, end: End) -> Result<Vec<Transfer<'a>>> {
        let mut transfers = vec![];
        for (peer, axes) in self.directions.iter().map(end) {
            let subarray = Constructor::Subarray { axes: axes.into() }.of(Scalar::Double);
            let message = self.session.mpi.message(self.fields[0].buffer.at(0), 1, &subarray)?;
            for field in self.fields {
                transfers.push(Transfer {
                    message: message.moved(field.buffer.at(0), 1)?,
                    peer,
                    tag: transfers.len(),
                });
            }
        }
        Ok(transfers)
    }

    /// The copy between the fields and `wire`, and the messages that carry `wire`.
    fn packed(
        self,
        end: End,
        wire: &'a Buffer<'a>,
        way: Way,
        messages: Messages,
    ) -> Result<(Operation<'a>, Vec<Transfer<'a>>)> {
        let fields_per_message = match messages {
            Messages::PerNeighbour => self.fields.len(),
            Messages::PerNeighbourAndQuantity => 1,
        };
        let (mut regions, mut transfers, mut offset) = (vec![], vec![], 0);
        for (peer, axes) in self.directions.iter().map(end) {
            let pattern = Strided::subarray(axes, CELL);
            for fields in self.fields.chunks(fields_per_message) {
                let message = self.session.mpi.bytes(wire.at(offset), fields.len() * pattern.bytes())?;
                transfers.push(Transfer { message, peer, tag: transfers.len() });
                for field in fields {
                    regions.push(Region {
                        field: &field.buffer,
                        pattern: pattern.clone(),
                        packed: wire.at(offset),
                    });
                    offset += pattern.bytes();
                }
            }
        }
        Ok((fused::copy(self.session.device(), regions, way)?, transfers))
    }
}
