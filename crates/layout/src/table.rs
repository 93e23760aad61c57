//! Encodes a list as the table that kernels read.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::descriptor::{Child, Entry, Level, MAPPED, NESTED, RAGGED, STRIDED};
use super::{Body, Bytes, Layout, Leaf, List};

/// A list of short blocks gets an offset for every grain, which spares the kernels a search, if that takes
/// no more than this many offsets, or this many a part.
const MAP_ENTRIES: u64 = 1024;
const MAP_ENTRIES_A_PART: u64 = 4;
/// Longer blocks are worth keeping whole.
const MAP_BLOCK: Bytes = 128;

pub struct Table {
    pub words: Vec<u64>,
    /// The list's own levels, which go in the job.
    pub levels: Vec<Level>,
}

/// A layout's strides as levels, outermost first.
pub(super) fn strides(layout: &Layout) -> impl Iterator<Item = Level> + '_ {
    let dims = layout.dims();
    (0..dims.len()).rev().map(move |depth| {
        let size = dims[..depth].iter().fold(layout.leaf().size(), |size, dim| size * dim.count);
        Level::equal(STRIDED, size, dims[depth].stride)
    })
}

impl Table {
    pub fn new(list: &Arc<List>) -> Self {
        let mut encoder = Encoder::default();
        let levels = encoder.list(list);
        Self { words: encoder.words, levels }
    }
}

/// Remembers what it has written, so that a table is no larger than the list's description.
#[derive(Default)]
struct Encoder {
    words: Vec<u64>,
    lists: FxHashMap<*const List, Vec<Level>>,
    children: FxHashMap<Arc<Layout>, Child>,
}

impl Encoder {
    /// Returns where the items start, in bytes.
    fn append<T: Pod>(&mut self, items: &[T]) -> u64 {
        let (start, bytes): (_, &[u8]) = (self.words.len(), bytemuck::cast_slice(items));
        self.words.resize(start + bytes.len().div_ceil(8), 0);
        bytemuck::cast_slice_mut(&mut self.words[start..])[..bytes.len()].copy_from_slice(bytes);
        8 * start as u64
    }

    fn body(&mut self, body: &Body) -> Vec<Level> {
        body.with_layout(|layout| {
            let inner = match layout.leaf() {
                Leaf::Block(_) => Vec::new(),
                Leaf::List(list) => self.list(list),
            };
            strides(layout).chain(inner).collect()
        })
    }

    fn list(&mut self, list: &Arc<List>) -> Vec<Level> {
        if let Some(levels) = self.lists.get(&Arc::as_ptr(list)) {
            return levels.clone();
        }
        let first = &list.parts[0].body;
        let levels = if list.uniform {
            [vec![self.mapped(list, first.size())], self.body(first)].concat()
        } else if let Some(grain) = map_grain(list) {
            vec![self.mapped(list, grain)]
        } else {
            vec![self.ragged(list)]
        };
        self.lists.insert(Arc::as_ptr(list), levels.clone());
        levels
    }

    fn mapped(&mut self, list: &List, grain: Bytes) -> Level {
        let offsets: Vec<i64> = (list.parts.iter())
            .flat_map(|part| {
                (0..part.body.size() / grain).map(move |index| part.offset + (index * grain) as i64)
            })
            .collect();
        Level::equal(MAPPED, grain, self.append(&offsets) as i64)
    }

    fn ragged(&mut self, list: &List) -> Level {
        let shift = (list.size / list.parts.len() as u64).ilog2();
        let (mut entries, mut chunks, mut position) = (Vec::new(), Vec::new(), 0);
        for (index, part) in list.parts.iter().enumerate() {
            entries.push(Entry { position, offset: part.offset });
            position += part.body.size();
            chunks.resize(position.div_ceil(1 << shift) as usize, index as u32);
        }
        entries.push(Entry { position, offset: 0 });
        chunks.push(list.parts.len() as u32 - 1);
        let (step, magic) = (self.append(&entries) as i64, self.append(&chunks));
        if list.flat {
            return Level { size: 0, magic, step, kind: RAGGED, shift };
        }
        let children: Vec<Child> = list.parts.iter().map(|part| self.child(&part.body)).collect();
        Level { size: self.append(&children), magic, step, kind: NESTED, shift }
    }

    fn child(&mut self, body: &Body) -> Child {
        let Body::Nested(layout) = body else { return Child::zeroed() };
        if let Some(child) = self.children.get(layout) {
            return *child;
        }
        let levels = self.body(body);
        let child = Child { levels: self.append(&levels), depth: levels.len() as u64 };
        self.children.insert(layout.clone(), child);
        child
    }
}

/// The largest power of two that divides every block, if an offset for each such grain is affordable.
fn map_grain(list: &List) -> Option<Bytes> {
    let parts = list.parts.len() as u64;
    let grain = 1 << list.parts.iter().fold(0, |bits, part| bits | part.body.size()).trailing_zeros();
    let affordable = list.size / grain <= MAP_ENTRIES.max(MAP_ENTRIES_A_PART * parts);
    (affordable && list.size / parts < MAP_BLOCK && list.flat).then_some(grain)
}
