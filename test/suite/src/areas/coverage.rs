//! Every call in an MPI's header that takes a buffer is ours, or is known to need nothing.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::linking::exported_symbols;
use crate::host;
use crate::mpi::Mpi;
use crate::row::{Row, Verdict, custom};

/// Reasons, each with its calls. None of them reads or writes memory that may be on a device.
const NEED_NOTHING: [(&str, &str); 6] = [
    ("only the address is used", "Address Get_address Win_detach"),
    (
        "the library allocates the memory",
        "Alloc_mem Free_mem Win_allocate Win_allocate_shared Win_shared_query",
    ),
    (
        "an attribute's value is a pointer that is stored and never followed",
        "Attr_get Attr_put Comm_get_attr Comm_set_attr Type_get_attr Type_set_attr Win_get_attr Win_set_attr",
    ),
    (
        "the pointer is only handed back to a callback",
        "Keyval_create Comm_create_keyval Type_create_keyval Win_create_keyval Grequest_start
         Grequest_class_allocate Register_datarep Async_spawn Async_start Op_create_x Comm_create_errhandler_x
         File_create_errhandler_x Session_create_errhandler_x Win_create_errhandler_x T_event_handle_free
         T_event_register_callback",
    ),
    (
        "it points to one setting, in a host variable",
        "Info_set_hex Abi_get_fortran_booleans Abi_set_fortran_booleans T_cvar_read T_cvar_write T_pvar_read
         T_pvar_readreset T_pvar_write T_event_copy T_event_read",
    ),
    ("it points to a handle", "T_cvar_handle_alloc T_pvar_handle_alloc T_event_handle_alloc"),
];

/// The name of the MPI function that this declares, if that has a `void *` parameter.
fn takes_a_buffer(declaration: &str) -> Option<&str> {
    let start = declaration.match_indices("MPI").map(|(at, _)| at).find(|at| {
        let name = declaration[*at..].split('(').next().unwrap_or_default().trim_end();
        declaration[..*at].ends_with(char::is_whitespace)
            && name.chars().all(|c| c == '_' || c.is_alphanumeric())
    })?;
    let (name, parameters) = declaration[start..].split_once('(')?;
    let untyped = parameters.split_whitespace().collect::<String>().contains("void*");
    (untyped && !declaration.contains("typedef") && !name.starts_with("MPIR_")).then_some(name.trim_end())
}

fn every_call_with_a_buffer_is_wrapped(mpi: &Mpi) -> Result<Verdict> {
    let mut command = mpi.command(&mpi.mpicc[0]);
    command.args(["-E", "-P", &host::path("test/mpi/support/whole_mpi.h")]).args(&mpi.mpicc[1..]);
    let (header, ours) = (host::stdout_of(&mut command)?, exported_symbols()?);
    let calls: BTreeSet<_> = header.split(';').filter_map(takes_a_buffer).collect();
    ensure!(
        ["MPI_Send", "MPI_File_read", "MPI_Get_address"].iter().all(|call| calls.contains(call)),
        "mpi.h was misread"
    );
    let needs_nothing = |call: &str| {
        let stem = call.split_once('_').map_or(call, |(_, stem)| stem.strip_suffix("_c").unwrap_or(stem));
        NEED_NOTHING.iter().any(|(_, stems)| stems.split_whitespace().any(|listed| listed == stem))
    };
    let missed: Vec<_> =
        calls.into_iter().filter(|call| !ours.contains(*call) && !needs_nothing(call)).collect();
    ensure!(missed.is_empty(), "neither exported nor listed as needing nothing: {missed:?}");
    Ok(Verdict::Passed)
}

pub fn rows() -> Vec<Row> {
    vec![custom("every_call_with_a_buffer_is_wrapped", every_call_with_a_buffer_is_wrapped).everywhere()]
}
