//! What the world's ranks do together as MPI ends: wait for each other, check the job, and report on it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Instant;

use log::Level;

use engine::p2p;
use engine::route::policy;
use engine::topology::{self, World};
use formats::config;
use formats::profile;
use formats::report::format::{FORMAT_VERSION, Report};
use formats::report::{self, Share};
use mpi::{Comm, Rank, Result};

struct Plan {
    started: Instant,
    /// Rank 0 wants the ranks' counters.
    gathers: bool,
    file: Option<PathBuf>,
    /// The user has been told that the file can't be written.
    warned: bool,
}

static PLAN: OnceLock<Plan> = OnceLock::new();

/// Collective over the world.
pub fn prepare(world: &World) -> Result<()> {
    // The program may change its folder, and one that was spawned must not overwrite its parent's report.
    let suffix = if mpi::was_spawned()? { format!(".spawned-{}", std::process::id()) } else { String::new() };
    let file = config::get().report.as_ref().map(|name| name.clone() + &suffix);
    let file = file.map(|name| std::path::absolute(&name).unwrap_or(name.into()));
    let gathers = world.comm.broadcast(u8::from(file.is_some() || log::log_enabled!(Level::Info)))? != 0;
    if gathers {
        report::start_watching();
    }
    // While the job can still be stopped at little cost.
    let is_writer = world.comm.rank()? == Rank(0);
    let check =
        |file: &PathBuf| report::file::check(file).inspect_err(|cause| complain(file, cause)).is_err();
    let warned = is_writer && file.as_ref().is_some_and(check);
    let _ = PLAN.set(Plan { started: Instant::now(), gathers, file, warned });
    Ok(())
}

/// Runs after the application's own callbacks, in which ranks may still be waiting for each other.
pub fn end() {
    let (Some(plan), Some(world)) = (PLAN.get(), topology::world()) else { return };
    // Where the library tolerates faults a rank may have died, and the others must still finalise.
    if let Err(error) = end_together(plan, world)
        && plan.gathers
        && matches!(world.comm.rank(), Ok(Rank(0)))
    {
        log::warn!("there is no report, since not every rank reached MPI_Finalize: {error}");
    }
    let _ = [world.node_comm, world.comm].map(Comm::free);
}

fn end_together(plan: &Plan, world: &World) -> Result<()> {
    let (comm, seconds) = (world.comm, plan.started.elapsed().as_secs_f64());
    p2p::leave_world(world)?;
    let (nodes, findings) = topology::gpus::survey(world, plan.gathers)?;
    for finding in &findings {
        log::log!(
            if finding.warning { Level::Warn } else { Level::Info },
            "{} {}",
            finding.text,
            finding.fix
        );
    }
    if !plan.gathers {
        return Ok(());
    }
    let rank = comm.rank()?;
    let own = serde_json::to_vec(&Share::own(rank.0 as u32, comm.size()?)).unwrap_or_default();
    let shares = comm.gather_bytes(&own)?;
    if rank != Rank(0) {
        return Ok(());
    }
    let mut report = Report { seconds, nodes, findings, ..describe_job()? };
    report::complete(
        &mut report,
        shares.into_iter().map(|bytes| serde_json::from_slice(&bytes).unwrap_or_default()),
    );
    log::info!("{}", report::summary(&report));
    if let Some(file) = &plan.file
        && let Err(cause) =
            serde_json::to_vec(&report).map_err(Into::into).and_then(|json| report::file::write(file, &json))
        && !plan.warned
    {
        complain(file, &cause);
    }
    Ok(())
}

fn complain(file: &Path, cause: &std::io::Error) {
    log::warn!("can't write the report to {}: {cause}", file.display());
}

fn describe_job() -> Result<Report> {
    let text = |raw: std::ffi::OsString| raw.to_string_lossy().into_owned();
    let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    // A library that was loaded later gets no arguments from `std::env`.
    let command = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    // The second word names a Python script. The rest may be private, and reports get passed around.
    let words: Vec<_> = command.split(|byte| *byte == 0).take(2).map(String::from_utf8_lossy).collect();
    Ok(Report {
        format_version: FORMAT_VERSION,
        tempi_version: env!("CARGO_PKG_VERSION").to_owned(),
        program: words.join(" ").trim_end().to_owned(),
        mpi: mpi::library_version()?,
        cuda_aware: policy::cuda_aware(),
        profile: profile::in_use().map(|path| path.display().to_string()),
        knobs: variables.filter(|(name, _)| name.starts_with("TEMPI_")).collect(),
        ..Report::default()
    })
}
