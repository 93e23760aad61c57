//! Moves bytes between buffers and their staging, in one launch for each GPU.

use smallvec::SmallVec;

use super::buffer::{Buffer, Home};
use super::costs;
use super::staging::Spot;
use cuda::{Gpu, Queue};
use formats::config;
use formats::report::{self, Via};
use layout::{Bytes, Transfer, View};
use mpi::Result;
use node::Activity;

/// Keeps each part of the scratch space fit for the widest words.
const SCRATCH_ALIGNMENT: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Pack,
    Unpack,
}

/// `bytes` of a buffer, from the position `skip` on, and where they go or come from. With no bytes, it
/// only makes the buffer ready for the library to use in place.
#[derive(Clone, Copy)]
pub struct Leg<'a> {
    pub buffer: &'a Buffer,
    pub skip: Bytes,
    pub bytes: Bytes,
    pub spot: Spot<'a>,
}

pub type Legs<'a> = SmallVec<[Leg<'a>; 2]>;

impl<'a> Leg<'a> {
    pub fn whole(buffer: &'a Buffer, spot: Spot<'a>) -> Self {
        Self { buffer, skip: 0, bytes: buffer.size(), spot }
    }

    pub fn in_place(buffer: &'a Buffer) -> Self {
        Self { buffer, skip: 0, bytes: 0, spot: Spot::on_host(0).via(Via::Device) }
    }

    pub fn via(self, via: Via) -> Self {
        Self { spot: self.spot.via(via), ..self }
    }

    /// `bytes` of this leg, from `start` on.
    pub fn part(self, start: Bytes, bytes: Bytes) -> Self {
        Self { skip: self.skip + start, bytes, spot: self.spot.plus(start), ..self }
    }

    fn view(&self) -> View<'a> {
        self.buffer.view().skipping(self.skip)
    }

    fn transfer(&self, direction: Direction, packed: u64) -> Transfer<'a> {
        let (from, to) = direction.order(self.view(), self.spot.view(packed));
        Transfer { from, to, bytes: self.bytes }
    }
}

impl Direction {
    /// Source first.
    fn order<T>(self, buffer: T, packed: T) -> (T, T) {
        match self {
            Self::Pack => (buffer, packed),
            Self::Unpack => (packed, buffer),
        }
    }
}

#[inline]
pub fn carry(direction: Direction, legs: &[Leg]) -> Result<()> {
    match legs {
        [] => Ok(()),
        _ if report::is_watching() => costs::timed(direction, legs, || carry_some(direction, legs)),
        _ => carry_some(direction, legs),
    }
}

fn carry_some(direction: Direction, legs: &[Leg]) -> Result<()> {
    if let Some(gpu) =
        legs[0].buffer.gpu().filter(|gpu| legs.iter().all(|leg| leg.buffer.is_all_on(Some(gpu))))
    {
        return run(direction, gpu, legs);
    }
    let mut groups = Groups::new();
    legs.iter().for_each(|leg| sort(direction, *leg, &mut groups));
    groups.iter().try_for_each(|(gpu, legs)| run(direction, gpu, legs))
}

fn run(direction: Direction, gpu: &Gpu, legs: &[Leg]) -> Result<()> {
    let _working = Activity::working();
    if legs.iter().any(|leg| leg.bytes > 0) {
        gpu.run(|queue| enqueue(direction, gpu, legs, queue))?;
    } else if config::get().stream_order {
        gpu.run(|queue| queue.follow_default_stream())?;
    }
    Ok(())
}

type Groups<'a> = SmallVec<[(&'a Gpu, Legs<'a>); 1]>;

/// Files a leg under its GPU. What is in host memory is copied at once.
fn sort<'a>(direction: Direction, leg: Leg<'a>, groups: &mut Groups<'a>) {
    match &leg.buffer.home {
        Home::Host => cpu::copy(leg.transfer(direction, leg.spot.address)),
        Home::Device { allocation, .. } => {
            match groups.iter_mut().find(|group| std::ptr::eq(group.0, &*allocation.gpu)) {
                Some(group) => group.1.push(leg),
                None => groups.push((&allocation.gpu, smallvec::smallvec![leg])),
            }
        }
        Home::Mixed(pieces) if leg.bytes == 0 => {
            pieces.iter().for_each(|piece| sort(direction, Leg::in_place(piece), groups))
        }
        Home::Mixed(pieces) => {
            let mut first = 0;
            for buffer in pieces.iter() {
                let (start, end) = (first.max(leg.skip), (first + buffer.size()).min(leg.skip + leg.bytes));
                if start < end {
                    let part = leg.part(start - leg.skip, end - start);
                    sort(direction, Leg { buffer, skip: start - first, ..part }, groups);
                }
                first += buffer.size();
            }
        }
    }
}

fn enqueue(direction: Direction, gpu: &Gpu, legs: &[Leg], queue: &mut Queue) -> cuda::Result<()> {
    let mut launch =
        Launch { direction, transfers: SmallVec::with_capacity(legs.len()), crossings: SmallVec::new() };
    let mut bounced = Legs::new();
    for leg in legs.iter().filter(|leg| leg.bytes > 0) {
        let mapped = leg.spot.mapped.filter(|(owner, _)| *owner == gpu.id());
        match (leg.view().as_contiguous(), mapped) {
            // Alone, a copy engine starts sooner than a kernel.
            (Some(address), _) if mapped.is_none() || (legs.len() == 1 && leg.spot.scattered.is_none()) => {
                let (from, to) = direction.order(address, leg.spot.address);
                queue.copy(from, to, leg.bytes)?;
            }
            (_, Some((_, packed))) => launch.transfers.push(leg.transfer(direction, packed)),
            (_, None) => bounced.push(*leg),
        }
    }
    if !bounced.is_empty() {
        let wanted = bounced.iter().map(|leg| leg.bytes.next_multiple_of(SCRATCH_ALIGNMENT)).sum();
        let ((scratch, room), mut used) = (queue.scratch(wanted)?, 0);
        for mut leg in bounced {
            while leg.bytes > 0 {
                if used == room {
                    launch.flush(queue)?;
                    used = 0;
                }
                let part = leg.part(0, leg.bytes.min(room - used));
                launch.transfers.push(part.transfer(direction, scratch + used));
                launch.crossings.push((direction.order(scratch + used, part.spot.address), part.bytes));
                used += part.bytes.next_multiple_of(SCRATCH_ALIGNMENT);
                leg = leg.part(part.bytes, leg.bytes - part.bytes);
            }
        }
    }
    launch.flush(queue)
}

/// One launch, with the copies between its scratch space and the host.
struct Launch<'a> {
    direction: Direction,
    transfers: SmallVec<[Transfer<'a>; 2]>,
    crossings: SmallVec<[((u64, u64), Bytes); 2]>,
}

impl Launch<'_> {
    fn flush(&mut self, queue: &mut Queue) -> cuda::Result<()> {
        if self.direction == Direction::Pack {
            queue.launch(&self.transfers)?;
        }
        self.crossings.drain(..).try_for_each(|((from, to), bytes)| queue.copy(from, to, bytes))?;
        if self.direction == Direction::Unpack {
            queue.launch(&self.transfers)?;
        }
        self.transfers.clear();
        Ok(())
    }
}
