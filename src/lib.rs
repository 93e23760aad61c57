//! tempi-rs: a GPU datatype layer that is preloaded or linked ahead of any MPI.
//!
//! This crate has only the C symbols. `docs/architecture.md` follows one send from here through those below.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64", target_endian = "little")))]
compile_error!("tempi-rs passes MPI's arguments as machine words, which takes 64-bit little-endian Linux");

mod exports;
