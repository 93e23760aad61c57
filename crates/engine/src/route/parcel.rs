//! One message's buffer, with the route chosen for it and the staging that takes.

use std::sync::Arc;

use super::buffer::Buffer;
use super::model::{self, Shape};
use super::{Leg, Route, Staging, direct, policy};
use formats::config::Preference;
use formats::report::Via;
use layout::Bytes;
use mpi::{Data, Result};

/// What the choice of route depends on, besides the buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trip {
    /// The library may be given device memory in this call.
    pub device_allowed: bool,
    /// The library may use the application's own buffer.
    pub in_place_allowed: bool,
    pub on_node: bool,
}

pub struct Parcel {
    pub buffer: Arc<Buffer>,
    wire: Wire,
}

enum Wire {
    Staged(Staging),
    /// The library uses device memory in place.
    InPlace,
    /// The library uses host memory in place.
    AsItIs(Data),
}

impl Buffer {
    #[inline]
    pub fn shape(&self, bytes: Bytes) -> Shape {
        Shape::on_device(&self.layout, self.address, bytes)
    }

    /// Whether a CUDA-aware library is safe with it as it is. They all need a current context.
    pub fn suits_library(&self) -> bool {
        self.layout.is_contiguous()
            && self
                .plain_allocation()
                .is_some_and(|allocation| allocation.gpu.is_current() && !direct::is_shadowed(allocation))
    }

    /// The route for `bytes` bytes that are laid out as this buffer is.
    pub fn route(&self, trip: Trip, bytes: Bytes) -> Route {
        let Some(policy) = policy::get().filter(|_| self.gpu().is_some()) else { return Route::Staged };
        let shape = self.shape(bytes);
        let in_place = trip.in_place_allowed && shape.is_contiguous() && self.plain_allocation().is_some();
        let is_reachable = || self.is_all_on(self.gpu()) && self.gpu().is_some_and(|gpu| gpu.is_current());
        let wants_device = match model::preference(if shape.is_contiguous() {
            policy.contiguous
        } else {
            policy.datatype
        }) {
            Preference::OneShot => return Route::OneShot,
            Preference::Staged => return Route::Staged,
            Preference::Device => trip.device_allowed,
            Preference::Auto => trip.device_allowed && shape.suits_device(in_place, trip.on_node),
        };
        if wants_device && is_reachable() { Route::Device } else { shape.to_host() }
    }

    /// Host staging for all of it.
    pub fn host_staging(&self) -> Result<Staging> {
        self.host_staging_for(self.size())
    }

    pub fn host_staging_for(&self, bytes: Bytes) -> Result<Staging> {
        Staging::new(self.gpu(), self.route(Trip::default(), bytes), bytes)
    }
}

impl Parcel {
    pub fn new(buffer: Arc<Buffer>, trip: Trip) -> Result<Self> {
        let route = buffer.route(trip, buffer.size());
        let in_place = route == Route::Device && trip.in_place_allowed && buffer.suits_library();
        let wire = if in_place {
            Wire::InPlace
        } else {
            Wire::Staged(Staging::new(buffer.gpu(), route, buffer.size())?)
        };
        Ok(Self { buffer, wire })
    }

    pub fn as_it_is(buffer: Arc<Buffer>, data: Data) -> Self {
        Self { buffer, wire: Wire::AsItIs(data) }
    }

    /// Counts it under its route, with so many bytes, which after truncation are more than fit.
    #[inline]
    pub fn count(&self, bytes: impl FnOnce() -> Bytes) {
        let bytes = || bytes().min(self.buffer.size());
        match &self.wire {
            Wire::Staged(staging) => staging.count(self.buffer.gpu().is_some(), bytes),
            Wire::InPlace => Via::Device.count(bytes),
            Wire::AsItIs(_) => {}
        }
    }

    pub fn is_in_place(&self) -> bool {
        !matches!(self.wire, Wire::Staged(_))
    }

    /// What the library is given.
    pub fn wire(&self) -> Data {
        match &self.wire {
            Wire::Staged(staging) => Data::bytes(staging.address(), self.buffer.size()),
            Wire::InPlace => Data::bytes(
                self.buffer.address.wrapping_add_signed(self.buffer.layout.offset()),
                self.buffer.size(),
            ),
            Wire::AsItIs(data) => *data,
        }
    }

    /// What has to be carried before a send is posted.
    pub fn before_send(&self) -> Option<Leg<'_>> {
        let Wire::Staged(staging) = &self.wire else { return self.before_receive() };
        Some(Leg::whole(&self.buffer, staging.spot()))
    }

    pub fn before_receive(&self) -> Option<Leg<'_>> {
        matches!(self.wire, Wire::InPlace).then(|| Leg::in_place(&self.buffer))
    }

    /// What has to be carried once so many bytes have arrived, which after truncation is more than fit.
    pub fn after_receive(&self, arrived: impl FnOnce() -> Bytes) -> Option<Leg<'_>> {
        let Wire::Staged(staging) = &self.wire else { return None };
        let bytes = Some(arrived().min(self.buffer.size())).filter(|bytes| *bytes > 0)?;
        Some(Leg::whole(&self.buffer, staging.spot()).part(0, bytes))
    }
}
