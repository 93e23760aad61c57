//! The order in which the loader meets libraries, which decides who gets the MPI calls.

use super::check::Check;
use anyhow::{Context, Result};
use elf::ElfStream;
use elf::endian::AnyEndian;
use harness::preload::{self, LIBRARY};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const AHEAD: &str = "takes MPI_Init ahead of tempi-rs, and may pass calls straight to the MPI";

struct Loaded {
    /// As it was asked for.
    name: OsString,
    file: Option<PathBuf>,
}

/// Looks at the preloads that come before ours, which is all of them if ours is linked in.
pub fn preloads() -> Vec<Check> {
    const SUBJECT: &str = "preload";
    const SYSTEM: &str = "/etc/ld.so.preload";
    let variable = |name| (name, env::var_os(name).unwrap_or_default());
    // In the order of loading. jsrun puts the first in front of its ranks' LD_PRELOAD.
    let system = (SYSTEM, fs::read_to_string(SYSTEM).unwrap_or_default().into());
    let lists = [variable("OMPI_LD_PRELOAD_PREPEND"), variable("LD_PRELOAD"), system];
    let (mut checks, mut seen) = (Vec::new(), Vec::<&OsStr>::new());
    for (list, entries) in &lists {
        for entry in preload::entries(entries) {
            let ahead = !preload::is_ours(entry) && !seen.iter().any(|earlier| preload::is_ours(earlier));
            match find_preload(entry) {
                _ if seen.contains(&entry) => {}
                Err(error) => checks.push(Check::note(SUBJECT, error, "install ldd, to check the preloads")),
                Ok(None) => checks.push(Check::problem(
                    SUBJECT,
                    format!("{} can't be loaded", entry.display()),
                    format!("correct {list}: the library must be at that path on every node"),
                )),
                Ok(Some(file)) if ahead && defines(&file, "MPI_Init") => checks.push(Check::problem(
                    SUBJECT,
                    format!("{}, in {list}, {AHEAD}", entry.display()),
                    format!("put {LIBRARY} first in LD_PRELOAD, as `tempi run` does when it is not there"),
                )),
                Ok(Some(_)) => {}
            }
            seen.push(entry);
        }
    }
    if checks.is_empty() {
        checks.push(Check::fine(SUBJECT, "nothing takes MPI_Init ahead of tempi-rs"));
    }
    checks
}

/// The file that the loader takes for it, if it accepts one.
fn find_preload(entry: &OsStr) -> Result<Option<PathBuf>> {
    let loaded = load_order(&env::current_exe()?, entry)?;
    Ok(loaded.into_iter().find(|library| library.name == entry).and_then(|library| library.file))
}

/// What stands between a program and tempi-rs, and the program's own MPI library if it links one.
pub fn program(program: &Path) -> Result<(Check, Option<PathBuf>)> {
    const SUBJECT: &str = "program";
    let (name, libraries) = (program.display(), load_order(program, "".as_ref())?);
    let (mut ours, mut takers) = (None, Vec::new());
    for library in &libraries {
        match &library.file {
            _ if preload::is_ours(&library.name) => ours = Some(takers.len()),
            Some(file) if defines(file, "MPI_Init") => takers.push(file),
            _ => {}
        }
    }
    // Profilers define the calls that they wrap under both names, but leave this one alone.
    let mpi = takers.iter().copied().find(|file| defines(file, "PMPI_Get_version")).cloned();
    let check = if let Some(missing) = libraries.iter().find(|library| library.file.is_none()) {
        let text = format!("{name} needs {}, which is not found", missing.name.display());
        Check::problem(SUBJECT, text, "load the modules that it was built with, or set LD_LIBRARY_PATH")
    } else if defines(program, "MPI_Init") {
        let text =
            format!("{name} has a static MPI or profiler in it, which takes MPI_Init ahead of any library");
        Check::problem(SUBJECT, text, "link it again, with shared libraries")
    } else if ours > Some(0) {
        let text = format!("{}, which {name} links, {AHEAD}", takers[0].display());
        Check::problem(SUBJECT, text, "start it with `tempi run`, or put -ltempi_rs first when linking")
    } else if let Some(mpi) = &mpi {
        Check::fine(SUBJECT, format!("{name} links {}, and tempi-rs can come ahead of it", mpi.display()))
    } else {
        let text = format!("{name} links no shared MPI library");
        Check::note(
            SUBJECT,
            text,
            "none if it loads one later, as Python does; else link it with a shared MPI",
        )
    };
    Ok((check, mpi))
}

/// Runs nothing of the program. A static one and a script have no libraries.
fn load_order(program: &Path, preload: &OsStr) -> Result<Vec<Loaded>> {
    let listing =
        Command::new("ldd").arg("--").arg(program).env("LD_PRELOAD", preload).env("LC_ALL", "C").output();
    let listing = listing.context("cannot run ldd")?.stdout;
    let read = |line: &str| {
        let line = line.strip_suffix(" => not found").map_or_else(
            || line.rsplit_once(" (0x").map(|(found, _)| found.split_once(" => ").unwrap_or((found, found))),
            |name| Some((name, "")),
        );
        line.map(|(name, file)| Loaded { name: name.into(), file: (!file.is_empty()).then(|| file.into()) })
    };
    Ok(String::from_utf8_lossy(&listing).lines().map(str::trim).filter_map(read).collect())
}

fn defines(file: &Path, symbol: &str) -> bool {
    let search = || {
        let mut object = ElfStream::<AnyEndian, _>::open_stream(fs::File::open(file).ok()?).ok()?;
        let has = |table: Option<(elf::symbol::SymbolTable<_>, elf::string_table::StringTable)>| {
            table.is_some_and(|(symbols, names)| {
                let mut defined = symbols.iter().filter(|entry| !entry.is_undefined());
                defined.any(|entry| names.get(entry.st_name as usize).is_ok_and(|name| name == symbol))
            })
        };
        Some(has(object.dynamic_symbol_table().ok()?) || has(object.symbol_table().ok()?))
    };
    search().unwrap_or(false)
}
