//! What the ways of installing share.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::areas::examples;
use crate::host;
use crate::job::Job;
use crate::language::Runnable;
use crate::mpi::Mpi;
use crate::row::{Row, Verdict, custom};

/// A test that works in an empty folder, on one MPI, where Rust and these tools are installed.
pub fn needing(
    name: &str,
    tools: &'static [&str],
    test: impl FnOnce(&Mpi, &Path) -> Result<Verdict> + Send + 'static,
) -> Row {
    let row = custom(name, move |mpi| {
        if !Path::new(&host::path("Cargo.toml")).exists() {
            return Ok(Verdict::Skipped("needs the Rust sources, which a bundle lacks".into()));
        }
        let is_missing = |tool: &&&str| Command::new(tool).arg("--version").output().is_err();
        match ["cargo"].iter().chain(tools).find(is_missing) {
            Some(tool) => Ok(Verdict::Skipped(format!("needs {tool}"))),
            None => test(mpi, tempfile::tempdir()?.path()),
        }
    });
    row.only_on(&["site", "openmpi"])
}

pub fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().display().to_string()
}

/// `scripts/install`, started in `folder`.
pub fn installer(folder: &Path) -> Command {
    let mut command = Command::new(host::path("scripts/install"));
    command.current_dir(folder).env_remove("DESTDIR");
    command
}

/// Installs by a relative path, and moves the result to one with a space in it.
pub fn installed_and_moved(folder: &Path) -> Result<PathBuf> {
    host::stdout_of(installer(folder).args(["--built", &host::path("target/release"), "first"]))?;
    let prefix = folder.join("moved here");
    fs::rename(folder.join("first"), &prefix)?;
    Ok(prefix)
}

pub fn not_preloaded() -> Job {
    Job { preloads: Vec::new(), ..Job::default() }
}

/// Runs an example in device memory, with no preload but what `program` arranges.
pub fn exchanges(mpi: &Mpi, program: Runnable) -> Result<Verdict> {
    examples::exchanges(mpi, not_preloaded(), program, true)
}

pub fn behind(front: &[&str], program: Runnable) -> Runnable {
    Ok(front.iter().map(|&word| word.to_owned()).chain(program?).collect())
}

/// Everything is there, and the programs start.
pub fn is_complete(prefix: &Path) -> Result<()> {
    for file in [
        "lib/libtempi_rs.so",
        "lib/libtempi.so",
        "include/tempi.h",
        "lib/pkgconfig/tempi.pc",
        "lib/cmake/tempi/tempi-config.cmake",
        concat!("share/modulefiles/tempi/", env!("CARGO_PKG_VERSION")),
        "share/doc/tempi/LICENSE",
        "share/doc/tempi/licenses/NOTICE.txt",
        "share/doc/tempi/licenses/crates.txt",
        "share/doc/tempi/licenses/Apache-2.0.txt",
    ] {
        ensure!(prefix.join(file).is_file(), "{file} is not installed");
    }
    for name in include_str!("../../../../../bin/links.txt").lines().chain(["tempi"]) {
        let version = host::stdout_of(Command::new(prefix.join("bin").join(name)).arg("--version"))?;
        ensure!(version.contains(env!("CARGO_PKG_VERSION")), "{name:?} --version says {version}");
    }
    Ok(())
}
