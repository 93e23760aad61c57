//! What is amiss with a job's use of its nodes. Each kind is one line, however many nodes have it.

use super::census::{Cache, Census};
use formats::report::format::{Finding, NodeGpu};
use formats::report::runs;

const NODES_NAMED: usize = 4;

pub fn find(nodes: &[Census]) -> Vec<Finding> {
    let checks = [shared_while_idle, unused, uneven, shared_without_mps, cache_folder_differs];
    checks.iter().filter_map(|check| check(nodes)).collect()
}

fn shared_while_idle(nodes: &[Census]) -> Option<Finding> {
    let text = on_each(nodes, |census| {
        let sharing = sharing(census, |_| true).filter(|_| census.shares_while_idle())?;
        Some(format!("{sharing}, while {} idle", idle(census)?))
    })?;
    let fix = "Start each rank with `tempi run`, or choose its device by its rank on the node.";
    Some(Finding { warning: true, ..finding("shared_while_idle", text, fix) })
}

fn unused(nodes: &[Census]) -> Option<Finding> {
    let text = on_each(nodes, |census| Some(format!("{} unused", idle(census)?)))?;
    Some(finding("unused_gpus", text, "Start a rank for each GPU, or use `tempi run --share-out`."))
}

fn uneven(nodes: &[Census]) -> Option<Finding> {
    let all = nodes.iter().flat_map(|census| census.node.gpus.iter().map(move |gpu| (census, gpu)));
    let used = all.filter(|(_, gpu)| !gpu.ranks.is_empty());
    let load = |(_, gpu): &(&Census, &NodeGpu)| gpu.ranks.len();
    let (most, fewest) = (used.clone().max_by_key(load)?, used.min_by_key(load)?);
    let [busiest, lightest] = [most, fewest].map(|(census, gpu)| {
        format!("{} on {} has {}", label(census, gpu), census.node.host, gpu.ranks.len())
    });
    let text = format!("GPUs have uneven numbers of ranks: {busiest}, and {lightest}.");
    let fix = "The busiest sets the pace, so start the same number of ranks for each GPU.";
    (load(&most) > load(&fewest)).then(|| finding("uneven_ranks", text, fix))
}

fn shared_without_mps(nodes: &[Census]) -> Option<Finding> {
    let text = on_each(nodes, |census| Some(format!("{} without MPS", sharing(census, |gpu| !gpu.mps)?)))?;
    let fix = "They take turns, so each message waits for a context switch: \
               run `nvidia-cuda-mps-control -d` on each node before the job.";
    Some(finding("shared_without_mps", text, fix))
}

fn cache_folder_differs(nodes: &[Census]) -> Option<Finding> {
    let (first, usual) = nodes.first().and_then(|first| Some((&first.node.host, first.cache.as_ref()?)))?;
    let text = on_each(nodes, |census| {
        let Cache { folder, digest } = census.cache.as_ref().filter(|&cache| cache != usual)?;
        Some(match (digest, usual.digest) {
            _ if *folder != usual.folder => {
                format!("the cache folder is {folder}, but {} on {first}", usual.folder)
            }
            (None, _) => format!("the cache folder {folder} has no perf.json, but has one on {first}"),
            (_, None) => format!("the cache folder {folder} has a perf.json, but has none on {first}"),
            _ => format!("the cache folder {folder} has a different perf.json than on {first}"),
        })
    })?;
    Some(finding("cache_folder_differs", text, "Set TEMPI_CACHE_DIR to a folder that all nodes share."))
}

fn finding(kind: &str, text: String, fix: &str) -> Finding {
    Finding { kind: kind.into(), warning: false, text, fix: fix.into() }
}

/// A sentence for each of the first few nodes that `fault` describes. `None` if there are none.
fn on_each(nodes: &[Census], fault: impl Fn(&Census) -> Option<String>) -> Option<String> {
    let mut faults =
        nodes.iter().filter_map(|census| Some(format!("On {}, {}.", census.node.host, fault(census)?)));
    let mut sentences: Vec<_> = faults.by_ref().take(NODES_NAMED).collect();
    match faults.count() {
        0 => {}
        1 => sentences.push("Likewise on 1 more node.".into()),
        more => sentences.push(format!("Likewise on {more} more nodes.")),
    }
    joined(sentences, " ")
}

fn sharing(census: &Census, counts: impl Fn(&NodeGpu) -> bool) -> Option<String> {
    let shared = census.node.gpus.iter().filter(|gpu| gpu.ranks.len() > 1 && counts(gpu));
    joined(shared.map(|gpu| format!("ranks {} share {}", runs(&gpu.ranks), label(census, gpu))), " and ")
}

/// The idle GPUs, and their verb.
fn idle(census: &Census) -> Option<String> {
    let labels = joined(census.idle.iter().map(|&index| label(census, &census.node.gpus[index])), ", ")?;
    Some(format!("{labels} {}", if census.idle.len() == 1 { "is" } else { "are" }))
}

/// Ordinals differ between ranks, so a GPU goes by its address, and a MIG instance by its UUID.
fn label(census: &Census, gpu: &NodeGpu) -> String {
    let alike = census.node.gpus.iter().filter(|other| other.pci_address == gpu.pci_address).count();
    if alike > 1 { gpu.uuid.clone() } else { format!("GPU {}", gpu.pci_address) }
}

fn joined(items: impl IntoIterator<Item = String>, between: &str) -> Option<String> {
    Some(items.into_iter().collect::<Vec<_>>().join(between)).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::super::census::Sighting;
    use super::*;
    use cuda::inventory::Card;

    /// A node with two GPUs, on which each rank used the one given.
    fn node(index: u32, choices: &[usize]) -> Census {
        let sighting = |gpu: usize, used| Sighting {
            card: Card { pci_address: format!("0{gpu}"), mps: true, ..Card::default() },
            used,
        };
        let views = choices.iter().map(|&choice| (0..2).map(|gpu| sighting(gpu, gpu == choice)).collect());
        Census::take(format!("n{index}"), (index * 8..).zip(views))
    }

    #[test]
    fn ten_thousand_faulty_nodes_get_one_short_warning() {
        let nodes: Vec<_> = (0..10_000).map(|index| node(index, &[0; 8])).collect();
        let warnings: Vec<_> = find(&nodes).into_iter().filter(|finding| finding.warning).collect();
        let [Finding { text, .. }] = &warnings[..] else { panic!("{warnings:?}") };
        assert!(text.starts_with("On n0, ranks 0-7 share GPU 00, while GPU 01 is idle. On n1, ranks 8-15"));
        assert!(text.ends_with("Likewise on 9996 more nodes.") && text.len() < 400);
    }

    #[test]
    fn loads_are_compared_between_nodes_too() {
        assert_eq!(find(&[node(0, &[0, 1, 0, 1]), node(1, &[1, 0, 1, 0])]), []);
        let findings = find(&[node(0, &[0, 1, 0, 1]), node(1, &[1, 0])]);
        assert_eq!(findings.iter().map(|finding| &finding.kind).collect::<Vec<_>>(), ["uneven_ranks"]);
    }
}
