//! Puts the ranks' counters together into the job's report.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::format::{Counters, LayoutCost, RankReport, Report, Routes};
use super::{counters, work};

const LISTED_LAYOUTS: usize = 32;
/// The pairs of ranks that a report has room for, which is all of them up to 1,024 ranks.
const LISTED_PAIRS: usize = 1 << 20;
const FEWEST_PEERS: usize = 32;

/// What one rank sends to rank 0.
#[derive(Default, Serialize, Deserialize)]
pub struct Share {
    rank: RankReport,
    layouts: Vec<LayoutCost>,
}

impl Share {
    /// In a large job, a rank lists only its heaviest peers and layouts.
    pub fn own(rank: u32, ranks: usize) -> Self {
        let (mut sent, room) = (counters::sent(), (LISTED_PAIRS / ranks).max(FEWEST_PEERS));
        sent.sort_by_key(|traffic| Reverse((traffic.bytes, traffic.messages)));
        let unlisted_bytes =
            sent.drain(room.min(sent.len())..).map(|traffic| traffic.bytes).fold(0, u64::saturating_add);
        sent.sort_by_key(|traffic| traffic.to);
        let rank = RankReport { rank, node: 0, counters: counters::counters(), sent, unlisted_bytes };
        Self { rank, layouts: costliest(work::layouts(), LISTED_LAYOUTS.min(room / 4)) }
    }
}

fn costliest(mut layouts: Vec<LayoutCost>, most: usize) -> Vec<LayoutCost> {
    layouts.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    layouts.truncate(most);
    layouts
}

/// Fills in the ranks, the totals and the layouts of a report that has its nodes. The shares are in rank order.
pub fn complete(report: &mut Report, shares: impl Iterator<Item = Share>) {
    let mut layouts = BTreeMap::<_, LayoutCost>::new();
    for share in shares {
        add(&mut report.total, &share.rank.counters);
        report.ranks.push(share.rank);
        for cost in share.layouts {
            let zero = || LayoutCost { copies: 0, bytes: 0, seconds: 0.0, ..cost.clone() };
            let sum =
                layouts.entry((cost.description.clone(), cost.size, cost.on_device)).or_insert_with(zero);
            (sum.copies, sum.bytes, sum.seconds) =
                (sum.copies + cost.copies, sum.bytes + cost.bytes, sum.seconds + cost.seconds);
        }
    }
    report.layouts = costliest(layouts.into_values().collect(), LISTED_LAYOUTS);
    for (index, node) in report.nodes.iter().enumerate() {
        for rank in &node.ranks {
            report.ranks.get_mut(*rank as usize).into_iter().for_each(|rank| rank.node = index as u32);
        }
    }
}

fn add(total: &mut Counters, more: &Counters) {
    add_routes(&mut total.routes, &more.routes);
    add_routes(&mut total.route_bytes, &more.route_bytes);
    add_routes(&mut total.route_seconds, &more.route_seconds);
    for (total, more) in
        [(&mut total.events, &more.events), (&mut total.left_to_library, &more.left_to_library)]
    {
        more.iter().for_each(|(name, count)| *total.entry(name.clone()).or_default() += count);
    }
    for (name, call) in &more.calls {
        let sum = total.calls.entry(name.clone()).or_default();
        (sum.made, sum.handled, sum.seconds) =
            (sum.made + call.made, sum.handled + call.handled, sum.seconds + call.seconds);
    }
}

fn add_routes<T: Copy + Default + AddAssign>(total: &mut Routes<T>, more: &Routes<T>) {
    let Routes { oneshot, staged, device, direct, host, pack } = total;
    [oneshot, staged, device, direct, host, pack]
        .into_iter()
        .zip(more.named())
        .for_each(|(sum, (_, more))| *sum += more);
}
