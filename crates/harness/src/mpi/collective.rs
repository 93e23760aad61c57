//! Collective calls. Those that are timed work out their arguments first, and return the call to repeat.

use super::{Entry, Exchange, HandleArray, Message, Mpi, Transfer, int, ints, slot};
use anyhow::{Result, ensure};
use bytemuck::Pod;
use mpi::abi::Comm;
use std::ffi::c_int;

/// One side of a vector collective: where each message is, relative to the lowest.
struct Side<'a> {
    base: *mut u8,
    counts: Vec<c_int>,
    offsets: Vec<isize>,
    types: HandleArray,
    messages: Vec<Message<'a>>,
}

impl<'a> Side<'a> {
    fn new(mpi: &Mpi, messages: Vec<Message<'a>>) -> Self {
        let pointers = || messages.iter().map(|message| message.place.pointer());
        let base = pointers().min().unwrap_or_default();
        Self {
            base,
            counts: messages.iter().map(|message| message.count).collect(),
            offsets: pointers().map(|pointer| (pointer.addr() - base.addr()) as isize).collect(),
            types: HandleArray::new(&mpi.abi, messages.iter().map(|message| message.datatype.handle)),
            messages,
        }
    }

    fn to_all(mpi: &Mpi, messages: Vec<Message<'a>>) -> Self {
        assert_eq!(messages.len(), mpi.ranks);
        Self::new(mpi, messages)
    }

    fn offsets_in(&self, unit: usize) -> Result<Vec<c_int>> {
        ints(self.offsets.iter().map(|&offset| offset as usize / unit))
    }

    /// The displacements of `MPI_Alltoallv`, whose messages share one datatype.
    fn offsets_in_extents(&self) -> Result<Vec<c_int>> {
        let first = &self.messages[0];
        assert!(self.messages.iter().all(|message| message.datatype.handle == first.datatype.handle));
        self.offsets_in(first.description.extent())
    }
}

pub struct Graph<'a> {
    mpi: &'a Mpi,
    pub(super) comm: Comm,
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        // SAFETY: we made the communicator, and nothing else frees it.
        let _ = unsafe { self.mpi.calls.MPI_Comm_free(slot(&mut self.comm)) };
    }
}

impl Mpi {
    pub fn barrier(&self) -> Result<()> {
        // SAFETY: the communicator is predefined.
        unsafe { self.library_calls.MPI_Barrier(self.abi.comm_world) }
    }

    pub fn max_over_ranks(&self, mut value: f64) -> Result<f64> {
        let (abi, mut max) = (&self.abi, 0.0_f64);
        // SAFETY: each buffer is one double.
        unsafe {
            self.calls.MPI_Allreduce(
                (&raw mut value).cast(),
                (&raw mut max).cast(),
                1,
                abi.double,
                abi.max,
                abi.comm_world,
            )
        }?;
        Ok(max)
    }

    /// Every rank's `value`, in order.
    pub fn gather_all<T: Pod>(&self, mut value: T) -> Result<Vec<T>> {
        let (mut all, size, byte) = (vec![value; self.ranks], int(size_of::<T>())?, self.abi.byte);
        let (from, to) = ((&raw mut value).cast(), all.as_mut_ptr().cast());
        // SAFETY: there is room for a value from each rank.
        unsafe { self.library_calls.MPI_Allgather(from, size, byte, to, size, byte, self.abi.comm_world) }?;
        Ok(all)
    }

    pub fn max_count(&self, count: usize) -> Result<usize> {
        Ok(self.max_over_ranks(count as f64)? as usize)
    }

    /// `MPI_Alltoall` of two equal messages of bytes, each split evenly over the ranks.
    pub fn alltoall(&self, entry: Entry, from: &Message, to: &Message) -> Result<()> {
        let (byte, world) = (self.abi.byte, self.abi.comm_world);
        ensure!(from.count == to.count && from.datatype.handle == byte && to.datatype.handle == byte);
        let count = from.count / int(self.ranks)?;
        // SAFETY: a count for each rank fits in each message.
        unsafe {
            self.calls(entry).MPI_Alltoall(
                from.place.pointer(),
                count,
                byte,
                to.place.pointer(),
                count,
                byte,
                world,
            )
        }
    }

    pub fn alltoallv<'a>(
        &'a self,
        sends: Vec<Message<'a>>,
        receives: Vec<Message<'a>>,
    ) -> Result<impl FnMut() -> Result<()> + 'a> {
        let (from, to) = (Side::to_all(self, sends), Side::to_all(self, receives));
        let (from_starts, to_starts) = (from.offsets_in_extents()?, to.offsets_in_extents()?);
        // SAFETY: each array has an item for each rank, and names a message that is inside its buffer.
        Ok(move || unsafe {
            self.calls.MPI_Alltoallv(
                from.base,
                from.counts.as_ptr(),
                from_starts.as_ptr(),
                from.messages[0].datatype.handle,
                to.base,
                to.counts.as_ptr(),
                to_starts.as_ptr(),
                to.messages[0].datatype.handle,
                self.abi.comm_world,
            )
        })
    }

    pub fn alltoallw<'a>(
        &'a self,
        sends: Vec<Message<'a>>,
        receives: Vec<Message<'a>>,
    ) -> Result<impl FnMut() -> Result<()> + 'a> {
        let mut sides = [sends, receives].map(|messages| Side::to_all(self, messages));
        let (from_offsets, to_offsets) = (sides[0].offsets_in(1)?, sides[1].offsets_in(1)?);
        Ok(move || {
            let [from, to] = &mut sides;
            // SAFETY: each array has an item for each rank, and names a message that is inside its buffer.
            unsafe {
                self.calls.MPI_Alltoallw(
                    from.base,
                    from.counts.as_ptr(),
                    from_offsets.as_ptr(),
                    from.types.at(0),
                    to.base,
                    to.counts.as_ptr(),
                    to_offsets.as_ptr(),
                    to.types.at(0),
                    self.abi.comm_world,
                )
            }
        })
    }

    /// `MPI_Neighbor_alltoallw` on a graph with an edge for each transfer. Order takes the place of tags.
    pub fn neighbor_alltoallw<'a>(
        &'a self,
        exchange: Exchange<'a>,
    ) -> Result<impl FnMut() -> Result<()> + 'a> {
        let peers = |transfers: &[Transfer]| transfers.iter().map(|transfer| transfer.peer).collect();
        let graph = self.graph(peers(&exchange.receives), peers(&exchange.sends))?;
        let mut sides = [exchange.sends, exchange.receives].map(|transfers| {
            Side::new(self, transfers.into_iter().map(|transfer| transfer.message).collect())
        });
        Ok(move || {
            let (graph, [from, to]) = (&graph, &mut sides);
            // SAFETY: each array has an item for each edge, and names a message that is inside its buffer.
            unsafe {
                self.calls.MPI_Neighbor_alltoallw(
                    from.base,
                    from.counts.as_ptr(),
                    from.offsets.as_ptr(),
                    from.types.at(0),
                    to.base,
                    to.counts.as_ptr(),
                    to.offsets.as_ptr(),
                    to.types.at(0),
                    graph.comm,
                )
            }
        })
    }

    pub fn graph(&self, sources: Vec<usize>, destinations: Vec<usize>) -> Result<Graph<'_>> {
        let unit = |ranks: Vec<usize>| ranks.into_iter().map(|rank| (rank, 1)).collect::<Vec<_>>();
        self.weighted_graph(&unit(sources), &unit(destinations), false)
    }

    /// This process's rank in a graph of `(rank, weight)` that may be reordered.
    pub fn placed_rank(&self, sources: &[(usize, usize)], destinations: &[(usize, usize)]) -> Result<usize> {
        let (graph, mut rank) = (self.weighted_graph(sources, destinations, true)?, 0);
        // SAFETY: the result goes to a live integer.
        unsafe { self.calls.MPI_Comm_rank(graph.comm, &mut rank) }?;
        Ok(rank as usize)
    }

    /// The highest rank that shares memory with this one.
    pub fn last_on_host(&self) -> Result<usize> {
        let (abi, calls, mut host) = (&self.abi, &self.library_calls, Comm::default());
        let (mut own, mut last) = (int(self.rank)?, 0 as c_int);
        // SAFETY: each buffer is one integer, and the communicator is ours to free.
        unsafe {
            calls.MPI_Comm_split_type(
                abi.comm_world,
                abi.comm_type_shared,
                0,
                abi.info_null,
                slot(&mut host),
            )?;
            calls.MPI_Allreduce((&raw mut own).cast(), (&raw mut last).cast(), 1, abi.int, abi.max, host)?;
            calls.MPI_Comm_free(slot(&mut host))?;
        }
        Ok(last as usize)
    }

    fn weighted_graph(
        &self,
        sources: &[(usize, usize)],
        destinations: &[(usize, usize)],
        reorder: bool,
    ) -> Result<Graph<'_>> {
        let ranks = |edges: &[(usize, usize)]| ints(edges.iter().map(|edge| edge.0));
        let weights = |edges: &[(usize, usize)]| ints(edges.iter().map(|edge| edge.1));
        let (in_weights, out_weights) = (weights(sources)?, weights(destinations)?);
        let (sources, destinations) = (ranks(sources)?, ranks(destinations)?);
        let mut comm = Comm::default();
        // SAFETY: each array has at least as many items as its degree.
        unsafe {
            self.calls.MPI_Dist_graph_create_adjacent(
                self.abi.comm_world,
                int(sources.len())?,
                sources.as_ptr(),
                in_weights.as_ptr(),
                int(destinations.len())?,
                destinations.as_ptr(),
                out_weights.as_ptr(),
                self.abi.info_null,
                reorder.into(),
                slot(&mut comm),
            )
        }?;
        Ok(Graph { mpi: self, comm })
    }
}
