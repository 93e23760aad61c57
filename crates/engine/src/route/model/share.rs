//! Gets the profile to every rank. Rank 0 reads the file, and one rank of each node says whether it holds there.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::costs::Costs;
use crate::topology::World;
use formats::profile::{self, Machine, Problem, Profile};
use mpi::{Rank, Result};

/// Collective over the world. `None` leaves this rank with the built-in figures.
pub fn costs(world: &World) -> Result<Option<Costs>> {
    let comm = world.comm;
    let (rank, own_path) = (comm.rank()?, profile::path());
    let (text, parsed) = (rank == Rank(0)).then(|| read(&own_path)).flatten().unzip();
    let text = comm.broadcast_bytes(text.unwrap_or_default())?;
    if text.is_empty() {
        return Ok(None);
    }
    let path =
        PathBuf::from(OsStr::from_bytes(&comm.broadcast_bytes(own_path.as_os_str().as_bytes().into())?));
    let mut profile = parsed.or_else(|| Profile::parse(&text).ok());

    let (mut problem, mut other_mpi) = (None, None);
    if let Some(profile) = profile.as_ref().filter(|_| rank == world.node[0]) {
        let here = Machine::here(cuda::inventory::model(), mpi::library_version().ok().as_deref());
        (problem, other_mpi) =
            (profile.check_machine(&here).err(), profile.other_mpi(&here).map(String::from));
    }
    let [refused, only_gpu] =
        world.node_comm.broadcast([problem.is_some(), other_mpi.is_some()].map(u8::from))?;
    if comm.is_first_where(problem.is_some())? {
        problem.inspect(|problem| complain(&path, problem));
    }
    let Some(mut profile) = profile.take_if(|_| refused == 0) else { return Ok(None) };

    if only_gpu != 0 {
        profile.forget_mpi();
    }
    match other_mpi {
        _ if rank != Rank(0) => {}
        Some(mpi) => {
            log::info!("using only the GPU's figures from {path:?}, which was measured with {mpi:?}")
        }
        None => log::info!("using the figures in {path:?}"),
    }
    profile::set_in_use(path);
    Ok(Some(Costs { profile, spans_nodes: world.node.len() < comm.size()? }))
}

fn read(path: &Path) -> Option<(Vec<u8>, Profile)> {
    let parse = |text: Vec<u8>| Profile::parse(&text).map(|profile| (text, profile));
    let found = profile::read(path).and_then(|text| text.map(parse).transpose());
    found.inspect_err(|problem| complain(path, problem)).ok()?
}

fn complain(path: &Path, problem: &Problem) {
    log::warn!("{path:?} {problem}; using the built-in figures");
}
