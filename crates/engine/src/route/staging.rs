//! Memory that holds packed bytes while the library works on them.

use std::sync::Arc;

use super::buffer::Buffer;
use super::direct;
use super::model::Route;
use address::Region;
use cpu::HostMemory;
use cuda::{Gpu, GpuId, Lease};
use formats::report::{self, Counter, Via};
use layout::{Bytes, Layout, View};
use mpi::{Class, Error, Result};

/// Where packed bytes are.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    /// As MPI and the copy engines address them.
    pub address: Region<'a>,
    /// The GPU whose kernels should use them in place, and the address that those see.
    pub mapped: Option<(GpuId, Region<'a>)>,
    /// For a buffer that is read or written where it lies: its layout at the mapped address, and the position to start from.
    pub scattered: Option<(&'a Layout, Bytes)>,
    /// What the time of a copy to or from them is counted under.
    pub via: Via,
}

impl<'a> Packed<'a> {
    pub fn on_host(address: Region<'a>) -> Self {
        Self { address, mapped: None, scattered: None, via: Via::Staged }
    }

    pub fn via(self, via: Via) -> Self {
        Self { via, ..self }
    }

    /// The bytes of a buffer that is all on one GPU.
    pub fn inside(buffer: &'a Buffer) -> Option<Self> {
        let contiguous = buffer.view().as_contiguous();
        let address = contiguous.unwrap_or(buffer.address.into());
        Some(Self {
            address,
            mapped: Some((buffer.gpu()?.id(), address)),
            scattered: contiguous.is_none().then_some((&buffer.layout, 0)),
            via: Via::Device,
        })
    }

    /// For bytes that really are packed: the same, borrowing nothing.
    pub fn detached(self) -> Packed<'static> {
        let mapped = self.mapped.map(|(gpu, at)| (gpu, at.detached()));
        Packed { address: self.address.detached(), mapped, scattered: None, via: self.via }
    }

    pub fn plus(self, bytes: Bytes) -> Self {
        match self.scattered {
            Some((layout, skip)) => Self { scattered: Some((layout, skip + bytes)), ..self },
            None => Self {
                address: self.address.offset(bytes as i64),
                mapped: self.mapped.map(|(gpu, at)| (gpu, at.offset(bytes as i64))),
                ..self
            },
        }
    }

    /// The bytes as a kernel sees them at `address`.
    pub fn view(&self, address: Region<'a>) -> View<'a> {
        self.scattered.map_or(View::contiguous(address), |(layout, skip)| View { layout, address, skip })
    }
}

enum Memory {
    Slab(Lease),
    Pageable(HostMemory),
}

pub struct Staging {
    memory: Memory,
    /// The route that this memory allows, which past the cap is not the one asked for.
    pub route: Route,
}

impl Staging {
    pub fn new(gpu: Option<&Arc<Gpu>>, route: Route, bytes: Bytes) -> Result<Self> {
        report::note_handled();
        if let Some(gpu) = gpu {
            let on_device = (route == Route::Device).then(|| Self::on_device(gpu, bytes)).flatten();
            if let Some(staging) = on_device.filter(|staging| !staging.is_shadowed()) {
                return Ok(staging);
            }
            if let Some(lease) = gpu.lease_pinned(bytes) {
                let route = if route == Route::Staged { route } else { Route::OneShot };
                return Ok(Self { memory: Memory::Slab(lease), route });
            }
            Counter::PageableAllocations.add();
        }
        let memory = host_memory(bytes)?;
        memory.will_fill();
        Ok(Self { memory: Memory::Pageable(memory), route: Route::Staged })
    }

    /// `None` past the cap.
    pub fn on_device(gpu: &Arc<Gpu>, bytes: Bytes) -> Option<Self> {
        Some(Self { memory: Memory::Slab(gpu.lease_device(bytes)?), route: Route::Device })
    }

    /// A slab too may take the address of an allocation that the application has freed.
    fn is_shadowed(&self) -> bool {
        node::get().is_some()
            && matches!(cuda::find_allocation(self.address()), Ok(Some(slab)) if direct::is_shadowed(&slab))
    }

    /// Counts a buffer under its route.
    pub fn count(&self, on_gpu: bool, bytes: impl FnOnce() -> Bytes) {
        if on_gpu { self.route.into() } else { Via::Host }.count(bytes);
    }

    pub fn packed(&self) -> Packed<'_> {
        match &self.memory {
            Memory::Slab(lease) => Packed {
                address: lease.region(),
                mapped: (self.route != Route::Staged).then_some((lease.gpu(), lease.mapped())),
                scattered: None,
                via: self.route.into(),
            },
            Memory::Pageable(memory) => Packed::on_host(memory.region()),
        }
    }

    #[inline]
    pub fn region(&self) -> Region<'_> {
        match &self.memory {
            Memory::Slab(lease) => lease.region(),
            Memory::Pageable(memory) => memory.region(),
        }
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.region().addr()
    }

    pub fn is_pageable(&self) -> bool {
        matches!(self.memory, Memory::Pageable(_))
    }

    /// Its first `bytes` bytes. `None` on the device.
    pub fn host_bytes(&mut self, bytes: Bytes) -> Option<&mut [u8]> {
        match &mut self.memory {
            Memory::Slab(lease) => lease.host_bytes()?.get_mut(..bytes as usize),
            Memory::Pageable(memory) => memory.bytes().get_mut(..bytes as usize),
        }
    }
}

pub fn host_memory(bytes: Bytes) -> Result<HostMemory> {
    HostMemory::new(bytes).map_err(|cause| {
        Error::new(Class::NoMemory, format!("can't allocate {bytes} bytes of host staging: {cause}"))
    })
}
