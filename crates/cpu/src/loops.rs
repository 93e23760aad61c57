//! The inner loops of the CPU engine, compiled once for each instruction set.
//!
//! `PACK` says whether bytes go from `scattered` to `packed`, or back. All the loops are unsafe in two ways: every
//! block that their arguments describe must be valid on both sides, and the processor must have their instructions.

use std::sync::LazyLock;

use super::blocks::At;
use super::distance::Distance;
use super::rows::{self, Rows};
use super::spans;
use super::squares::{self, Matrix};
use layout::Span;

/// The loops for one direction.
pub struct Loops {
    pub packs: bool,
    pub plain_row: unsafe fn(At, usize, usize, isize),
    pub near_rows: unsafe fn(At, &Rows),
    pub far_rows: unsafe fn(At, &Rows, Distance, isize) -> bool,
    pub records: unsafe fn(At, &[Span], usize, isize, usize),
    pub equal_spans: unsafe fn(At, &[Span], Distance),
    pub ragged_spans: unsafe fn(At, &[Span], usize, Distance, isize),
    pub transpose: unsafe fn(Matrix, Matrix, usize),
}

pub struct InstructionSet {
    pub name: &'static str,
    pub pack: Loops,
    pub unpack: Loops,
}

/// A copy of a loop for which the compiler may use these features.
macro_rules! compiled {
    ([$($features:literal)?] $body:expr, ($($argument:ident: $type:ty),*) $(-> $result:ty)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn copy($($argument: $type),*) $(-> $result)? {
            // SAFETY: see the module.
            unsafe { $body($($argument),*) }
        }
        copy
    }};
}

macro_rules! instruction_set {
    ($name:literal, $avx2:literal $(, $features:literal)?) => {
        InstructionSet {
            name: $name,
            pack: instruction_set!(@loops true, $avx2, [$($features)?]),
            unpack: instruction_set!(@loops false, $avx2, [$($features)?]),
        }
    };
    (@loops $packs:literal, $avx2:literal, $features:tt) => {
        Loops {
            packs: $packs,
            plain_row: compiled!($features rows::plain::<$packs>, (at: At, bytes: usize, count: usize, stride: isize)),
            near_rows: compiled!($features rows::near::<$packs>, (at: At, rows: &Rows)),
            far_rows: compiled!($features rows::far::<$packs, $avx2>,
                (at: At, rows: &Rows, distance: Distance, later: isize) -> bool),
            records: compiled!($features spans::records::<$packs>,
                (at: At, fields: &[Span], groups: usize, stride: isize, size: usize)),
            equal_spans: compiled!($features spans::equal::<$packs>, (at: At, spans: &[Span], distance: Distance)),
            ragged_spans: compiled!($features spans::ragged::<$packs, $avx2>,
                (at: At, spans: &[Span], size: usize, distance: Distance, later: isize)),
            transpose: compiled!($features squares::transpose::<$avx2>, (from: Matrix, to: Matrix, size: usize)),
        }
    };
}

/// Those that this processor has, the best last.
pub fn available() -> Vec<InstructionSet> {
    #[allow(unused_mut, reason = "other processors have only the portable loops")]
    let mut sets = vec![instruction_set!("portable", false)];
    #[cfg(target_arch = "x86_64")]
    {
        sets.extend(is_x86_feature_detected!("avx2").then_some(instruction_set!("AVX2", true, "avx2")));
        // Processors older than VBMI slow their clock for 64-byte words.
        let wide = is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vbmi");
        sets.extend(wide.then_some(instruction_set!("AVX-512", true, "avx512bw,avx512vl,avx512vbmi")));
    }
    sets
}

pub static BEST: LazyLock<InstructionSet> = LazyLock::new(|| {
    let best = available().pop().expect("the portable loops are always there");
    log::debug!("copying host memory with the {} loops", best.name);
    best
});
