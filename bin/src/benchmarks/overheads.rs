//! Times what a preload adds to calls that move little or nothing.

use crate::benchmarks::report::{Case, Report};
use crate::benchmarks::session::{Options, Session};
use anyhow::Result;
use clap::Args;
use harness::buffer::{Buffer, Memory, Output, payload};
use harness::mpi::{Entry, Exchange, Mpi, Transfer};
use harness::shape::Shape;
use harness::timer::Contender;
use std::process::ExitCode;
use std::slice;

const MESSAGE: usize = 8;
/// How many different layouts `first-use-varied` goes through.
const LAYOUTS: usize = 100_000;

/// Time MPI_Init, the life of a datatype, and a request among many, and print CSV
///
/// The floors are the MPI library's own calls, bypassing any preload. MPI_Init has none: compare with a
/// run that has no preload.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
}

pub fn main(arguments: Arguments) -> ExitCode {
    Session::main(&arguments.options, |session, report| {
        if let Some(case) = selected(session, "init", "init", 0) {
            report.once(&case, session.mpi.init_time)?;
        }
        unused_type(session, report)?;
        first_use(session, report, "first-use-equal", 1)?;
        first_use(session, report, "first-use-varied", LAYOUTS)?;
        [10, 100, 1000, 10_000, 100_000].into_iter().try_for_each(|count| requests(session, report, count))
    })
}

fn selected<'a>(session: &Session, name: &'a str, operation: &'a str, bytes: usize) -> Option<Case<'a>> {
    session.selects(name, bytes).then_some(Case {
        name,
        operation,
        bytes,
        blocks: bytes / MESSAGE,
        divisor: 1,
    })
}

fn unused_type(session: &Session, report: &mut Report) -> Result<()> {
    let Some(case) = selected(session, "unused-type", "create-commit-free", 0) else { return Ok(()) };
    let through =
        |name, entry| Contender::new(name, &[], move || session.mpi.short_lived_type(entry, 2, None));
    report.time(&case, Some(through("MPI", Entry::Application)), vec![through("library", Entry::Library)])
}

/// The floor makes and frees the same types, but packs with one that is already known.
fn first_use(session: &Session, report: &mut Report, name: &str, layouts: usize) -> Result<()> {
    let Some(case) = selected(session, name, "create-commit-pack-free", 16) else { return Ok(()) };
    let (mpi, columns) = (&session.mpi, || (2..2 + layouts).cycle());
    let from = Buffer::holding(session.memory(), &[0xa5].repeat(8 * (layouts + 2)))?;
    let to = [Output::blank(session.memory(), vec![0xa5; 16])?];
    let (packed, known) = (to[0].buffer.at(0), Shape::vector(16, 8, 16));
    let (known, mut ours, mut theirs) = (known.message(mpi, &from)?, columns(), columns());
    let subject = Contender::new("MPI", &to, || {
        mpi.short_lived_type(Entry::Application, ours.next().unwrap_or(2), Some([from.at(0), packed]))
    });
    let floor = Contender::new("known-type", &to, || {
        mpi.short_lived_type(Entry::Library, theirs.next().unwrap_or(2), None)?;
        mpi.pack(Entry::Application, &known, packed)
    });
    report.time(&case, Some(subject), vec![floor])
}

/// Each rank has `count` requests outstanding: half receive from the rank before, and half send to the next.
fn requests(session: &Session, report: &mut Report, count: usize) -> Result<()> {
    let (mpi, name, bytes) = (&session.mpi, format!("requests-{count}"), count / 2 * MESSAGE);
    let Some(case) = selected(session, &name, "per-request", bytes) else { return Ok(()) };
    let (ours, theirs) = (Ring::new(mpi, session.memory(), bytes)?, Ring::new(mpi, Memory::Host, bytes)?);
    let (subject, floor) =
        (ours.contender("MPI", Entry::Application)?, theirs.contender("library-host", Entry::Library)?);
    report.time(&Case { divisor: count as u32, ..case }, Some(subject), vec![floor])
}

struct Ring<'a> {
    mpi: &'a Mpi,
    before: usize,
    source: Buffer<'a>,
    destination: Output<'a>,
}

impl<'a> Ring<'a> {
    fn new(mpi: &'a Mpi, memory: Memory<'a>, bytes: usize) -> Result<Self> {
        let before = (mpi.rank + mpi.ranks - 1) % mpi.ranks;
        let source = Buffer::holding(memory, &payload(bytes, mpi.rank))?;
        Ok(Self { mpi, before, source, destination: Output::blank(memory, payload(bytes, before))? })
    }

    fn contender(&'a self, name: &str, entry: Entry) -> Result<Contender<'a>> {
        let mpi = self.mpi;
        let transfers = |buffer: &'a Buffer, peer| {
            let transfer =
                |offset| Ok(Transfer { message: mpi.bytes(buffer.at(offset), MESSAGE)?, peer, tag: 0 });
            (0..buffer.len()).step_by(MESSAGE).map(transfer).collect::<Result<_>>()
        };
        let receives = transfers(&self.destination.buffer, self.before)?;
        let sends = transfers(&self.source, (mpi.rank + 1) % mpi.ranks)?;
        let mut requests = mpi.requests(Exchange { receives, sends }).through(entry);
        Ok(Contender::new(name, slice::from_ref(&self.destination), move || requests.run(|| Ok(()))))
    }
}
