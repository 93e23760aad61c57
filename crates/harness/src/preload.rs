//! Finds the library that belongs to this program, and says how to preload it.

use anyhow::{Context, Result, ensure};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const LIBRARY: &str = "libtempi_rs.so";

/// The library beside this program, as cargo leaves it, or in `../lib`, as it is installed.
pub fn library() -> Result<PathBuf> {
    // The kernel has resolved any link to the program.
    let program = env::current_exe().context("cannot find this program's own file")?;
    let folder = program.parent().context("this program is in no folder")?;
    let places = [folder.to_owned(), folder.parent().unwrap_or(folder).join("lib")];
    let found = places.iter().map(|place| place.join(LIBRARY)).find(|file| file.is_file());
    let [beside, installed] = places.each_ref().map(|place| place.display());
    let found = found.with_context(|| {
        format!("{LIBRARY} is in neither {beside} nor {installed}: build or install tempi-rs again")
    })?;
    found.canonicalize().with_context(|| format!("cannot resolve {}", found.display()))
}

/// The variables that preload the library, keeping what this process has in them: `command.envs(variables()?)`.
pub fn variables() -> Result<Vec<(&'static str, OsString)>> {
    let library = library()?;
    let holds = |separators: &[u8]| library.as_os_str().as_bytes().iter().any(|b| separators.contains(b));
    if !holds(b" :") {
        return Ok(vec![("LD_PRELOAD", with_entry(library.as_os_str()))]);
    }
    // The loader splits LD_PRELOAD at spaces and its search path at semicolons, and has no quoting.
    ensure!(
        !holds(b":;"),
        "{} can't be preloaded: move tempi-rs to a path with no colon or semicolon",
        library.display()
    );
    let mut search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    if !search_path.is_empty() {
        search_path.push(":");
    }
    search_path.push(library.parent().unwrap_or(&library));
    let name = library.file_name().unwrap_or_default();
    Ok(vec![("LD_PRELOAD", with_entry(name)), ("LD_LIBRARY_PATH", search_path)])
}

/// What started this process, to start it again with other variables.
pub fn this_command() -> Result<Command> {
    let (mut command, mut words) = (Command::new(env::current_exe()?), env::args_os());
    // The first word may be what chose the program.
    command.arg0(words.next().unwrap_or_default()).args(words);
    Ok(command)
}

/// The libraries in a list such as `LD_PRELOAD`.
pub fn entries(list: &OsStr) -> impl Iterator<Item = &OsStr> {
    let entries = list.as_bytes().split(|&byte| byte == b':' || byte.is_ascii_whitespace());
    entries.filter(|entry| !entry.is_empty()).map(OsStr::from_bytes)
}

/// Whether it is some copy of the library, under either of its names.
pub fn is_ours(entry: &OsStr) -> bool {
    is_named(entry, LIBRARY) || is_named(entry, "libtempi.so")
}

fn is_named(entry: &OsStr, start: &str) -> bool {
    Path::new(entry).file_name().is_some_and(|name| name.as_bytes().starts_with(start.as_bytes()))
}

/// `LD_PRELOAD` with `ours` in the place of any other copy, or else ahead of an MPI that may be in it.
fn with_entry(ours: &OsStr) -> OsString {
    let list = env::var_os("LD_PRELOAD").unwrap_or_default();
    let mut all: Vec<_> = entries(&list).collect();
    // AddressSanitizer refuses to run unless it is first.
    let sanitizers = all.iter().take_while(|entry| is_named(entry, "libasan")).count();
    let place = all.iter().position(|entry| is_ours(entry)).unwrap_or(sanitizers);
    all.retain(|entry| !is_ours(entry));
    all.insert(place, ours);
    all.join(OsStr::new(":"))
}
