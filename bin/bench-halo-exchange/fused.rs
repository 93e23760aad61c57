//! Packs or unpacks a whole halo in one go: one launch on a GPU, and plain loops on the host.

use crate::common::buffer::{Buffer, Memory, Place};
use crate::common::driver::DevicePointer;
use crate::common::floor::{Direction, host};
use crate::common::gpu::{Gpu, Ptx, THREADS};
use crate::common::shape::Strided;
use crate::common::timer::Operation;
use crate::grid::CELL;
use anyhow::Result;
use bytemuck::NoUninit;

const KERNEL: Ptx = Ptx { name: "halo", text: include_str!("fused.ptx") };
const CHUNK_CELLS: usize = 4 * THREADS;

/// A box in one of the fields, which all have the same size, and where its packed bytes are.
pub struct Region<'a> {
    pub field: &'a Buffer<'a>,
    pub pattern: Strided,
    pub packed: Place<'a>,
}

/// `Chunk` in the kernel.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
struct Chunk {
    field: DevicePointer,
    packed: DevicePointer,
    first: u32,
    end: u32,
    width: u32,
    height: u32,
}

/// `Halo` in the kernel.
#[repr(C)]
struct Arguments {
    chunks: DevicePointer,
    row_cells: u32,
    plane_rows: u32,
    unpack: u32,
    padding: u32,
}

pub fn copy<'a>(
    gpu: Option<&'a Gpu>,
    regions: Vec<Region<'a>>,
    direction: Direction,
) -> Result<Operation<'a>> {
    if let Some(gpu) = gpu {
        return kernel(gpu, &regions, direction);
    }
    let to_loop =
        |region: Region<'a>| host::strided(region.pattern, region.field.at(0), region.packed, direction);
    let loops: Vec<_> = regions.into_iter().map(to_loop).collect();
    Ok(Box::new(move || {
        loops.iter().for_each(|copy| copy());
        Ok(())
    }))
}

fn kernel<'a>(gpu: &'a Gpu, regions: &[Region<'a>], direction: Direction) -> Result<Operation<'a>> {
    let chunks: Vec<_> = regions.iter().flat_map(chunks).collect();
    let table = Buffer::holding(Memory::Device(gpu), bytemuck::cast_slice(&chunks))?;
    let [row, plane] = [0, 1].map(|level| regions[0].pattern.repeats[level].stride as usize);
    let (kernel, blocks) = (gpu.kernel(&KERNEL, "halo_fused")?, chunks.len());
    let (row_cells, plane_rows) = ((row / CELL) as u32, (plane / row) as u32);
    Ok(Box::new(move || {
        let (chunks, unpack) = (table.at(0).device_pointer(), (direction == Direction::Unpack).into());
        // SAFETY: the kernel takes these arguments, and each region was checked against its buffers.
        unsafe { gpu.run(kernel, blocks, &Arguments { chunks, row_cells, plane_rows, unpack, padding: 0 }) }
    }))
}

fn chunks(Region { field, pattern, packed }: &Region) -> Vec<Chunk> {
    field.at(0).check(pattern.reach());
    packed.check(0..pattern.bytes() as isize);
    let cells = pattern.bytes() / CELL;
    let chunk = |first: usize| Chunk {
        field: field.at(pattern.offset).device_pointer(),
        packed: packed.device_pointer(),
        first: first as u32,
        end: cells.min(first + CHUNK_CELLS) as u32,
        width: (pattern.row / CELL) as u32,
        height: pattern.repeats[0].count as u32,
    };
    (0..cells).step_by(CHUNK_CELLS).map(chunk).collect()
}
