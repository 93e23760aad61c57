//! Loops over lists of blocks. See [`super::loops`] for what makes them safe.

use std::hint::black_box;

use super::blocks::{Any, At, LINE, Long, Mover, Padded, prefetch, with_mover};
use super::bypass::{self, Step};
use super::distance::Distance;
use super::rows::STREAMS;
use layout::Span;

/// Records are copied so many at a time, which shares the choice of each field's mover among them.
pub const RECORDS: usize = 16;

/// Copies `groups` times [`RECORDS`] records, each `stride` and `size` on from the last.
#[inline(always)]
pub unsafe fn records<const PACK: bool>(at: At, fields: &[Span], groups: usize, stride: isize, size: usize) {
    for group in 0..groups {
        let mut at = at.plus((group * RECORDS) as isize * stride, group * RECORDS * size);
        for field in fields {
            let (mut each, bytes) = (at.plus(field.offset as isize, 0), field.bytes as usize);
            // Or the compiler would work out every multiple beforehand, and run out of registers.
            let (stride, size) = (black_box(stride), black_box(size));
            with_mover!(bytes, M => for _ in 0..RECORDS {
                // SAFETY: passed on to the caller.
                unsafe { each.copy::<M, PACK>(bytes) };
                each = each.plus(stride, size);
            });
            at = at.plus(0, bytes);
        }
    }
}

/// For spans that are all of one length.
#[inline(always)]
pub unsafe fn equal<const PACK: bool>(at: At, spans: &[Span], distance: Distance) {
    let bytes = spans[0].bytes as usize;
    // SAFETY: passed on to the caller.
    with_mover!(bytes, M => unsafe { equal_of::<M, PACK>(at, spans, bytes, distance) })
}

#[inline(always)]
unsafe fn equal_of<M: Mover, const PACK: bool>(at: At, spans: &[Span], bytes: usize, distance: Distance) {
    const AHEAD: usize = 48;
    // SAFETY: passed on to the caller.
    let copy = |index: usize, span: &Span| unsafe {
        at.plus(span.offset as isize, index * bytes).copy::<M, PACK>(bytes)
    };
    let done = match distance {
        Distance::Near => 0,
        Distance::Far => {
            for (index, (span, later)) in spans.iter().zip(spans.iter().skip(AHEAD)).enumerate() {
                prefetch(at.scattered.wrapping_offset(later.offset as isize));
                copy(index, span);
            }
            spans.len().saturating_sub(AHEAD)
        }
        Distance::Beyond => {
            let each = spans.len() / STREAMS;
            for first in 0..each {
                for index in (0..STREAMS).map(|stream| stream * each + first) {
                    copy(index, &spans[index]);
                }
            }
            each * STREAMS
        }
    };
    let (fours, rest) = spans[done..].as_chunks::<4>();
    for (four, spans) in fours.iter().enumerate() {
        for (index, span) in spans.iter().enumerate() {
            copy(done + 4 * four + index, span);
        }
    }
    for (index, span) in rest.iter().enumerate() {
        copy(done + 4 * fours.len() + index, span);
    }
}

/// `size` is that of all the spans, and `later` the offset of their next repeat.
#[inline(always)]
pub unsafe fn ragged<const PACK: bool, const AVX2: bool>(
    mut at: At,
    spans: &[Span],
    size: usize,
    distance: Distance,
    later: isize,
) {
    if distance == Distance::Near {
        for span in spans {
            // SAFETY: passed on to the caller.
            unsafe { at.plus(span.offset as isize, 0).copy::<Any, PACK>(span.bytes as usize) };
            at = at.plus(0, span.bytes as usize);
        }
        return;
    }
    let mean = size / spans.len();
    let ahead = bypass::AHEAD.div_ceil(mean.max(LINE)).min(spans.len());
    let mut position: usize = spans[..ahead].iter().map(|span| span.bytes as usize).sum();
    for (index, span) in spans.iter().enumerate() {
        let (block, bytes) = (at.plus(span.offset as isize, 0), span.bytes as usize);
        let (repeat, next) = match spans.get(index + ahead) {
            Some(next) => (0, next),
            None => (later, &spans[index + ahead - spans.len()]),
        };
        let (later, later_bytes) = (at.plus(repeat + next.offset as isize, position), next.bytes as usize);
        position = position + later_bytes - bytes;
        // Lengths can't be predicted, so the processor doesn't run ahead by itself.
        let fetch = |lines: usize| {
            (0..lines)
                .for_each(|line| prefetch(later.scattered.wrapping_add((line * LINE).min(later_bytes - 1))))
        };
        // SAFETY: passed on to the caller.
        unsafe {
            if mean <= LINE {
                fetch(1);
                block.copy::<Any, PACK>(bytes);
            } else if mean < 3 * LINE {
                fetch(4);
                block.copy::<Padded, PACK>(bytes);
            } else if distance == Distance::Beyond && bytes >= bypass::shortest::<PACK>() {
                Step { at: block, bytes, later, later_bytes }.copy::<PACK, AVX2>();
            } else {
                fetch(3);
                block.copy::<Long, PACK>(bytes);
            }
        }
        at = at.plus(0, bytes);
    }
}
