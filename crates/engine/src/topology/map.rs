//! The node map that `INFO` prints.

use std::collections::BTreeMap;

use formats::report::runs;
use mpi::{Comm, Result};

type HostName = [u8; 64];

/// Collective. Rank 0 may be the only one asked for the map, so all ranks always send their part.
pub fn show(world: Comm, leaders: &[i32]) -> Result<()> {
    let mut name = [0u8; size_of::<HostName>()];
    name.iter_mut().zip(gethostname::gethostname().as_encoded_bytes()).for_each(|(to, from)| *to = *from);
    let names = world.gather(name)?;
    if log::log_enabled!(log::Level::Info) {
        describe(leaders, &names).for_each(|line| log::info!("{line}"));
    }
    Ok(())
}

/// One line a node, from each rank's host name and the lowest rank of its node. Only rank 0 has the names.
fn describe(leaders: &[i32], names: &[HostName]) -> impl Iterator<Item = String> {
    let mut nodes = BTreeMap::<i32, Vec<u32>>::new();
    for (rank, leader) in (0..names.len() as u32).zip(leaders) {
        nodes.entry(*leader).or_default().push(rank);
    }
    nodes.into_iter().enumerate().map(|(index, (leader, ranks))| {
        let ranks = runs(&ranks);
        let name = String::from_utf8_lossy(&names[leader as usize]);
        format!("node {index} ({}): ranks {ranks}", name.trim_end_matches('\0'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_map_lists_runs_of_ranks() {
        let names = b"aabab".map(|letter| std::array::from_fn(|index| if index == 0 { letter } else { 0 }));
        let lines: Vec<_> = describe(&[0, 0, 2, 0, 2], &names).collect();
        assert_eq!(lines, ["node 0 (a): ranks 0-1,3", "node 1 (b): ranks 2,4"]);
        assert_eq!(describe(&[0, 0], &[]).count(), 0, "the other ranks print nothing");
    }
}
