//! The layout of a type inside another.
//!
//! A long list takes as long to make canonical as it is long. So one that is only being added to, as when each
//! struct of a chain has the last and one more field, is left open until something needs all of it.

use std::collections::VecDeque;

use layout::{Builder, Layout, Leaf, Offset};

/// A shorter list costs little to make again.
const LONG: usize = 256;

#[derive(Clone)]
pub enum Draft {
    Finished(Layout),
    /// In typemap order, and all still to be shifted.
    Open {
        items: VecDeque<Layout>,
        shift: Offset,
    },
}

impl Draft {
    /// How many items it has, if it is worth leaving open.
    pub fn long(&self) -> Option<usize> {
        match self {
            Self::Open { items, .. } => Some(LONG + items.len()),
            Self::Finished(layout) => match (layout.leaf(), layout.dims()) {
                (Leaf::List(list), []) if list.parts.len() > LONG => Some(LONG),
                _ => None,
            },
        }
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Finished(Layout::block(0)))
    }

    /// Shifts it, and adds layouts before and after it, in time that does not depend on its length.
    pub fn surrounded(self, by: Offset, before: Vec<Layout>, after: Vec<Layout>) -> Self {
        let (mut items, shift) = match self {
            Self::Finished(layout) => (VecDeque::from([layout]), by),
            Self::Open { items, shift } => (items, shift.wrapping_add(by)),
        };
        let unshifted = |layout: Layout| layout.shifted(shift.wrapping_neg());
        before.into_iter().rev().for_each(|layout| items.push_front(unshifted(layout)));
        items.extend(after.into_iter().map(unshifted));
        Self::Open { items, shift }
    }

    pub fn finish(&mut self) -> &Layout {
        if let Self::Open { items, shift } = self {
            let mut builder = Builder::default();
            items.drain(..).for_each(|layout| builder.push(layout.shifted(*shift)));
            *self = Self::Finished(builder.finish().settled());
        }
        let Self::Finished(layout) = self else { unreachable!("it was finished just above") };
        layout
    }
}
