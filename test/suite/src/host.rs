//! The machine and checkout that the suite runs in.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};

/// Found from the executable, `target/release/tempi-suite`, so that a bundle can be unpacked anywhere.
static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let executable = env::current_exe().expect("the path of this program");
    let root = executable.ancestors().find(|folder| folder.join("test/mpi").is_dir());
    root.unwrap_or(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")).to_owned()
});

/// A path in the checkout.
pub fn path(relative: &str) -> String {
    ROOT.join(relative).display().to_string()
}

/// The files of the checkout that match `pattern`.
pub fn files(pattern: &str) -> Vec<String> {
    let pattern = format!("{}{pattern}", glob::Pattern::escape(&path("")));
    let matches = glob::glob(&pattern).expect("a valid pattern");
    matches.flatten().map(|file| file.display().to_string()).collect()
}

/// The library under test.
pub fn library() -> String {
    env::var("TEST_LIBRARY").unwrap_or_else(|_| path("target/release/libtempi_rs.so"))
}

pub fn flag(name: &str) -> bool {
    env::var_os(name).is_some()
}

/// A variable that holds a command, split as a shell would.
pub fn command_in(name: &str) -> Result<Option<Vec<String>>> {
    let words = env::var(name).ok().map(|line| shell_words::split(&line)).transpose();
    Ok(words.with_context(|| format!("{name} is not a command"))?.filter(|words| !words.is_empty()))
}

/// Whether we run under `scripts/with-simulated-gpu`.
pub fn simulated() -> bool {
    let folders = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    env::split_paths(&folders).any(|folder| folder.ends_with("simulated-gpu"))
}

/// A control run has no preload and only host memory. It shows that the tests expect of us what the
/// library does alone.
pub fn control_run() -> bool {
    flag("TEST_CONTROL")
}

pub fn free_gibibytes() -> Result<u64> {
    let memory = std::fs::read_to_string("/proc/meminfo")?;
    let line =
        memory.lines().find_map(|line| line.strip_prefix("MemAvailable:")).context("no MemAvailable")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? >> 20)
}

/// Runs a tool that must succeed, and returns what it printed.
pub fn stdout_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
