//! Every way in which a library departs from the standard, or from the others, that we have to allow for.
//!
//! Either library may be behind the standard ABI, so there we assume whichever answer is safe for both.

use std::ffi::c_int;

use crate::abi::{Family, abi};
use crate::error::{Code, Error};
use crate::handle::{Comm, Datatype, Op};
use crate::symbols;
use crate::table::PMPI;
use crate::world::has_world;

#[inline]
fn is_open_mpi() -> bool {
    abi().family == Family::OpenMpi
}

#[inline]
fn is_mpich() -> bool {
    abi().family == Family::Mpich
}

/// From before MPI 4.1.
fn is_older_mpich() -> bool {
    is_mpich() && !PMPI.Request_get_status_any.exists()
}

/// MPICH 4.0 raises a failed `Test` or `Wait` on the world, and not on the request's communicator.
pub fn raises_completion_errors_on_world() -> bool {
    is_older_mpich()
}

/// MPICH raises the errors of `Waitall`, `Waitsome` and their tests on a communicator that is not the
/// request's.
#[inline]
pub fn raises_array_errors_elsewhere() -> bool {
    !is_open_mpi()
}

/// MPICH 4.0 reports truncation where a fragment of plain bytes ends inside an element of the receive's type.
pub fn truncates_bytes_into_uneven_types() -> bool {
    is_older_mpich()
}

/// MPICH 4.0 crashes in any test until a communicator has been made from the world's ranks, which a program that has
/// only sessions may never do.
#[inline]
pub fn may_crash_in_tests(comm: Comm) -> bool {
    !has_world() && is_older_mpich() && !comm.is_null() && comm.size().is_ok_and(|size| size == 1)
}

/// MPICH advances a file's request only when that very request is tested.
#[inline]
pub fn advances_file_requests_only_when_tested() -> bool {
    !is_open_mpi()
}

/// MPICH has room for 260,000 requests at a time.
#[inline]
pub fn limits_requests() -> bool {
    !is_open_mpi()
}

/// In several persistent collectives, MPICH 4.0 copies a rank's own block when the request is made, and never
/// again.
#[inline]
pub fn copies_own_block_at_init() -> bool {
    is_mpich()
}

/// Open MPI's Fortran bindings write past the end of a generalised request that a collective returns incomplete.
#[inline]
pub(crate) fn overruns_incomplete_generalised_requests() -> bool {
    is_open_mpi()
}

/// Open MPI refuses a null delete callback. MPICH runs one that is not null when the last operation lets go of
/// the handle, inside its progress engine and with its lock released, which other threads don't survive.
pub(crate) fn needs_delete_callback() -> bool {
    is_open_mpi()
}

/// Some libraries say that they support CUDA when they were built with it, even if it is switched off. `version` is
/// the library's description of itself.
pub(crate) fn has_cuda_switched_off(version: &str) -> bool {
    let is_on =
        |name| std::env::var(name).is_ok_and(|value| value.trim().parse::<i64>().is_ok_and(|on| on != 0));
    let has = |name| symbols::data(name).is_some();
    // SAFETY: both variables that this reads are a C `bool`.
    let flag = |name| symbols::data(name).map(|address| unsafe { (address as *const u8).read() } != 0);
    if version.starts_with("MVAPICH2") {
        !is_on("MV2_USE_CUDA")
    } else if has(c"pscom_init") {
        // ParaStation MPI describes itself as MPICH.
        !is_on("PSP_CUDA")
    } else {
        // Since Open MPI has had accelerators, it answers for the one in use.
        let switches = [c"opal_built_with_cuda_support", c"opal_cuda_support"].map(flag);
        switches == [Some(true), Some(false)] && !has(c"opal_accelerator")
    }
}

type CreateGroup = unsafe extern "C" fn(usize, usize, c_int, &mut Comm) -> Code;

/// Open MPI's `MPI_Comm_create_group` sends ordinary messages with the caller's tag, which `MPI_ANY_TAG` matches.
/// The function behind it also takes negative tags, which no receive of the application's does. Returns that
/// function, and a tag that Open MPI doesn't use itself.
pub(crate) fn create_group_past_wildcards() -> Option<(CreateGroup, c_int)> {
    let address = is_open_mpi().then(|| symbols::data(c"ompi_comm_create_group"))??;
    // SAFETY: `communicator.h` declares it so, in every version that has it.
    Some((unsafe { std::mem::transmute::<usize, CreateGroup>(address) }, -5))
}

/// Whether it is plainly no datatype. MPICH keeps a handle's validity in its top two bits, and its kind in the
/// next four.
#[inline]
pub(crate) fn is_malformed(Datatype(bits): Datatype) -> bool {
    bits == 0 || (is_mpich() && (bits >> 30 == 0 || (bits >> 26) & 0xf != 3))
}

impl Op {
    /// The standard has no call that says.
    pub fn is_predefined(self) -> bool {
        match abi().family {
            // Its Fortran handles are fixed, up to MPI_NO_OP's. The call returns the handle, not a code.
            Family::OpenMpi => matches!(PMPI.Op_c2f(self), Err(Error::Raised(Code(1..=14)))),
            Family::Mpich => self.0 >> 30 == 1,
            Family::Standard => self.0 < 0x400,
        }
    }
}
