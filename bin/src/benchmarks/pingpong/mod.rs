//! One-way times of `MPI_Send` and `MPI_Recv` between two ranks.

pub mod routes;

use crate::benchmarks::probe::BlockCost;
use crate::benchmarks::report::{Case, Report};
use crate::benchmarks::session::{Session, usage};
use anyhow::Result;
use cuda::owned::Gpu;
use harness::buffer::{Buffer, Memory, Output};
use harness::floor::{self, Direction, Job, Transport};
use harness::ipc::{Remote, Shared};
use harness::mpi::{Entry, Message, Mpi};
use harness::shape::Shape;
use harness::timer::Contender;
use std::slice;

pub fn run(
    session: &Session,
    report: &mut Report,
    floor: Transport,
    shapes: impl IntoIterator<Item = Shape>,
) -> Result<()> {
    check_ranks(session)?;
    let cost = BlockCost::of_sending(session)?;
    let mut selected = shapes.into_iter().filter(|shape| session.selects(&shape.name, shape.bytes()));
    selected.try_for_each(|shape| time(session, report, &shape, floor, &cost))
}

fn check_ranks(session: &Session) -> Result<()> {
    let ranks = session.mpi.ranks;
    usage(ranks == 2, format!("this needs 2 ranks, not {ranks}: start it with mpirun -n 2"))
}

#[inline]
pub fn there_and_back(mpi: &Mpi, entry: Entry, outgoing: &Message, incoming: &Message) -> Result<()> {
    round_trip(mpi, || mpi.send(entry, outgoing, peer(mpi)), || mpi.receive(entry, incoming, peer(mpi)))
}

fn time(
    session: &Session,
    report: &mut Report,
    shape: &Shape,
    floor: Transport,
    cost: &BlockCost,
) -> Result<()> {
    let (mpi, memory) = (&session.mpi, session.memory());
    let (source, destination) = (shape.source(memory, mpi.rank)?, shape.destination(memory, peer(mpi))?);
    let (outgoing, incoming) = (&shape.message(mpi, &source)?, &shape.message(mpi, &destination.buffer)?);
    let through = |name, entry| {
        Contender::new(name, slice::from_ref(&destination), move || {
            there_and_back(mpi, entry, outgoing, incoming)
        })
    };
    let shared = match session.device() {
        Some(gpu) if floor == Transport::Direct => Shared::map(mpi, gpu, &source, &[peer(mpi)])?,
        _ => None,
    };
    let by_hand = session.device().filter(|_| shared.is_none() || session.is_paced());
    let pinned = by_hand.map(|gpu| Buffer::blank(Memory::Pinned(gpu), shape.bytes())).transpose()?;
    let (signal, mut floors) = (Buffer::blank(Memory::Host, 1)?, Vec::new());
    match (session.device(), &shared) {
        (Some(gpu), Some(shared)) => {
            floors.push(direct(mpi, gpu, shape, shared.of(peer(mpi)), &signal, &destination)?);
        }
        (Some(_), None) => {}
        (None, _) => floors.push(through("library", Entry::Library)),
    }
    if let Some(pinned) = &pinned {
        floors.push(one_shot(session, shape, &source, pinned, &destination)?);
    }
    if session.is_paced() {
        let nothing = mpi.bytes(signal.at(0), 0)?;
        floors.push(Contender::new("empty", &[], move || {
            there_and_back(mpi, Entry::Library, &nothing, &nothing)
        }));
    }
    let blocks = shape.count_blocks();
    let subject = (!cost.is_hopeless(blocks)).then(|| through("MPI", Entry::Application));
    let case = Case { name: &shape.name, operation: "one-way", bytes: shape.bytes(), blocks, divisor: 2 };
    report.time(&case, subject, floors)
}

/// A host message says that the source is ready, our own kernel reads it, and another message releases it.
fn direct<'a>(
    mpi: &'a Mpi,
    gpu: &'a Gpu,
    shape: &Shape,
    source: Remote<'a>,
    signal: &'a Buffer,
    destination: &'a Output,
) -> Result<Contender<'a>> {
    let mut copy =
        in_turn(mpi, || floor::fastest(floor::direct_variants(gpu, shape, source, &destination.buffer)?))?;
    let signal = mpi.bytes(signal.at(0), signal.len())?;
    Ok(Contender::new("direct", slice::from_ref(destination), move || {
        let tell = || mpi.send(Entry::Library, &signal, peer(mpi));
        let hear = || mpi.receive(Entry::Library, &signal, peer(mpi));
        round_trip(
            mpi,
            || tell().and_then(|()| hear()),
            || hear().and_then(|()| (copy.operation)()).and_then(|()| tell()),
        )
    }))
}

/// Our own kernel into pinned memory, a message of bytes, and our own kernel out.
fn one_shot<'a>(
    session: &'a Session,
    shape: &Shape,
    source: &'a Buffer,
    pinned: &'a Buffer,
    destination: &'a Output,
) -> Result<Contender<'a>> {
    let mpi = &session.mpi;
    let tune = |scattered, direction| {
        let job = Job { scattered, packed: pinned, direction };
        in_turn(mpi, || floor::fastest(floor::variants(session.device(), shape, job)?))
    };
    let (mut pack, mut unpack) =
        (tune(source, Direction::Pack)?, tune(&destination.buffer, Direction::Unpack)?);
    let wire = mpi.bytes(pinned.at(0), shape.bytes())?;
    Ok(Contender::new("one-shot", slice::from_ref(destination), move || {
        round_trip(
            mpi,
            || (pack.operation)().and_then(|()| mpi.send(Entry::Library, &wire, peer(mpi))),
            || mpi.receive(Entry::Library, &wire, peer(mpi)).and_then(|()| (unpack.operation)()),
        )
    }))
}

/// Runs `work` on one rank and then the other, since they may share a GPU.
fn in_turn<T>(mpi: &Mpi, work: impl FnOnce() -> Result<T>) -> Result<T> {
    (0..mpi.rank).try_for_each(|_| mpi.barrier())?;
    let result = work()?;
    (mpi.rank..mpi.ranks).try_for_each(|_| mpi.barrier())?;
    Ok(result)
}

#[inline]
fn round_trip(
    mpi: &Mpi,
    send: impl FnOnce() -> Result<()>,
    receive: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if mpi.rank == 0 { send().and_then(|()| receive()) } else { receive().and_then(|()| send()) }
}

fn peer(mpi: &Mpi) -> usize {
    1 - mpi.rank
}
