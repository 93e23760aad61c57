//! Communicators, and the few collectives that we make for ourselves.

use std::ffi::c_int;

use bytemuck::Pod;

use super::abi::{Errhandler, Group};
use super::{Comm, Rank, Result, abi, pmpi};

impl Comm {
    #[inline]
    pub fn is_null(self) -> bool {
        self == abi().comm_null || self.0 == 0
    }

    pub fn rank(self) -> Result<Rank> {
        let mut rank = Rank(0);
        pmpi!(Comm_rank(self, &mut rank)).map(|()| rank)
    }

    pub fn size(self) -> Result<usize> {
        let mut size: c_int = 0;
        pmpi!(Comm_size(self, &mut size)).map(|()| size as usize)
    }

    pub fn is_inter(self) -> Result<bool> {
        let mut inter: c_int = 0;
        pmpi!(Comm_test_inter(self, &mut inter)).map(|()| inter != 0)
    }

    /// How many ranks can be sent to.
    pub fn peers(self) -> Result<usize> {
        if !self.is_inter()? {
            return self.size();
        }
        let mut size: c_int = 0;
        pmpi!(Comm_remote_size(self, &mut size)).map(|()| size as usize)
    }

    /// Whether an error here runs none of the application's code.
    pub fn has_predefined_handler(self) -> bool {
        let mut handler = Errhandler::default();
        pmpi!(Comm_get_errhandler(self, &mut handler)).is_ok() && {
            let predefined = handler == abi().errors_are_fatal || handler == abi().errors_return;
            pmpi!(Errhandler_free(&mut handler)).is_ok() && predefined
        }
    }

    /// The ranks that share memory with this one, in the same order.
    pub fn split_by_node(self) -> Result<Self> {
        let (abi, mut node) = (abi(), Self::default());
        pmpi!(Comm_split_type(self, abi.comm_type_shared, 0, abi.info_null, &mut node)).map(|()| node)
    }

    pub fn free(mut self) -> Result<()> {
        pmpi!(Comm_free(&mut self))
    }

    /// For each of our own `ranks`, the rank that reaches it through `other`, if any does.
    pub fn translate(self, ranks: &[Rank], other: Self) -> Result<Vec<Option<Rank>>> {
        let (mut from, mut to, mut found) = (Group::default(), Group::default(), ranks.to_vec());
        pmpi!(Comm_group(self, &mut from))?;
        if other.is_inter()? {
            pmpi!(Comm_remote_group(other, &mut to))?;
        } else {
            pmpi!(Comm_group(other, &mut to))?;
        }
        pmpi!(Group_translate_ranks(from, ranks.len(), ranks, to, &mut found[..]))?;
        pmpi!(Group_free(&mut from))?;
        pmpi!(Group_free(&mut to))?;
        Ok(found.into_iter().map(|rank| (rank.0 != abi().undefined).then_some(rank)).collect())
    }

    /// Rank 0's value, everywhere.
    pub fn broadcast<T: Pod>(self, mut value: T) -> Result<T> {
        pmpi!(Bcast(&mut value, size_of::<T>(), abi().byte, 0, self)).map(|()| value)
    }

    /// Everyone's value on rank 0, and nothing elsewhere.
    pub fn gather<T: Pod>(self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; if self.rank()? == Rank(0) { self.size()? } else { 0 }];
        let (bytes, byte) = (size_of::<T>(), abi().byte);
        pmpi!(Gather(&value, bytes, byte, &mut all[..], bytes, byte, 0, self)).map(|()| all)
    }
}
