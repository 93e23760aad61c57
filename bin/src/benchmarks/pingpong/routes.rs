//! Times the automatic choice of route against each route forced, in one run.

use super::{check_ranks, peer, there_and_back};
use crate::benchmarks::report::{Case, Report};
use crate::benchmarks::session::{Session, usage};
use anyhow::Result;
use harness::mpi::Entry;
use harness::mpi::tuning::{Tuning, Way};
use harness::shape::Shape;
use harness::timer::Contender;
use std::slice;

const ON_DEVICE: [(&str, Way); 5] = [
    ("oneshot", Way::OneShot),
    ("staged", Way::Staged),
    ("device", Way::Device),
    ("direct", Way::Direct),
    ("direct-packed", Way::DirectPacked),
];
const ON_HOST: [(&str, Way); 2] = [("engine", Way::Engine), ("library", Way::Library)];
/// Decisions in one call, so that looking the buffer up doesn't show.
const DECISIONS: u32 = 10_000;

pub fn run(session: &Session, report: &mut Report, tuning: Tuning, shapes: Vec<Shape>) -> Result<()> {
    check_ranks(session)?;
    usage(tuning.ranks_on_node().is_some(), "--set routes needs the library: unset TEMPI_DISABLE")?;
    let mut ways = Vec::new();
    for &(name, way) in if session.device().is_some() { &ON_DEVICE[..] } else { &ON_HOST } {
        let out_of_reach =
            matches!(way, Way::Direct | Way::DirectPacked) && tuning.ranks_on_node() == Some(1);
        ways.extend((tuning.all_have(&session.mpi, way)? && !out_of_reach).then_some((name, way)));
    }
    let mut selected = shapes.iter().filter(|shape| session.selects(&shape.name, shape.bytes()));
    selected.try_for_each(|shape| time(session, report, tuning, shape, &ways))
}

fn time(
    session: &Session,
    report: &mut Report,
    tuning: Tuning,
    shape: &Shape,
    ways: &[(&str, Way)],
) -> Result<()> {
    let (mpi, memory) = (&session.mpi, session.memory());
    let (source, destination) = (shape.source(memory, mpi.rank)?, shape.destination(memory, peer(mpi))?);
    let going = |&(name, way): &(&str, Way)| -> Result<Contender> {
        // Types of its own, since the library remembers what it found out about a call's arguments.
        let (outgoing, incoming) = (shape.message(mpi, &source)?, shape.message(mpi, &destination.buffer)?);
        Ok(Contender::new(name, slice::from_ref(&destination), move || {
            tuning.force(way).and_then(|()| there_and_back(mpi, Entry::Application, &outgoing, &incoming))
        }))
    };
    let (name, bytes, blocks) = (&shape.name, shape.bytes(), shape.count_blocks());
    let case = Case { name, operation: "one-way", bytes, blocks, divisor: 2 };
    report.time_against_best(
        &case,
        going(&("auto", Way::Auto))?,
        ways.iter().map(going).collect::<Result<_>>()?,
    )?;

    tuning.force(Way::Auto)?;
    let message = shape.message(mpi, &source)?;
    let choices =
        [("decision", false)].into_iter().chain(session.device().map(|_| ("direct-decision", true)));
    for (operation, direct) in choices {
        let message = &message;
        let deciding =
            Contender::new("auto", &[], move || tuning.decide(message, direct, DECISIONS as usize));
        report.time(&Case { operation, divisor: DECISIONS, ..case }, Some(deciding), Vec::new())?;
    }
    Ok(())
}
