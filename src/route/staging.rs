//! Memory that holds packed bytes while the library works on them.

use std::sync::Arc;

use super::Route;
use crate::cpu::HostMemory;
use crate::gpu::{Gpu, Lease};
use crate::layout::Bytes;
use crate::mpi::{Class, Error, Result};
use crate::report::Counter;

/// Where packed bytes are.
#[derive(Clone, Copy)]
pub struct Spot<'a> {
    /// As MPI and the copy engines address them.
    pub address: u64,
    /// The GPU whose kernels should use them in place, and the address that those see.
    pub mapped: Option<(&'a Gpu, u64)>,
}

impl Spot<'_> {
    pub fn on_host(address: u64) -> Self {
        Self { address, mapped: None }
    }

    pub fn plus(self, bytes: Bytes) -> Self {
        Self { address: self.address + bytes, mapped: self.mapped.map(|(gpu, at)| (gpu, at + bytes)) }
    }
}

enum Memory {
    Slab(Arc<Gpu>, Lease),
    Pageable(HostMemory),
}

pub struct Staging {
    memory: Memory,
    /// The route that this memory allows, which past the cap is not the one asked for.
    pub route: Route,
}

impl Staging {
    pub fn new(gpu: Option<&Arc<Gpu>>, route: Route, bytes: Bytes) -> Result<Self> {
        if let Some(gpu) = gpu {
            let slab = |lease, route| Self { memory: Memory::Slab(gpu.clone(), lease), route };
            if let Some(lease) = (route == Route::Device).then(|| gpu.lease_device(bytes)).flatten() {
                return Ok(slab(lease, route));
            }
            if let Some(lease) = gpu.lease_pinned(bytes) {
                return Ok(slab(lease, if route == Route::Staged { route } else { Route::OneShot }));
            }
        }
        Ok(Self { memory: Memory::Pageable(host_memory(bytes)?), route: Route::Staged })
    }

    pub fn spot(&self) -> Spot<'_> {
        match &self.memory {
            Memory::Slab(gpu, lease) => Spot {
                address: lease.address,
                mapped: (self.route != Route::Staged).then_some((gpu, lease.mapped)),
            },
            Memory::Pageable(memory) => Spot::on_host(memory.address()),
        }
    }

    pub fn address(&self) -> u64 {
        self.spot().address
    }
}

pub fn host_memory(bytes: Bytes) -> Result<HostMemory> {
    Counter::PageableAllocations.add();
    HostMemory::new(bytes).map_err(|cause| {
        Error::new(Class::NoMemory, format!("can't allocate {bytes} bytes of host staging: {cause}"))
    })
}
