//! Chooses the kernels of `kernels.cu` that suit a shape, and works out their arguments.

use super::job::{Direction, Job};
use crate::buffer::{Buffer, Memory};
use crate::ipc::Remote;
use crate::shape::{PARTICLE_EXTENT, PARTICLE_FIELDS, Pattern, Repeat, Shape, Strided};
use crate::timer::Contender;
use anyhow::{Result, bail};
use cuda::DevicePointer;
use cuda::owned::{Gpu, Ptx, THREADS};
use std::ops::Range;

const KERNELS: Ptx = Ptx { name: "floors", text: include_str!("kernels.ptx") };
const WIDEST: usize = 16;
const TILE: usize = 32;
const MAX_LOOPS: usize = 5;
/// The words that a thread has in flight in the unrolled kernels.
const UNROLL: usize = 4;
/// About what a large GPU runs at once. A grid of this size loops instead of queueing.
const RESIDENT_BLOCKS: usize = 1056;

/// `Loop` in the kernels.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Loop {
    count: u32,
    stride: i32,
    multiplier: u32,
    shift: u32,
}

impl Loop {
    /// Kernels divide by `count` with a multiplication, as they would if it were a constant. This one is
    /// exact for dividends below 2^31.
    fn new(count: usize, stride: isize) -> Self {
        let shift = 31 + count.next_power_of_two().ilog2();
        let multiplier = (1_usize << shift).div_ceil(count) as u32;
        Self { count: count as u32, stride: stride as i32, multiplier, shift }
    }
}

/// `Copy` in the kernels.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Arguments {
    scattered: DevicePointer,
    packed: DevicePointer,
    table: DevicePointer,
    unpack: u32,
    items: u32,
    depth: u32,
    row: u32,
    loops: [Loop; MAX_LOOPS],
}

impl Arguments {
    fn over(mut self, items: usize, loops: &[Loop]) -> Self {
        self.loops[..loops.len()].copy_from_slice(loops);
        Self { items: items as u32, depth: loops.len() as u32, ..self }
    }

    /// Each row of `pattern` is so many items, `stride` bytes apart.
    fn over_rows(self, pattern: &Strided, items: usize, stride: usize) -> Self {
        let innermost = (items > 1 || pattern.repeats.is_empty()).then(|| Loop::new(items, stride as isize));
        let outer = pattern.repeats.iter().map(|repeat| Loop::new(repeat.count, repeat.stride));
        self.over(
            pattern.bytes() / pattern.row * items,
            &innermost.into_iter().chain(outer).collect::<Vec<_>>(),
        )
    }
}

struct Variants<'a> {
    gpu: &'a Gpu,
    bytes: usize,
    base: Arguments,
    found: Vec<Contender<'a>>,
}

pub(super) fn variants<'a>(gpu: &'a Gpu, shape: &Shape, job: Job<'a>) -> Result<Vec<Contender<'a>>> {
    assert!(i32::try_from(shape.span()).is_ok());
    let base = Arguments {
        scattered: job.scattered.at(0).device_pointer(),
        packed: job.packed.at(0).device_pointer(),
        unpack: (job.direction == Direction::Unpack).into(),
        ..Arguments::default()
    };
    let mut variants = Variants { gpu, bytes: shape.bytes(), base, found: vec![] };
    match &shape.pattern {
        Pattern::Strided(pattern) => variants.strided(pattern),
        Pattern::Particles { count } => variants.particles(*count),
        Pattern::List => variants.list(&shape.blocks()),
    }?;
    Ok(variants.found)
}

/// The kernels that copy `shape` straight from another rank's buffer into `to`.
pub fn direct_variants<'a>(
    gpu: &'a Gpu,
    shape: &Shape,
    from: Remote<'a>,
    to: &'a Buffer,
) -> Result<Vec<Contender<'a>>> {
    let Pattern::Strided(pattern) = &shape.pattern else { bail!("{} has no direct floor", shape.name) };
    assert!(i32::try_from(shape.span()).is_ok());
    shape.check(from.len.min(to.len()));
    let base = Arguments {
        scattered: to.at(pattern.offset).device_pointer(),
        packed: from.start + pattern.offset as u64,
        ..Arguments::default()
    };
    let (mut variants, width) =
        (Variants { gpu, bytes: shape.bytes(), base, found: vec![] }, word_width(pattern));
    variants.flat(&format!("mirrored{width}"), base.over_rows(pattern, pattern.row / width, width), &[])?;
    Ok(variants.found)
}

/// Launches a kernel that has no work, and does not wait for it.
pub fn empty_launch(gpu: &Gpu) -> Result<impl Fn() -> Result<()>> {
    let kernel = gpu.kernel(&KERNELS, "floor_runs4")?;
    // SAFETY: with no items, it touches no memory.
    Ok(move || Ok(unsafe { kernel.launch(1, &Arguments::default()) }?))
}

impl Variants<'_> {
    fn strided(&mut self, pattern: &Strided) -> Result<()> {
        let Strided { offset, row, ref repeats } = *pattern;
        let width = word_width(pattern);
        let base = Arguments { scattered: self.base.scattered + offset as u64, row: row as u32, ..self.base };
        let words = base.over_rows(pattern, row / width, width);
        let shifted = base.over_rows(pattern, row.div_ceil(WIDEST) + 1, 0);
        self.flat(&format!("strided{width}"), words, &[])?;
        if width < WIDEST && row >= 2 * WIDEST {
            self.flat("shifted", shifted, &[])?;
        }
        // A transpose: single words, which are neighbours along the outermost loop.
        if let [first, middle @ .., last] = repeats.as_slice()
            && (row, last.stride) == (width, width as isize)
            && width >= 4
            && middle.len() <= 1
        {
            let planes = middle.first().unwrap_or(&Repeat { count: 1, stride: 0 });
            let loops = [first, planes, last].map(|repeat| Loop::new(repeat.count, repeat.stride));
            let tiles = first.count.div_ceil(TILE) * planes.count * last.count.div_ceil(TILE);
            self.add(&format!("tiles{width}"), "", tiles, base.over(tiles, &loops), &[])?;
        }
        Ok(())
    }

    fn particles(&mut self, count: usize) -> Result<()> {
        let map: Vec<_> = PARTICLE_FIELDS.into_iter().flatten().map(|offset| offset as u32).collect();
        let loops = [Loop::new(map.len(), 0), Loop::new(count, PARTICLE_EXTENT as isize)];
        self.flat("records", self.base.over(self.bytes, &loops), &map)
    }

    fn list(&mut self, blocks: &[Range<usize>]) -> Result<()> {
        let width = common_width(blocks.iter().flat_map(|block| [block.start, block.end]));
        // One offset for each piece, of the longest length that divides every block.
        let piece = blocks.iter().map(Range::len).fold(0, greatest_common_divisor);
        let offsets: Vec<_> =
            blocks.iter().flat_map(|block| block.clone().step_by(piece)).map(|at| at as u32).collect();
        let words = self.base.over(self.bytes / width, &[Loop::new(piece / width, width as isize)]);
        self.flat(&format!("listed{width}"), words, &offsets)?;
        for lanes in [8, 32] {
            let runs = runs(blocks, width, lanes * UNROLL);
            let threads = runs.len() * lanes;
            let arguments = self.base.over(threads, &[Loop::new(lanes, 0)]);
            let (kernel, note) = (format!("runs{width}"), format!("-{lanes}-lanes"));
            self.add(&kernel, &note, threads.div_ceil(THREADS), arguments, runs.as_flattened())?;
        }
        Ok(())
    }

    /// The variants of a kernel that gives its items to threads in order.
    fn flat(&mut self, family: &str, arguments: Arguments, table: &[u32]) -> Result<()> {
        for unroll in [1, UNROLL] {
            let (kernel, blocks) =
                (format!("{family}x{unroll}"), (arguments.items as usize).div_ceil(THREADS * unroll));
            self.add(&kernel, "", blocks, arguments, table)?;
            if blocks > RESIDENT_BLOCKS {
                self.add(&kernel, "-looping", RESIDENT_BLOCKS, arguments, table)?;
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        name: &str,
        note: &str,
        blocks: usize,
        mut arguments: Arguments,
        table: &[u32],
    ) -> Result<()> {
        let (gpu, kernel) = (self.gpu, self.gpu.kernel(&KERNELS, &format!("floor_{name}"))?);
        let upload = || Buffer::holding(Memory::Device(gpu), bytemuck::cast_slice(table));
        let table = (!table.is_empty()).then(upload).transpose()?;
        self.found.push(Contender::new(&format!("{name}{note}"), &[], move || {
            arguments.table = table.as_ref().map_or(0, |table| table.at(0).device_pointer());
            // SAFETY: every kernel takes these arguments, which describe a shape that fits its buffers.
            Ok(unsafe { kernel.run(blocks, &arguments) }?)
        }));
        Ok(())
    }
}

/// `Run` in the kernels: the blocks, cut into pieces of at most `max_words`.
fn runs(blocks: &[Range<usize>], width: usize, max_words: usize) -> Vec<[u32; 4]> {
    let (mut runs, mut packed) = (vec![], 0);
    for block in blocks {
        for start in block.clone().step_by(max_words * width) {
            let bytes = (block.end - start).min(max_words * width);
            runs.push([start, packed, bytes / width, 0].map(|field| field as u32));
            packed += bytes;
        }
    }
    runs
}

fn word_width(Strided { offset, row, repeats }: &Strided) -> usize {
    common_width(repeats.iter().map(|repeat| repeat.stride as usize).chain([*offset, *row]))
}

/// The widest word that divides all of `sizes`.
fn common_width(sizes: impl Iterator<Item = usize>) -> usize {
    1 << sizes.fold(WIDEST, |bits, size| bits | size).trailing_zeros()
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
