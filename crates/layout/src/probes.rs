//! The few addresses of a layout that tell what kinds of memory it lies in.

use smallvec::SmallVec;

use super::{Layout, Leaf, List, Offset, Part};

/// GPU drivers take address space in aligned pieces of this size. So one never holds both host and device
/// memory, and neither can hide between two addresses of the other kind that are closer than this.
pub const GRANULE: Offset = 2 << 20;

/// Bounds the probes that a list inherits from those inside it.
const INHERITED_PROBES: usize = 1 << 16;

impl Layout {
    /// Offsets that between them meet every kind of memory that the layout touches.
    pub fn probes(&self) -> impl Iterator<Item = Offset> + '_ {
        let span = self.span();
        let inside = match &self.leaf {
            Leaf::Block(_) => &[],
            Leaf::List(list) => list.probes(),
        };
        // Equal allocations made in a row are equally spaced, so a short list of them becomes a stride.
        const MOST_APART: usize = 256;
        let mut starts: SmallVec<[Offset; 1]> = smallvec::smallvec![self.offset];
        for dim in self.dims.iter().filter(|dim| {
            dim.reach().unsigned_abs() > GRANULE as u64 && dim.stride.unsigned_abs() > GRANULE as u64 / 2
        }) {
            if starts.len().saturating_mul(dim.count as usize) <= MOST_APART {
                starts = (0..dim.count as i64)
                    .flat_map(|index| {
                        starts.iter().map(move |at| at.wrapping_add(index.wrapping_mul(dim.stride)))
                    })
                    .collect();
            }
        }
        [span.start, span.end - 1]
            .into_iter()
            .chain(starts)
            .chain(inside.iter().map(|at| at.wrapping_add(self.offset)))
    }
}

impl List {
    /// The ends of the parts, thinned to about one a granule.
    fn probes(&self) -> &[Offset] {
        if self.span.end.wrapping_sub(self.span.start) <= GRANULE {
            return &[];
        }
        self.probes.get_or_init(|| {
            let each = 2 + INHERITED_PROBES / self.parts.len();
            let mut ends = Vec::new();
            for Part { offset, body } in &self.parts {
                body.with_layout(|layout| ends.extend(layout.probes().take(each).map(|at| at + offset)));
            }
            ends.sort_unstable();
            let mut kept = vec![ends[0]];
            for pair in ends[1..].windows(2) {
                if pair[1] - kept[kept.len() - 1] > GRANULE {
                    kept.push(pair[0]);
                }
            }
            kept.extend(ends.last());
            kept
        })
    }
}
