//! Floors: what it takes to pack or unpack a shape with code written for its kind.

mod device;
pub mod fused;
pub mod host;
mod job;

pub use device::{direct_variants, empty_launch};
pub use job::{Direction, Job};

use super::shape::Shape;
use super::timer::{Contender, Timer};
use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use cuda::owned::Gpu;

/// How a floor's bytes get from one rank's device memory to another's.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Transport {
    /// The receiver's kernel reads the sender's buffer through CUDA IPC; oneshot where that is refused
    Direct,
    /// A kernel into pinned memory, a message of bytes, and a kernel out
    Oneshot,
}

#[derive(Args, Clone, Copy)]
pub struct FloorChoice {
    /// The floor in device memory
    #[arg(long, default_value = "direct")]
    pub floor: Transport,
}

/// Each way that we have of doing `job`: kernels on a GPU, and otherwise a loop.
pub fn variants<'a>(gpu: Option<&'a Gpu>, shape: &Shape, job: Job<'a>) -> Result<Vec<Contender<'a>>> {
    shape.check(job.scattered.len());
    assert!(shape.bytes() <= job.packed.len());
    match gpu {
        Some(gpu) => device::variants(gpu, shape, job),
        None => Ok(vec![host::plain_loop(shape, job)]),
    }
}

pub fn fastest(mut variants: Vec<Contender>) -> Result<Contender> {
    if variants.len() == 1 {
        return Ok(variants.remove(0));
    }
    let timings = Timer::quick().race("floor", &mut variants)?;
    let best = variants.into_iter().zip(timings).min_by(|(_, a), (_, b)| a.seconds.total_cmp(&b.seconds));
    Ok(best.context("the shape has no floor")?.0)
}
