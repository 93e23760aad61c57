//! Collective calls. Those that are timed work out their arguments first, and return the call to repeat.

use super::count::{int, ints};
use super::p2p::{Exchange, Transfer};
use super::types::Message;
use super::world::{Entry, Mpi};
use anyhow::{Result, ensure};
use bytemuck::Pod;
use mpi::program::{APPLICATION, LIBRARY, Peers, Typed, Varied};
use mpi::topology::Edges;
use mpi::{Comm, Data, Rank};

/// One side of `MPI_Alltoallv`, whose messages share one datatype.
fn varied(messages: &[Message]) -> Result<Varied> {
    let ((_, _, datatype), extent) = (messages[0].parts(), messages[0].description.extent());
    assert!(messages.iter().all(|message| message.datatype.handle == datatype));
    let addresses = || messages.iter().map(|message| message.place.address());
    let address = addresses().min_by_key(|address| address.addr()).unwrap_or_default();
    let starts = ints(addresses().map(|own| (own.addr() - address.addr()) as usize / extent))?;
    Ok(Varied { address, counts: messages.iter().map(|message| message.count).collect(), starts, datatype })
}

/// One side of an `alltoallw`.
fn typed<'a>(messages: impl IntoIterator<Item = &'a Message<'a>>) -> Result<Typed> {
    let blocks =
        messages.into_iter().map(Message::parts).map(|(at, count, datatype)| Data::new(at, count, datatype));
    Ok(Typed::new(&blocks.collect::<Vec<_>>())?)
}

/// A communicator with a graph, freed when dropped.
pub struct Graph {
    pub(super) comm: Comm,
}

impl Drop for Graph {
    fn drop(&mut self) {
        let _ = APPLICATION.Comm_free(&mut self.comm);
    }
}

impl Mpi {
    pub fn barrier(&self) -> Result<()> {
        Ok(LIBRARY.Barrier(self.abi.comm_world)?)
    }

    pub fn max_over_ranks(&self, value: f64) -> Result<f64> {
        Ok(APPLICATION.largest(self.abi.comm_world, value)?)
    }

    /// Every rank's `value`, in order.
    pub fn gather_all<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        Ok(LIBRARY.gather_all(self.abi.comm_world, value)?)
    }

    pub fn max_count(&self, count: usize) -> Result<usize> {
        Ok(self.max_over_ranks(count as f64)? as usize)
    }

    /// `MPI_Alltoall` of two equal messages of bytes, each split evenly over the ranks.
    pub fn alltoall(&self, entry: Entry, from: &Message, to: &Message) -> Result<()> {
        let (byte, world) = (self.abi.byte, self.abi.comm_world);
        ensure!(from.count == to.count && from.datatype.handle == byte && to.datatype.handle == byte);
        let count = from.count / int(self.ranks)?;
        Ok(entry.calls().Alltoall(
            from.place.address(),
            count,
            byte,
            to.place.address(),
            count,
            byte,
            world,
        )?)
    }

    pub fn alltoallv<'a>(
        &'a self,
        sends: Vec<Message<'a>>,
        receives: Vec<Message<'a>>,
    ) -> Result<impl FnMut() -> Result<()> + 'a> {
        let (from, to, world) = (varied(&sends)?, varied(&receives)?, Peers::of(self.abi.comm_world)?);
        Ok(move || {
            let _keeps_the_types = (&sends, &receives);
            Ok(APPLICATION.alltoallv(&from, &to, &world)?)
        })
    }

    pub fn alltoallw<'a>(
        &'a self,
        sends: Vec<Message<'a>>,
        receives: Vec<Message<'a>>,
    ) -> Result<impl FnMut() -> Result<()> + 'a> {
        let (from, to, world) = (typed(&sends)?, typed(&receives)?, Peers::of(self.abi.comm_world)?);
        Ok(move || {
            let _keeps_the_types = (&sends, &receives);
            Ok(APPLICATION.alltoallw(&from, &to, &world)?)
        })
    }

    /// `MPI_Neighbor_alltoallw` on a graph with an edge for each transfer. Order takes the place of tags.
    pub fn neighbor_alltoallw<'a>(
        &'a self,
        exchange: Exchange<'a>,
    ) -> Result<impl FnMut() -> Result<()> + 'a> {
        let peers = |transfers: &[Transfer]| transfers.iter().map(|transfer| transfer.peer).collect();
        let side = |transfers: &[Transfer]| typed(transfers.iter().map(|transfer| &transfer.message));
        let graph = self.graph(peers(&exchange.receives), peers(&exchange.sends))?;
        let (from, to, edges) = (side(&exchange.sends)?, side(&exchange.receives)?, Peers::of(graph.comm)?);
        Ok(move || {
            let _keeps_the_handles = (&graph, &exchange);
            Ok(APPLICATION.neighbor_alltoallw(&from, &to, &edges)?)
        })
    }

    pub fn graph(&self, sources: Vec<usize>, destinations: Vec<usize>) -> Result<Graph> {
        let unit = |ranks: Vec<usize>| ranks.into_iter().map(|rank| (rank, 1)).collect::<Vec<_>>();
        self.weighted_graph([&unit(sources), &unit(destinations)], false)
    }

    /// This process's rank in a graph of `(rank, weight)` that may be reordered.
    pub fn placed_rank(&self, sources: &[(usize, usize)], destinations: &[(usize, usize)]) -> Result<usize> {
        let (graph, mut rank) = (self.weighted_graph([sources, destinations], true)?, Rank(0));
        APPLICATION.Comm_rank(graph.comm, &mut rank)?;
        Ok(rank.0 as usize)
    }

    /// The highest rank that shares memory with this one.
    pub fn last_on_host(&self) -> Result<usize> {
        let (abi, mut host) = (self.abi, Comm::default());
        LIBRARY.Comm_split_type(abi.comm_world, abi.comm_type_shared, 0, abi.info_null, &mut host)?;
        let last = LIBRARY.largest(host, self.rank as f64)?;
        LIBRARY.Comm_free(&mut host)?;
        Ok(last as usize)
    }

    /// `sides` are the sources and the destinations.
    fn weighted_graph(&self, sides: [&[(usize, usize)]; 2], reorder: bool) -> Result<Graph> {
        let [sources, destinations] = sides.map(|side| side.iter().map(|edge| Rank(edge.0 as _)).collect());
        let [inward, outward] = sides.map(|side| ints(side.iter().map(|edge| edge.1)));
        let edges = Edges { sources, destinations, weights: Some([inward?, outward?]), ..Edges::default() };
        Ok(Graph { comm: APPLICATION.graph(self.abi.comm_world, &edges, self.abi.info_null, reorder)? })
    }
}
