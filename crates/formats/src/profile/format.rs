//! The keys of `perf.json`. `docs/measuring.md` describes them.
//!
//! Those at the top level are the C++ TEMPI's, which needs them all. Stored files must keep opening, so every
//! key has a default and none changes its meaning. Keys that we don't know are kept for whoever wrote them.

use serde::{Deserialize, Deserializer, Serialize, de};

use super::machine::{Machine, differ};
use super::problem::Problem;
use crate::unknown::{Unknown, keep_unknown};

pub const FORMAT_VERSION: u32 = 1;

/// Entry `i` is for 2^i bytes. Empty if it was not measured.
pub type Curve = Vec<Time>;
/// `[i][j]` is for 2^(2i+6) bytes, in blocks of 2^j. Empty if it was not measured.
pub type Grid = Vec<Vec<Time>>;
/// `[i][j]` is for the sizes from 2^(i+6) bytes to twice that, in blocks of 2^j, and is measured half way.
/// Libraries change protocol at powers of two, so a time at one says little of the sizes below it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Octaves(pub Vec<Vec<Time>>);

pub const fn curve_bytes(index: usize) -> u64 {
    1 << index
}

pub const fn grid_bytes(row: usize) -> u64 {
    64 << (2 * row)
}

pub const fn octave_bytes(row: usize) -> u64 {
    96 << row
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", expecting = r#"an entry such as {"time": 1e-5, "iid": true}"#)]
pub struct Time {
    /// Seconds.
    pub time: f64,
    /// Whether its samples passed as independent and identically distributed.
    #[serde(default)]
    pub iid: bool,
    #[serde(flatten, skip_deserializing)]
    pub unknown: Unknown,
}
keep_unknown!(Time);

/// Declares a record: its plain fields, and then its tables with their keys.
macro_rules! tables {
    ($(#[$doc:meta])* $name:ident { $($plain:tt)* } $($(#[$about:meta])* $key:literal $field:ident: $type:ty,)*) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(remote = "Self", default, expecting = "an object of measurements")]
        pub struct $name {
            $($plain)*
            $($(#[$about])* #[serde(rename = $key)] pub $field: $type,)*
            #[serde(flatten, skip_deserializing)]
            pub unknown: Unknown,
        }
        keep_unknown!($name);

        impl Table for $name {
            fn check(&self, name: &str) -> Result<(), Problem> {
                let dot = if name.is_empty() { "" } else { "." };
                $(self.$field.check(&format!("{name}{dot}{}", $key))?;)*
                Ok(())
            }

            fn update(&mut self, newer: Self) {
                $(self.$field.update(newer.$field);)*
            }
        }
    };
}

tables! {
    Profile {
        /// 0 in the C++ TEMPI's files.
        #[serde(rename = "formatVersion", deserialize_with = "whole_number")]
        pub format_version: u32,
        /// The C++ TEMPI's files don't say.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub machine: Option<Machine>,
    }
    /// The launch call alone. 0 if it was not measured.
    "cudaKernelLaunch" kernel_launch: f64,
    "d2h" device_to_host: Curve,
    "h2d" host_to_device: Curve,
    "intraNodeCpuCpuPingpong" host_on_node: Curve,
    "intraNodeGpuGpuPingpong" device_on_node: Curve,
    "interNodeCpuCpuPingpong" host_off_node: Curve,
    "interNodeGpuGpuPingpong" device_off_node: Curve,
    "packDevice" pack_device: Grid,
    "unpackDevice" unpack_device: Grid,
    /// Into mapped host memory.
    "packHost" pack_one_shot: Grid,
    "unpackHost" unpack_one_shot: Grid,
    "packStaged" pack_staged: Grid,
    "unpackStaged" unpack_staged: Grid,
    "directSameGpu" direct_same_gpu: Direct,
    "directOtherGpu" direct_other_gpu: Direct,
    /// `MPI_Pack` and then `MPI_Unpack`.
    "cpuPackAndUnpack" cpu_packing: Rivals,
    "cpuIntraNodePingpong" cpu_on_node: MessageRivals,
    "cpuInterNodePingpong" cpu_off_node: MessageRivals,
}

tables! {
    /// Whole messages between two ranks of a node. Ranks that share a GPU slow each other on every route, so
    /// the direct route is measured beside an ordinary one.
    Direct {}
    "inPlace" in_place: Grid,
    "packedFirst" packed_first: Grid,
    "oneShot" one_shot: Grid,
    "contiguous" contiguous: Curve,
    "contiguousStaged" contiguous_staged: Curve,
}

tables! {
    /// The same work on host memory, by the CPU engine and by the library.
    Rivals {}
    "engine" engine: Grid,
    "library" library: Grid,
}

tables! {
    MessageRivals {}
    "engine" engine: Octaves,
    "library" library: Octaves,
}

/// Some tools write every number with a point.
fn whole_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let number = f64::deserialize(deserializer)?;
    let whole = Some(number as u32).filter(|whole| f64::from(*whole) == number);
    whole.ok_or_else(|| de::Error::invalid_value(de::Unexpected::Float(number), &"a whole number"))
}

/// Measurements, or a record of them.
pub trait Table {
    fn check(&self, name: &str) -> Result<(), Problem>;
    /// Takes whatever `newer` has measured.
    fn update(&mut self, newer: Self);
}

impl Table for f64 {
    fn check(&self, name: &str) -> Result<(), Problem> {
        if *self == 0.0 { Ok(()) } else { check_time(*self, 0, || name.into()) }
    }

    fn update(&mut self, newer: Self) {
        *self = if newer == 0.0 { *self } else { newer };
    }
}

impl Table for Curve {
    fn check(&self, name: &str) -> Result<(), Problem> {
        each_size(self, name, curve_bytes, |entry, name, bytes| check_time(entry.time, bytes, || name.into()))
    }

    fn update(&mut self, newer: Self) {
        replace(self, newer);
    }
}

impl Table for Grid {
    fn check(&self, name: &str) -> Result<(), Problem> {
        each_size(self, name, grid_bytes, |row, name, bytes| check_row(row, name, bytes))
    }

    fn update(&mut self, newer: Self) {
        replace(self, newer);
    }
}

impl Table for Octaves {
    fn check(&self, name: &str) -> Result<(), Problem> {
        each_size(&self.0, name, octave_bytes, |row, name, bytes| check_row(row, name, bytes))
    }

    fn update(&mut self, newer: Self) {
        replace(&mut self.0, newer.0);
    }
}

fn replace<T>(list: &mut Vec<T>, newer: Vec<T>) {
    if !newer.is_empty() {
        *list = newer;
    }
}

fn each_size<T>(
    list: &[T],
    name: &str,
    size: fn(usize) -> u64,
    check: impl Fn(&T, &str, u64) -> Result<(), Problem>,
) -> Result<(), Problem> {
    const LARGEST: u64 = 1 << 40;
    if (0..list.len()).any(|index| size(index) > LARGEST) {
        return Err(Problem::Damaged(format!("{name} has {} sizes, which go past 1 TiB", list.len())));
    }
    list.iter()
        .enumerate()
        .try_for_each(|(index, item)| check(item, &format!("{name}[{index}]"), size(index)))
}

fn check_row(row: &[Time], name: &str, bytes: u64) -> Result<(), Problem> {
    if row.is_empty() {
        return Err(Problem::Damaged(format!("{name} is empty")));
    }
    let mut entries = row.iter().enumerate();
    entries.try_for_each(|(column, entry)| check_time(entry.time, bytes, || format!("{name}[{column}]")))
}

/// The bounds are far from any machine, yet catch a wrong sign or unit.
fn check_time(seconds: f64, bytes: u64, name: impl Fn() -> String) -> Result<(), Problem> {
    let possible = 1e-10 + bytes as f64 * 1e-15..=1.0 + bytes as f64 * 1e-5;
    if possible.contains(&seconds) {
        return Ok(());
    }
    Err(Problem::Impossible(format!("{} is {seconds:?} seconds", name())))
}

impl Profile {
    pub fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Head {
            #[serde(rename = "formatVersion", deserialize_with = "whole_number")]
            version: u32,
        }
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let profile: Self =
            serde_json::from_str(&text).map_err(|error| match serde_json::from_str(&text) {
                Ok(Head { version }) if version > FORMAT_VERSION => Problem::TooNew(version),
                _ => Problem::Damaged(error.to_string()),
            })?;
        if profile.format_version > FORMAT_VERSION {
            return Err(Problem::TooNew(profile.format_version));
        }
        profile.check("").map(|()| profile)
    }

    /// A file that names no machine is taken on trust.
    pub fn check_machine(&self, here: &Machine) -> Result<(), Problem> {
        self.machine
            .as_ref()
            .and_then(|there| there.difference(here))
            .map_or(Ok(()), |difference| Err(Problem::OtherMachine(difference)))
    }

    /// The MPI library that it was measured with, if that is not the one `here`.
    pub fn other_mpi(&self, here: &Machine) -> Option<&str> {
        let there = self.machine.as_ref()?.mpi.as_deref()?;
        here.mpi.as_deref().is_some_and(|here| differ(there, here)).then_some(there)
    }

    /// Drops the measurements that depend on the MPI library.
    pub fn forget_mpi(&mut self) {
        (self.host_on_node, self.device_on_node, self.host_off_node, self.device_off_node) =
            Default::default();
        (self.direct_same_gpu, self.direct_other_gpu) = Default::default();
        (self.cpu_packing, self.cpu_on_node, self.cpu_off_node) = Default::default();
    }
}

#[cfg(test)]
mod tests;
