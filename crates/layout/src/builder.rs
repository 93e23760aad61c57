//! Turns a sequence of layouts into one canonical layout.
//!
//! Four rewrites do it. *Merge* joins blocks that touch. *Expand* writes a small layout out as blocks, so
//! that its form depends on its bytes alone. *Splice* inlines a list that is a part of another. *Fold*
//! turns a periodic sequence into a stride. None reorders bytes, and none makes a layout much larger than
//! its description.

use std::sync::Arc;

use super::{Body, Bytes, Layout, Leaf, List, Offset, Part, View};

/// Layouts of at most this many blocks are equal exactly when their typemaps are.
pub(super) const SMALL: u64 = 256;
/// Parts that one splice may add beyond those of its longest list.
const SPLICE_ALLOWANCE: usize = 4096;

#[derive(Default)]
pub struct Builder {
    parts: Vec<Part>,
}

impl Builder {
    pub fn push(&mut self, mut layout: Layout) {
        let offset = std::mem::take(&mut layout.offset);
        if layout.is_contiguous() {
            return self.push_block(offset, layout.size());
        }
        let body = match self.parts.last().map(|last| &last.body) {
            Some(Body::Nested(same)) if **same == layout => same.clone(),
            _ => Arc::new(layout),
        };
        self.parts.push(Part { offset, body: Body::Nested(body) });
    }

    pub fn finish(self) -> Layout {
        let blocks = |part: &Part| part.body.with_layout(Layout::blocks);
        let small = self.parts.iter().map(blocks).fold(0, u64::saturating_add) <= SMALL;
        fold(if small { expand(&self.parts) } else { self.parts })
    }

    fn push_block(&mut self, offset: Offset, bytes: Bytes) {
        match self.parts.last_mut() {
            _ if bytes == 0 => {}
            Some(Part { offset: last, body: Body::Block(length) })
                if last.wrapping_add(*length as i64) == offset =>
            {
                *length += bytes;
            }
            _ => self.parts.push(Part { offset, body: Body::Block(bytes) }),
        }
    }
}

impl Layout {
    /// Merges the blocks of a small layout that touch across a stride. `repeated` leaves them, because it
    /// runs on every call.
    pub fn settled(self) -> Self {
        let mut end = self.leaf.end();
        let touches = self.dims.iter().any(|dim| {
            let touches = dim.stride == end;
            end = end.wrapping_add(dim.reach());
            touches
        });
        if !touches || self.blocks() > SMALL {
            return self;
        }
        let mut builder = Builder::default();
        builder.push(self);
        builder.finish()
    }
}

fn expand(parts: &[Part]) -> Vec<Part> {
    let mut blocks = Builder::default();
    for part in parts {
        part.body.with_layout(|layout| {
            let view = View { layout, address: address::Region::EMPTY.offset(part.offset), skip: 0 };
            view.for_each_block(layout.size(), &mut |at, bytes| blocks.push_block(at as Offset, bytes));
        });
    }
    blocks.parts
}

/// `None` if there is nothing to inline, or too much.
fn splice(parts: &[Part]) -> Option<Vec<Part>> {
    fn bare_list(part: &Part) -> Option<&Arc<List>> {
        part.body.list().filter(|_| part.body.with_layout(|layout| layout.dims.is_empty()))
    }
    let lengths = || parts.iter().filter_map(bare_list).map(|list| list.parts.len());
    if lengths().sum::<usize>() > lengths().max()? + SPLICE_ALLOWANCE {
        return None;
    }
    let mut spliced = Builder::default();
    let mut add = |part: &Part, by: Offset| match part.body {
        Body::Block(bytes) => spliced.push_block(part.offset.wrapping_add(by), bytes),
        Body::Nested(_) => spliced.parts.push(Part { offset: part.offset.wrapping_add(by), ..part.clone() }),
    };
    for part in parts {
        match bare_list(part) {
            Some(list) => list.parts.iter().for_each(|inner| add(inner, part.offset)),
            None => add(part, 0),
        }
    }
    Some(spliced.parts)
}

fn fold(mut parts: Vec<Part>) -> Layout {
    match parts.as_slice() {
        [] => return Layout::block(0),
        [only] => return only.layout(),
        _ => {}
    }
    if let Some((period, stride)) = shortest_period(&parts) {
        let count = (parts.len() / period) as u64;
        parts.truncate(period);
        return fold(parts).repeated(count, stride);
    }
    if let Some(spliced) = splice(&parts) {
        return fold(spliced);
    }
    let offset = parts[0].offset;
    parts.iter_mut().for_each(|part| part.offset = part.offset.wrapping_sub(offset));
    Layout { offset, dims: Default::default(), leaf: Leaf::List(List::intern(parts)) }
}

/// The fewest parts whose shifted copies make up the whole sequence, and that shift.
fn shortest_period(parts: &[Part]) -> Option<(usize, Offset)> {
    (1..=parts.len() / 2).filter(|period| parts.len().is_multiple_of(*period)).find_map(|period| {
        let stride = parts[period].offset.wrapping_sub(parts[0].offset);
        let repeats = |(a, b): (&Part, &Part)| b.offset.wrapping_sub(a.offset) == stride && a.body == b.body;
        parts.iter().zip(&parts[period..]).all(repeats).then_some((period, stride))
    })
}
