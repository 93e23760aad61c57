use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::arrays::{Axis, select};
use super::descriptor::{Level, STRIDED};
use super::table::Table;
use super::*;

/// A description whose bytes are easy to list.
#[derive(Clone, Debug)]
enum Tree {
    Block(u64),
    Repeat(u64, i64, Box<Tree>),
    Sequence(Vec<(i64, Tree)>),
}

impl Tree {
    fn offsets(&self) -> Vec<i64> {
        let shifted = |tree: &Tree, by: i64| tree.offsets().into_iter().map(move |at| at + by);
        match self {
            Self::Block(bytes) => (0..*bytes as i64).collect(),
            Self::Repeat(count, stride, tree) => {
                (0..*count as i64).flat_map(|i| shifted(tree, i * stride)).collect()
            }
            Self::Sequence(trees) => trees.iter().flat_map(|(by, tree)| shifted(tree, *by)).collect(),
        }
    }

    fn layout(&self) -> Layout {
        match self {
            Self::Block(bytes) => Layout::block(*bytes),
            Self::Repeat(count, stride, tree) => tree.layout().repeated(*count, *stride).settled(),
            Self::Sequence(trees) => sequence(trees.iter().map(|(by, tree)| tree.layout().shifted(*by))),
        }
    }
}

fn sequence(layouts: impl IntoIterator<Item = Layout>) -> Layout {
    let mut builder = Builder::default();
    layouts.into_iter().for_each(|layout| builder.push(layout));
    builder.finish()
}

fn offsets(layout: &Layout, skip: u64, bytes: u64) -> Vec<i64> {
    let mut offsets = Vec::new();
    let view = View { layout, address: address::Region::EMPTY, skip };
    view.for_each_block(bytes, &mut |at, bytes| offsets.extend((0..bytes as i64).map(|i| at as i64 + i)));
    offsets
}

fn trees(most: u64) -> impl Strategy<Value = Tree> {
    (0..5u64).prop_map(Tree::Block).prop_recursive(4, 12, 4, move |inner| {
        prop_oneof![
            (0..most, -6..12i64, inner.clone()).prop_map(|(n, stride, tree)| Tree::Repeat(
                n,
                stride,
                tree.into()
            )),
            prop::collection::vec((-6..12i64, inner), 0..5).prop_map(Tree::Sequence),
        ]
    })
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_layout_lists_its_tree_in_order(tree in trees(14), cut in 0..100u64) {
        let (layout, expected) = (tree.layout(), tree.offsets());
        let size = layout.size();
        prop_assert_eq!(&offsets(&layout, 0, size), &expected);
        let (start, end) = (size * cut / 200, size - size * cut / 300);
        prop_assert_eq!(offsets(&layout, start, end - start), &expected[start as usize..end as usize]);
        if let (Some(low), Some(high)) = (expected.iter().min(), expected.iter().max()) {
            prop_assert_eq!(layout.span(), *low..high + 1);
        }
        if !layout.is_contiguous() {
            let pieces: Vec<_> = layout.pieces().iter().flat_map(|piece| offsets(piece, 0, piece.size())).collect();
            prop_assert_eq!(pieces, expected);
        }
    }

    #[test]
    fn small_layouts_are_equal_when_their_bytes_are(tree in trees(5)) {
        let bytes = tree.offsets();
        prop_assume!(bytes.len() as u64 <= builder::SMALL);
        prop_assert_eq!(tree.layout(), sequence(bytes.into_iter().map(|at| Layout::block(1).shifted(at))));
    }

    #[test]
    fn multiplying_by_the_magic_divides(size in 1u64..1 << 62, position in 0u64..1 << 63, shift in 0..62u32) {
        let level = Level::equal(STRIDED, (size >> shift).max(1), 0);
        let wide = (u128::from(2 * position) * u128::from(level.magic)) >> 64 >> level.shift;
        prop_assert_eq!(wide as u64, position / level.size);
        if level.size <= 1 << 30 {
            let position = position >> 32;
            let narrow = (2 * position * (((level.magic - 1) >> 32) + 1)) >> 32 >> level.shift;
            prop_assert_eq!(narrow, position / level.size);
        }
    }
}

#[test]
fn large_equivalent_constructions_are_equal() {
    let double = || Layout::block(8);
    let start = 8 * (1 + 2 * 50 + 3 * 50 * 60);
    let vectors = double().repeated(4, 8).repeated(30, 8 * 50).repeated(40, 8 * 50 * 60).shifted(start);
    let subarray =
        select(double(), 8, &[Axis::slice(50, 1, 4), Axis::slice(60, 2, 30), Axis::slice(70, 3, 40)]);
    let element = |i: i64| double().shifted(start + 8 * (i % 4 + i / 4 % 30 * 50 + i / 120 * 50 * 60));
    let plane = |z: i64| Layout::block(32).repeated(30, 400).shifted(start + z * 8 * 50 * 60);
    assert_eq!(vectors.dims().len(), 2);
    assert_eq!(subarray, vectors);
    assert_eq!(sequence((0..4 * 30 * 40).map(element)), vectors);
    assert_eq!(sequence((0..40).map(plane)), vectors);
}

#[test]
fn a_transpose_keeps_its_order() {
    let transpose = Layout::block(1).repeated(2, 3).repeated(3, 1);
    assert_eq!(offsets(&transpose, 0, 6), [0, 3, 1, 4, 2, 5]);
}

#[test]
fn a_dealt_axis_ends_with_a_partial_run() {
    let owned = |owner| {
        let layout = select(Layout::block(1), 1, &[Axis::dealt(11, 3, owner, 2)]);
        offsets(&layout, 0, layout.size())
    };
    assert_eq!(owned(0), [0, 1, 2, 6, 7, 8]);
    assert_eq!(owned(1), [3, 4, 5, 9, 10]);
}

#[test]
fn size_follows_the_description() {
    let vector = Layout::block(8).repeated(1_000_000_000, 16);
    assert_eq!((vector.size(), vector.dims().len()), (8_000_000_000, 1));

    // 10^9 blocks again, from three lists of 1000.
    let mut layout = Layout::block(1);
    for depth in 0..3 {
        let element = layout;
        layout = sequence((0..1000).map(|i: i64| element.clone().shifted((i * i * 2) << (21 * depth))));
    }
    let Leaf::List(list) = layout.leaf() else { panic!("{layout:?} is regular") };
    assert_eq!(layout.blocks(), 1_000_000_000);
    assert_eq!(Table::new(list).words.len(), 3000);
}

#[test]
fn equal_lists_are_one_object() {
    let squares = || sequence((0..1000).map(|i| Layout::block(1).shifted(2 * i * i)));
    let (Leaf::List(a), Leaf::List(b)) = (squares().leaf, squares().leaf) else {
        panic!("squares are regular")
    };
    assert!(Arc::ptr_eq(&a, &b));
}

#[test]
fn probes_meet_an_allocation_between_two_others() {
    let layout =
        sequence([(0, 8), (9 << 30, 24), (1 << 30, 16)].map(|(at, bytes)| Layout::block(bytes).shifted(at)));
    assert!(layout.probes().any(|at| (1 << 30..(1 << 30) + 16).contains(&at)));
}
