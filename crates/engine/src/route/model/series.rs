//! Times between and beyond those that a profile holds.

use super::shape::Shape;
use formats::profile::format::{Curve, Grid, Time, curve_bytes, grid_bytes};
use layout::Bytes;

pub type Seconds = f64;

/// A table's times for one block length, by size.
pub trait Series {
    fn len(&self) -> usize;
    fn point(&self, index: usize, block: Bytes) -> (Bytes, Seconds);

    /// `None` if nothing was measured. `growth` is any estimate of the time by size, which says how a table goes
    /// on if it ends too early to show its own slope.
    fn at(&self, shape: Shape, growth: impl Fn(Bytes) -> Seconds) -> Option<Seconds> {
        const PAST_LATENCY: Bytes = 1 << 20;
        let (point, last) = (|index| self.point(index, shape.block), self.len().checked_sub(1)?);
        let above = (0..last).find(|index| point(*index).0 >= shape.bytes).unwrap_or(last);
        let ((low, low_time), (high, high_time)) = (point(above.saturating_sub(1)), point(above));
        let along = |bytes| low_time + (high_time - low_time) * (bytes - low) as f64 / (high - low) as f64;
        Some(if shape.bytes <= low {
            low_time
        } else if shape.bytes <= high || (high >= PAST_LATENCY && high_time > low_time) {
            along(shape.bytes)
        } else {
            high_time + growth(shape.bytes) - growth(high)
        })
    }

    fn at_or(&self, shape: Shape, built_in: impl Fn(Bytes) -> Seconds) -> Seconds {
        self.at(shape, &built_in).unwrap_or_else(|| built_in(shape.bytes))
    }
}

impl Series for Curve {
    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn point(&self, index: usize, _: Bytes) -> (Bytes, Seconds) {
        (curve_bytes(index), self[index].time)
    }
}

impl Series for Grid {
    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn point(&self, index: usize, block: Bytes) -> (Bytes, Seconds) {
        (grid_bytes(index), by_block(&self[index], block))
    }
}

/// Between two columns, time follows the number of blocks. Contiguous memory takes the last column.
pub fn by_block(row: &[Time], block: Bytes) -> Seconds {
    let column = block.checked_ilog2().map_or(row.len(), |column| column as usize);
    let (Some(short), Some(long)) = (row.get(column), row.get(column + 1)) else {
        return row[row.len() - 1].time;
    };
    let toward_short = (2 << column) as f64 / block as f64 - 1.0;
    long.time + (short.time - long.time) * toward_short
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn curve(sizes: usize, time: impl Fn(f64) -> Seconds) -> Curve {
        let entry =
            |index| Time { time: time(curve_bytes(index) as f64), iid: true, unknown: Default::default() };
        (0..sizes).map(entry).collect()
    }

    pub fn grid(time: impl Fn(f64, f64) -> Seconds) -> Grid {
        (0..9).map(|row| curve(9, |block| time(grid_bytes(row) as f64, block))).collect()
    }

    fn assert_close(found: Seconds, expected: Seconds) {
        assert!((found / expected - 1.0).abs() < 1e-9, "{found} is not {expected}");
    }

    #[test]
    fn a_cost_for_each_byte_and_block_is_recovered_between_and_beyond_the_sizes() {
        let time = |bytes: f64, block: f64| 1e-5 + bytes * 1e-11 + bytes / block * 1e-9;
        let at = |bytes, block| grid(time).at_or(Shape { bytes, block }, |_| unreachable!());
        for (bytes, block) in [(64, 1), (1000, 3), (77_777, 24), (4 << 20, 256), (1 << 32, 100)] {
            assert_close(at(bytes, block), time(bytes as f64, block as f64));
        }
        assert_close(at(8, 2), time(64.0, 2.0));
        assert_close(at(4096, 1000), time(4096.0, 256.0));
        assert_close(at(4096, 0), time(4096.0, 256.0));
    }

    #[test]
    fn a_table_with_no_slope_of_its_own_grows_as_the_built_in_figure_does() {
        let (large, built_in) = (Shape { bytes: 1 << 30, block: 0 }, |bytes| 7.0 + bytes as f64);
        assert_close(curve(0, |_| 1.0).at_or(large, built_in), 7.0 + 2f64.powi(30));
        assert_close(curve(1, |_| 3.0).at_or(large, built_in), 2.0 + 2f64.powi(30));
        assert_close(curve(4, |bytes| 2.0 * bytes).at_or(large, built_in), 8.0 + 2f64.powi(30));
        assert_close(curve(24, |bytes| 1.0 / bytes).at_or(large, built_in), 2f64.powi(30) - 2f64.powi(23));
    }
}
