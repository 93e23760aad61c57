//! `tempi doctor`: what this node has, what is wrong with it, and how to put that right.

mod check;
pub mod driver;
mod loading;
pub mod self_test;
mod variables;

use crate::console::{self, Usage};
use anyhow::{Result, ensure};
use check::{Check, Verdict};
use harness::local::LocalRank;
use harness::preload;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// The path of a program: also check how it is linked, and test with its MPI. It is not run
    program: Option<PathBuf>,
}

/// Under a launcher, all ranks take the self-test together, and the first of each node speaks for it.
pub fn run(options: Options) -> Result<()> {
    if let Some(program) = &options.program {
        ensure!(program.is_file(), Usage(format!("there is no file {}", program.display())));
    }
    let (linking, own_mpi) = options.program.as_deref().map(loading::program).transpose()?.unzip();
    let local = LocalRank::find()?;
    let first = local.rank == 0;
    // The self-test comes last, since a launcher may end every rank as soon as one has failed.
    let of_node = first.then(|| [driver::send(), loading::preloads(), variables::examine()]);
    let mut checks = Vec::new();
    match preload::library().and_then(|library| Ok((library, preload::variables()?))) {
        Ok((library, variables)) => {
            checks.push(Check::fine("library", library.display()));
            checks.extend(self_test::send(variables, own_mpi.flatten()));
        }
        Err(error) => {
            checks.push(Check::problem("library", error, "install it again, with scripts/install or pip"));
        }
    }
    checks.extend(linking);
    let is_problem = |check: &Check| check.verdict == Verdict::Problem;
    checks.retain(|check| first || (is_problem(check) && check.subject == self_test::SUBJECT));
    checks.extend(of_node.into_iter().flatten().flatten());

    let (problems, host) = (checks.iter().filter(|check| is_problem(check)).count(), console::host());
    if !checks.is_empty() {
        let rank = if first { String::new() } else { format!(", rank {} of the node", local.rank) };
        let lines: String = checks.iter().map(Check::to_string).collect();
        console::print(&format!("tempi {} on {host}{rank}\n{lines}", env!("CARGO_PKG_VERSION")))?;
    }
    ensure!(problems == 0, "found {problems} problem{} on {host}", if problems == 1 { "" } else { "s" });
    Ok(())
}
