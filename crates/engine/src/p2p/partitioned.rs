//! Partitioned sends and receives (MPI 4.1, chapter 4): the library's own, on host staging.

use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;

use super::cargo::Cargo;
use super::persistent::Plan;
use super::table;
use crate::route::{Buffer, Direction, Leg, Legs, Staging, Survey, carry};
use layout::Bytes;
use mpi::message::{Envelope, init_partitioned, request_from};
use mpi::{Call, Comm, Data, Error, Info, Out, Request, Result, Status};

pub struct Partitions {
    buffer: Buffer,
    staging: Staging,
    /// In one partition.
    bytes: Bytes,
    /// For a receive, which partitions have yet to be unpacked. The application may write to the others.
    awaited: Vec<Mutex<bool>>,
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
    let staged = (partitions, Data::bytes(staging.address(), bytes));
    let handle = request_from(|request| init_partitioned(call, staged, (envelope, info), request))?;
    let received = if direction == Direction::Unpack { partitions } else { 0 };
    let awaited = (0..received).map(|_| Mutex::new(false)).collect();
    let plan = Plan::Partitioned(Arc::new(Partitions { buffer, staging, bytes, awaited, comm }));
    table::lock().insert(handle, comm.into(), Some(Arc::new(plan)));
    request.store(handle);
    Ok(())
}

impl Partitions {
    fn of(request: Request) -> Option<Arc<Self>> {
        match table::is_tracking().then(table::lock)?.get(request)?.plan.as_deref()? {
            Plan::Partitioned(partitions) => Some(partitions.clone()),
            _ => None,
        }
    }

    /// Adds a partition, joined to the last leg if that ends where it starts.
    fn add<'a>(&'a self, partition: u64, legs: &mut Legs<'a>) {
        let start = partition * self.bytes;
        match legs.last_mut() {
            Some(last) if std::ptr::eq(last.buffer, &self.buffer) && last.skip + last.bytes == start => {
                last.bytes += self.bytes;
            }
            _ => legs.push(Leg::whole(&self.buffer, self.staging.spot()).part(start, self.bytes)),
        }
    }

    fn carry(&self, call: &Call, direction: Direction, legs: &[Leg]) -> Result<()> {
        carry(direction, legs).map_err(|error| Error::Raised(error.raise(call.name(), self.comm)))
    }
}

impl Cargo for Partitions {
    fn outbound<'a>(&'a self, _: &mut Legs<'a>) {
        self.staging.count(true, || self.buffer.size());
        self.awaited.iter().for_each(|awaited| *awaited.lock() = true);
    }

    fn inbound<'a>(&'a self, _: &Status, legs: &mut Legs<'a>) {
        for (partition, awaited) in self.awaited.iter().enumerate() {
            if std::mem::take(&mut *awaited.lock()) {
                self.add(partition as u64, legs);
            }
        }
    }
}

/// Packs partitions that are about to be marked ready. Those out of range are the library's to report.
pub fn pack(call: &Call, request: Request, ready: impl Iterator<Item = c_int>) -> Result<()> {
    let Some(partitions) = Partitions::of(request).filter(|found| found.awaited.is_empty()) else {
        return Ok(());
    };
    let (count, mut legs) = (partitions.buffer.size() / partitions.bytes, Legs::new());
    ready
        .map(|partition| partition as u64)
        .take_while(|partition| *partition < count)
        .for_each(|partition| partitions.add(partition, &mut legs));
    partitions.carry(call, Direction::Pack, &legs)
}

/// Unpacks a partition that the library says has arrived.
pub fn unpack(call: &Call, request: Request, partition: c_int) -> Result<()> {
    let Some(partitions) = Partitions::of(request) else { return Ok(()) };
    let Some(mut awaited) = partitions.awaited.get(partition as usize).map(Mutex::lock) else {
        return Ok(());
    };
    if *awaited {
        let mut legs = Legs::new();
        partitions.add(partition as u64, &mut legs);
        partitions.carry(call, Direction::Unpack, &legs)?;
        *awaited = false;
    }
    Ok(())
}
