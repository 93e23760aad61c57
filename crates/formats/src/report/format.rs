//! The JSON that `TEMPI_REPORT` writes and the `tempi` command reads. `docs/report.md` describes it.
//!
//! Stored reports must keep opening, so every field has a default and none changes its meaning.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::unknown::{Unknown, keep_unknown};

pub const FORMAT_VERSION: u32 = 2;

macro_rules! records {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        $item
    )*};
}

records! {
    pub struct Report {
        pub format_version: u32,
        pub tempi_version: String,
        pub program: String,
        /// The first line of `MPI_Get_library_version`.
        pub mpi: String,
        pub cuda_aware: bool,
        /// Rank 0's `TEMPI_` variables.
        pub knobs: BTreeMap<String, String>,
        /// The `perf.json` in use, if one is.
        pub profile: Option<String>,
        /// From `MPI_Init` to `MPI_Finalize`, on rank 0.
        pub seconds: f64,
        pub findings: Vec<Finding>,
        pub total: Counters,
        /// The costliest, in falling order.
        pub layouts: Vec<LayoutCost>,
        pub nodes: Vec<Node>,
        /// By world rank.
        pub ranks: Vec<RankReport>,
    }

    /// Something about the job that its user may want to change.
    pub struct Finding {
        /// A short stable name, such as `shared_without_mps`.
        pub kind: String,
        /// Printed by default, and not only at `INFO`.
        pub warning: bool,
        pub text: String,
        pub fix: String,
    }

    pub struct Node {
        pub host: String,
        /// World ranks, ascending.
        pub ranks: Vec<u32>,
        /// Those that any of its ranks can see.
        pub gpus: Vec<NodeGpu>,
    }

    pub struct NodeGpu {
        pub name: String,
        pub uuid: String,
        pub pci_address: String,
        /// The world ranks that used it.
        pub ranks: Vec<u32>,
        pub mps: bool,
    }

    pub struct RankReport {
        pub rank: u32,
        /// An index into `Report::nodes`.
        pub node: u32,
        pub counters: Counters,
        /// What it sent to each rank, in any memory: by sends, and by all-to-all and neighbour collectives.
        pub sent: Vec<Traffic>,
        /// What it sent to the ranks that `sent` has no room for, in a job of more than 1,024.
        pub unlisted_bytes: u64,
    }

    pub struct Traffic {
        /// A world rank.
        pub to: u32,
        pub messages: u64,
        pub bytes: u64,
    }

    #[serde(remote = "Self")]
    pub struct Counters {
        /// Messages by route. Each side of a message counts its own, and so does each buffer of another call.
        pub routes: Routes<u64>,
        pub route_bytes: Routes<u64>,
        /// Time spent moving those bytes ourselves, without the library's part.
        pub route_seconds: Routes<f64>,
        /// `kernel_launches` and the other plain counts.
        #[serde(flatten, skip_deserializing)]
        pub events: BTreeMap<String, u64>,
        /// By name, such as `MPI_Isend`.
        pub calls: BTreeMap<String, CallCount>,
        /// How many calls with a buffer were left to the library, for each of [`REASONS`].
        pub left_to_library: BTreeMap<String, u64>,
    }

    pub struct Routes<T: Default> {
        pub oneshot: T,
        pub staged: T,
        pub device: T,
        pub direct: T,
        /// The CPU engine.
        pub host: T,
        /// `MPI_Pack` and `MPI_Unpack` of GPU memory.
        pub pack: T,
    }

    pub struct CallCount {
        pub made: u64,
        /// Those in which we moved data, or set up to.
        pub handled: u64,
        /// In the whole call, waiting and the library's part included.
        pub seconds: f64,
    }

    pub struct LayoutCost {
        /// Such as `256 (stride 2096) x 24 B`.
        pub description: String,
        /// Of one buffer.
        pub size: u64,
        pub blocks: u64,
        pub on_device: bool,
        pub copies: u64,
        pub bytes: u64,
        pub seconds: f64,
    }
}

keep_unknown!(Counters.events = counts_only);

/// Unknown keys land among the plain counts, and may hold anything.
fn counts_only(keys: Unknown) -> BTreeMap<String, u64> {
    keys.iter().filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?))).collect()
}

impl<T: Copy + Default> Routes<T> {
    pub fn named(&self) -> [(&'static str, T); 6] {
        let Self { oneshot, staged, device, direct, host, pack } = *self;
        [
            ("oneshot", oneshot),
            ("staged", staged),
            ("device", device),
            ("direct", direct),
            ("host", host),
            ("pack", pack),
        ]
    }
}

macro_rules! reasons {
    ($($variant:ident = $key:literal: $meaning:literal,)*) => {
        /// Why a call is left to the library, from the least telling on.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason { $($variant),* }
        /// Each reason's key, and what it means.
        pub const REASONS: [(&str, &str); [$($key),*].len()] = [$(($key, $meaning)),*];
    };
}

reasons! {
    NoData = "no_data": "no bytes, or no peer",
    ContiguousHost = "contiguous_host": "contiguous host memory, which the library moves as fast as we could",
    OneSided = "one_sided": "a one-sided call, which we only check",
    HostReductionOrFile = "host_reduction_or_file": "host memory in a reduction, a conversion or file I/O",
    TypeUsedTooLittle = "type_used_too_little": "host memory whose datatype had not moved enough to pay for decoding it",
    LibraryIsAsFast = "library_is_as_fast": "host memory whose blocks are too long or too few for the CPU engine to gain",
    Knob = "knob": "a TEMPI_NO_ knob asked for it",
}

impl Reason {
    pub fn key(self) -> &'static str {
        REASONS[self as usize].0
    }
}
