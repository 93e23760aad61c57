//! Plans a batch of transfers as one kernel launch.

use std::sync::Arc;

use smallvec::SmallVec;

use super::descriptor::{
    GATHER_TILES, Job, Level, MAX_ROUNDS, NESTED, RUNS, SCATTER_TILES, Side, Slot, THREADS, TILE, WORDS,
};
use super::{Bytes, Dim, Leaf, List, Transfer, View, table};

const WARPS: u64 = THREADS as u64 / 32;
/// Threads that a large GPU runs at once. A smaller batch is spread thinly, for the lowest latency.
const RESIDENT_THREADS: u64 = 128 << 10;
/// Runs of at least this many words are cheaper to move whole than word by word.
const LONG_RUN_WORDS: u64 = 128;
const RUN_GRAIN_LEAST: Bytes = 512;
const RUN_GRAIN_MOST: Bytes = 4096;
/// A list this short becomes a job a part: each gets its own word width, and none needs a table.
const SPLIT_PARTS: usize = 24;
/// The unit in which the GPU reads and writes memory. Shorter blocks waste some of it.
const SECTOR: Bytes = 32;
/// Below this, 32-bit positions can't overflow, even at the corner of a tile.
const NARROW_LIMIT: Bytes = 1 << 30;

/// Where the planner gets device tables from.
pub trait Tables {
    type Error;
    /// The address of the list's table on the device, and its levels.
    fn place(&mut self, list: &Arc<List>) -> Result<(u64, &[Level]), Self::Error>;
}

#[derive(Default)]
pub struct Batch {
    slots: Vec<Slot>,
    jobs: Vec<u64>,
    blocks: u64,
    total: Bytes,
}

impl Batch {
    /// Replaces the batch's contents, keeping its memory.
    pub fn plan<T: Tables>(&mut self, transfers: &[Transfer], tables: &mut T) -> Result<(), T::Error> {
        self.slots.clear();
        self.jobs.clear();
        self.blocks = 0;
        self.total = transfers.iter().map(|transfer| transfer.bytes).sum();
        transfers
            .iter()
            .filter(|transfer| transfer.bytes > 0)
            .try_for_each(|transfer| self.split(*transfer, tables))
    }

    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    /// The job and its levels, if there is just one.
    pub fn single(&self) -> Option<&[u64]> {
        (self.slots.len() == 1).then_some(&self.jobs)
    }

    /// The slots and then the jobs.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        let count = self.slots.len() as u32;
        let slots =
            self.slots.iter().map(move |slot| bytemuck::cast(Slot { word: slot.word + count, ..*slot }));
        slots.chain(self.jobs.iter().copied())
    }

    pub fn word_count(&self) -> usize {
        self.slots.len() + self.jobs.len()
    }

    fn split<T: Tables>(&mut self, transfer: Transfer, tables: &mut T) -> Result<(), T::Error> {
        let packs = transfer.to.layout.is_contiguous();
        let Transfer { from: scattered, to: other, bytes } =
            if packs { transfer } else { transfer.reversed() };
        let parts = match scattered.layout.leaf() {
            Leaf::List(list) if scattered.layout.dims().is_empty() && list.parts.len() <= SPLIT_PARTS => {
                &list.parts
            }
            _ => return self.push(transfer, tables),
        };
        let mut first = 0;
        for part in parts {
            let (start, end) =
                (first.max(scattered.skip), (first + part.body.size()).min(scattered.skip + bytes));
            if start < end {
                part.body.with_layout(|layout| {
                    let address = scattered.origin().offset(part.offset);
                    let from = View { layout, address, skip: start - first };
                    let piece =
                        Transfer { from, to: other.skipping(start - scattered.skip), bytes: end - start };
                    self.push(if packs { piece } else { piece.reversed() }, tables)
                })?;
            }
            first += part.body.size();
        }
        Ok(())
    }

    fn push<T: Tables>(&mut self, transfer: Transfer, tables: &mut T) -> Result<(), T::Error> {
        let mut levels = SmallVec::<[Level; 8]>::new();
        let from = side(transfer.from, &mut levels, tables)?;
        let from_depth = levels.len();
        let to = side(transfer.to, &mut levels, tables)?;
        let Schedule { mode, width, grain, blocks } = Schedule::new(&transfer, self.total);
        let large = |view: View| !view.layout.is_contiguous() && view.layout.size() > NARROW_LIMIT;
        let general = transfer.bytes > NARROW_LIMIT
            || large(transfer.from)
            || large(transfer.to)
            || levels.iter().any(|level| level.kind == NESTED);
        // Each level at least doubles a size, so a depth is under 64.
        let (from_depth, to_depth) = (from_depth as u8, (levels.len() - from_depth) as u8);
        let (bytes, general) = (transfer.bytes, general.into());
        let job = Job { from, to, bytes, grain, mode, width, general, from_depth, to_depth, padding: [0; 3] };
        self.slots.push(Slot { first_block: self.blocks as u32, word: self.jobs.len() as u32 });
        self.jobs.extend_from_slice(bytemuck::cast_slice(&[job]));
        self.jobs.extend_from_slice(bytemuck::cast_slice(&levels));
        self.blocks += blocks;
        Ok(())
    }
}

fn side<T: Tables>(view: View, levels: &mut SmallVec<[Level; 8]>, tables: &mut T) -> Result<Side, T::Error> {
    if let Some(address) = view.as_contiguous() {
        return Ok(Side { address: address.addr(), table: 0, skip: 0 });
    }
    levels.extend(table::strides(view.layout));
    let (table, inner) = match view.layout.leaf() {
        Leaf::Block(_) => (0, &[][..]),
        Leaf::List(list) => tables.place(list)?,
    };
    levels.extend_from_slice(inner);
    Ok(Side { address: view.origin().addr(), table, skip: view.skip })
}

impl Transfer<'_> {
    /// log2 of the widest word that every address and length allows.
    pub fn width(&self) -> u8 {
        let bits = |view: View| {
            let scattered = || view.origin().addr() | view.skip | view.layout.alignment_bits();
            view.as_contiguous().map_or_else(scattered, address::Region::addr)
        };
        (bits(self.from) | bits(self.to) | self.bytes | 16).trailing_zeros() as u8
    }
}

/// How one job's bytes are shared among threads.
struct Schedule {
    mode: u8,
    width: u8,
    grain: u64,
    blocks: u64,
}

impl Schedule {
    fn new(transfer: &Transfer, batch_bytes: Bytes) -> Self {
        let (bytes, width) = (transfer.bytes, transfer.width());
        let run = transfer.from.layout.mean_block().min(transfer.to.layout.mean_block()).min(bytes);
        if width < 4 && run >> width >= LONG_RUN_WORDS {
            let share = (batch_bytes * 32 / RESIDENT_THREADS).min(2 * run);
            let grain = share.next_power_of_two().clamp(RUN_GRAIN_LEAST, RUN_GRAIN_MOST);
            return Self { mode: RUNS, width, grain, blocks: bytes.div_ceil(grain * WARPS) };
        }
        let tiles = match (transposed_row(transfer.from), transposed_row(transfer.to)) {
            (Some(row), None) => Some((GATHER_TILES, row)),
            (None, Some(row)) => Some((SCATTER_TILES, row)),
            _ => None,
        };
        if let Some((mode, row)) = tiles {
            let width = width.min(3);
            let (across, down) = (row >> width, bytes.div_ceil(row));
            if across.min(bytes / row) >= TILE / 2 {
                return Self { mode, width, grain: row, blocks: across.div_ceil(TILE) * down.div_ceil(TILE) };
            }
        }
        let grain = (batch_bytes >> width).div_ceil(RESIDENT_THREADS).min(MAX_ROUNDS);
        Self { mode: WORDS, width, grain, blocks: (bytes >> width).div_ceil(grain * u64::from(THREADS)) }
    }
}

/// Where short blocks that are far apart in packed order lie side by side in memory: that packed distance.
fn transposed_row(view: View) -> Option<Bytes> {
    let (&Leaf::Block(block), [inner, outer @ ..]) = (view.layout.leaf(), view.layout.dims()) else {
        return None;
    };
    let mut row = block * inner.count;
    for dim in outer {
        if transposed_dim(block, *inner, *dim) {
            return Some(row);
        }
        row *= dim.count;
    }
    None
}

/// Whether short blocks lie far apart along `inner`, but side by side along `outer`.
#[inline]
pub fn transposed_dim(block: Bytes, inner: Dim, outer: Dim) -> bool {
    block < SECTOR
        && inner.stride.unsigned_abs() >= SECTOR
        && outer.stride.unsigned_abs() < SECTOR
        && outer.count >= TILE / 2
}
