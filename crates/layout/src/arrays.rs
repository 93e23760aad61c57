//! Selections from a multidimensional array, which is what subarrays and distributed arrays are
//! (MPI 4.1, sections 5.1.3 and 5.1.4).

use super::{Builder, Layout, Offset};

/// Along one axis of `length` elements: `run` elements from `start`, and again every `period`.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub length: u64,
    pub start: u64,
    pub run: u64,
    pub period: u64,
}

impl Axis {
    pub fn slice(length: u64, start: u64, run: u64) -> Self {
        Self { length, start, run, period: length }
    }

    /// What one of `owners` gets when runs are dealt out in turn.
    pub fn dealt(length: u64, run: u64, owner: u64, owners: u64) -> Self {
        Self { length, start: owner.saturating_mul(run), run, period: owners.saturating_mul(run) }
    }

    fn select(&self, element: Layout, stride: Offset) -> Layout {
        let available = self.length.saturating_sub(self.start);
        if available == 0 || self.run == 0 {
            return Layout::block(0);
        }
        let whole = available.checked_sub(self.run).map_or(0, |after_first| after_first / self.period + 1);
        let last = available.saturating_sub(whole.saturating_mul(self.period));
        let at = |elements: u64| stride.wrapping_mul(elements as i64);
        let runs = element.clone().repeated(self.run, stride).repeated(whole, at(self.period));
        if last == 0 {
            return runs.shifted(at(self.start));
        }
        let mut builder = Builder::default();
        builder.push(runs);
        builder.push(element.repeated(last, stride).shifted(at(whole * self.period)));
        builder.finish().shifted(at(self.start))
    }
}

/// `axes` run from the one that varies fastest.
pub fn select(element: Layout, extent: Offset, axes: &[Axis]) -> Layout {
    let step = |(layout, stride): (Layout, Offset), axis: &Axis| {
        (axis.select(layout, stride), stride.wrapping_mul(axis.length as i64))
    };
    axes.iter().fold((element, extent), step).0
}
