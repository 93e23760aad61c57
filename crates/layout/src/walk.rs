//! Visits a layout's pieces in typemap order.

use super::{Bytes, Dim, Layout, Leaf, View};

impl View<'_> {
    /// Calls `visit` with the address and length of each block in the next `bytes` bytes.
    pub fn for_each_block(&self, bytes: Bytes, visit: &mut impl FnMut(u64, Bytes)) {
        if bytes > 0 {
            walk(
                &self.layout.dims,
                &self.layout.leaf,
                self.origin().addr(),
                self.skip,
                self.skip + bytes,
                visit,
            );
        }
    }
}

fn walk(
    dims: &[Dim],
    leaf: &Leaf,
    origin: u64,
    start: Bytes,
    end: Bytes,
    visit: &mut impl FnMut(u64, Bytes),
) {
    match (dims.split_last(), leaf) {
        (Some((outer, inner)), _) => {
            let size = inner.iter().fold(leaf.size(), |size, dim| size * dim.count);
            for index in start / size..end.div_ceil(size) {
                let (at, first) =
                    (origin.wrapping_add(index.wrapping_mul(outer.stride as u64)), index * size);
                walk(inner, leaf, at, start.saturating_sub(first), size.min(end - first), visit);
            }
        }
        (None, Leaf::Block(_)) => visit(origin.wrapping_add(start), end - start),
        (None, Leaf::List(list)) => {
            let mut first = 0;
            for part in &list.parts {
                part.body.with_layout(|layout| {
                    let (at, size) = (origin.wrapping_add_signed(part.offset), layout.size());
                    if first + size > start {
                        let (start, end) = (start.saturating_sub(first), size.min(end - first));
                        walk(&layout.dims, &layout.leaf, at, start, end, visit);
                    }
                    first += size;
                });
                if first >= end {
                    break;
                }
            }
        }
    }
}

impl Layout {
    /// The layouts that make this one up when put end to end: two halves of a stride, or a list's parts.
    /// A block has none.
    pub fn pieces(&self) -> Vec<Layout> {
        let mut inner = self.clone();
        match (inner.dims.pop(), &self.leaf) {
            (Some(Dim { count, stride }), _) => {
                let half = count / 2;
                let rest =
                    inner.clone().repeated(count - half, stride).shifted(stride.wrapping_mul(half as i64));
                vec![inner.repeated(half, stride), rest]
            }
            (None, Leaf::List(list)) => {
                list.parts.iter().map(|part| part.layout().shifted(self.offset)).collect()
            }
            (None, Leaf::Block(_)) => Vec::new(),
        }
    }
}
