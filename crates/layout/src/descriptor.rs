//! The Rust side of `include/tempi_descriptor.h`, which documents every field.

use bytemuck::{Pod, Zeroable};

use super::Bytes;

pub const THREADS: u32 = 256;
pub const MAX_ROUNDS: u64 = 4;
pub const TILE: u64 = 32;
pub const SINGLE_LEVELS: usize = 6;
pub const BATCH_WORDS: usize = 512;

pub const STRIDED: u32 = 0;
pub const MAPPED: u32 = 1;
pub const RAGGED: u32 = 2;
pub const NESTED: u32 = 3;

pub const WORDS: u8 = 0;
pub const GATHER_TILES: u8 = 1;
pub const SCATTER_TILES: u8 = 2;
pub const RUNS: u8 = 3;

/// The 8-byte words of `TempiSingle`.
pub const SINGLE_WORDS: usize = (size_of::<Job>() + SINGLE_LEVELS * size_of::<Level>()) / 8;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Level {
    pub size: u64,
    pub magic: u64,
    pub step: i64,
    pub kind: u32,
    pub shift: u32,
}

impl Level {
    /// A level of equal elements, with the constants that divide by their size.
    pub fn equal(kind: u32, size: Bytes, step: i64) -> Self {
        let shift = size.next_power_of_two().ilog2();
        Self { size, magic: (((1u128 << (63 + shift)) - 1) / u128::from(size)) as u64 + 1, step, kind, shift }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub position: u64,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Child {
    pub levels: u64,
    pub depth: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Side {
    pub address: u64,
    pub table: u64,
    pub skip: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Job {
    pub from: Side,
    pub to: Side,
    pub bytes: u64,
    pub grain: u64,
    pub mode: u8,
    pub width: u8,
    pub general: u8,
    pub from_depth: u8,
    pub to_depth: u8,
    pub padding: [u8; 3],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    pub first_block: u32,
    pub word: u32,
}
