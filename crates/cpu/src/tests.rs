//! Compares each instruction set's loops with a plain walk of the layout.

use std::panic::{AssertUnwindSafe, catch_unwind};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::distance::Distance;
use super::loops::available;
use super::{HostMemory, copy, copy_with};
use address::Region;
use layout::{Builder, Layout, Transfer, View};

const PAGE: u64 = 64 << 10;

/// Bytes that start or end at a page which faults.
struct Guarded {
    mapping: (u64, u64),
    start: u64,
    bytes: u64,
}

impl Guarded {
    fn new(bytes: u64, at_end: bool, seed: u64) -> Self {
        let inner = bytes.max(1).next_multiple_of(PAGE);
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
        // SAFETY: those bytes have just been opened.
        fastrand::Rng::with_seed(seed)
            .fill(unsafe { std::slice::from_raw_parts_mut(start as *mut u8, bytes as usize) });
        Self { mapping: (first, inner + 2 * PAGE), start, bytes }
    }

    fn contents(&self) -> Vec<u8> {
        // SAFETY: the bytes are ours, and no copy is running.
        unsafe { std::slice::from_raw_parts(self.start as *const u8, self.bytes as usize) }.to_vec()
    }

    fn region(&self) -> Region<'_> {
        // SAFETY: the bytes are ours.
        unsafe { Region::new(self.start, self.bytes) }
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

fn lengths() -> impl Strategy<Value = u64> + Clone {
    let powers = (0..10u32).prop_map(|bits| 1 << bits);
    prop_oneof![8 => 1..20u64, 4 => 1..140u64, 2 => 1..600u64, 1 => 1..9000u64, 6 => powers]
}

/// Strides that crowd a cache's sets have loops of their own.
fn rows() -> impl Strategy<Value = Layout> {
    let multiple = prop::sample::select(&[1, 256, 512, 4096, 4100][..]);
    (lengths(), 2..150u64, 1..40u64, multiple, any::<bool>()).prop_map(
        |(bytes, count, gap, multiple, back)| {
            let stride = (bytes + gap).next_multiple_of(multiple) as i64;
            Layout::block(bytes).repeated(count, if back { -stride } else { stride })
        },
    )
}

/// From thinner than a patch to several tiles across.
fn transposes() -> impl Strategy<Value = Layout> {
    let bytes = prop_oneof![4 => (0..5u32).prop_map(|bits| 1u64 << bits), 1 => 1..25u64];
    let side = || prop_oneof![16..100u64, 400..1100u64];
    let multiple = prop::sample::select(&[1, 1, 2048][..]);
    (bytes, side(), side(), 0..3u64, multiple, 1..3u64, prop::bool::weighted(0.2), any::<bool>()).prop_map(
        |(bytes, down, across, pad, multiple, planes, gaps, back)| {
            let (rows, columns) = ((down / bytes).max(2), (across / bytes).max(2));
            let step = bytes + u64::from(gaps);
            let row = ((columns + pad) * step).next_multiple_of(multiple) as i64;
            Layout::block(bytes)
                .repeated(rows, if back { -row } else { row })
                .repeated(planes, row * rows as i64 + 8)
                .repeated(columns, step as i64)
        },
    )
}

/// Lists of plain blocks, of one length or of any up to that, and repeats of them, as in an array of records.
fn lists() -> impl Strategy<Value = Layout> {
    let count = prop_oneof![2..6usize, 2..150usize];
    (lengths(), count, any::<bool>(), 1..70u64, any::<u64>()).prop_map(
        |(most, count, equal, repeats, seed)| {
            let (mut random, mut builder, mut end) = (fastrand::Rng::with_seed(seed), Builder::default(), 0);
            for _ in 0..count {
                let bytes = if equal { most } else { random.u64(1..=most) };
                builder.push(Layout::block(bytes).shifted(end));
                end += bytes as i64 + random.i64(1..50);
            }
            builder.finish().repeated(repeats.min((100 << 10) / end as u64).max(1), end)
        },
    )
}

/// No two of their blocks overlap, so they can be unpacked into.
fn layouts() -> impl Strategy<Value = Layout> {
    prop_oneof![2 => rows(), 1 => transposes(), 2 => lists(), 3 => trees()]
}

fn trees() -> impl Strategy<Value = Layout> {
    let leaves = prop_oneof![12 => lengths().prop_map(Layout::block), 2 => rows(), 1 => transposes()];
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
    fn loops_copy_what_a_walk_does(layout in layouts(), cut in prop::option::of((0..100u64, 0..100u64)), at_end: bool,
        distance in prop::sample::select(&[Distance::Near, Distance::Far, Distance::Beyond][..])) {
        let (size, span) = (layout.size(), layout.span());
        let (skip, end) = cut.map_or((0, size), |(a, b)| (size * a.min(b) / 100, size * a.max(b) / 100));
        for (set, packs) in available().iter().flat_map(|set| [(set, true), (set, false)]) {
            let (scattered, packed) = (Guarded::new(width(&layout) as u64, at_end, 1), Guarded::new(end - skip, at_end, 2));
            let view = View { layout: &layout, address: scattered.region().offset(-span.start), skip };
            let (mut expected_scattered, mut expected_packed, mut position) = (scattered.contents(), packed.contents(), 0);
            view.for_each_block(end - skip, &mut |at, bytes| {
                let block = &mut expected_scattered[(at - scattered.start) as usize..][..bytes as usize];
                let place = &mut expected_packed[position..][..bytes as usize];
                if packs { place.copy_from_slice(block) } else { block.copy_from_slice(place) }
                position += bytes as usize;
            });
            let transfer = Transfer { from: view, to: View::contiguous(packed.region()), bytes: end - skip };
            copy_with(set, |_, _| distance, if packs { transfer } else { transfer.reversed() });
            prop_assert!(packed.contents() == expected_packed, "{}: packed bytes differ", set.name);
            prop_assert!(scattered.contents() == expected_scattered, "{}: scattered bytes differ", set.name);
        }
    }
}

#[test]
fn distance_grows_with_the_lines_touched() {
    let of = |bytes, count| Distance::of(&Layout::block(bytes).repeated(count, 4096), bytes * count);
    assert_eq!([of(1, 1000), of(2000, 100)], [Distance::Near; 2]);
    assert_eq!([of(1, 100_000), of(2000, 1000)], [Distance::Far; 2]);
    assert_eq!([of(1, 1 << 27), of(2000, 1 << 21)], [Distance::Beyond; 2]);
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
    copy(Transfer { from: view(&threes, from.region()), to: view(&twos, to.region()), bytes: 3000 });
    assert_eq!(to.contents(), expected);
}

#[test]
fn a_copy_that_would_leave_our_memory_panics() {
    let [scattered, packed] = [100, 20].map(|bytes| HostMemory::new(bytes).unwrap());
    let runs = |layout: Layout, skip, bytes| {
        let from = View { layout: &layout, address: scattered.region(), skip };
        let pack = Transfer { from, to: View::contiguous(packed.region()), bytes };
        [pack, pack.reversed()].map(|transfer| catch_unwind(AssertUnwindSafe(|| copy(transfer))).is_ok())
    };
    let rows = |count, stride| Layout::block(4).repeated(count, stride);
    assert_eq!(runs(rows(5, 24), 0, 20), [true; 2]);
    assert_eq!(runs(rows(5, 25), 0, 20), [false; 2], "past the end");
    assert_eq!(runs(rows(5, -8), 0, 20), [false; 2], "before the start");
    assert_eq!(runs(rows(5, 24), 4, 20), [false; 2], "past the layout");
    assert_eq!(runs(rows(6, 8), 0, 21), [false; 2], "past the packed bytes");
    assert_eq!(runs(rows(5, 1 << 62), 0, 20), [false; 2], "round the address space");
    assert!(HostMemory::in_huge_pages(u64::MAX).is_err());
}
