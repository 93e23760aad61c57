//! Times `MPI_Alltoallv` and `MPI_Alltoallw` beside the library's own `MPI_Alltoall` of as many bytes.

use crate::benchmarks::catalogue::{KIB, MIB};
use crate::benchmarks::probe::BlockCost;
use crate::benchmarks::report::{Case, Report};
use crate::benchmarks::session::{Options, Session};
use anyhow::Result;
use clap::Args;
use harness::buffer::{Buffer, Memory, Output, SOURCE_GAP, UNWRITTEN, payload};
use harness::datatype::{Axis, Constructor, Datatype, Run, Scalar};
use harness::mpi::{Entry, Message, Mpi};
use harness::shape::size_name;
use harness::timer::Contender;
use std::process::ExitCode;
use std::slice;

/// Time MPI_Alltoallv and MPI_Alltoallw, and print CSV
///
/// The floors are the MPI library's own MPI_Alltoall of as many contiguous bytes. For device memory
/// there is a row for pinned buffers and, if the library is CUDA-aware, one for device buffers.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
}

/// What a rank sends to each rank, or receives from each.
struct Side(Vec<(Run, Datatype)>);

#[derive(Clone, Copy)]
enum Call {
    Alltoallv,
    Alltoallw,
}

struct Exchange {
    name: String,
    call: Call,
    sends: Side,
    receives: Side,
}

pub fn main(arguments: Arguments) -> ExitCode {
    Session::main(&arguments.options, |session, report| {
        let (mpi, cost) = (&session.mpi, BlockCost::of_sending(session)?);
        exchanges(mpi).iter().try_for_each(|exchange| time(session, report, exchange, &cost))
    })
}

fn exchanges(mpi: &Mpi) -> Vec<Exchange> {
    let (double, every_other) = (Datatype::from(Scalar::Double), Datatype::from(Scalar::Double).resized(16));
    let even = |bytes: usize| vectors(mpi, format!("even-{}", size_name(bytes)), &double, |_, _| bytes / 8);
    vec![
        even(KIB),
        even(64 * KIB),
        even(4 * MIB),
        // From none to twice the named size.
        vectors(mpi, "uneven-256K".into(), &double, |from, to| (from + 3 * to + 1) % 5 * (128 * KIB / 8)),
        vectors(mpi, "strided-64K".into(), &every_other, |_, _| 64 * KIB / 8),
        fft_transpose(mpi, 16),
        fft_transpose(mpi, 64),
        fft_transpose(mpi, 256),
    ]
}

/// `count(from, to)` elements for each pair, with a gap after each.
fn vectors(mpi: &Mpi, name: String, element: &Datatype, count: impl Fn(usize, usize) -> usize) -> Exchange {
    let side = |count: &dyn Fn(usize) -> usize| {
        let mut end = 0;
        let part = |peer| {
            let run = Run { offset: end, count: count(peer) };
            end += ((run.count + 32) * element.extent()) as isize;
            (run, element.clone())
        };
        Side((0..mpi.ranks).map(part).collect())
    };
    let (sends, receives) = (side(&|to| count(mpi.rank, to)), side(&|from| count(from, mpi.rank)));
    Exchange { name, call: Call::Alltoallv, sends, receives }
}

/// A complex cube that is split along its outer axis becomes one split along its contiguous axis.
fn fft_transpose(mpi: &Mpi, side: usize) -> Exchange {
    // Every rank needs a slab, since a subarray can't be empty.
    let side = side.max(mpi.ranks);
    let slab = |rank: usize| rank * side / mpi.ranks..(rank + 1) * side / mpi.ranks;
    let whole = |size| Axis { size, part: 0..size };
    let (own, middle, cut) =
        (whole(slab(mpi.rank).len()), whole(side), |peer| Axis { size: side, part: slab(peer) });
    let part = |axes: [&Axis; 3]| {
        let axes = axes.into_iter().cloned().collect();
        (Run { offset: 0, count: 1 }, Constructor::Subarray { axes }.of(Datatype::complex()))
    };
    Exchange {
        name: format!("fft-{side}"),
        call: Call::Alltoallw,
        sends: Side((0..mpi.ranks).map(|to| part([&own, &middle, &cut(to)])).collect()),
        receives: Side((0..mpi.ranks).map(|from| part([&cut(from), &middle, &own])).collect()),
    }
}

impl Side {
    fn of_bytes(ranks: usize, count: usize) -> Self {
        Self(
            (0..ranks)
                .map(|peer| (Run { offset: (peer * count) as isize, count }, Scalar::Byte.into()))
                .collect(),
        )
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|(run, datatype)| run.count * datatype.size()).sum()
    }

    fn count_blocks(&self) -> usize {
        self.0.iter().map(|(run, datatype)| datatype.count_blocks(*run)).sum()
    }

    /// A buffer in which each peer's part holds the payload of `seed(peer)`.
    fn scattered(&self, gap: u8, seed: impl Fn(usize) -> usize) -> Vec<u8> {
        let span = self.0.iter().map(|(run, datatype)| run.offset + datatype.reach(run.count).end).max();
        let mut bytes = vec![gap; span.unwrap_or(0) as usize];
        for (peer, (run, datatype)) in self.0.iter().enumerate() {
            datatype.scatter(*run, &payload(run.count * datatype.size(), seed(peer)), &mut bytes);
        }
        bytes
    }

    fn messages<'a>(&self, mpi: &'a Mpi, buffer: &'a Buffer, call: Call) -> Result<Vec<Message<'a>>> {
        let shared = mpi.message(buffer.at(0), 0, &self.0[0].1)?;
        let message = |(run, datatype): &(Run, Datatype)| match call {
            Call::Alltoallv => shared.moved(buffer.at(run.offset as usize), run.count),
            Call::Alltoallw => mpi.message(buffer.at(run.offset as usize), run.count, datatype),
        };
        self.0.iter().map(message).collect()
    }
}

struct Buffers<'a> {
    source: Buffer<'a>,
    destination: Output<'a>,
}

impl<'a> Buffers<'a> {
    fn new(mpi: &Mpi, memory: Memory<'a>, sends: &Side, receives: &Side) -> Result<Self> {
        let seed = |from, to| from * mpi.ranks + to;
        Ok(Self {
            source: Buffer::holding(memory, &sends.scattered(SOURCE_GAP, |to| seed(mpi.rank, to)))?,
            destination: Output::blank(memory, receives.scattered(UNWRITTEN, |from| seed(from, mpi.rank)))?,
        })
    }

    fn subject(&'a self, mpi: &'a Mpi, exchange: &Exchange) -> Result<Contender<'a>> {
        let sends = exchange.sends.messages(mpi, &self.source, exchange.call)?;
        let receives = exchange.receives.messages(mpi, &self.destination.buffer, exchange.call)?;
        let outputs = slice::from_ref(&self.destination);
        Ok(match exchange.call {
            Call::Alltoallv => Contender::new("MPI", outputs, mpi.alltoallv(sends, receives)?),
            Call::Alltoallw => Contender::new("MPI", outputs, mpi.alltoallw(sends, receives)?),
        })
    }

    fn floor(&'a self, mpi: &'a Mpi, name: &str) -> Result<Contender<'a>> {
        let whole = |buffer: &'a Buffer| mpi.bytes(buffer.at(0), buffer.len());
        let (from, to) = (whole(&self.source)?, whole(&self.destination.buffer)?);
        Ok(Contender::new(name, slice::from_ref(&self.destination), move || {
            mpi.alltoall(Entry::Library, &from, &to)
        }))
    }
}

fn floor_memories(session: &Session) -> Vec<(&'static str, Memory<'_>)> {
    let Some(gpu) = session.device() else { return vec![("alltoall", Memory::Host)] };
    let device = session.mpi.cuda_aware.then_some(("alltoall-device", Memory::Device(gpu)));
    device.into_iter().chain([("alltoall-pinned", Memory::Pinned(gpu))]).collect()
}

fn time(session: &Session, report: &mut Report, exchange: &Exchange, cost: &BlockCost) -> Result<()> {
    let mpi = &session.mpi;
    let bytes = mpi.max_count(exchange.sends.bytes())?;
    if !session.selects(&exchange.name, bytes) {
        return Ok(());
    }
    let buffers = Buffers::new(mpi, session.memory(), &exchange.sends, &exchange.receives)?;
    let even = Side::of_bytes(mpi.ranks, bytes.div_ceil(mpi.ranks));
    let floor_buffers: Vec<_> = floor_memories(session)
        .into_iter()
        .map(|(name, memory)| Ok((name, Buffers::new(mpi, memory, &even, &even)?)))
        .collect::<Result<_>>()?;
    let floors =
        floor_buffers.iter().map(|(name, buffers)| buffers.floor(mpi, name)).collect::<Result<_>>()?;
    let blocks = mpi.max_count(exchange.sends.count_blocks())?;
    let subject = (!cost.is_hopeless(blocks)).then(|| buffers.subject(mpi, exchange)).transpose()?;
    let operation = match exchange.call {
        Call::Alltoallv => "alltoallv",
        Call::Alltoallw => "alltoallw",
    };
    report.time(&Case { name: &exchange.name, operation, bytes, blocks, divisor: 1 }, subject, floors)
}
