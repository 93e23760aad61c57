//! Compares each instruction set's loops with a plain walk of the layout.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::loops::available;
use super::{copy_with, with_bytes};
use crate::layout::{Builder, Layout, Transfer, View};

const PAGE: u64 = 64 << 10;

/// Bytes that start or end at a page which faults.
struct Guarded {
    mapping: (u64, u64),
    start: u64,
    bytes: u64,
}

impl Guarded {
    fn new(bytes: u64, at_end: bool, seed: u64) -> Self {
        let inner = bytes.next_multiple_of(PAGE);
        // SAFETY: a new mapping, of which all but the ends is then opened.
        let first = unsafe {
            let all = libc::mmap(
                std::ptr::null_mut(),
                (inner + 2 * PAGE) as usize,
                0,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
                -1,
                0,
            ) as u64;
            assert_eq!(
                libc::mprotect((all + PAGE) as *mut _, inner as usize, libc::PROT_READ | libc::PROT_WRITE),
                0
            );
            all
        };
        let start = first + PAGE + if at_end { inner - bytes } else { 0 };
        with_bytes(start, bytes, |bytes| fastrand::Rng::with_seed(seed).fill(bytes));
        Self { mapping: (first, inner + 2 * PAGE), start, bytes }
    }

    fn contents(&self) -> Vec<u8> {
        with_bytes(self.start, self.bytes, |bytes| bytes.to_vec())
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: mapped by `new`.
        unsafe { libc::munmap(self.mapping.0 as *mut _, self.mapping.1 as usize) };
    }
}

fn width(layout: &Layout) -> i64 {
    layout.span().end - layout.span().start
}

/// No two of their blocks overlap, so they can be unpacked into.
fn layouts() -> impl Strategy<Value = Layout> {
    let length = prop_oneof![4 => 1..20u64, 2 => 1..140u64, 1 => 1..2200u64, 3 => (0..6u32).prop_map(|bits| 1 << bits)];
    let transpose = (length.clone(), 2..80u64, 2..80u64, 0..3i64, 1..4u64, 0..2i64).prop_map(
        |(bytes, rows, columns, pad, planes, gap)| {
            let step = bytes.min(24) as i64 + gap;
            let row = (columns as i64 + pad) * step;
            Layout::block(bytes.min(24))
                .repeated(rows, row)
                .repeated(planes, row * rows as i64 + 8)
                .repeated(columns, step)
        },
    );
    let leaves = prop_oneof![4 => length.prop_map(Layout::block), 1 => transpose];
    leaves.prop_recursive(3, 60, 30, |inner| {
        let repeat = (inner.clone(), prop_oneof![1..6u64, 1..3000u64], 0..100i64, any::<bool>()).prop_map(
            |(layout, count, gap, back)| {
                let stride = width(&layout) + gap;
                layout.repeated(
                    count.min((1 << 20) / stride as u64).max(1),
                    if back { -stride } else { stride },
                )
            },
        );
        let list =
            (prop::collection::vec((inner, 0..50i64), 1..40), any::<bool>()).prop_map(|(parts, same)| {
                let (mut builder, mut end) = (Builder::default(), 0);
                for (layout, gap) in &parts {
                    let layout = if same { &parts[0].0 } else { layout };
                    builder.push(layout.clone().shifted(end + gap - layout.span().start));
                    end += gap + width(layout);
                    if end > 1 << 20 {
                        break;
                    }
                }
                builder.finish()
            });
        prop_oneof![2 => repeat, 1 => list]
    })
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn loops_copy_what_a_walk_does(layout in layouts(), cut in prop::option::of((0..100u64, 0..100u64)), at_end: bool) {
        let (size, span) = (layout.size(), layout.span());
        let (skip, end) = cut.map_or((0, size), |(a, b)| (size * a.min(b) / 100, size * a.max(b) / 100));
        for (set, packs) in available().iter().flat_map(|set| [(set, true), (set, false)]) {
            let (scattered, packed) = (Guarded::new(width(&layout) as u64, at_end, 1), Guarded::new(end - skip, at_end, 2));
            let view = View { layout: &layout, address: scattered.start.wrapping_sub(span.start as u64), skip };
            let (mut expected_scattered, mut expected_packed, mut position) = (scattered.contents(), packed.contents(), 0);
            view.for_each_block(end - skip, &mut |at, bytes| {
                let block = &mut expected_scattered[(at - scattered.start) as usize..][..bytes as usize];
                let place = &mut expected_packed[position..][..bytes as usize];
                if packs { place.copy_from_slice(block) } else { block.copy_from_slice(place) }
                position += bytes as usize;
            });
            let transfer = Transfer { from: view, to: View::contiguous(packed.start), bytes: end - skip };
            copy_with(set, if packs { transfer } else { transfer.reversed() });
            prop_assert!(packed.contents() == expected_packed, "{}: packed bytes differ", set.name);
            prop_assert!(scattered.contents() == expected_scattered, "{}: scattered bytes differ", set.name);
        }
    }
}

#[test]
fn neither_side_need_be_contiguous() {
    let (from, to) = (Guarded::new(6000, true, 1), Guarded::new(8000, true, 2));
    let (threes, twos) = (Layout::block(3).repeated(1000, 6), Layout::block(2).repeated(1500, 5));
    let view = |layout, address| View { layout, address, skip: 0 };
    let mut expected = to.contents();
    let source = from.contents();
    (0..3000).for_each(|position| {
        expected[position / 2 * 5 + position % 2] = source[position / 3 * 6 + position % 3]
    });
    super::copy(Transfer { from: view(&threes, from.start), to: view(&twos, to.start), bytes: 3000 });
    assert_eq!(to.contents(), expected);
}
