//! What the knobs and the library's abilities allow, settled when MPI starts.

use std::sync::OnceLock;

use formats::config::{self, Preference};
use mpi::{Datatype, Result};

pub struct Policy {
    /// The node has a CUDA driver.
    pub gpu: bool,
    pub cuda_aware: bool,
    /// The CPU engine may take host memory from the library.
    pub host: bool,
    /// And in `MPI_Pack` and `MPI_Unpack`.
    pub host_pack: bool,
    /// The library can't receive a long message of plain bytes, as we send, into a type with uneven elements:
    /// MPICH 4.0 reports truncation where a fragment ends inside one. So we unpack those, in host memory too.
    pub stages_uneven: bool,
    pub datatype: Preference,
    pub contiguous: Preference,
    /// `MPI_Pack` and `MPI_Unpack` are the library's.
    pub leave_pack: bool,
    /// Derived datatypes are the library's.
    leave_derived: bool,
}

static POLICY: OnceLock<Policy> = OnceLock::new();

/// `None` while we leave all memory to the library: before MPI starts, or when disabled.
#[inline]
pub fn get() -> Option<&'static Policy> {
    POLICY.get()
}

#[inline]
pub fn uses_cpu() -> bool {
    get().is_some_and(|policy| policy.host)
}

#[inline]
pub fn stages_uneven() -> bool {
    get().is_some_and(|policy| policy.stages_uneven)
}

/// Whether any message in host memory may be ours.
#[inline]
pub fn takes_host_messages() -> bool {
    get().is_some_and(|policy| policy.host || policy.stages_uneven)
}

pub fn cuda_aware() -> bool {
    get().is_some_and(|policy| policy.cuda_aware)
}

/// Whether this rank's knobs allow the direct route. Forcing another route turns it off.
pub fn allows_direct() -> bool {
    let automatic = |policy: &Policy| {
        policy.datatype == Preference::Auto && policy.contiguous == Preference::Auto && !policy.leave_derived
    };
    !config::get().no_direct && cuda::has_driver() && get().is_some_and(automatic)
}

/// Whether a CUDA-aware library is given contiguous device memory.
pub fn takes_contiguous() -> bool {
    get().is_some_and(|policy| policy.contiguous != Preference::Staged)
}

/// Whether buffers of this type are the library's, wherever they are.
#[inline]
pub fn leaves(datatype: Datatype) -> Result<bool> {
    Ok(get().is_some_and(|policy| policy.leave_derived) && !datatype.is_null() && !datatype.is_basic()?)
}

/// Returns a line for each knob that this library can't honour.
pub fn settle() -> Vec<String> {
    let config = config::get();
    let cuda_aware = config.cuda_aware.unwrap_or_else(mpi::is_cuda_aware);
    let mut complaints = Vec::new();
    let mut if_aware = |set: bool, knob: &str| {
        if set && !cuda_aware {
            complaints.push(format!("{knob} needs a CUDA-aware MPI, and this is not one; ignoring it"));
        }
        set && cuda_aware
    };
    let device = config.datatype == Preference::Device;
    let refused = device && !if_aware(device, "TEMPI_DATATYPE_DEVICE");
    let host = !config.no_host && !config.no_type_commit;
    let policy = Policy {
        gpu: cuda::has_driver(),
        cuda_aware,
        host,
        host_pack: host && !config.no_pack,
        stages_uneven: mpi::quirks::truncates_bytes_into_uneven_types(),
        datatype: if refused { Preference::Auto } else { config.datatype },
        contiguous: config.contiguous,
        leave_pack: if_aware(config.no_pack, "TEMPI_NO_PACK"),
        leave_derived: if_aware(config.no_type_commit, "TEMPI_NO_TYPE_COMMIT"),
    };
    let _ = POLICY.set(policy);
    complaints
}
