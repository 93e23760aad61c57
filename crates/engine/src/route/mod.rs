//! How one buffer's bytes travel between the application's memory and the library.

mod buffer;
mod carry;
mod costs;
pub mod declined;
pub mod direct;
pub mod left;
mod mirror;
pub mod model;
pub mod pack;
mod parcel;
pub mod policy;
mod staging;

pub use buffer::{Buffer, Survey};
pub use carry::{Direction, Leg, Legs, carry};
pub use mirror::Mirror;
pub use parcel::{Parcel, Trip};
pub use staging::{Staging, host_memory};

use formats::report::Via;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// A kernel reads or writes pinned host memory.
    OneShot,
    /// A kernel works on the device, and a copy engine crosses to or from the host.
    Staged,
    /// The library gets device memory.
    Device,
}

impl From<Route> for Via {
    fn from(route: Route) -> Self {
        match route {
            Route::OneShot => Self::OneShot,
            Route::Staged => Self::Staged,
            Route::Device => Self::Device,
        }
    }
}
