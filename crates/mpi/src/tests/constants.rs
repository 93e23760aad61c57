//! Checks every ABI constant against the real `mpi.h` of each MPI in `TEST_MPICCS`.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fmt::Write;
use std::sync::Mutex;

use super::compilers;
use crate::abi::{Abi, Family, Request};
use headers::run_c;

/// Prints `name value` for each constant, and for each of Open MPI's objects that `Abi` looks up.
fn listing() -> String {
    let symbols = Mutex::new(Vec::new());
    let note = |symbol: &CStr| {
        symbols.lock().unwrap().push(symbol.to_str().unwrap().to_owned());
        Some(0)
    };
    let mut body = String::new();
    for (name, _) in Abi::new(Family::OpenMpi, note).unwrap().constants() {
        let value = format!("MPI_{}", name.to_uppercase());
        writeln!(body, "SHOW(\"{name}\", {value});").unwrap();
    }
    body += "#ifdef OPEN_MPI\n";
    for symbol in symbols.into_inner().unwrap() {
        writeln!(body, "SHOW(\"{symbol}\", &{symbol});").unwrap();
    }
    format!(
        r#"#include <mpi.h>
        #include <stddef.h>
        #include <stdio.h>
        #define SHOW(name, value) printf("%s %lu\n", name, (unsigned long)(value))
        int main(void) {{
            {body}
            SHOW("family", 0);
        #elif defined MPI_ABI_VERSION
            SHOW("family", 2);
        #else
            SHOW("family", 1);
        #endif
            SHOW("unweighted", MPI_UNWEIGHTED);
            SHOW("handle", sizeof(MPI_Request));
            SHOW("size", sizeof(MPI_Status) / sizeof(int));
            SHOW("source", offsetof(MPI_Status, MPI_SOURCE) / sizeof(int));
            SHOW("tag", offsetof(MPI_Status, MPI_TAG) / sizeof(int));
            SHOW("error", offsetof(MPI_Status, MPI_ERROR) / sizeof(int));
            SHOW("wide", sizeof(MPI_Aint) == 8 && sizeof(MPI_Count) == 8 && sizeof(MPI_Offset) == 8 && sizeof(MPI_File) == 8);
        }}"#
    )
}

#[test]
fn constants_are_those_of_mpi_h() {
    for mpicc in compilers() {
        // conda-forge's wrappers leave the program to find the library.
        let folder = mpicc
            .rsplit_once("/bin/")
            .map_or(String::new(), |(prefix, _)| format!("-Wl,-rpath,{prefix}/lib"));
        let output = run_c(&format!("{mpicc} {folder}"), &listing());
        let pairs = output.lines().filter_map(|line| line.split_once(' '));
        let theirs: HashMap<&str, usize> =
            pairs.map(|(name, value)| (name, value.parse().unwrap())).collect();
        let family = [Family::OpenMpi, Family::Mpich, Family::Standard][theirs["family"]];
        let abi = Abi::new(family, |symbol| theirs.get(symbol.to_str().unwrap()).copied()).unwrap();
        let status = abi.status;
        let layout =
            [("size", status.size), ("source", status.source), ("tag", status.tag), ("error", status.error)];
        let widths = [("handle", if abi.is_narrow::<Request>() { 4 } else { 8 }), ("wide", 1)];
        let unweighted = family.fixed_unweighted().map(|address| ("unweighted", address));
        for (name, ours) in abi.constants().into_iter().chain(layout).chain(widths).chain(unweighted) {
            // C extends the sign of an `int` handle, where we extend zeros.
            let same =
                ours == theirs[name] || (family == Family::Mpich && ours == theirs[name] as u32 as usize);
            assert!(same, "{mpicc}: {name} is {:#x}, not {ours:#x}", theirs[name]);
        }
    }
}
