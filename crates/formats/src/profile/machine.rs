//! What kind of machine this is, found without initialising CUDA.

use std::fs;

use serde::{Deserialize, Serialize};

use crate::unknown::{Unknown, keep_unknown};

/// What a file leaves out matches anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default, expecting = "an object with cpu, gpu and mpi")]
pub struct Machine {
    pub cpu: Option<String>,
    pub gpu: Option<String>,
    pub mpi: Option<String>,
    /// Only for the reader: any node of the same kind may use the file.
    pub host: Option<String>,
    #[serde(flatten, skip_deserializing)]
    pub unknown: Unknown,
}
keep_unknown!(Machine);

impl Machine {
    /// `gpu` is from `cuda::inventory::model`. `mpi_version` is the text of `MPI_Get_library_version`, if there is a library to ask.
    pub fn here(gpu: String, mpi_version: Option<&str>) -> Self {
        Self {
            cpu: Some(cpu().unwrap_or_else(|| std::env::consts::ARCH.into())),
            gpu: Some(gpu),
            mpi: mpi_version.map(mpi_name),
            host: Some(gethostname::gethostname().to_string_lossy().into_owned()),
            unknown: Unknown::default(),
        }
    }

    /// How the machine `here` is of another kind, if it is.
    pub fn difference(&self, here: &Self) -> Option<String> {
        [("GPU", &self.gpu, &here.gpu), ("CPU", &self.cpu, &here.cpu)].into_iter().find_map(
            |(part, there, own)| {
                let (there, own, host) =
                    (there.as_ref()?, own.as_ref()?, here.host.as_deref().unwrap_or("this node"));
                differ(there, own).then(|| format!("its {part} was {there:?}, and that of {host} is {own:?}"))
            },
        )
    }
}

/// Whether a name in a file is another than this machine's. A blank one is not.
pub fn differ(there: &str, here: &str) -> bool {
    !there.trim().is_empty() && !tidy(there).eq_ignore_ascii_case(here)
}

/// Such as `MPICH 4.0.2`, from the text of `MPI_Get_library_version`.
pub fn mpi_name(version: &str) -> String {
    tidy(&version.split([',', '\n']).next().unwrap_or_default().replace("Version:", ""))
}

fn tidy(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The first value of `key` in lines of the form `key: value`.
fn value_of(key: &str, text: &str) -> Option<String> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|pair| pair.0.trim() == key).map(|pair| tidy(pair.1))
}

/// On x86, some kernels sleep for 10 ms when `/proc/cpuinfo` is opened.
#[cfg(target_arch = "x86_64")]
fn cpu() -> Option<String> {
    raw_cpuid::CpuId::new().get_processor_brand_string().map(|brand| tidy(brand.as_str()))
}

#[cfg(not(target_arch = "x86_64"))]
fn cpu() -> Option<String> {
    let text = fs::read_to_string("/proc/cpuinfo").ok()?;
    let arm =
        || Some(format!("Arm {} {}", value_of("CPU implementer", &text)?, value_of("CPU part", &text)?));
    arm().or_else(|| value_of("cpu", &text))
}

/// The model of the first GPU that NVIDIA's kernel module lists.
pub fn listed_gpu() -> Option<String> {
    let first = fs::read_dir("/proc/driver/nvidia/gpus").ok()?.flatten().map(|entry| entry.path()).min()?;
    value_of("Model", &fs::read_to_string(first.join("information")).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_the_kernel_and_the_libraries_write_them() {
        let information = "Model: \t\t NVIDIA H100 80GB HBM3\nIRQ:   \t\t 16\n";
        assert_eq!(value_of("Model", information).unwrap(), "NVIDIA H100 80GB HBM3");
        assert_eq!(mpi_name("Open MPI v4.1.4, package: Debian OpenMPI, ident: 4.1.4"), "Open MPI v4.1.4");
        assert_eq!(mpi_name("MPICH Version:\t4.0.2\nMPICH Release date:\tThu"), "MPICH 4.0.2");
    }
}
