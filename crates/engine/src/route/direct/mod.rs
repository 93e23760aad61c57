//! The direct route's resources: entries, and the allocations that ranks map of each other.
//!
//! `node` has the protocol, and `p2p` takes messages through it.

pub mod exports;
mod imports;
mod mapping;
mod outbox;
pub mod source;

pub use exports::is_shadowed;
pub use imports::Imports;
pub use outbox::{Outbox, Reservation};
