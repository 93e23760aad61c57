//! How one buffer's bytes travel between the application's memory and the library.

mod buffer;
mod choice;
mod copy;
pub mod declined;
pub mod direct;
pub mod left;
mod mirror;
pub mod model;
pub mod pack;
pub mod policy;
mod staging;
mod timing;

pub use buffer::{Buffer, Survey};
pub use choice::Constraints;
pub use copy::{BufferCopy, Copies, Direction, Fence, copy_now, submit, submit_again};
pub use mirror::Mirror;
pub use model::Route;
pub use staging::{Packed, Staging, host_memory};
