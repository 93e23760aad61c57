//! The sums that several parts of the page need. They are floats, which no report can overflow.

use formats::report::format::{Counters, REASONS, RankReport, Report, Traffic};

pub struct Digest<'a> {
    pub report: &'a Report,
    pub ranks: f64,
    /// Buffers and bytes that we moved, on the GPU routes and by the CPU engine.
    pub gpu: Moved,
    pub host: Moved,
    /// Calls that move data.
    pub handled: f64,
    pub left: f64,
    /// Bytes sent, by how far they went.
    pub to_self: f64,
    pub within_nodes: f64,
    pub between_nodes: f64,
    pub unlisted: f64,
    /// Entries of `sent` that name a rank which the job doesn't have.
    pub strays: usize,
}

#[derive(Default)]
pub struct Moved {
    pub buffers: f64,
    pub bytes: f64,
}

impl<'a> Digest<'a> {
    pub fn of(report: &'a Report) -> Self {
        let total = &report.total;
        let mut digest = Self {
            report,
            ranks: report.ranks.len() as f64,
            gpu: Moved::default(),
            host: Moved::default(),
            handled: total.calls.values().map(|call| call.handled as f64).sum(),
            left: total.left_to_library.values().map(|&calls| calls as f64).sum(),
            to_self: 0.0,
            within_nodes: 0.0,
            between_nodes: 0.0,
            unlisted: report.ranks.iter().map(|rank| rank.unlisted_bytes as f64).sum(),
            strays: report.ranks.iter().map(|rank| rank.sent.len()).sum::<usize>() - pairs(report).count(),
        };
        for ((name, buffers), (_, bytes)) in total.routes.named().into_iter().zip(total.route_bytes.named()) {
            let moved = if name == "host" { &mut digest.host } else { &mut digest.gpu };
            moved.buffers += buffers as f64;
            moved.bytes += bytes as f64;
        }
        for (from, traffic) in pairs(report) {
            *match from {
                _ if from == traffic.to as usize => &mut digest.to_self,
                _ if crosses_nodes(report, from, traffic) => &mut digest.between_nodes,
                _ => &mut digest.within_nodes,
            } += traffic.bytes as f64;
        }
        digest
    }

    pub fn buffers(&self) -> f64 {
        self.gpu.buffers + self.host.buffers
    }

    pub fn event(&self, name: &str) -> f64 {
        event(&self.report.total, name)
    }

    /// Why calls were left to the library, the commonest reason first: its key, meaning and count.
    pub fn reasons(&self) -> Vec<(&'a str, &'a str, f64)> {
        let reasons = self.report.total.left_to_library.iter().filter(|(_, calls)| **calls > 0);
        let meaning = |key: &'a str| REASONS.iter().find(|known| known.0 == key).map_or(key, |known| known.1);
        let mut reasons: Vec<_> = reasons.map(|(key, &calls)| (&**key, meaning(key), calls as f64)).collect();
        reasons.sort_by(|one, other| other.2.total_cmp(&one.2));
        reasons
    }

    /// The lowest, the median and the highest over the ranks, each with its rank.
    pub fn spread(&self, measure: impl Fn(&RankReport) -> f64) -> [(f64, usize); 3] {
        let mut values: Vec<_> = self.report.ranks.iter().map(measure).zip(0..).collect();
        values.sort_by(|one, other| one.0.total_cmp(&other.0));
        [0, values.len() / 2, values.len() - 1].map(|place| values[place])
    }
}

/// Each sender with what it sent to one rank of the job.
pub fn pairs(report: &Report) -> impl Iterator<Item = (usize, &Traffic)> {
    let sent =
        report.ranks.iter().flat_map(|rank| rank.sent.iter().map(|traffic| (rank.rank as usize, traffic)));
    sent.filter(|(from, traffic)| (*from).max(traffic.to as usize) < report.ranks.len())
}

/// For one of [`pairs`].
pub fn crosses_nodes(report: &Report, from: usize, traffic: &Traffic) -> bool {
    report.ranks[from].node != report.ranks[traffic.to as usize].node
}

pub fn event(counters: &Counters, name: &str) -> f64 {
    counters.events.get(name).map_or(0.0, |&count| count as f64)
}

/// In the calls that we wrap, our own work included.
pub fn seconds_in_calls(counters: &Counters) -> f64 {
    counters.calls.values().map(|call| call.seconds).sum()
}

pub fn seconds_copying(counters: &Counters) -> f64 {
    counters.route_seconds.named().iter().map(|(_, seconds)| seconds).sum()
}
