//! What costs depend on, and a memory of the answers for each kind of shape.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use layout::{Bytes, Layout};

/// No table tells longer blocks or larger messages apart.
pub const LONGEST_BLOCK: Bytes = 4096;
/// Staging for a longer message in host memory is mapped anew each time, which can cost more than the rest.
pub const LONGEST_KEPT: Bytes = 16 << 20;
const LARGEST: Bytes = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub bytes: Bytes,
    /// 0 if it is contiguous.
    pub block: Bytes,
}

impl Shape {
    #[inline]
    pub fn on_host(layout: &Layout) -> Self {
        let (size, block) = (layout.size(), if layout.is_contiguous() { 0 } else { layout.mean_block() });
        // Answers are shared with smaller sizes, which must not cross this limit.
        Self {
            bytes: if size > LONGEST_KEPT { size.max(LONGEST_KEPT + LONGEST_KEPT / 8) } else { size },
            block,
        }
    }

    /// Kernels move short misaligned blocks in narrow words, as slowly as if each word were a block.
    #[inline]
    pub fn on_device(layout: &Layout, address: u64, bytes: Bytes) -> Self {
        const LONG_BLOCK: Bytes = 256;
        if layout.is_contiguous() {
            return Self { bytes, block: 0 };
        }
        let word = 1 << (address | layout.offset() as u64 | layout.alignment_bits() | 4).trailing_zeros();
        let block = layout.mean_block();
        Self { bytes, block: if word < 4 && block < LONG_BLOCK { word } else { block } }
    }

    #[inline]
    pub fn is_contiguous(self) -> bool {
        self.block == 0
    }
}

/// Rounds down to one of eight steps for each power of two. Returns the step's number and its value.
#[inline]
const fn step(value: Bytes) -> (usize, Bytes) {
    let shift = (value | 8).ilog2() - 3;
    ((8 * shift as Bytes + (value >> shift)) as usize, value >> shift << shift)
}

const SIZES: usize = step(LARGEST).0 + 1;
const BLOCKS: usize = step(LONGEST_BLOCK).0 + 1;

/// The answers to one question. Shapes within an eighth of each other share one, which costs little, since an
/// answer changes only where two ways take the same time. Pages that are never asked about are never touched.
pub struct Answers([[AtomicU8; SIZES]; BLOCKS]);

impl Answers {
    pub const fn new() -> Self {
        Self([const { [const { AtomicU8::new(0) }; SIZES] }; BLOCKS])
    }

    #[inline]
    pub fn get(&self, shape: Shape, work_out: impl FnOnce(Shape) -> u8) -> u8 {
        let ((row, block), (column, bytes)) =
            (step(shape.block.min(LONGEST_BLOCK)), step(shape.bytes.min(LARGEST)));
        let slot = &self.0[row][column];
        slot.load(Relaxed).checked_sub(1).unwrap_or_else(|| fill(slot, || work_out(Shape { bytes, block })))
    }
}

#[cold]
fn fill(slot: &AtomicU8, work_out: impl FnOnce() -> u8) -> u8 {
    let answer = work_out();
    slot.store(answer + 1, Relaxed);
    answer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_worked_out_once_for_shapes_that_are_alike() {
        static ANSWERS: Answers = Answers::new();
        let ask = |bytes, block, answer| ANSWERS.get(Shape { bytes, block }, |_| answer);
        assert_eq!([ask(1024, 8, 0), ask(1100, 8, 1), ask(1200, 8, 2), ask(1024, 9, 3)], [0, 0, 2, 3]);
        assert_eq!([ask(0, 0, 4), ask(Bytes::MAX, Bytes::MAX, 5), ask(0, 0, 6)], [4, 5, 4]);
        for value in (0..5000).chain([LARGEST - 1]) {
            let (number, rounded) = step(value);
            assert!(rounded <= value && value - rounded <= value / 8 && step(rounded).0 == number);
        }
    }

    #[test]
    fn short_misaligned_blocks_count_as_their_words() {
        let block =
            |length, address| Shape::on_device(&Layout::block(length).repeated(9, 512), address, 1).block;
        assert_eq!([block(24, 0), block(24, 1), block(6, 0), block(301, 0)], [24, 1, 2, 301]);
    }
}
