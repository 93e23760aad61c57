//! Sizes as MPI's `int`s.

use anyhow::{Context, Result};
use std::ffi::c_int;
use std::fmt::Display;

pub fn int<N: TryInto<c_int> + Copy + Display>(number: N) -> Result<c_int> {
    number.try_into().ok().with_context(|| format!("{number} is too large for an MPI count"))
}

pub fn ints(numbers: impl IntoIterator<Item = usize>) -> Result<Vec<c_int>> {
    numbers.into_iter().map(int).collect()
}
