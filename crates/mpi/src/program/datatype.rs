//! The datatype constructors that take arrays (MPI 4.1, section 5.1). Each panics if their lengths differ.

use std::ffi::c_int;

use crate::abi::abi;
use crate::argument::length;
use crate::error::Result;
use crate::handle::{Datatype, Rank};
use crate::table::Table;

/// The length that the arrays share.
fn common(arrays: &[&[c_int]]) -> c_int {
    assert!(arrays.iter().all(|array| array.len() == arrays[0].len()));
    length(arrays[0].len())
}

impl Table {
    pub fn type_indexed(&self, lengths: &[c_int], starts: &[c_int], old: Datatype) -> Result<Datatype> {
        let (count, mut made) = (common(&[lengths, starts]), Datatype::default());
        // SAFETY: each array has `count` items.
        unsafe { self.Type_indexed(count, lengths.as_ptr(), starts.as_ptr(), old, &mut made) }.map(|()| made)
    }

    pub fn type_indexed_block(&self, block: c_int, starts: &[c_int], old: Datatype) -> Result<Datatype> {
        let (count, mut made) = (length(starts.len()), Datatype::default());
        // SAFETY: the array has `count` items.
        unsafe { self.Type_create_indexed_block(count, block, starts.as_ptr(), old, &mut made) }
            .map(|()| made)
    }

    /// In C's order.
    pub fn type_subarray(
        &self,
        sizes: &[c_int],
        lengths: &[c_int],
        starts: &[c_int],
        old: Datatype,
    ) -> Result<Datatype> {
        let (count, mut made) = (common(&[sizes, lengths, starts]), Datatype::default());
        let [sizes, lengths, starts] = [sizes, lengths, starts].map(<[c_int]>::as_ptr);
        // SAFETY: each array has `count` items.
        unsafe { self.Type_create_subarray(count, sizes, lengths, starts, abi().order_c, old, &mut made) }?;
        Ok(made)
    }

    /// In C's order. The arrays are the sizes, the distributions, their arguments, and the grid of ranks.
    pub fn type_darray(&self, rank: Rank, arrays: [&[c_int]; 4], old: Datatype) -> Result<Datatype> {
        let (count, ranks, mut made) = (common(&arrays), arrays[3].iter().product(), Datatype::default());
        let ([sizes, how, blocks, grid], order) = (arrays.map(<[c_int]>::as_ptr), abi().order_c);
        // SAFETY: each array has `count` items.
        unsafe {
            self.Type_create_darray(ranks, rank, count, sizes, how, blocks, grid, order, old, &mut made)
        }?;
        Ok(made)
    }
}
