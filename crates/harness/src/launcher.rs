//! Finds the MPI library that goes with the launcher.

use super::local::{self, LocalRank};
use anyhow::{Context, Result, bail};
use std::path::{Path, PathBuf};
use std::{env, fs, io, iter};

const OVERRIDE: &str = "TEMPI_MPI_LIBRARY";
const OPEN_MPI: &[&str] = &["libmpi.so.40"];
const MPICH: &[&str] = &["libmpich.so.12", "libmpi.so.12", "libmpi_abi.so.1"];
const LAUNCHERS: &[&str] = &["mpirun", "mpiexec", "orte", "prte", "hydra_"];

/// Loads the library into the global scope, behind any preload, and says which file it took.
pub fn load_mpi() -> Result<PathBuf> {
    if let Some(path) = env::var_os(OVERRIDE) {
        return open(path.into()).with_context(|| format!("cannot load {OVERRIDE}"));
    }
    let launcher = launcher();
    let (names, prefix) =
        (library_names(launcher.as_deref()), launcher.iter().filter_map(|file| file.ancestors().nth(2)));
    let folders = prefix.flat_map(|prefix| [prefix.join("lib"), prefix.join("lib64")]);
    let beside_launcher = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    let mut failures = String::new();
    for path in beside_launcher.filter(|path| path.exists()).chain(names.iter().map(PathBuf::from)) {
        match open(path) {
            Ok(loaded) => return Ok(loaded),
            Err(failure) => failures += &format!("\n  {failure}"),
        }
    }
    bail!("found no MPI library; set {OVERRIDE} to its path{failures}")
}

/// This process's turn when the visible GPUs are dealt, before `MPI_Init`. `tempi run` has put its GPU first.
pub fn local_rank() -> usize {
    if local::is_bound() { 0 } else { LocalRank::find().map_or(0, |local| local.rank) }
}

fn open(path: PathBuf) -> io::Result<PathBuf> {
    mpi::program::load(&path).map(|()| path)
}

fn library_names(launcher: Option<&Path>) -> Vec<&'static str> {
    let is_set = |name| env::var_os(name).is_some();
    let is_hydra = launcher.is_some_and(|launcher| launcher.ends_with("mpiexec.hydra"));
    if is_set("OMPI_COMM_WORLD_SIZE") {
        OPEN_MPI.to_vec()
    } else if is_set("MPI_LOCALNRANKS") || is_hydra {
        MPICH.to_vec()
    } else {
        [OPEN_MPI, MPICH].concat()
    }
}

/// The nearest launcher among our ancestors, or else the one that the user would start.
fn launcher() -> Option<PathBuf> {
    let on_path = || {
        let folders = env::var_os("PATH")?;
        env::split_paths(&folders).find_map(|folder| folder.join("mpirun").canonicalize().ok())
    };
    iter::successors(Some(std::os::unix::process::parent_id()), |&pid| parent_of(pid))
        .filter_map(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok())
        .find(|program| is_launcher(program))
        .or_else(on_path)
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

pub fn is_launcher(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    LAUNCHERS.iter().any(|launcher| name.starts_with(launcher))
}
