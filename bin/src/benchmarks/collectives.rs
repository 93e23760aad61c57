//! Times each family of collectives beside the library's own call.

use crate::benchmarks::catalogue::{KIB, MIB};
use crate::benchmarks::report::{Case, Report};
use crate::benchmarks::session::{Options, Session};
use anyhow::Result;
use clap::{Args, ValueEnum};
use harness::buffer::{Buffer, Memory, Output, payload};
use harness::mpi::Entry;
use harness::mpi::family::Family;
use harness::shape::size_name;
use harness::timer::Contender;
use std::process::ExitCode;
use std::slice;

/// Time every family of collectives on contiguous buffers, and print CSV
///
/// The floor is the MPI library's own call, bypassing any preload: on device memory if it is CUDA-aware,
/// and otherwise on host memory. A case's size is what one rank has for one other.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
}

pub fn main(arguments: Arguments) -> ExitCode {
    Session::main(&arguments.options, |session, report| {
        let sizes = |family| [8, 64 * KIB, 4 * MIB].map(|bytes| (family, bytes));
        let mut cases = Family::value_variants().iter().copied().flat_map(sizes);
        cases.try_for_each(|(family, bytes)| time(session, report, family, bytes))
    })
}

/// A CUDA-aware library may still run these reductions on the CPU, and crash on device memory.
fn needs_host_memory(family: Family) -> bool {
    matches!(family, Family::Iallreduce | Family::ReduceScatter)
}

fn time(session: &Session, report: &mut Report, family: Family, bytes: usize) -> Result<()> {
    let operation = family.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    let name = format!("{operation}-{}", size_name(bytes));
    if !session.selects(&name, bytes) {
        return Ok(());
    }
    let (mpi, ring) = (&session.mpi, session.mpi.ring()?);
    let sent = payload(mpi.ranks * bytes, mpi.rank);
    let expected = {
        let (from, to) = (Buffer::holding(Memory::Host, &sent)?, Buffer::blank(Memory::Host, sent.len())?);
        mpi.collective(Entry::Library, family, &ring, [&from, &to], bytes)?()?;
        to.contents()?
    };
    let (floor_name, floor_memory) = match session.device() {
        Some(gpu) if mpi.cuda_aware && !needs_host_memory(family) => ("library-device", Memory::Device(gpu)),
        _ => ("library-host", Memory::Host),
    };
    let buffers =
        |memory| anyhow::Ok((Buffer::holding(memory, &sent)?, Output::blank(memory, expected.clone())?));
    let (ours, theirs) = (buffers(session.memory())?, buffers(floor_memory)?);
    let [subject, floor] = [("MPI", Entry::Application, &ours), (floor_name, Entry::Library, &theirs)].map(
        |(name, entry, (from, to))| {
            let call = mpi.collective(entry, family, &ring, [from, &to.buffer], bytes)?;
            anyhow::Ok(Contender::new(name, slice::from_ref(to), call))
        },
    );
    let case = Case { name: &name, operation: &operation, bytes, blocks: 1, divisor: 1 };
    report.time(&case, Some(subject?), vec![floor?])
}
