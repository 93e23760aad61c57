//! Other ranks' device buffers, mapped through CUDA IPC.

use super::buffer::{Buffer, MARGIN};
use super::mpi::Mpi;
use anyhow::{Context, Result};
use cuda::DevicePointer;
use cuda::owned::{DeviceMemory, Gpu};
use std::collections::{BTreeSet, HashMap};
use std::marker::PhantomData;

/// One buffer of each rank.
pub struct Shared<'a> {
    own: &'a Buffer<'a>,
    lengths: Vec<usize>,
    rank: usize,
    mappings: HashMap<usize, DeviceMemory<'a>>,
}

/// Where our kernels find a rank's buffer.
#[derive(Clone, Copy)]
pub struct Remote<'a> {
    pub(crate) start: DevicePointer,
    pub(crate) len: usize,
    mapping: PhantomData<&'a Shared<'a>>,
}

impl<'a> Shared<'a> {
    /// Every rank offers `own` and maps the buffers of `peers`. All get `None` if one of them is refused.
    pub fn map(mpi: &Mpi, gpu: &'a Gpu, own: &'a Buffer, peers: &[usize]) -> Result<Option<Self>> {
        let handle = own.export();
        let handles = mpi.gather_all(*handle.as_ref().unwrap_or(&[0; 8]))?;
        let lengths = mpi.gather_all(own.len())?;
        let mut shared = Self { own, lengths, rank: mpi.rank, mappings: HashMap::new() };
        let peers: BTreeSet<_> = peers.iter().copied().filter(|&peer| peer != mpi.rank).collect();
        let outcome = handle.and_then(|_| {
            peers.into_iter().try_for_each(|peer| {
                let mapping = gpu.import(handles[peer]).with_context(|| format!("rank {peer}'s buffer"))?;
                shared.mappings.insert(peer, mapping);
                Ok(())
            })
        });
        if let Err(error) = &outcome {
            eprintln!("no CUDA IPC on rank {}: {error:#}", mpi.rank);
        }
        Ok((mpi.max_count(outcome.is_err().into())? == 0).then_some(shared))
    }

    pub fn of(&self, rank: usize) -> Remote<'_> {
        let start = if rank == self.rank {
            self.own.at(0).device_pointer()
        } else {
            self.mappings[&rank].address() + MARGIN as u64
        };
        Remote { start, len: self.lengths[rank], mapping: PhantomData }
    }
}
