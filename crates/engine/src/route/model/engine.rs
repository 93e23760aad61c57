//! Where the CPU engine beats the library, by the built-in figures.

use layout::{Bytes, Layout, Leaf, Offset};
use mpi::abi;
use mpi::abi::Family;

const KIB: Bytes = 1 << 10;
const MIB: Bytes = 1 << 20;
/// MPICH packs a message of up to this size in one go, as quickly as we do. Fragments of a longer one are slow.
const MPICH_FRAGMENT: Bytes = 8 * KIB;

/// Whether the CPU engine packs this sooner than the library, which copies long blocks in cache as well as we do.
#[inline]
pub fn engine_packs(layout: &Layout) -> bool {
    const LONG_BLOCK: Bytes = 2048;
    // In a column whose blocks share one set of the cache, the engine's best loop is Open MPI's own.
    if matches!((layout.dims(), layout.leaf()), ([dim], Leaf::Block(_)) if dim.stride % 4096 == 0 && dim.count >= 16)
        && abi().family == Family::OpenMpi
    {
        return cpu::outgrows_caches(layout.size());
    }
    // In a short call, handing over costs more than any difference in the copy.
    const SHORT_CALL: Bytes = 64 * KIB;
    !layout.is_contiguous()
        && (layout.mean_block() < LONG_BLOCK
            || layout.size() <= SHORT_CALL
            || cpu::outgrows_caches(layout.size()))
}

/// Whether a message is quicker packed by the CPU engine. That takes one more copy on each side, and the
/// library would pack a long message while the receiver unpacks it.
#[inline]
pub fn engine_sends(layout: &Layout) -> bool {
    sends_sooner(layout, abi().family)
}

/// Whether the gain can cover what a call with a request spends on tracking its staging: half a microsecond, and
/// a little for each other request that is completed with it.
#[inline(always)]
pub fn repays_a_request(layout: &Layout) -> bool {
    match abi().family {
        Family::Mpich => layout.size() > MPICH_FRAGMENT,
        _ => layout.blocks() >= 512,
    }
}

#[inline]
fn sends_sooner(layout: &Layout, family: Family) -> bool {
    const FEWEST_BLOCKS: u64 = 32;
    // Either may be behind the standard ABI, and Open MPI is the harder to beat.
    let longest = if family == Family::Mpich { longest_for_mpich } else { longest_for_open_mpi };
    layout.blocks() >= FEWEST_BLOCKS && layout.mean_block() <= longest(layout)
}

/// The longest block with which the engine wins. Past the eager limit, packed bytes wait for a rendezvous and a
/// copy by the kernel, which at first costs more than the library's own fragments.
#[inline]
fn longest_for_open_mpi(layout: &Layout) -> Bytes {
    const EAGER: Bytes = 4000;
    // At such strides it is the caches that set the pace, whoever packs.
    let crowded = |by: Offset| layout.dims().first().is_some_and(|dim| dim.stride % by == 0);
    match layout.size() {
        ..EAGER => 32,
        _ if crowded(2048) => 0,
        // The library overlaps the two sides' waits for memory.
        size if size > 256 * KIB && layout.span().end.abs_diff(layout.span().start) / 8 > size => 0,
        size if size < 8 * KIB && crowded(512) => 4,
        size if size < 8 * KIB || (size <= MIB && crowded(512)) => 8,
        size if (32 * KIB..=128 * KIB).contains(&size) => 24,
        size if size <= MIB => 16,
        _ => 8,
    }
}

/// MPICH's own engine is slow for blocks of middling length.
#[inline]
fn longest_for_mpich(layout: &Layout) -> Bytes {
    match layout.size() {
        ..=MPICH_FRAGMENT => 0,
        size if size < 64 * KIB => 96,
        size if size <= MIB => 512,
        size if size <= 16 * MIB => 128,
        _ => 96,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_blocks_are_packed_only_once_they_outgrow_the_caches() {
        let packs = |count| engine_packs(&Layout::block(8 * KIB).repeated(count, 10_000));
        assert_eq!([packs(100), packs(1 << 20)], [false, true]);
    }

    #[test]
    fn messages_are_left_to_a_library_that_sends_them_sooner() {
        let takers = |size: Bytes, block, stride| {
            let layout = Layout::block(block).repeated(size / block, stride);
            [Family::OpenMpi, Family::Mpich].map(|family| sends_sooner(&layout, family))
        };
        assert_eq!(takers(2 * KIB, 32, 64), [true, false]);
        assert_eq!(takers(4 * KIB, 32, 64), [false, false]);
        assert_eq!(takers(64 * KIB, 8, 4104), [true, true]);
        assert_eq!(takers(64 * KIB, 8, 4096), [false, true]);
        assert_eq!(takers(96 * KIB, 512, 560), [false, true]);
        assert_eq!(takers(4 * MIB, 8, 16), [true, true]);
        assert_eq!(takers(MIB, 8, 520), [false, true]);
        assert_eq!(takers(64, 8, 16), [false, false]);
        assert_eq!(takers(64 * MIB, 8, 16), [true, true]);
        assert_eq!(takers(64 * MIB, 128, 256), [false, false]);
    }
}
