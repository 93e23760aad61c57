//! Names what a copy moves, for the report's times by route and by layout.

use std::hash::BuildHasher;

use formats::report::format::LayoutCost;
use formats::report::{Piece, Via};
use layout::{Bytes, Layout, Leaf};
use rustc_hash::FxBuildHasher;

use super::buffer::Buffer;

pub fn piece(buffer: &Buffer, via: Via, bytes: Bytes) -> Piece<impl FnOnce() -> LayoutCost> {
    let (layout, on_device) = (&buffer.layout, buffer.gpu().is_some());
    let (size, blocks) = (layout.size(), layout.blocks());
    Piece {
        via: if on_device || via == Via::Direct { via } else { Via::Host },
        bytes,
        key: FxBuildHasher.hash_one((layout.dims(), size, blocks, on_device)),
        describe: move || LayoutCost {
            description: describe(layout),
            size,
            blocks,
            on_device,
            ..LayoutCost::default()
        },
    }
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
