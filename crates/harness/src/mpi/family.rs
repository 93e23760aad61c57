//! Every family of collectives, on contiguous `int`s with as many for each rank.

use super::collective::Graph;
use super::{Entry, HandleArray, Mpi, int, ints, slot};
use crate::buffer::Buffer;
use anyhow::Result;
use clap::ValueEnum;
use mpi::abi::Request;

const ROOT: i32 = 0;

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Family {
    Bcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Alltoallw,
    Reduce,
    Allreduce,
    ReduceScatter,
    ReduceScatterBlock,
    Scan,
    Exscan,
    NeighborAllgather,
    NeighborAlltoall,
    NeighborAlltoallv,
    Ibcast,
    Iallreduce,
    Ialltoall,
}

impl Mpi {
    /// The graph of the neighbour families. It has no repeated edges, whose order libraries disagree on.
    pub fn ring(&self) -> Result<Graph<'_>> {
        let [before, after] = [self.ranks - 1, 1].map(|step| (self.rank + step) % self.ranks);
        let neighbours = if before == after { vec![before] } else { vec![before, after] };
        self.graph(neighbours.clone(), neighbours)
    }

    /// The call to repeat, on buffers with `bytes` for each rank. A nonblocking one includes its wait.
    pub fn collective<'a>(
        &'a self,
        entry: Entry,
        family: Family,
        ring: &'a Graph,
        buffers: [&'a Buffer; 2],
        bytes: usize,
    ) -> Result<impl FnMut() -> Result<()> + 'a> {
        let (calls, abi, parts, items) = (self.calls(entry), &self.abi, self.ranks, bytes / size_of::<i32>());
        assert!(buffers.iter().all(|buffer| parts * bytes <= buffer.len()));
        let [from, to] = buffers.map(|buffer| buffer.at(0).pointer());
        let broadcast = if self.rank == ROOT as usize { from } else { to };
        let steps = |step| ints((0..parts).map(|part| part * step));
        let (n, arrays) = (int(items)?, [ints(vec![items; parts])?, steps(items)?, steps(bytes)?]);
        let (item, op, world) = (abi.int, abi.max, abi.comm_world);
        let mut types = HandleArray::new(abi, std::iter::repeat_n(item, parts));
        Ok(move || {
            let [counts, starts, offsets] = arrays.each_ref().map(|array| array.as_ptr());
            let mut request = Request::default();
            let (types, request) = (types.at(0), slot(&mut request));
            // SAFETY: the buffers and arrays have a part for each rank, and there are no more neighbours.
            unsafe {
                let wait = |()| calls.MPI_Wait(request, abi.status_ignore);
                match family {
                    Family::Bcast => calls.MPI_Bcast(broadcast, n, item, ROOT, world),
                    Family::Gather => calls.MPI_Gather(from, n, item, to, n, item, ROOT, world),
                    Family::Gatherv => {
                        calls.MPI_Gatherv(from, n, item, to, counts, starts, item, ROOT, world)
                    }
                    Family::Scatter => calls.MPI_Scatter(from, n, item, to, n, item, ROOT, world),
                    Family::Scatterv => {
                        calls.MPI_Scatterv(from, counts, starts, item, to, n, item, ROOT, world)
                    }
                    Family::Allgather => calls.MPI_Allgather(from, n, item, to, n, item, world),
                    Family::Allgatherv => {
                        calls.MPI_Allgatherv(from, n, item, to, counts, starts, item, world)
                    }
                    Family::Alltoall => calls.MPI_Alltoall(from, n, item, to, n, item, world),
                    Family::Alltoallv => {
                        calls.MPI_Alltoallv(from, counts, starts, item, to, counts, starts, item, world)
                    }
                    Family::Alltoallw => {
                        calls.MPI_Alltoallw(from, counts, offsets, types, to, counts, offsets, types, world)
                    }
                    Family::Reduce => calls.MPI_Reduce(from, to, n, item, op, ROOT, world),
                    Family::Allreduce => calls.MPI_Allreduce(from, to, n, item, op, world),
                    Family::ReduceScatter => calls.MPI_Reduce_scatter(from, to, counts, item, op, world),
                    Family::ReduceScatterBlock => {
                        calls.MPI_Reduce_scatter_block(from, to, n, item, op, world)
                    }
                    Family::Scan => calls.MPI_Scan(from, to, n, item, op, world),
                    Family::Exscan => calls.MPI_Exscan(from, to, n, item, op, world),
                    Family::NeighborAllgather => {
                        calls.MPI_Neighbor_allgather(from, n, item, to, n, item, ring.comm)
                    }
                    Family::NeighborAlltoall => {
                        calls.MPI_Neighbor_alltoall(from, n, item, to, n, item, ring.comm)
                    }
                    Family::NeighborAlltoallv => calls.MPI_Neighbor_alltoallv(
                        from, counts, starts, item, to, counts, starts, item, ring.comm,
                    ),
                    Family::Ibcast => {
                        calls.MPI_Ibcast(broadcast, n, item, ROOT, world, request).and_then(wait)
                    }
                    Family::Iallreduce => {
                        calls.MPI_Iallreduce(from, to, n, item, op, world, request).and_then(wait)
                    }
                    Family::Ialltoall => {
                        calls.MPI_Ialltoall(from, n, item, to, n, item, world, request).and_then(wait)
                    }
                }
            }
        })
    }
}
