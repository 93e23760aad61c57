//! The ways of exchanging a halo with a subarray for each neighbour and quantity.

use super::grid::{CELL, Direction};
use super::part::{End, Halo, RECEIVING, SENDING};
use anyhow::Result;
use cuda::owned::Gpu;
use harness::buffer::{self, Buffer, Memory, Output};
use harness::datatype::{Constructor, Scalar};
use harness::floor::fused::{Background, Region};
use harness::mpi::{Completion, Entry, Exchange, Transfer};
use harness::shape::Strided;
use harness::timer::Operation;
use std::time::Duration;

const HOST_MESSAGE_BYTES: usize = 8;
/// On the paced driver. It is longer than the wait of any halo that is worth timing there.
const INTERIOR_KERNEL: Duration = Duration::from_millis(1);
/// How many sets of tags `shuffled` goes through. The highest tag stays below 32767.
const TAG_SETS: i32 = 4096;

impl<'a> Halo<'a> {
    pub fn isend(self, completion: Completion) -> Result<Operation<'a>> {
        let mut requests = self.session.mpi.requests(self.with_datatypes()?);
        Ok(Box::new(move || requests.run_and(|| Ok(()), completion)))
    }

    pub fn persistent(self) -> Result<Operation<'a>> {
        let mut requests = self.session.mpi.requests(self.with_datatypes()?).into_persistent()?;
        Ok(Box::new(move || requests.run()))
    }

    pub fn neighbor(self) -> Result<Operation<'a>> {
        Ok(Box::new(self.session.mpi.neighbor_alltoallw(self.with_datatypes()?)?))
    }

    /// One exchange for each half of `fields`, with the same datatypes and tags.
    pub fn swapped(self, fields: &'a [Output<'a>]) -> Result<Operation<'a>> {
        let exchange = self.with_datatypes()?;
        let on = |fields: &'a [Output]| -> Result<Exchange> {
            let moved = |transfers: &[Transfer<'a>]| -> Result<Vec<_>> {
                let to_field = |(old, field): (&Transfer<'a>, &'a Output)| {
                    Ok(Transfer { message: old.message.moved(field.buffer.at(0), 1)?, ..*old })
                };
                transfers.iter().zip(fields.iter().cycle()).map(to_field).collect()
            };
            Ok(Exchange { receives: moved(&exchange.receives)?, sends: moved(&exchange.sends)? })
        };
        self.in_turn(fields.chunks(self.fields.len()).map(on), Entry::Application)
    }

    pub fn in_phases(self) -> Result<Operation<'a>> {
        let phase = |axis| {
            let directions: Vec<_> = self.directions.iter().filter_map(|way| way.in_phase(axis)).collect();
            self.along(&directions)
        };
        self.in_turn((0..3).rev().map(phase), Entry::Application)
    }

    pub fn remade(self) -> Result<Operation<'a>> {
        let mut requests = self.session.mpi.requests(self.with_datatypes()?).remaking_types()?;
        Ok(Box::new(move || requests.run()))
    }

    pub fn types_alone(self) -> Result<Operation<'a>> {
        let requests = self.session.mpi.requests(self.with_datatypes()?);
        let mut requests = requests.through(Entry::Library).remaking_types()?;
        Ok(Box::new(move || requests.run_without_messages()))
    }

    pub fn shuffled(self) -> Result<Operation<'a>> {
        let mut requests = self.session.mpi.requests(self.with_datatypes()?);
        let (mut random, mut tag_set) = (fastrand::Rng::with_seed(0), 0);
        Ok(Box::new(move || {
            let next = (tag_set + 1) % TAG_SETS;
            requests.shuffle(&mut random, next - tag_set);
            tag_set = next;
            requests.run(|| Ok(()))
        }))
    }

    /// What the host messages are sent from, and received into.
    pub fn host_buffers(self) -> Result<[Output<'a>; 2]> {
        let sent_by = |rank| buffer::payload(self.directions.len() * HOST_MESSAGE_BYTES, rank);
        let arriving = |(index, direction): (usize, &Direction)| {
            sent_by(direction.from)[index * HOST_MESSAGE_BYTES..][..HOST_MESSAGE_BYTES].to_vec()
        };
        let own = sent_by(self.session.mpi.rank);
        Ok([
            Output::updated(Memory::Host, own.clone(), own)?,
            Output::blank(Memory::Host, self.directions.iter().enumerate().flat_map(arriving).collect())?,
        ])
    }

    /// `outputs` are fields, and then [`Self::host_buffers`].
    pub fn mixed(self, outputs: &'a [Output<'a>]) -> Result<Operation<'a>> {
        let quantities = self.fields.len();
        let (halo, host) =
            (Halo { fields: &outputs[..quantities], ..self }.with_datatypes()?, self.host_messages(outputs)?);
        let merge = |halo: Vec<Transfer<'a>>, host: Vec<Transfer<'a>>| {
            halo.chunks(quantities)
                .zip(host)
                .flat_map(|(fields, host)| fields.iter().cloned().chain([host]))
                .collect()
        };
        let exchange =
            Exchange { receives: merge(halo.receives, host.receives), sends: merge(halo.sends, host.sends) };
        self.in_turn([Ok(exchange)], Entry::Application)
    }

    pub fn host_messages_alone(self, outputs: &'a [Output<'a>]) -> Result<Operation<'a>> {
        self.in_turn([self.host_messages(outputs)], Entry::Library)
    }

    /// Ends when both the exchange and the kernel have.
    pub fn overlapped(self, gpu: &'a Gpu, scratch: &'a Buffer<'a>) -> Result<Operation<'a>> {
        let (mut requests, kernel) =
            (self.session.mpi.requests(self.with_datatypes()?), self.interior(gpu, scratch)?);
        Ok(Box::new(move || kernel.beside(|launch| requests.run_and(launch, Completion::Waitall))))
    }

    pub fn kernel_alone(self, gpu: &'a Gpu, scratch: &'a Buffer<'a>) -> Result<Operation<'a>> {
        let kernel = self.interior(gpu, scratch)?;
        Ok(Box::new(move || kernel.beside(|launch| launch())))
    }

    /// Reads the cells that this rank owns, as a stencil would.
    fn interior(self, gpu: &'a Gpu, scratch: &'a Buffer<'a>) -> Result<Background<'a>> {
        let pattern = Strided::subarray(&self.grid.interior(), CELL);
        let pack = |field: &'a Output| Region {
            field: &field.buffer,
            pattern: pattern.clone(),
            packed: scratch.at(0),
        };
        Background::packing(gpu, &self.fields.iter().map(pack).collect::<Vec<_>>(), INTERIOR_KERNEL)
    }

    fn host_messages(self, outputs: &'a [Output<'a>]) -> Result<Exchange<'a>> {
        let (quantities, mpi) = (self.fields.len(), &self.session.mpi);
        let side = |end: End, host: &'a Output| -> Result<Vec<_>> {
            let transfer = |(index, direction)| {
                let message = mpi.bytes(host.buffer.at(index * HOST_MESSAGE_BYTES), HOST_MESSAGE_BYTES)?;
                Ok(Transfer {
                    message,
                    peer: end(direction).0,
                    tag: self.directions.len() * quantities + index,
                })
            };
            self.directions.iter().enumerate().map(transfer).collect()
        };
        Ok(Exchange {
            receives: side(RECEIVING, &outputs[quantities + 1])?,
            sends: side(SENDING, &outputs[quantities])?,
        })
    }

    fn with_datatypes(self) -> Result<Exchange<'a>> {
        self.along(self.directions)
    }

    fn along(self, directions: &[Direction]) -> Result<Exchange<'a>> {
        Ok(Exchange {
            receives: self.subarrays(directions, RECEIVING)?,
            sends: self.subarrays(directions, SENDING)?,
        })
    }

    fn subarrays(self, directions: &[Direction], end: End) -> Result<Vec<Transfer<'a>>> {
        let mut transfers = vec![];
        for (peer, axes) in directions.iter().map(end) {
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
}
