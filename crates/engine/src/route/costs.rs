//! Names what a batch of copies moves, for the report's times by route and by layout.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{Direction, Leg};
use formats::report::format::LayoutCost;
use formats::report::{self, Piece, Via};
use layout::{Layout, Leaf};

#[cold]
pub fn timed<T>(direction: Direction, legs: &[Leg], work: impl FnOnce() -> T) -> T {
    let pieces = legs.iter().map(|leg| {
        let (layout, on_device) = (&leg.buffer.layout, leg.buffer.gpu().is_some());
        let (size, blocks) = (layout.size(), layout.blocks());
        Piece {
            via: if on_device || leg.spot.via == Via::Direct { leg.spot.via } else { Via::Host },
            bytes: leg.bytes,
            key: FxBuildHasher.hash_one((layout.dims(), size, blocks, on_device)),
            describe: move || LayoutCost {
                description: describe(layout),
                size,
                blocks,
                on_device,
                ..LayoutCost::default()
            },
        }
    });
    report::timed(if direction == Direction::Pack { "pack" } else { "unpack" }, pieces.collect(), work)
}

/// The outermost dimension first.
fn describe(layout: &Layout) -> String {
    let dims = layout.dims().iter().rev().map(|dim| format!("{} (stride {}) x ", dim.count, dim.stride));
    dims.collect::<String>()
        + &match layout.leaf() {
            Leaf::Block(bytes) if layout.is_contiguous() => format!("{bytes} B, contiguous"),
            Leaf::Block(bytes) => format!("{bytes} B"),
            Leaf::List(list) => format!(
                "{} B in {} irregular blocks",
                list.size,
                layout.blocks() / (layout.size() / list.size)
            ),
        }
}
