//! What the programs share. Each includes this folder with `#[path]`.

#![allow(dead_code, reason = "no program uses all of it")]

#[path = "../../crates/mpi/src/abi.rs"]
pub mod abi;
#[path = "../../crates/cuda/src/driver.rs"]
pub mod driver;
#[path = "../../crates/cuda/src/inventory.rs"]
pub mod inventory;
#[path = "../../crates/formats/src/profile/mod.rs"]
pub mod profile;

pub mod buffer;
pub mod catalogue;
pub mod datatype;
pub mod floor;
pub mod gpu;
pub mod ipc;
pub mod launcher;
pub mod mpi;
pub mod pingpong;
pub mod preload;
pub mod probe;
pub mod report;
pub mod seat;
pub mod session;
pub mod shape;
pub mod timer;
