//! Communicators, and the few collectives that we make for ourselves.

use std::ffi::{CStr, c_int};

use bytemuck::Pod;

use crate::abi::abi;
use crate::argument::length;
use crate::error::Result;
use crate::handle::{Comm, Errhandler, Group, Info, Rank, Request, address_of, address_of_mut};
use crate::message::request_from;
use crate::quirks;
use crate::table::{PMPI, Table};

const ROOT: Rank = Rank(0);

impl Comm {
    #[inline]
    pub fn is_null(self) -> bool {
        self == abi().comm_null || self.0 == 0
    }

    pub fn rank(self) -> Result<Rank> {
        let mut rank = Rank(0);
        PMPI.Comm_rank(self, &mut rank).map(|()| rank)
    }

    pub fn size(self) -> Result<usize> {
        let mut size: c_int = 0;
        PMPI.Comm_size(self, &mut size).map(|()| size as usize)
    }

    pub fn is_inter(self) -> Result<bool> {
        let mut inter: c_int = 0;
        PMPI.Comm_test_inter(self, &mut inter).map(|()| inter != 0)
    }

    /// How many ranks can be sent to.
    pub fn peers(self) -> Result<usize> {
        if !self.is_inter()? {
            return self.size();
        }
        let mut size: c_int = 0;
        PMPI.Comm_remote_size(self, &mut size).map(|()| size as usize)
    }

    /// Whether an error here runs none of the application's code.
    pub fn has_predefined_handler(self) -> bool {
        self.has_handler_among(&[abi().errors_are_fatal, abi().errors_return])
    }

    pub fn has_fatal_handler(self) -> bool {
        self.has_handler_among(&[abi().errors_are_fatal])
    }

    fn has_handler_among(self, handlers: &[Errhandler]) -> bool {
        let mut handler = Errhandler(0);
        PMPI.Comm_get_errhandler(self, &mut handler).is_ok() && {
            let is_among = handlers.contains(&handler);
            PMPI.Errhandler_free(&mut handler).is_ok() && is_among
        }
    }

    /// The ranks that share memory with this one, in the same order.
    pub fn split_by_node(self) -> Result<Self> {
        let (abi, mut node) = (abi(), Self::default());
        PMPI.Comm_split_type(self, abi.comm_type_shared, 0, abi.info_null, &mut node).map(|()| node)
    }

    /// The same ranks in the same order, with none of its attributes.
    pub fn split_whole(self) -> Result<Self> {
        self.split(0, 0)
    }

    /// As [`Self::split_whole`], by a call that is no collective on this communicator. It leaves the order of those
    /// alone, and matches nothing that a rank which doesn't make it may call instead.
    pub fn copy_unnoticed(self) -> Result<Self> {
        const TAG: c_int = 32_749;
        let (mut group, mut copy) = (self.peer_group()?, Self::default());
        match quirks::create_group_past_wildcards() {
            // SAFETY: it takes the arguments of `MPI_Comm_create_group`.
            Some((create, tag)) => unsafe { create(self.0, group.0, tag, &mut copy) }.check()?,
            None => PMPI.Comm_create_group(self, group, TAG, &mut copy)?,
        }
        PMPI.Group_free(&mut group).map(|()| copy)
    }

    /// The ranks that give the same colour, in the order of their keys.
    pub fn split(self, colour: c_int, key: c_int) -> Result<Self> {
        let mut part = Self::default();
        PMPI.Comm_split(self, colour, key, &mut part).map(|()| part)
    }

    /// Whether its hints let the library reorder messages, or assume that they fill their receives.
    pub fn has_loose_matching(self) -> Result<bool> {
        let mut info = Info::default();
        PMPI.Comm_get_info(self, &mut info)?;
        let is_true = |key: &CStr| {
            let (mut value, mut found) = ([0u8; 8], 0 as c_int);
            // SAFETY: there is room for that many characters and a NUL.
            unsafe {
                PMPI.Info_get(info, key, length(value.len() - 1), value.as_mut_ptr().cast(), &mut found)
            }
            .is_ok()
                && found != 0
                && value.starts_with(b"true")
        };
        let loose = is_true(c"mpi_assert_allow_overtaking") || is_true(c"mpi_assert_exact_length");
        PMPI.Info_free(&mut info).map(|()| loose)
    }

    pub fn barrier_start(self) -> Result<Request> {
        let mut request = Request::default();
        PMPI.Ibarrier(self, &mut request).map(|()| request)
    }

    /// `MPI_Barrier_init`, which a library from before MPI 4.0 may lack.
    pub fn barrier_init(self) -> Result<Request> {
        request_from(|made| PMPI.Barrier_init(self, abi().info_null, made))
    }

    pub fn return_errors(self) -> Result<()> {
        PMPI.Comm_set_errhandler(self, abi().errors_return)
    }

    /// Runs `work` with this communicator's errors returned, and gives its handler back to it and to the
    /// communicator that `work` makes.
    pub fn derive_quietly(self, work: impl FnOnce() -> Option<Self>) -> Result<Option<Self>> {
        let mut handler = Errhandler(0);
        PMPI.Comm_get_errhandler(self, &mut handler)?;
        self.return_errors()?;
        let made = work();
        [self].into_iter().chain(made).try_for_each(|comm| PMPI.Comm_set_errhandler(comm, handler))?;
        PMPI.Errhandler_free(&mut handler).map(|()| made)
    }

    /// Whether it holds on every rank.
    pub fn all(self, holds: bool) -> Result<bool> {
        let mut everywhere: c_int = 0;
        PMPI.Allreduce(
            address_of(&c_int::from(holds)),
            address_of_mut(&mut everywhere),
            1,
            abi().int,
            abi().land,
            self,
        )
        .map(|()| everywhere != 0)
    }

    /// Whether this is the lowest rank on which it holds, and so the one to speak for all.
    pub fn is_first_where(self, holds: bool) -> Result<bool> {
        let (own, mut most) = (if holds { c_int::MAX - self.rank()?.0 } else { 0 }, 0 as c_int);
        PMPI.Allreduce(address_of(&own), address_of_mut(&mut most), 1, abi().int, abi().max, self)
            .map(|()| holds && most == own)
    }

    pub fn free(mut self) -> Result<()> {
        PMPI.Comm_free(&mut self)
    }

    /// The group of the ranks that can be sent to.
    fn peer_group(self) -> Result<Group> {
        let mut group = Group(0);
        let get = if self.is_inter()? { Table::Comm_remote_group } else { Table::Comm_group };
        get(&PMPI, self, &mut group).map(|()| group)
    }

    /// For each of these peers, the rank that reaches it through `other`, if any does.
    pub fn translate(self, ranks: &[Rank], other: Self) -> Result<Vec<Option<Rank>>> {
        let (mut from, mut to, mut found) = (self.peer_group()?, other.peer_group()?, ranks.to_vec());
        let peers = self.peers()?;
        assert!(ranks.iter().all(|rank| (rank.0 as usize) < peers || rank.0 == abi().proc_null));
        // SAFETY: both arrays have that many ranks.
        unsafe {
            PMPI.Group_translate_ranks(from, length(ranks.len()), ranks.as_ptr(), to, found.as_mut_ptr())
        }?;
        PMPI.Group_free(&mut from)?;
        PMPI.Group_free(&mut to)?;
        Ok(found.into_iter().map(|rank| (rank.0 != abi().undefined).then_some(rank)).collect())
    }

    /// Rank 0's value, everywhere.
    pub fn broadcast<T: Pod>(self, mut value: T) -> Result<T> {
        PMPI.Bcast(address_of_mut(&mut value), length(size_of::<T>()), abi().byte, ROOT, self).map(|()| value)
    }

    /// Everyone's value, everywhere.
    pub fn gather_all<T: Pod>(self, value: T) -> Result<Vec<T>> {
        PMPI.gather_all(self, value)
    }

    /// Rank 0's bytes, everywhere.
    pub fn broadcast_bytes(self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        bytes.resize(self.broadcast(bytes.len())?, 0);
        let count = length(bytes.len());
        if count > 0 {
            PMPI.Bcast(address_of_mut(&mut bytes[..]), count, abi().byte, ROOT, self)?;
        }
        Ok(bytes)
    }

    /// Everyone's value on rank 0, and nothing elsewhere.
    pub fn gather<T: Pod>(self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; if self.rank()? == ROOT { self.peers()? } else { 0 }];
        let (bytes, byte) = (length(size_of::<T>()), abi().byte);
        PMPI.Gather(address_of(&value), bytes, byte, address_of_mut(&mut all[..]), bytes, byte, ROOT, self)
            .map(|()| all)
    }

    /// Everyone's bytes on rank 0, and nothing elsewhere. If they could add up to more than an `int` holds, a
    /// rank that has more than its share sends none.
    pub fn gather_bytes(self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let own = if bytes.len() <= c_int::MAX as usize / self.size()? { bytes.len() } else { 0 };
        let counts = self.gather(own as c_int)?;
        let places: Vec<c_int> =
            counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect();
        let (mut all, byte) = (vec![0u8; counts.iter().sum::<c_int>() as usize], abi().byte);
        // An empty slice's address is 1, which is Open MPI's MPI_IN_PLACE.
        let sent = if own == 0 { &[0u8][..] } else { bytes };
        all.reserve(1);
        let (from, to) = (address_of(sent), address_of_mut(&mut all[..]));
        // SAFETY: on the root, the arrays have an item for each rank.
        unsafe {
            PMPI.Gatherv(from, length(own), byte, to, counts.as_ptr(), places.as_ptr(), byte, ROOT, self)
        }?;
        Ok(places
            .iter()
            .zip(&counts)
            .map(|(place, count)| all[*place as usize..][..*count as usize].to_vec())
            .collect())
    }
}

impl Table {
    /// Everyone's value, everywhere.
    pub fn gather_all<T: Pod>(&self, comm: Comm, value: T) -> Result<Vec<T>> {
        let (mut all, bytes, byte) = (vec![value; comm.peers()?], length(size_of::<T>()), abi().byte);
        self.Allgather(address_of(&value), bytes, byte, address_of_mut(&mut all[..]), bytes, byte, comm)?;
        Ok(all)
    }

    /// The largest of everyone's values.
    pub fn largest(&self, comm: Comm, value: f64) -> Result<f64> {
        let mut largest = value;
        self.Allreduce(address_of(&value), address_of_mut(&mut largest), 1, abi().double, abi().max, comm)?;
        Ok(largest)
    }
}
