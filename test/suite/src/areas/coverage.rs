//! Every call that an MPI exports is ours too, or is left alone for a reason.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::linking::{exported_symbols, exports_of};
use crate::mpi::Mpi;
use crate::row::{Row, Verdict, custom};
use crate::{compile, host};

const LEFT_ALONE: &str = include_str!("../../fixtures/calls-left-alone.txt");

fn is_left_alone(name: &str) -> bool {
    let mut listed = LEFT_ALONE.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    listed.any(|listed| match (listed.strip_prefix('*'), listed.strip_suffix('*')) {
        (Some(end), _) => name.ends_with(end),
        (_, Some(start)) => name.starts_with(start),
        _ => name == listed || name.strip_suffix("_c") == Some(listed),
    })
}

/// What follows the prefix of a C call. Fortran's names, and those of constants, are all in one case.
fn name_of_call(symbol: &str) -> Option<&str> {
    let name = symbol.strip_prefix("MPI_").or_else(|| symbol.strip_prefix("MPIX_"))?;
    (name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase)).then_some(name)
}

/// Those of the libraries that a program of this MPI loads.
fn symbols_of(mpi: &Mpi) -> Result<BTreeSet<String>> {
    let loaded = host::stdout_of(mpi.command("ldd").arg(compile::program(mpi, "forwarded", false)?))?;
    let libraries =
        loaded.split_whitespace().filter(|word| word.starts_with('/') && word.contains("/libmpi"));
    Ok(libraries.map(exports_of).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn every_call_is_wrapped_or_listed(mpi: &Mpi) -> Result<Verdict> {
    let (theirs, ours) = (symbols_of(mpi)?, exported_symbols()?);
    ensure!(theirs.contains("MPI_Send") && theirs.contains("MPI_Wtime"), "the MPI's library was not found");
    let listed = |symbol: &str| name_of_call(symbol).map(is_left_alone);
    let missed: Vec<_> = theirs.difference(&ours).filter(|symbol| listed(symbol) == Some(false)).collect();
    ensure!(missed.is_empty(), "neither exported nor in calls-left-alone.txt: {missed:?}");
    let both: Vec<_> = ours.iter().filter(|symbol| listed(symbol) == Some(true)).collect();
    ensure!(both.is_empty(), "both exported and in calls-left-alone.txt: {both:?}");
    Ok(Verdict::Passed)
}

pub fn rows() -> Vec<Row> {
    vec![custom("every_call_is_wrapped_or_listed", every_call_is_wrapped_or_listed).everywhere()]
}
