//! Partitioned sends and receives (MPI 4.1, chapter 4): the library's own, on host staging.

use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;

use super::catch_up::lock;
use super::slot::{StagedCall, Work};
use super::staged;
use super::state::TRACKING;
use crate::route::{self, Buffer, BufferCopy, Copies, Direction, Fence, Staging, Survey, copy_now};
use cuda::Order;
use layout::Bytes;
use mpi::message::{Envelope, init_partitioned, request_from};
use mpi::{Call, Comm, Data, Error, Info, Out, Request, Result};

/// One partition of a receive. The application may write to those that have been unpacked.
enum Partition {
    Awaited,
    Unpacking(Fence),
    Unpacked,
}

pub struct Partitions {
    buffer: Buffer,
    staging: Staging,
    /// In one partition.
    bytes: Bytes,
    /// Empty for a send.
    received: Vec<Mutex<Partition>>,
    comm: Comm,
}

/// `data` describes one partition.
pub fn init(
    call: &Call,
    direction: Direction,
    (partitions, data): (c_int, Data),
    (envelope, info): (Envelope, Info),
    request: Out<Request>,
) -> Result<()> {
    let whole = Data { count: data.count.max(0).saturating_mul(partitions.into()), ..data };
    let ours = call.exists() && !envelope.is_void() && !request.is_null();
    let find =
        if ours && Survey::is_uneven(whole, envelope.comm)? { Buffer::anywhere } else { Buffer::on_device };
    let Some(buffer) = ours.then(|| find(whole, envelope.comm)).transpose()?.flatten() else {
        return init_partitioned(call, (partitions, data), (envelope, info), request);
    };
    let (staging, bytes, comm) = (buffer.host_staging()?, buffer.size() / partitions as u64, envelope.comm);
    let staged = (partitions, Data::bytes(staging.region(), bytes));
    let handle = request_from(|request| init_partitioned(call, staged, (envelope, info), request))?;
    let received = if direction == Direction::Unpack { partitions } else { 0 };
    let received = (0..received).map(|_| Mutex::new(Partition::Unpacked)).collect();
    staged::keep(Arc::new(Partitions { buffer, staging, bytes, received, comm }), comm.into(), handle);
    request.store(handle);
    Ok(())
}

impl Partitions {
    /// With the marker of its start.
    fn of(request: Request) -> Option<(Arc<Self>, u64)> {
        let engine = TRACKING.get().then(lock)?;
        let slot = &engine.table[engine.table.find(request, Default::default())?];
        let Work::Staged(call) = &slot.work else { return None };
        Some(((call.clone() as Arc<dyn std::any::Any + Send + Sync>).downcast().ok()?, slot.marker))
    }

    /// Adds a partition, joined to the last copy if that ends where it starts.
    fn add<'a>(&'a self, partition: u64, copies: &mut Copies<'a>) {
        let start = partition * self.bytes;
        match copies.last_mut() {
            Some(last) if std::ptr::eq(last.buffer, &self.buffer) && last.skip + last.bytes == start => {
                last.bytes += self.bytes;
            }
            _ => copies.push(BufferCopy::whole(&self.buffer, self.staging.packed()).part(start, self.bytes)),
        }
    }

    fn raise<T>(&self, call: &Call, result: Result<T>) -> Result<T> {
        result.map_err(|error| Error::Raised(error.raise(call.name(), self.comm)))
    }
}

impl StagedCall for Partitions {
    fn to_pack<'a>(&'a self, _: &mut Copies<'a>) {
        self.staging.count(true, || self.buffer.size());
        self.received.iter().for_each(|partition| *partition.lock() = Partition::Awaited);
    }

    fn written(&self) -> Vec<&Buffer> {
        if self.received.is_empty() { Vec::new() } else { vec![&self.buffer] }
    }

    fn to_unpack<'a>(&'a self, copies: &mut Copies<'a>) {
        for (index, partition) in self.received.iter().enumerate() {
            if let Partition::Awaited = std::mem::replace(&mut *partition.lock(), Partition::Unpacked) {
                self.add(index as u64, copies);
            }
        }
    }
}

/// Packs partitions that are about to be marked ready. Those out of range are the library's to report.
pub fn pack(call: &Call, request: Request, ready: impl Iterator<Item = c_int>) -> Result<()> {
    let Some((partitions, _)) = Partitions::of(request).filter(|(found, _)| found.received.is_empty()) else {
        return Ok(());
    };
    let (count, mut copies) = (partitions.buffer.size() / partitions.bytes, Copies::new());
    ready
        .map(|partition| partition as u64)
        .take_while(|partition| *partition < count)
        .for_each(|partition| partitions.add(partition, &mut copies));
    partitions.raise(call, copy_now(Direction::Pack, &copies))
}

/// Goes on with a partition that the library says has arrived. Returns whether it is in the buffer.
pub fn unpack(call: &Call, request: Request, index: c_int) -> Result<bool> {
    let Some((partitions, marker)) = Partitions::of(request) else { return Ok(true) };
    let advance = |partition: &mut Partition| {
        if let Partition::Awaited = partition {
            let mut engine = lock();
            engine.markers.poll();
            if !engine.markers.are_reached(partitions.buffer.gpus(), marker)? {
                return Ok(false);
            }
            drop(engine);
            let mut copies = Copies::new();
            partitions.add(index as u64, &mut copies);
            *partition = Partition::Unpacking(route::submit(Direction::Unpack, &copies, Order::AtOnce)?);
        }
        if let Partition::Unpacking(fence) = partition
            && fence.is_done()?
        {
            *partition = Partition::Unpacked;
        }
        Ok(matches!(partition, Partition::Unpacked))
    };
    let unpacked =
        partitions.received.get(index as usize).map_or(Ok(true), |partition| advance(&mut partition.lock()));
    // A test of the whole request may have taken over, and still be unpacking.
    Ok(partitions.raise(call, unpacked)? && !staged::is_unpacking(request))
}
