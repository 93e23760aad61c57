//! The end-to-end tests: every row of `areas/`, on every MPI that is installed. See docs/testing.md.
#![forbid(unsafe_code)]

mod areas;
mod batch;
mod compile;
mod host;
mod job;
mod language;
mod mpi;
mod output;
mod route;
mod row;

use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Trial};

use batch::Batch;
use mpi::Mpi;
use row::{Action, Row, Verdict};

fn trial(name: &str, run: impl FnOnce() -> anyhow::Result<Verdict> + Send + 'static) -> Trial {
    Trial::ignorable_test(name, || match run() {
        Ok(Verdict::Passed) => Ok(Completion::Completed),
        Ok(Verdict::Skipped(reason)) => Ok(Completion::ignored_with(reason)),
        Err(error) => Err(format!("{error:#}").into()),
    })
}

/// A row, and its twin without the direct route.
fn on_and_off((area, row): (&'static str, Row)) -> impl Iterator<Item = (&'static str, Row)> {
    let twin = row.without_direct();
    [row].into_iter().chain(twin).map(move |row| (area, row))
}

/// The selected rows of one MPI as trials. Those that only collect the verdict of a launch that an
/// earlier trial makes come second, so that they don't hold a thread while it runs.
fn trials_on(mpi: &'static Mpi, arguments: &Arguments) -> (Vec<Trial>, Vec<Trial>) {
    let (mut leaders, mut followers) = (Vec::new(), Vec::new());
    let mut batches: Vec<Arc<Batch>> = Vec::new();
    for (area, Row { name, action, everywhere, only_on, .. }) in areas::rows().flat_map(on_and_off) {
        let name = format!("{}::{area}::{name}", mpi.name);
        let wanted = (everywhere || mpi.in_full || host::flag("TEST_ALL"))
            && only_on.is_none_or(|names| names.contains(&mpi.name));
        if !wanted || arguments.is_filtered_out(&Trial::test(&name, || Ok(()))) {
            continue;
        }
        match action {
            Action::Custom(_) if host::control_run() => {}
            Action::Custom(run) => leaders.push(trial(&name, move || run(mpi))),
            Action::Cases(cases) => {
                let (batch, queue) = match batches.iter().find(|batch| batch.can_take(&cases)) {
                    Some(batch) => (batch.clone(), &mut followers),
                    None => {
                        let batch = Arc::new(Batch::new(mpi, &cases));
                        batches.push(batch.clone());
                        (batch, &mut leaders)
                    }
                };
                batch.add(&cases.names);
                queue.push(trial(&name, move || batch.verdict(&cases.names)));
            }
        }
    }
    (leaders, followers)
}

fn main() -> anyhow::Result<ExitCode> {
    let mut arguments = Arguments::from_args();
    if arguments.test_threads.is_none() && std::env::var_os("RUST_TEST_THREADS").is_none() {
        // A job is idle for much of its start and end.
        arguments.test_threads = Some(std::thread::available_parallelism()?.get() + 1);
    }
    for path in [host::path(""), host::library()] {
        anyhow::ensure!(
            !path.contains([' ', ':']),
            "LD_PRELOAD can't hold a space or a colon: move {path:?}"
        );
    }
    let (mut trials, mut followers) = (Vec::new(), Vec::new());
    let (found, missing) = Mpi::discover()?;
    for mpi in found.leak() {
        let (first, second) = trials_on(mpi, &arguments);
        trials.extend(first);
        followers.extend(second);
    }
    trials.extend(followers);
    for name in missing {
        let reason = "not installed: see scripts/setup --test";
        trials.push(trial(name, || Ok(Verdict::Skipped(reason.into()))));
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    batch::print_notes();
    Ok(conclusion.exit_code())
}
