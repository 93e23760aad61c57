//! The ways of exchanging a halo without datatypes, as an expert would.

use super::grid::{CELL, Direction};
use super::part::{End, Halo, RECEIVING, SENDING};
use anyhow::Result;
use cuda::owned::Gpu;
use harness::buffer::Buffer;
use harness::floor::Direction as Way;
use harness::floor::fused::{self, Pair, Region};
use harness::ipc::Shared;
use harness::mpi::{Entry, Exchange, Transfer};
use harness::shape::Strided;
use harness::timer::Operation;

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

impl<'a> Halo<'a> {
    /// What the messages cost the MPI library, apart from their bytes.
    pub fn empty(self, wire: &'a Wire<'a>, entry: Entry) -> Result<Operation<'a>> {
        let side = |end: End, buffer: &'a Buffer| -> Result<Vec<_>> {
            let message = self.session.mpi.bytes(buffer.at(0), 0)?;
            let peers = self
                .directions
                .iter()
                .flat_map(|direction| self.fields.iter().map(move |_| end(direction).0));
            Ok(peers
                .enumerate()
                .map(|(tag, peer)| Transfer { message: message.clone(), peer, tag })
                .collect())
        };
        let exchange =
            Exchange { receives: side(RECEIVING, &wire.incoming)?, sends: side(SENDING, &wire.outgoing)? };
        self.in_turn([Ok(exchange)], entry)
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
