//! Every family of collectives, on contiguous `int`s with as many for each rank.

use super::collective::Graph;
use super::count::{int, ints};
use super::world::{Entry, Mpi};
use crate::buffer::Buffer;
use anyhow::Result;
use clap::ValueEnum;
use mpi::program::{Peers, Typed, Varied};
use mpi::{Data, Rank, Request, Statuses};

const ROOT: Rank = Rank(0);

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
    pub fn ring(&self) -> Result<Graph> {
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
        let (calls, abi, parts, items) = (entry.calls(), self.abi, self.ranks, bytes / size_of::<i32>());
        assert!(buffers.iter().all(|buffer| parts.saturating_mul(bytes) <= buffer.len()));
        let (n, item, op, world) = (int(items)?, abi.int, abi.max, abi.comm_world);
        let (all, edges) = (Peers::of(world)?, Peers::of(ring.comm)?);
        let [from, to] = buffers.map(|buffer| buffer.at(0).address());
        let [one_from, one_to] = [from, to].map(|address| Data::new(address, n, item));
        let broadcast = if self.rank == ROOT.0 as usize { from } else { to };
        let (counts, starts) = (vec![n; parts], ints((0..parts).map(|part| part * items))?);
        let [v_from, v_to] = [from, to].map(|address| Varied {
            address,
            counts: counts.clone(),
            starts: starts.clone(),
            datatype: item,
        });
        let typed = |buffer: &Buffer| {
            Typed::new(&Vec::from_iter(
                (0..parts).map(|part| Data::new(buffer.at(part * bytes).address(), n, item)),
            ))
        };
        let (w_from, w_to) = (typed(buffers[0])?, typed(buffers[1])?);
        Ok(move || {
            let mut request = Request::default();
            match family {
                Family::Bcast => calls.Bcast(broadcast, n, item, ROOT, world),
                Family::Gather => calls.Gather(from, n, item, to, n, item, ROOT, world),
                Family::Gatherv => calls.gatherv(one_from, &v_to, ROOT, &all),
                Family::Scatter => calls.Scatter(from, n, item, to, n, item, ROOT, world),
                Family::Scatterv => calls.scatterv(&v_from, one_to, ROOT, &all),
                Family::Allgather => calls.Allgather(from, n, item, to, n, item, world),
                Family::Allgatherv => calls.allgatherv(one_from, &v_to, &all),
                Family::Alltoall => calls.Alltoall(from, n, item, to, n, item, world),
                Family::Alltoallv => calls.alltoallv(&v_from, &v_to, &all),
                Family::Alltoallw => calls.alltoallw(&w_from, &w_to, &all),
                Family::Reduce => calls.Reduce(from, to, n, item, op, ROOT, world),
                Family::Allreduce => calls.Allreduce(from, to, n, item, op, world),
                Family::ReduceScatter => calls.reduce_scatter([from, to], &counts, item, op, &all),
                Family::ReduceScatterBlock => calls.Reduce_scatter_block(from, to, n, item, op, world),
                Family::Scan => calls.Scan(from, to, n, item, op, world),
                Family::Exscan => calls.Exscan(from, to, n, item, op, world),
                Family::NeighborAllgather => calls.Neighbor_allgather(from, n, item, to, n, item, ring.comm),
                Family::NeighborAlltoall => calls.Neighbor_alltoall(from, n, item, to, n, item, ring.comm),
                Family::NeighborAlltoallv => calls.neighbor_alltoallv(&v_from, &v_to, &edges),
                Family::Ibcast => calls.Ibcast(broadcast, n, item, ROOT, world, &mut request),
                Family::Iallreduce => calls.Iallreduce(from, to, n, item, op, world, &mut request),
                Family::Ialltoall => calls.Ialltoall(from, n, item, to, n, item, world, &mut request),
            }?;
            if !request.is_null() {
                calls.Wait(&mut request, Statuses::ignored())?;
            }
            Ok(())
        })
    }
}
