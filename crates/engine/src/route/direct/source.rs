//! Says in an entry where its bytes are: a strided layout inside an exported allocation.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use layout::{Layout, Leaf};
use node::{EXPORTS, Source};

const HEADER: usize = 3;
const MOST_DIMS: usize = (size_of::<Source>() / 8 - HEADER) / 2;

/// Lists are packed by the sender.
pub fn fits(layout: &Layout) -> bool {
    matches!(layout.leaf(), Leaf::Block(_)) && layout.dims().len() <= MOST_DIMS
}

/// `offset` is that of the layout's first byte in the allocation.
pub fn encode(export: usize, offset: u64, layout: &Layout) -> Source {
    static MADE: AtomicU64 = AtomicU64::new(1);
    // The first word is never used again, so a receiver knows by it alone that an entry repeats.
    let (name, mut words) = (MADE.fetch_add(1, Relaxed) * EXPORTS as u64 + export as u64, Source::default());
    words[..HEADER].copy_from_slice(&[name, offset, layout.leaf().size()]);
    for (pair, dim) in words[HEADER..].chunks_exact_mut(2).zip(layout.dims()) {
        pair.copy_from_slice(&[dim.count, dim.stride as u64]);
    }
    words
}

pub fn export(source: &Source) -> usize {
    source[0] as usize % EXPORTS
}

/// The layout from the allocation's start. `None` unless it has `bytes` bytes, all within `limit`: the words
/// come from another process.
pub fn decode(source: &Source, bytes: u64, limit: u64) -> Option<Layout> {
    let (offset, block) = (source[1], source[2]);
    let (mut low, mut high, mut layout) =
        (i128::from(offset), i128::from(offset) + i128::from(block), Layout::block(block));
    for pair in source[HEADER..].chunks_exact(2).take_while(|pair| pair[0] > 0) {
        let reach = i128::from(i64::try_from(pair[0] - 1).ok()?.checked_mul(pair[1] as i64)?);
        (low, high) = (low + reach.min(0), high + reach.max(0));
        layout = layout.repeated(pair[0], pair[1] as i64);
    }
    (low >= 0 && high <= limit.into() && layout.size() == bytes).then(|| layout.shifted(offset as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_comes_back_only_if_it_is_in_bounds() {
        let layout = Layout::block(8).repeated(4, -16).repeated(3, 100);
        assert_eq!(decode(&encode(0, 48, &layout), 96, 256), Some(layout.clone().shifted(48)));
        assert_eq!(decode(&encode(0, 48, &layout), 96, 255), None);
        assert_eq!(decode(&encode(0, 47, &layout), 96, 256), None);
        assert_eq!(decode(&encode(0, 48, &layout), 97, 256), None);
        assert_eq!(decode(&encode(0, u64::MAX, &layout), 96, 256), None);
        assert_eq!(decode(&encode(0, 0, &Layout::block(1).repeated(5, 1 << 62)), 5, 256), None);
    }
}
