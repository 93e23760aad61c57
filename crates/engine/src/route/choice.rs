//! Chooses a buffer's ordinary route.

use formats::config::Preference;
use layout::Bytes;
use mpi::Result;

use super::buffer::Buffer;
use super::model::{self, Route, Shape};
use super::staging::Staging;
use super::{direct, policy};

/// What the choice of route depends on, besides the buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Constraints {
    /// The library may be given device memory in this call.
    pub device_allowed: bool,
    /// The library may use the application's own buffer.
    pub in_place_allowed: bool,
    pub on_node: bool,
}

impl Buffer {
    #[inline]
    pub fn shape(&self, bytes: Bytes) -> Shape {
        Shape::on_device(&self.layout, self.address.addr(), bytes)
    }

    /// Whether a CUDA-aware library is safe with it as it is. They all need a current context.
    pub fn suits_library(&self) -> bool {
        self.layout.is_contiguous()
            && self
                .plain_allocation()
                .is_some_and(|allocation| allocation.gpu.is_current() && !direct::is_shadowed(allocation))
    }

    /// The route for `bytes` bytes that are laid out as this buffer is.
    pub fn route(&self, constraints: Constraints, bytes: Bytes) -> Route {
        let Some(policy) = policy::get().filter(|_| self.gpu().is_some()) else { return Route::Staged };
        let shape = self.shape(bytes);
        let in_place =
            constraints.in_place_allowed && shape.is_contiguous() && self.plain_allocation().is_some();
        let is_reachable = || self.is_all_on(self.gpu()) && self.gpu().is_some_and(|gpu| gpu.is_current());
        let wants_device = match model::preference(if shape.is_contiguous() {
            policy.contiguous
        } else {
            policy.datatype
        }) {
            Preference::OneShot => return Route::OneShot,
            Preference::Staged => return Route::Staged,
            Preference::Device => constraints.device_allowed,
            Preference::Auto => {
                constraints.device_allowed && shape.suits_device(in_place, constraints.on_node)
            }
        };
        if wants_device && is_reachable() { Route::Device } else { shape.to_host() }
    }

    /// Host staging for all of it.
    pub fn host_staging(&self) -> Result<Staging> {
        self.host_staging_for(self.size())
    }

    pub fn host_staging_for(&self, bytes: Bytes) -> Result<Staging> {
        Staging::new(self.gpu(), self.route(Constraints::default(), bytes), bytes)
    }
}
