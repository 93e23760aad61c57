//! Packs, unpacks or copies a whole halo in one go: one launch on a GPU, and plain loops on the host.

use super::host;
use super::job::Direction;
use crate::buffer::{Buffer, Memory, Place};
use crate::ipc::Remote;
use crate::paced::Paced;
use crate::shape::Strided;
use crate::timer::Operation;
use anyhow::Result;
use bytemuck::NoUninit;
use cuda::DevicePointer;
use cuda::owned::{Gpu, Kernel, Ptx, THREADS};
use std::time::Duration;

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
        assert!(pattern.reach().end as usize <= len && pattern.repeats.len() == 2);
        let [row, plane] =
            [0, 1].map(|level| usize::try_from(pattern.repeats[level].stride).expect("it goes up"));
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
        return kernel(gpu, chunks_of(&regions, direction));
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
        let sides = |of: &Strided| (of.row, of.repeats[0].count, of.bytes());
        assert_eq!(sides(interior), sides(ghosts));
        chunks(Cells::in_field(remote.start, remote.len, interior), Cells::in_buffer(field, ghosts), ghosts)
    };
    kernel(gpu, pairs.iter().flat_map(of_pair).collect())
}

/// A pack on the default stream, which stands for the application's own work.
pub struct Background<'a> {
    gpu: &'a Gpu,
    launch: Launch<'a>,
    paced: Option<(Paced, Duration)>,
}

impl<'a> Background<'a> {
    /// On the paced driver, where other kernels take no time, this one takes `paced_time`.
    pub fn packing(gpu: &'a Gpu, regions: &[Region<'a>], paced_time: Duration) -> Result<Self> {
        let launch = Launch::new(gpu, &chunks_of(regions, Direction::Pack))?;
        Ok(Self { gpu, launch, paced: Paced::find().zip(Some(paced_time)) })
    }

    /// Gives `work` a way to launch the kernel, and then waits for it.
    pub fn beside(&self, work: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<()>) -> Result<()> {
        let Launch { kernel, blocks, table } = &self.launch;
        let outcome = work(&|| {
            self.paced.inspect(|&(paced, time)| paced.next_kernel_takes(time));
            // SAFETY: as in `kernel`, and it is waited for below.
            Ok(unsafe { kernel.launch_on_default_stream(*blocks, &table.at(0).device_pointer()) }?)
        });
        self.gpu.wait_for_default_stream()?;
        outcome
    }
}

struct Launch<'a> {
    kernel: Kernel<'a>,
    blocks: usize,
    table: Buffer<'a>,
}

impl<'a> Launch<'a> {
    fn new(gpu: &'a Gpu, chunks: &[Chunk]) -> Result<Self> {
        let table = Buffer::holding(Memory::Device(gpu), bytemuck::cast_slice(chunks))?;
        Ok(Self { kernel: gpu.kernel(&KERNEL, "halo_fused")?, blocks: chunks.len(), table })
    }
}

fn kernel(gpu: &Gpu, chunks: Vec<Chunk>) -> Result<Operation<'_>> {
    let Launch { kernel, blocks, table } = Launch::new(gpu, &chunks)?;
    // SAFETY: the kernel takes the table's address, and each region was checked against its buffers.
    Ok(Box::new(move || Ok(unsafe { kernel.run(blocks, &table.at(0).device_pointer()) }?)))
}

fn chunks_of(regions: &[Region], direction: Direction) -> Vec<Chunk> {
    let of_region = |Region { field, pattern, packed }: &Region| {
        let (field, packed) = (Cells::in_buffer(field, pattern), Cells::packed(*packed, pattern));
        match direction {
            Direction::Pack => chunks(field, packed, pattern),
            Direction::Unpack => chunks(packed, field, pattern),
        }
    };
    regions.iter().flat_map(of_region).collect()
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
