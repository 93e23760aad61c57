//! Plain loops over host memory, compiled for each common block length as an application's would be.

use super::job::{Direction, Job};
use crate::buffer::Place;
use crate::shape::{PARTICLE_EXTENT, PARTICLE_FIELDS, Pattern, Repeat, Shape, Strided};
use crate::timer::Contender;

/// Stands for a block length that is known only at run time.
const ANY: usize = 0;

/// The instance of `$function` for a direction and a block length.
macro_rules! specialise {
    ($function:ident, $direction:expr, $length:expr) => {
        specialise!($function, $direction, $length, 1 3 4 8 12 16 20 24 32 37 64 128 256)
    };
    ($function:ident, $direction:expr, $length:expr, $($known:literal)*) => {
        match ($direction, $length) {
            $((Direction::Pack, $known) => $function::<true, $known>,
              (Direction::Unpack, $known) => $function::<false, $known>,)*
            (Direction::Pack, _) => $function::<true, ANY>,
            (Direction::Unpack, _) => $function::<false, ANY>,
        }
    };
}

pub(super) fn plain_loop<'a>(shape: &Shape, job: Job<'a>) -> Contender<'a> {
    let (scattered, packed) = (job.scattered.at(0), job.packed.at(0));
    let pointers = move || (scattered.host_pointer(), packed.host_pointer());
    let copy: Box<dyn Fn()> = match shape.pattern {
        Pattern::Strided(ref pattern) => Box::new(strided(pattern.clone(), scattered, packed, job.direction)),
        Pattern::Particles { count } => {
            let copy = if job.direction == Direction::Pack { particles::<true> } else { particles::<false> };
            // SAFETY: the caller checked that the buffers hold the shape.
            Box::new(move || unsafe { copy(count, pointers()) })
        }
        Pattern::List => {
            let blocks: Vec<_> =
                shape.blocks().iter().map(|block| (block.start as u32, block.len() as u32)).collect();
            let length =
                if blocks.iter().all(|block| block.1 == blocks[0].1) { blocks[0].1 } else { ANY as u32 };
            let copy = specialise!(list, job.direction, length);
            // SAFETY: the caller checked that the buffers hold the shape.
            Box::new(move || unsafe { copy(&blocks, pointers()) })
        }
    };
    Contender::new("loop", &[], move || {
        copy();
        Ok(())
    })
}

pub fn strided<'a>(
    pattern: Strided,
    scattered: Place<'a>,
    packed: Place<'a>,
    direction: Direction,
) -> impl Fn() + 'a {
    scattered.check(pattern.reach());
    packed.check(0..pattern.bytes() as isize);
    let copy = specialise!(nest, direction, pattern.row);
    // SAFETY: both sides were just checked.
    move || unsafe {
        copy(
            pattern.row,
            &pattern.repeats,
            scattered.host_pointer().add(pattern.offset),
            packed.host_pointer(),
        );
    }
}

/// Copies one block, and returns where the next goes in the packed bytes.
///
/// # Safety
/// Both pointers must have `length` bytes, in different buffers. The loops below need that of every block.
#[inline(always)]
unsafe fn block<const PACK: bool, const LENGTH: usize>(
    length: usize,
    scattered: *mut u8,
    packed: *mut u8,
) -> *mut u8 {
    let length = if LENGTH == ANY { length } else { LENGTH };
    let (from, to) = if PACK { (scattered, packed) } else { (packed, scattered) };
    // SAFETY: passed on to the caller.
    unsafe { to.copy_from_nonoverlapping(from, length) };
    packed.wrapping_add(length)
}

unsafe fn nest<const PACK: bool, const LENGTH: usize>(
    row: usize,
    repeats: &[Repeat],
    scattered: *mut u8,
    packed: *mut u8,
) -> *mut u8 {
    let steps = |repeat: Repeat| {
        (0..repeat.count as isize).map(move |i| scattered.wrapping_offset(i * repeat.stride))
    };
    // SAFETY: passed on to the caller.
    unsafe {
        match *repeats {
            [] => block::<PACK, LENGTH>(row, scattered, packed),
            [only] => steps(only).fold(packed, |packed, at| block::<PACK, LENGTH>(row, at, packed)),
            [ref inner @ .., outer] => {
                steps(outer).fold(packed, |packed, at| nest::<PACK, LENGTH>(row, inner, at, packed))
            }
        }
    }
}

unsafe fn list<const PACK: bool, const LENGTH: usize>(
    blocks: &[(u32, u32)],
    (scattered, mut packed): (*mut u8, *mut u8),
) {
    for &(offset, length) in blocks {
        // SAFETY: passed on to the caller.
        packed = unsafe { block::<PACK, LENGTH>(length as usize, scattered.add(offset as usize), packed) };
    }
}

unsafe fn particles<const PACK: bool>(count: usize, (scattered, mut packed): (*mut u8, *mut u8)) {
    for index in 0..count {
        for field in PARTICLE_FIELDS {
            // SAFETY: passed on to the caller.
            packed = unsafe {
                block::<PACK, ANY>(field.len(), scattered.add(index * PARTICLE_EXTENT + field.start), packed)
            };
        }
    }
}
