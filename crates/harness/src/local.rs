//! This process's place on its node, which launchers tell before `MPI_Init`.

use anyhow::{Context, Result, ensure};
use std::env;

/// `tempi run` sets it to how many of the first visible GPUs it gave this rank.
pub const GPU_SHARE: &str = "TEMPI_GPU_SHARE";

/// Each launcher's variables for the rank on the node, and for the node's ranks. A scheduler's reach the ranks
/// of an `mpirun` inside its job too, and are wrong there, so the schedulers come last.
const LAUNCHERS: [(&str, &str); 5] = [
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
];

#[derive(Clone, Copy)]
pub struct LocalRank {
    pub rank: usize,
    /// On this node, if the launcher says.
    pub ranks: Option<usize>,
}

impl LocalRank {
    pub const ALONE: Self = Self { rank: 0, ranks: Some(1) };

    pub fn find() -> Result<Self> {
        for (rank, ranks) in LAUNCHERS {
            if let Some(rank) = number(rank)? {
                return Self::new(rank, number(ranks)?);
            }
        }
        match (number("SLURM_LOCALID")?, slurm_tasks_here()?) {
            // A batch script has the first, but is no step.
            (None, _) | (Some(0), None) => Ok(Self::ALONE),
            (Some(rank), ranks) => Self::new(rank, ranks),
        }
    }

    fn new(rank: usize, ranks: Option<usize>) -> Result<Self> {
        if let Some(ranks) = ranks {
            ensure!(
                rank < ranks,
                "the launcher's variables say that this is rank {rank} of {ranks} on its node"
            );
        }
        Ok(Self { rank, ranks })
    }
}

/// Whether `tempi run` has made this rank's GPU device 0.
pub fn is_bound() -> bool {
    text(GPU_SHARE).is_some()
}

fn text(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

fn number(name: &str) -> Result<Option<usize>> {
    let parse =
        |text: String| text.parse::<u32>().with_context(|| format!("{name}={text:?} is not a number"));
    Ok(text(name).map(parse).transpose()?.map(|number| number as usize))
}

/// Slurm lists the tasks of every node of the step: `2(x3),1` is 2, 2, 2 and 1.
fn slurm_tasks_here() -> Result<Option<usize>> {
    const NAME: &str = "SLURM_STEP_TASKS_PER_NODE";
    let Some(list) = text(NAME) else { return Ok(None) };
    let node = number("SLURM_NODEID")?.unwrap_or(0);
    let find = || {
        let mut nodes = 0usize;
        for group in list.split(',') {
            let (tasks, repeats) = group.trim_end_matches(')').split_once("(x").unwrap_or((group, "1"));
            nodes = nodes.checked_add(repeats.parse().ok()?)?;
            if node < nodes {
                return tasks.parse().ok();
            }
        }
        None
    };
    find().map(Some).with_context(|| format!("{NAME}={list:?} does not give the tasks of node {node}"))
}
