//! Moves bytes between buffers and their staging, in one launch for each GPU.

use std::sync::Arc;

use address::Region;
use cuda::{Gpu, Launch, Marker, Order, Queue};
use formats::config;
use formats::report::{self, Timing, Via};
use layout::{Bytes, Transfer, View};
use mpi::Result;
use node::Activity;
use smallvec::SmallVec;

use super::buffer::{Buffer, Home};
use super::staging::Packed;
use super::timing;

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
pub struct BufferCopy<'a> {
    pub buffer: &'a Buffer,
    pub skip: Bytes,
    pub bytes: Bytes,
    pub packed: Packed<'a>,
}

pub type Copies<'a> = SmallVec<[BufferCopy<'a>; 2]>;

impl<'a> BufferCopy<'a> {
    pub fn whole(buffer: &'a Buffer, packed: Packed<'a>) -> Self {
        Self { buffer, skip: 0, bytes: buffer.size(), packed }
    }

    pub fn in_place(buffer: &'a Buffer) -> Self {
        Self { buffer, skip: 0, bytes: 0, packed: Packed::on_host(Region::EMPTY).via(Via::Device) }
    }

    pub fn via(self, via: Via) -> Self {
        Self { packed: self.packed.via(via), ..self }
    }

    /// `bytes` of this copy, from `start` on.
    pub fn part(self, start: Bytes, bytes: Bytes) -> Self {
        Self { skip: self.skip + start, bytes, packed: self.packed.plus(start), ..self }
    }

    fn view(&self) -> View<'a> {
        self.buffer.view().skipping(self.skip)
    }

    fn transfer(&self, direction: Direction, packed: Region<'a>) -> Transfer<'a> {
        let (from, to) = direction.order(self.view(), self.packed.view(packed));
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

/// Copies that may still be running. Their buffers and staging must outlive it.
#[derive(Default)]
pub struct Fence {
    work: SmallVec<[cuda::Fence; 1]>,
    /// For GPUs whose buffers the library is to use in place.
    markers: SmallVec<[Marker; 1]>,
    timing: Option<Box<Timing>>,
}

/// Returns once the copies are done, after the default stream's work so far.
#[inline]
pub fn copy_now(direction: Direction, copies: &[BufferCopy]) -> Result<()> {
    if copies.is_empty() {
        return Ok(());
    }
    let mut fence = Fence::timing(copies);
    let (_range, _working) = (fence.range(direction), Activity::working());
    fence.enqueue(direction, copies, Order::AfterDefaultStream)?;
    fence.wait()
}

/// Starts the copies. What is in host memory is copied before this returns.
pub fn submit(direction: Direction, copies: &[BufferCopy], order: Order) -> Result<Fence> {
    let mut fence = Fence::timing(copies);
    let _range = fence.range(direction);
    fence.enqueue(direction, copies, order).map(|()| fence)
}

/// As [`submit`], by an earlier fence's launch. `copies` serves only to tell the report what moves.
pub fn submit_again(
    direction: Direction,
    copies: &[BufferCopy],
    order: Order,
    (gpu, launch): (&Arc<Gpu>, Arc<Launch>),
) -> Result<Fence> {
    let mut fence = Fence::timing(copies);
    let _range = fence.range(direction);
    fence.work.push(gpu.submit(order, |queue| queue.launch_again(launch))?);
    Ok(fence)
}

impl Fence {
    fn timing(copies: &[BufferCopy]) -> Self {
        let pieces = copies.iter().map(|copy| timing::piece(copy.buffer, copy.packed.via, copy.bytes));
        Self { timing: report::is_watching().then(|| Box::new(Timing::start(pieces))), ..Self::default() }
    }

    fn range(&self, direction: Direction) -> Option<report::Range> {
        self.timing.as_ref()?.range(if direction == Direction::Pack { "pack" } else { "unpack" })
    }

    fn enqueue(&mut self, direction: Direction, copies: &[BufferCopy], order: Order) -> Result<()> {
        let first = copies.first().and_then(|copy| copy.buffer.gpu());
        if let Some(gpu) = first.filter(|gpu| copies.iter().all(|copy| copy.buffer.is_all_on(Some(gpu)))) {
            return self.enqueue_on(gpu, direction, copies, order);
        }
        let mut groups = Groups::new();
        copies.iter().for_each(|copy| sort(direction, *copy, &mut groups));
        groups.iter().try_for_each(|(gpu, copies)| self.enqueue_on(gpu, direction, copies, order))
    }

    fn enqueue_on(
        &mut self,
        gpu: &Arc<Gpu>,
        direction: Direction,
        copies: &[BufferCopy],
        order: Order,
    ) -> Result<()> {
        if copies.iter().any(|copy| copy.bytes > 0) {
            self.work.push(gpu.submit(order, |queue| enqueue(direction, gpu, copies, queue))?);
        } else if order == Order::AfterDefaultStream && config::get().stream_order {
            self.markers.push(gpu.record_marker()?);
        }
        Ok(())
    }

    /// After an error it is over too.
    pub fn is_done(&mut self) -> Result<bool> {
        let mut done = true;
        for work in &mut self.work {
            done &= work.is_done()?;
        }
        for marker in &self.markers {
            done &= marker.is_reached()?;
        }
        Ok(done)
    }

    pub fn wait(&mut self) -> Result<()> {
        self.work.iter_mut().try_for_each(cuda::Fence::wait)?;
        Ok(self.markers.drain(..).try_for_each(|marker| marker.wait())?)
    }

    /// Once it is done: the first GPU's work, if that was one launch.
    pub fn take_launch(&mut self) -> Option<Arc<Launch>> {
        self.work.first_mut()?.take_launch()
    }
}

type Groups<'a> = SmallVec<[(&'a Arc<Gpu>, Copies<'a>); 1]>;

/// Adds a copy to the group of its GPU, or runs it at once if its buffer is in host memory.
fn sort<'a>(direction: Direction, copy: BufferCopy<'a>, groups: &mut Groups<'a>) {
    match &copy.buffer.home {
        Home::Host => cpu::copy(copy.transfer(direction, copy.packed.address)),
        Home::Device { allocation, .. } => {
            match groups.iter_mut().find(|group| Arc::ptr_eq(group.0, &allocation.gpu)) {
                Some(group) => group.1.push(copy),
                None => groups.push((&allocation.gpu, smallvec::smallvec![copy])),
            }
        }
        Home::Mixed(pieces) if copy.bytes == 0 => {
            pieces.iter().for_each(|piece| sort(direction, BufferCopy::in_place(piece), groups))
        }
        Home::Mixed(pieces) => {
            let mut first = 0;
            for buffer in pieces.iter() {
                let (start, end) =
                    (first.max(copy.skip), (first + buffer.size()).min(copy.skip + copy.bytes));
                if start < end {
                    let part = copy.part(start - copy.skip, end - start);
                    sort(direction, BufferCopy { buffer, skip: start - first, ..part }, groups);
                }
                first += buffer.size();
            }
        }
    }
}

fn enqueue(direction: Direction, gpu: &Gpu, copies: &[BufferCopy], queue: &mut Queue) -> cuda::Result<()> {
    let mut round =
        Round { direction, transfers: SmallVec::with_capacity(copies.len()), crossings: SmallVec::new() };
    let mut bounced = Copies::new();
    for copy in copies.iter().filter(|copy| copy.bytes > 0) {
        let mapped = copy.packed.mapped.filter(|(owner, _)| *owner == gpu.id());
        match (copy.view().as_contiguous(), mapped) {
            // Alone, a copy engine starts sooner than a kernel.
            (Some(address), _)
                if mapped.is_none() || (copies.len() == 1 && copy.packed.scattered.is_none()) =>
            {
                let (from, to) = direction.order(address, copy.packed.address);
                queue.copy(from, to, copy.bytes)?;
            }
            (_, Some((_, packed))) => round.transfers.push(copy.transfer(direction, packed)),
            (_, None) => bounced.push(*copy),
        }
    }
    if !bounced.is_empty() {
        let wanted = bounced.iter().map(|copy| copy.bytes.next_multiple_of(SCRATCH_ALIGNMENT)).sum();
        let ((scratch, room), mut used) = (queue.scratch(wanted)?, 0);
        for mut copy in bounced {
            while copy.bytes > 0 {
                if used == room {
                    round.flush(queue)?;
                    used = 0;
                }
                let (part, place) = (copy.part(0, copy.bytes.min(room - used)), scratch.offset(used as i64));
                round.transfers.push(part.transfer(direction, place));
                round.crossings.push((direction.order(place, part.packed.address), part.bytes));
                used += part.bytes.next_multiple_of(SCRATCH_ALIGNMENT);
                copy = copy.part(part.bytes, copy.bytes - part.bytes);
            }
        }
    }
    round.flush(queue)
}

/// One launch, with the copies between its scratch space and the host.
struct Round<'a> {
    direction: Direction,
    transfers: SmallVec<[Transfer<'a>; 2]>,
    crossings: SmallVec<[((Region<'a>, Region<'a>), Bytes); 2]>,
}

impl Round<'_> {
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
