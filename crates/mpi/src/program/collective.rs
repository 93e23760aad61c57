//! The collective calls that take arrays. Each panics if one is shorter than its communicator needs.

use std::ffi::c_int;

use crate::datatype::Data;
use crate::error::{Class, Error, Result};
use crate::handle::{Address, Comm, Datatype, Op, Rank};
use crate::handles::Handles;
use crate::table::Table;

/// A communicator, measured once so that a timed call needn't ask.
#[derive(Clone, Copy)]
pub struct Peers {
    comm: Comm,
    size: usize,
    peers: usize,
    sources: usize,
    destinations: usize,
}

impl Peers {
    pub fn of(comm: Comm) -> Result<Self> {
        let [sources, destinations] = comm.degrees()?.unwrap_or_default();
        Ok(Self { comm, size: comm.size()?, peers: comm.peers()?, sources, destinations })
    }

    pub fn comm(&self) -> Comm {
        self.comm
    }
}

/// One buffer of a `v` call.
#[derive(Clone)]
pub struct Varied {
    pub address: Address,
    pub counts: Vec<c_int>,
    /// In extents of the datatype.
    pub starts: Vec<c_int>,
    pub datatype: Datatype,
}

impl Varied {
    #[inline]
    fn arrays(&self, blocks: usize) -> (*const c_int, *const c_int) {
        assert!(self.counts.len() >= blocks && self.starts.len() >= blocks);
        (self.counts.as_ptr(), self.starts.as_ptr())
    }
}

/// One buffer of a `w` call.
pub struct Typed {
    address: Address,
    counts: Vec<c_int>,
    offsets: Vec<i64>,
    /// `None` if one does not fit.
    narrow_offsets: Option<Vec<c_int>>,
    datatypes: Handles<Datatype>,
}

impl Typed {
    /// The buffer starts at the lowest of the blocks.
    pub fn new(blocks: &[Data]) -> Result<Self> {
        let lowest =
            blocks.iter().map(|block| block.address).min_by_key(|address| address.addr()).unwrap_or_default();
        let offsets: Vec<_> =
            blocks.iter().map(|block| (block.address.addr() - lowest.addr()) as i64).collect();
        Ok(Self {
            address: lowest,
            counts: blocks.iter().map(narrow_count).collect::<Result<_>>()?,
            narrow_offsets: offsets.iter().map(|offset| c_int::try_from(*offset).ok()).collect(),
            offsets,
            datatypes: blocks.iter().map(|block| block.datatype).collect(),
        })
    }
}

fn too_large() -> Error {
    Error::new(Class::Count, "a count or displacement is too large for an int")
}

#[inline]
fn narrow_count(data: &Data) -> Result<c_int> {
    c_int::try_from(data.count).map_err(|_| too_large())
}

impl Table {
    #[inline]
    pub fn gatherv(&self, from: Data, to: &Varied, root: Rank, on: &Peers) -> Result<()> {
        let (count, (counts, starts)) = (narrow_count(&from)?, to.arrays(on.peers));
        // SAFETY: the arrays have an item for each peer.
        unsafe {
            self.Gatherv(
                from.address,
                count,
                from.datatype,
                to.address,
                counts,
                starts,
                to.datatype,
                root,
                on.comm,
            )
        }
    }

    #[inline]
    pub fn scatterv(&self, from: &Varied, to: Data, root: Rank, on: &Peers) -> Result<()> {
        let (count, (counts, starts)) = (narrow_count(&to)?, from.arrays(on.peers));
        // SAFETY: the arrays have an item for each peer.
        unsafe {
            self.Scatterv(
                from.address,
                counts,
                starts,
                from.datatype,
                to.address,
                count,
                to.datatype,
                root,
                on.comm,
            )
        }
    }

    #[inline]
    pub fn allgatherv(&self, from: Data, to: &Varied, on: &Peers) -> Result<()> {
        let (count, (counts, starts)) = (narrow_count(&from)?, to.arrays(on.peers));
        // SAFETY: the arrays have an item for each peer.
        unsafe {
            self.Allgatherv(
                from.address,
                count,
                from.datatype,
                to.address,
                counts,
                starts,
                to.datatype,
                on.comm,
            )
        }
    }

    #[inline]
    pub fn alltoallv(&self, from: &Varied, to: &Varied, on: &Peers) -> Result<()> {
        let ((a, b), (c, d)) = (from.arrays(on.peers), to.arrays(on.peers));
        // SAFETY: the arrays have an item for each peer.
        unsafe { self.Alltoallv(from.address, a, b, from.datatype, to.address, c, d, to.datatype, on.comm) }
    }

    #[inline]
    pub fn neighbor_alltoallv(&self, from: &Varied, to: &Varied, on: &Peers) -> Result<()> {
        let ((a, b), (c, d)) = (from.arrays(on.destinations), to.arrays(on.sources));
        // SAFETY: the arrays have an item for each edge.
        unsafe {
            self.Neighbor_alltoallv(from.address, a, b, from.datatype, to.address, c, d, to.datatype, on.comm)
        }
    }

    #[inline]
    pub fn alltoallw(&self, from: &Typed, to: &Typed, on: &Peers) -> Result<()> {
        let arrays = |side: &Typed| {
            assert!(side.counts.len() >= on.peers);
            let offsets = side.narrow_offsets.as_ref().ok_or_else(too_large)?;
            Ok::<_, Error>((side.counts.as_ptr(), offsets.as_ptr(), side.datatypes.as_ptr()))
        };
        let ((a, b, c), (d, e, f)) = (arrays(from)?, arrays(to)?);
        // SAFETY: the arrays have an item for each peer.
        unsafe { self.Alltoallw(from.address, a, b, c, to.address, d, e, f, on.comm) }
    }

    #[inline]
    pub fn neighbor_alltoallw(&self, from: &Typed, to: &Typed, on: &Peers) -> Result<()> {
        assert!(from.counts.len() >= on.destinations && to.counts.len() >= on.sources);
        let [(a, b, c), (d, e, f)] =
            [from, to].map(|side| (side.counts.as_ptr(), side.offsets.as_ptr(), side.datatypes.as_ptr()));
        // SAFETY: the arrays have an item for each edge.
        unsafe { self.Neighbor_alltoallw(from.address, a, b, c, to.address, d, e, f, on.comm) }
    }

    #[inline]
    pub fn reduce_scatter(
        &self,
        [from, to]: [Address; 2],
        counts: &[c_int],
        datatype: Datatype,
        op: Op,
        on: &Peers,
    ) -> Result<()> {
        assert!(counts.len() >= on.size);
        // SAFETY: the array has an item for each rank.
        unsafe { self.Reduce_scatter(from, to, counts.as_ptr(), datatype, op, on.comm) }
    }
}
