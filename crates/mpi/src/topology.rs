//! Process topologies (MPI 4.1, chapter 8), and the calls that carry their lists between ranks.

use std::ffi::c_int;

use super::abi::Family;
use super::{Argument, Comm, Info, Rank, Result, abi, pmpi, symbols};

/// A rank's neighbours in a communicator's topology (MPI 4.1, section 8.6).
#[derive(Default)]
pub struct Edges {
    pub sources: Vec<Rank>,
    pub destinations: Vec<Rank>,
    /// Of the sources and of the destinations, in a distributed graph that has them.
    pub weights: Option<[Vec<c_int>; 2]>,
    /// Of a Cartesian topology, outermost first.
    pub axes: Vec<Axis>,
}

pub struct Axis {
    pub length: c_int,
    pub periodic: bool,
}

/// `MPI_UNWEIGHTED`, but for MPICH, which keeps it in a variable.
pub(super) fn fixed_unweighted(family: Family) -> Option<usize> {
    match family {
        Family::OpenMpi => Some(2),
        Family::Mpich => None,
        Family::Standard => Some(10),
    }
}

fn unweighted() -> usize {
    // SAFETY: MPICH's `mpi.h` declares it as a pointer.
    let variable = || symbols::data(c"MPI_UNWEIGHTED").map(|at| unsafe { *(at as *const usize) });
    fixed_unweighted(abi().family).or_else(variable).unwrap_or(0)
}

/// An empty vector's address is a small number, which a library may take for one of its constants.
fn address<T>(list: &[T]) -> usize {
    static NOTHING: c_int = 0;
    if list.is_empty() { (&NOTHING).word() } else { list.word() }
}

impl Comm {
    /// `None` if it has no topology.
    pub fn edges(self, rank: Rank) -> Result<Option<Edges>> {
        let mut kind: c_int = 0;
        pmpi!(Topo_test(self, &mut kind))?;
        match kind {
            _ if kind == abi().cart => self.cartesian_edges().map(Some),
            _ if kind == abi().graph => self.graph_edges(rank).map(Some),
            _ if kind == abi().dist_graph => self.distributed_edges().map(Some),
            _ => Ok(None),
        }
    }

    fn cartesian_edges(self) -> Result<Edges> {
        let (mut count, mut edges) = (0 as c_int, Edges::default());
        pmpi!(Cartdim_get(self, &mut count))?;
        let [mut lengths, mut periodic, mut place] = [(); 3].map(|()| vec![0 as c_int; count as usize + 1]);
        pmpi!(Cart_get(self, count, &mut lengths[..], &mut periodic[..], &mut place[..]))?;
        for axis in 0..count as usize {
            let (mut below, mut above) = (Rank(0), Rank(0));
            pmpi!(Cart_shift(self, axis, 1, &mut below, &mut above))?;
            edges.sources.extend([below, above]);
            edges.axes.push(Axis { length: lengths[axis], periodic: periodic[axis] != 0 });
        }
        Ok(Edges { destinations: edges.sources.clone(), ..edges })
    }

    fn graph_edges(self, rank: Rank) -> Result<Edges> {
        let mut count: c_int = 0;
        pmpi!(Graph_neighbors_count(self, rank, &mut count))?;
        let mut sources = vec![rank; count as usize];
        pmpi!(Graph_neighbors(self, rank, count, &mut sources[..]))?;
        Ok(Edges { destinations: sources.clone(), sources, ..Edges::default() })
    }

    fn distributed_edges(self) -> Result<Edges> {
        let (mut inward, mut outward, mut weighted) = (0 as c_int, 0 as c_int, 0 as c_int);
        pmpi!(Dist_graph_neighbors_count(self, &mut inward, &mut outward, &mut weighted))?;
        let degrees = [inward as usize, outward as usize];
        let [mut sources, mut destinations] = degrees.map(|degree| vec![Rank(0); degree]);
        // The spare one keeps an empty list's address from looking like MPI_UNWEIGHTED.
        let mut weights = degrees.map(|degree| vec![1 as c_int; degree + 1]);
        let [in_weights, out_weights] =
            weights.each_mut().map(|list| if weighted != 0 { (&mut list[..]).word() } else { unweighted() });
        let (from, to) = (&mut sources[..], &mut destinations[..]);
        pmpi!(Dist_graph_neighbors(self, inward, from, in_weights, outward, to, out_weights))?;
        weights.iter_mut().for_each(|list| list.truncate(list.len() - 1));
        Ok(Edges { sources, destinations, weights: (weighted != 0).then_some(weights), axes: Vec::new() })
    }

    /// `MPI_Dist_graph_create_adjacent`, with no reordering, and with the hints that `model` has.
    pub fn with_edges(self, edges: &Edges, model: Self) -> Result<Self> {
        let [in_weights, out_weights] = edges
            .weights
            .as_ref()
            .map_or([unweighted(); 2], |both| both.each_ref().map(|list| address(list)));
        let (Edges { sources, destinations, .. }, mut made, mut hints) =
            (edges, Self::default(), Info::default());
        pmpi!(Comm_get_info(model, &mut hints))?;
        let result = pmpi!(Dist_graph_create_adjacent(
            self,
            sources.len(),
            address(sources),
            in_weights,
            destinations.len(),
            address(destinations),
            out_weights,
            hints,
            0,
            &mut made
        ));
        result.and(pmpi!(Info_free(&mut hints))).map(|()| made)
    }

    /// Everyone's list on rank 0, end to end. Only rank 0 gives `lengths`, whose sum must fit an `int`.
    pub fn gather_lists(self, list: &[c_int], lengths: &[c_int]) -> Result<Vec<c_int>> {
        let mut total = 0;
        let advance = |length: &c_int| {
            total += length;
            total - length
        };
        let starts: Vec<c_int> = lengths.iter().map(advance).collect();
        let (mut all, int) = (vec![0; total as usize + 1], abi().int);
        pmpi!(Gatherv(address(list), list.len(), int, &mut all[..], lengths, &starts[..], int, 0, self))?;
        all.pop();
        Ok(all)
    }

    /// This rank's one of the `pairs` that rank 0 gives.
    pub fn scatter_pairs(self, pairs: &[[c_int; 2]]) -> Result<[c_int; 2]> {
        let mut own = [0; 2];
        pmpi!(Scatter(address(pairs), 2, abi().int, &mut own, 2, abi().int, 0, self)).map(|()| own)
    }

    /// Sends a list to one rank, and receives one of any length from another.
    pub fn pass_list(self, list: &[c_int], to: Rank, from: Rank) -> Result<Vec<c_int>> {
        let (int, ignore) = (abi().int, abi().status_ignore);
        let pass = |out: &[c_int], room: &mut [c_int]| {
            let length = room.len();
            pmpi!(Sendrecv(out, out.len(), int, to, 0, room, length, int, from, 0, self, ignore))
        };
        let mut length = [0];
        pass(&[list.len() as c_int], &mut length)?;
        let mut received = vec![0; length[0] as usize];
        pass(list, &mut received).map(|()| received)
    }
}

/// Whether `MPI_Finalize` has been called, after which only sessions go on.
pub fn world_has_ended() -> Result<bool> {
    let mut ended: c_int = 0;
    pmpi!(Finalized(&mut ended)).map(|()| ended != 0)
}
