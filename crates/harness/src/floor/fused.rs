//! Packs, unpacks or copies a whole halo in one go: one launch on a GPU, and plain loops on the host.

use super::host;
use super::job::Direction;
use crate::buffer::{Buffer, Memory, Place};
use crate::ipc::Remote;
use crate::shape::Strided;
use crate::timer::Operation;
use anyhow::Result;
use bytemuck::NoUninit;
use cuda::driver::DevicePointer;
use cuda::owned::{Gpu, Ptx, THREADS};

const KERNEL: Ptx = Ptx { name: "halo", text: include_str!("fused.ptx") };
/// The bytes of a cell.
pub const CELL: usize = 8;
const CHUNK_CELLS: usize = 4 * THREADS;

/// A box in one of the fields, which all have the same size, and where its packed bytes are.
pub struct Region<'a> {
    pub field: &'a Buffer<'a>,
    pub pattern: Strided,
    pub packed: Place<'a>,
}

/// A box in a neighbour's field, and the box of ours that it is copied to.
pub struct Pair<'a> {
    pub from: (Remote<'a>, Strided),
    pub to: (&'a Buffer<'a>, Strided),
}

/// `Box` in the kernel.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
struct Cells {
    start: DevicePointer,
    row_cells: u32,
    plane_rows: u32,
}

impl Cells {
    fn in_field(field: DevicePointer, len: usize, pattern: &Strided) -> Self {
        assert!(pattern.reach().end as usize <= len);
        let [row, plane] = [0, 1].map(|level| pattern.repeats[level].stride as usize);
        Self {
            start: field + pattern.offset as u64,
            row_cells: (row / CELL) as u32,
            plane_rows: (plane / row) as u32,
        }
    }

    fn in_buffer(field: &Buffer, pattern: &Strided) -> Self {
        Self::in_field(field.at(0).device_pointer(), field.len(), pattern)
    }

    fn packed(place: Place, pattern: &Strided) -> Self {
        place.check(0..pattern.bytes() as isize);
        let (row_cells, plane_rows) = ((pattern.row / CELL) as u32, pattern.repeats[0].count as u32);
        Self { start: place.device_pointer(), row_cells, plane_rows }
    }
}

/// `Chunk` in the kernel.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
struct Chunk {
    from: Cells,
    to: Cells,
    first: u32,
    end: u32,
    width: u32,
    height: u32,
}

pub fn copy<'a>(
    gpu: Option<&'a Gpu>,
    regions: Vec<Region<'a>>,
    direction: Direction,
) -> Result<Operation<'a>> {
    if let Some(gpu) = gpu {
        let of_region = |Region { field, pattern, packed }: &Region| {
            let (field, packed) = (Cells::in_buffer(field, pattern), Cells::packed(*packed, pattern));
            match direction {
                Direction::Pack => chunks(field, packed, pattern),
                Direction::Unpack => chunks(packed, field, pattern),
            }
        };
        return kernel(gpu, regions.iter().flat_map(of_region).collect());
    }
    let to_loop =
        |region: Region<'a>| host::strided(region.pattern, region.field.at(0), region.packed, direction);
    let loops: Vec<_> = regions.into_iter().map(to_loop).collect();
    Ok(Box::new(move || {
        loops.iter().for_each(|copy| copy());
        Ok(())
    }))
}

pub fn copy_directly<'a>(gpu: &'a Gpu, pairs: &[Pair<'a>]) -> Result<Operation<'a>> {
    let of_pair = |Pair { from: (remote, interior), to: (field, ghosts) }: &Pair| {
        chunks(Cells::in_field(remote.start, remote.len, interior), Cells::in_buffer(field, ghosts), ghosts)
    };
    kernel(gpu, pairs.iter().flat_map(of_pair).collect())
}

fn kernel(gpu: &Gpu, chunks: Vec<Chunk>) -> Result<Operation<'_>> {
    let table = Buffer::holding(Memory::Device(gpu), bytemuck::cast_slice(&chunks))?;
    let (kernel, blocks) = (gpu.kernel(&KERNEL, "halo_fused")?, chunks.len());
    // SAFETY: the kernel takes the table's address, and each region was checked against its buffers.
    Ok(Box::new(move || Ok(unsafe { kernel.run(blocks, &table.at(0).device_pointer()) }?)))
}

fn chunks(from: Cells, to: Cells, pattern: &Strided) -> Vec<Chunk> {
    let cells = pattern.bytes() / CELL;
    let chunk = |first: usize| Chunk {
        from,
        to,
        first: first as u32,
        end: cells.min(first + CHUNK_CELLS) as u32,
        width: (pattern.row / CELL) as u32,
        height: pattern.repeats[0].count as u32,
    };
    (0..cells).step_by(CHUNK_CELLS).map(chunk).collect()
}
