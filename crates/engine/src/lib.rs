//! Decides what is ours in a call, and sees it through.
//!
//! No module imports one above it: `collective`, `file` and `reorder`; `p2p`; `route`; `datatype` and `topology`.
#![forbid(unsafe_code)]

pub mod collective;
pub mod datatype;
pub mod file;
pub mod p2p;
pub mod reorder;
pub mod route;
pub mod topology;
