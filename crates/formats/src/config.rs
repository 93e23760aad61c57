//! The `TEMPI_` knobs, read once when MPI starts. `docs/knobs.md` describes them.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::OnceLock;

use log::LevelFilter;

use crate::profile::expand_tilde;

const DEFAULT_SLAB_LIMIT: u64 = 1 << 30;

/// A route that a knob asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preference {
    Auto,
    OneShot,
    Staged,
    Device,
}

/// How `MPI_Alltoallv` is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alltoallv {
    Auto,
    /// The library's own call, on device memory if it can take that.
    Library,
    /// The library's own call, on host staging.
    Staged,
    /// Pairwise, with the pairs that cross nodes first.
    RemoteFirst,
    /// Pairwise, through the host.
    IsirStaged,
    /// Pairwise, through the host for the pairs that cross nodes.
    IsirRemoteStaged,
}

impl Alltoallv {
    /// In order, with their knobs.
    pub const ALL: [(&str, Self); 6] = [
        ("ALLTOALLV_AUTO", Self::Auto),
        ("NO_ALLTOALLV", Self::Library),
        ("ALLTOALLV_STAGED", Self::Staged),
        ("ALLTOALLV_REMOTE_FIRST", Self::RemoteFirst),
        ("ALLTOALLV_ISIR_STAGED", Self::IsirStaged),
        ("ALLTOALLV_ISIR_REMOTE_STAGED", Self::IsirRemoteStaged),
    ];
}

/// How ranks are reordered where a topology's constructor allows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    None,
    Metis,
    Kahip,
    Random,
}

impl Placement {
    /// In order, with their knobs.
    pub const ALL: [(&str, Self); 4] =
        [("NONE", Self::None), ("METIS", Self::Metis), ("KAHIP", Self::Kahip), ("RANDOM", Self::Random)];
}

#[derive(Debug)]
pub struct Config {
    pub disable: bool,
    pub no_pack: bool,
    pub no_type_commit: bool,
    pub no_direct: bool,
    pub no_host: bool,
    pub no_defer: bool,
    pub datatype: Preference,
    pub contiguous: Preference,
    pub alltoallv: Alltoallv,
    pub placement: Placement,
    pub kahip_library: PathBuf,
    pub ranks_per_node: Option<NonZeroUsize>,
    /// `None` leaves the answer to the library.
    pub cuda_aware: Option<bool>,
    pub stream_order: bool,
    pub burst: bool,
    pub slab_limit: u64,
    pub output_level: LevelFilter,
    pub report: Option<String>,
    /// How many of the first visible GPUs `tempi run` gave this rank.
    pub gpu_share: Option<NonZeroUsize>,
    /// One line for each knob that was not taken as given.
    pub complaints: Vec<String>,
}

/// The knobs. The first call reads them.
#[inline]
pub fn get() -> &'static Config {
    static CONFIG: OnceLock<Config> = OnceLock::new();
    CONFIG.get_or_init(|| Config::read(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned())))
}

/// Every variable that the library or its programs read.
pub fn names() -> Vec<String> {
    // These two are needed where MPI has not started.
    let names = std::cell::RefCell::new(vec!["TEMPI_CACHE_DIR".to_owned(), "TEMPI_MPI_LIBRARY".to_owned()]);
    Config::read(|name| {
        names.borrow_mut().push(name.to_owned());
        None
    });
    names.into_inner()
}

impl Config {
    fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        use Preference::{Auto, Device, OneShot, Staged};
        let mut knobs = Knobs { variable, complaints: Vec::new() };
        let yes_or_no =
            [("0", false), ("1", true), ("no", false), ("yes", true), ("false", false), ("true", true)];
        let levels = [
            ("FATAL", LevelFilter::Off),
            ("ERROR", LevelFilter::Error),
            ("WARN", LevelFilter::Warn),
            ("INFO", LevelFilter::Info),
            ("DEBUG", LevelFilter::Debug),
            ("SPEW", LevelFilter::Trace),
        ];
        let routes = [("AUTO", Auto), ("ONESHOT", OneShot), ("STAGED", Staged), ("DEVICE", Device)];
        Self {
            disable: knobs.flag("DISABLE"),
            no_pack: knobs.flag("NO_PACK"),
            no_type_commit: knobs.flag("NO_TYPE_COMMIT"),
            no_direct: knobs.flag("NO_DIRECT"),
            no_defer: knobs.flag("NO_DEFER"),
            no_host: knobs.flag("NO_HOST"),
            datatype: knobs.one_flag_of("DATATYPE_", &routes),
            contiguous: knobs.one_flag_of("CONTIGUOUS_", &[("AUTO", Auto), ("STAGED", Staged)]),
            alltoallv: knobs.one_flag_of("", &Alltoallv::ALL),
            placement: knobs.one_flag_of("PLACEMENT_", &Placement::ALL),
            kahip_library: knobs
                .file("KAHIP_LIBRARY", "using libkahip.so")
                .unwrap_or("libkahip.so".into())
                .into(),
            ranks_per_node: knobs.value(
                "RANKS_PER_NODE",
                "a positive number",
                "using the real nodes",
                |text| text.parse().ok(),
            ),
            cuda_aware: knobs.choice("CUDA_AWARE", &yes_or_no, "asking the MPI library"),
            stream_order: (knobs.choice(
                "STREAM_ORDER",
                &[("default", true), ("none", false)],
                "using default",
            ))
            .unwrap_or(true),
            burst: knobs.flag("BURST"),
            slab_limit: (knobs.value("SLAB_LIMIT", "a size such as 512MiB", "using 1GiB", |text| {
                parse_size::Config::new().with_binary().parse_size(text).ok()
            }))
            .unwrap_or(DEFAULT_SLAB_LIMIT),
            output_level: knobs.choice("OUTPUT_LEVEL", &levels, "using WARN").unwrap_or(LevelFilter::Warn),
            report: knobs.file("REPORT", "writing no report"),
            gpu_share: knobs.value("GPU_SHARE", "a positive number", "ignoring it", |text| text.parse().ok()),
            complaints: knobs.complaints,
        }
    }
}

struct Knobs<F> {
    variable: F,
    complaints: Vec<String>,
}

impl<F: Fn(&str) -> Option<String>> Knobs<F> {
    /// A flag acts by being set, even to nothing.
    fn flag(&self, name: &str) -> bool {
        (self.variable)(&format!("TEMPI_{name}")).is_some()
    }

    /// The one flag of a family that is set. The first of `choices` is the default.
    fn one_flag_of<T: Copy>(&mut self, family: &str, choices: &[(&str, T)]) -> T {
        let set: Vec<_> = choices.iter().filter(|(name, _)| self.flag(&format!("{family}{name}"))).collect();
        match set[..] {
            [] => {}
            [only] => return only.1,
            _ => {
                let names: Vec<_> = set.iter().map(|(name, _)| format!("TEMPI_{family}{name}")).collect();
                self.complaints.push(format!("{} conflict; using the default", names.join(" and ")));
            }
        }
        choices[0].1
    }

    fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)], otherwise: &str) -> Option<T> {
        let words: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        self.value(name, &format!("one of {}", words.join(", ")), otherwise, |text| {
            choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(text)).map(|choice| choice.1)
        })
    }

    fn file(&mut self, name: &str, otherwise: &str) -> Option<String> {
        let path =
            self.value(name, "a file name", otherwise, |text| (!text.is_empty()).then(|| text.into()))?;
        let home = (self.variable)("HOME").filter(|home| !home.is_empty());
        Some(expand_tilde(path, home.map(PathBuf::from)).display().to_string())
    }

    fn value<T>(
        &mut self,
        name: &str,
        wanted: &str,
        otherwise: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let text = (self.variable)(&format!("TEMPI_{name}"))?;
        let value = parse(text.trim());
        if value.is_none() {
            self.complaints.push(format!("TEMPI_{name}={text:?} is not {wanted}; {otherwise}"));
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Config {
        Config::read(|name| variables.iter().find(|set| set.0 == name).map(|set| set.1.to_owned()))
    }

    #[test]
    fn the_manual_lists_exactly_the_knobs_that_are_read() {
        let rows = include_str!("../../../docs/knobs.md").lines().filter_map(|line| line.split('|').nth(1));
        let mut listed: Vec<_> =
            rows.flat_map(|cell| cell.split('`')).filter(|word| word.starts_with("TEMPI_")).collect();
        let mut read = names();
        listed.sort();
        read.sort();
        assert_eq!(listed, read);
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let config = read(&[
            ("TEMPI_OUTPUT_LEVEL", " debug\r"),
            ("TEMPI_SLAB_LIMIT", "64 M"),
            ("TEMPI_STREAM_ORDER", "NONE"),
            ("TEMPI_DATATYPE_STAGED", ""),
        ]);
        assert_eq!(config.complaints, [""; 0]);
        assert_eq!((config.output_level, config.slab_limit), (LevelFilter::Debug, 64 << 20));
        assert_eq!((config.stream_order, config.datatype), (false, Preference::Staged));
    }

    #[test]
    fn files_may_start_at_the_home_folder() {
        let config =
            read(&[("HOME", "/home/me"), ("TEMPI_REPORT", "~/job.json"), ("TEMPI_KAHIP_LIBRARY", "~/k.so")]);
        assert_eq!(config.report.unwrap(), "/home/me/job.json");
        assert_eq!(config.kahip_library, PathBuf::from("/home/me/k.so"));
    }

    #[test]
    fn mistakes_get_a_line_each_and_the_safe_choice() {
        let config = read(&[
            ("TEMPI_CUDA_AWARE", "2"),
            ("TEMPI_DATATYPE_DEVICE", "1"),
            ("TEMPI_DATATYPE_STAGED", "1"),
        ]);
        assert_eq!((config.cuda_aware, config.datatype), (None, Preference::Auto));
        assert!(config.complaints[0].starts_with("TEMPI_DATATYPE_STAGED and TEMPI_DATATYPE_DEVICE conflict"));
        assert!(config.complaints[1].starts_with("TEMPI_CUDA_AWARE=\"2\" is not one of 0, 1"));
    }
}
