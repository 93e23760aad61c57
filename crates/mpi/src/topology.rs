//! Process topologies (MPI 4.1, chapter 8), and the calls that carry their lists between ranks.

use std::ffi::c_int;

use crate::abi::abi;
use crate::argument::{Argument, length};
use crate::entry::Entered;
use crate::error::Result;
use crate::handle::{Address, Comm, Info, Rank, address_of, address_of_mut};
use crate::prototype::Prototype;
use crate::status::Statuses;
use crate::table::{PMPI, Table};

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

/// An empty vector's address is a small number, which a library may take for one of its constants.
static NOTHING: u64 = 0;

fn first<T>(list: &[T]) -> *const T {
    if list.is_empty() { (&raw const NOTHING).cast() } else { list.as_ptr() }
}

fn address<T>(list: &[T]) -> Address {
    if list.is_empty() { address_of(&NOTHING) } else { address_of(list) }
}

impl Comm {
    /// `None` if it has no topology.
    pub fn edges(self, rank: Rank) -> Result<Option<Edges>> {
        let mut kind: c_int = 0;
        PMPI.Topo_test(self, &mut kind)?;
        match kind {
            _ if kind == abi().cart => self.cartesian_edges().map(Some),
            _ if kind == abi().graph => self.graph_edges(rank).map(Some),
            _ if kind == abi().dist_graph => self.distributed_edges().map(Some),
            _ => Ok(None),
        }
    }

    /// How many sources and destinations this rank has. `None` if it has no topology.
    pub(crate) fn degrees(self) -> Result<Option<[usize; 2]>> {
        let [mut kind, mut inward, mut outward] = [0; 3];
        PMPI.Topo_test(self, &mut kind)?;
        let degrees = match kind {
            _ if kind == abi().cart => PMPI.Cartdim_get(self, &mut inward).map(|()| [2 * inward; 2]),
            _ if kind == abi().graph => {
                PMPI.Graph_neighbors_count(self, self.rank()?, &mut inward).map(|()| [inward; 2])
            }
            _ if kind == abi().dist_graph => PMPI
                .Dist_graph_neighbors_count(self, &mut inward, &mut outward, &mut 0)
                .map(|()| [inward, outward]),
            _ => return Ok(None),
        };
        Ok(Some(degrees?.map(|degree| degree as usize)))
    }

    fn cartesian_edges(self) -> Result<Edges> {
        let (mut count, mut edges) = (0 as c_int, Edges::default());
        PMPI.Cartdim_get(self, &mut count)?;
        let [mut lengths, mut periodic, mut place] = [(); 3].map(|()| vec![0 as c_int; count as usize + 1]);
        // SAFETY: each array has room for `count` items.
        unsafe {
            PMPI.Cart_get(self, count, lengths.as_mut_ptr(), periodic.as_mut_ptr(), place.as_mut_ptr())
        }?;
        for axis in 0..count as usize {
            let (mut below, mut above) = (Rank(0), Rank(0));
            PMPI.Cart_shift(self, axis as c_int, 1, &mut below, &mut above)?;
            edges.sources.extend([below, above]);
            edges.axes.push(Axis { length: lengths[axis], periodic: periodic[axis] != 0 });
        }
        Ok(Edges { destinations: edges.sources.clone(), ..edges })
    }

    fn graph_edges(self, rank: Rank) -> Result<Edges> {
        let mut count: c_int = 0;
        PMPI.Graph_neighbors_count(self, rank, &mut count)?;
        let mut sources = vec![rank; count as usize];
        // SAFETY: the array has room for `count` ranks.
        unsafe { PMPI.Graph_neighbors(self, rank, count, sources.as_mut_ptr()) }?;
        Ok(Edges { destinations: sources.clone(), sources, ..Edges::default() })
    }

    fn distributed_edges(self) -> Result<Edges> {
        let (mut inward, mut outward, mut weighted) = (0 as c_int, 0 as c_int, 0 as c_int);
        PMPI.Dist_graph_neighbors_count(self, &mut inward, &mut outward, &mut weighted)?;
        let degrees = [inward as usize, outward as usize];
        let [mut sources, mut destinations] = degrees.map(|degree| vec![Rank(0); degree]);
        // The spare one keeps an empty list's address from looking like MPI_UNWEIGHTED.
        let mut weights = degrees.map(|degree| vec![1 as c_int; degree + 1]);
        let [in_weights, out_weights] = weights
            .each_mut()
            .map(|list| if weighted != 0 { list.as_mut_ptr() } else { abi().unweighted() as *mut c_int });
        let (from, to) = (sources.as_mut_ptr(), destinations.as_mut_ptr());
        // SAFETY: each array has room for its degree.
        unsafe { PMPI.Dist_graph_neighbors(self, inward, from, in_weights, outward, to, out_weights) }?;
        weights.iter_mut().for_each(|list| list.truncate(list.len() - 1));
        Ok(Edges { sources, destinations, weights: (weighted != 0).then_some(weights), axes: Vec::new() })
    }

    /// `MPI_Dist_graph_create_adjacent`, with no reordering, and with the hints that `model` has.
    pub fn with_edges(self, edges: &Edges, model: Self) -> Result<Self> {
        let mut hints = Info::default();
        PMPI.Comm_get_info(model, &mut hints)?;
        let made = PMPI.graph(self, edges, hints, false);
        PMPI.Info_free(&mut hints).and(made)
    }

    /// Everyone's list on rank 0, end to end. Only rank 0 gives `lengths`, whose sum must fit an `int`.
    pub fn gather_lists(self, list: &[c_int], lengths: &[c_int]) -> Result<Vec<c_int>> {
        assert!(self.rank()? != Rank(0) || lengths.len() == self.peers()?);
        let mut total: c_int = 0;
        let advance = |length: &c_int| {
            let end = total.checked_add(*length).filter(|end| *end >= total).expect("the lengths fit an int");
            std::mem::replace(&mut total, end)
        };
        let starts: Vec<c_int> = lengths.iter().map(advance).collect();
        let (mut all, int) = (vec![0; total as usize + 1], abi().int);
        let (from, count, to) = (address(list), length(list.len()), address_of_mut(&mut all[..]));
        // SAFETY: on the root, the arrays have an item for each rank.
        unsafe { PMPI.Gatherv(from, count, int, to, lengths.as_ptr(), starts.as_ptr(), int, Rank(0), self) }?;
        all.pop();
        Ok(all)
    }

    /// This rank's one of the `pairs` that rank 0 gives.
    pub fn scatter_pairs(self, pairs: &[[c_int; 2]]) -> Result<[c_int; 2]> {
        assert!(self.rank()? != Rank(0) || pairs.len() == self.peers()?);
        let mut own = [0; 2];
        PMPI.Scatter(address(pairs), 2, abi().int, address_of_mut(&mut own), 2, abi().int, Rank(0), self)
            .map(|()| own)
    }

    /// Sends a list to one rank, and receives one of any length from another.
    pub fn pass_list(self, list: &[c_int], to: Rank, from: Rank) -> Result<Vec<c_int>> {
        let pass = |out: &[c_int], room: &mut [c_int]| {
            let (int, sent, most, room) =
                (abi().int, length(out.len()), length(room.len()), address_of_mut(room));
            PMPI.Sendrecv(address(out), sent, int, to, 0, room, most, int, from, 0, self, Statuses::ignored())
        };
        let mut length = [0];
        pass(&[list.len() as c_int], &mut length)?;
        let mut received = vec![0; length[0] as usize];
        pass(list, &mut received).map(|()| received)
    }
}

impl Table {
    /// `MPI_Dist_graph_create_adjacent`. It panics if there are weights, but not one for each edge.
    pub fn graph(&self, comm: Comm, edges: &Edges, hints: Info, reorder: bool) -> Result<Comm> {
        let (lists, mut made) = ([&edges.sources, &edges.destinations], Comm::default());
        let [in_weights, out_weights] =
            edges.weights.as_ref().map_or([abi().unweighted() as *const c_int; 2], |both| {
                assert_eq!(both.each_ref().map(Vec::len), lists.map(Vec::len));
                both.each_ref().map(|list| first(list))
            });
        let [(inward, from), (outward, to)] = lists.map(|list| (length(list.len()), first(list)));
        let reorder = reorder.into();
        // SAFETY: each array has as many items as its degree.
        unsafe {
            self.Dist_graph_create_adjacent(
                comm,
                inward,
                from,
                in_weights,
                outward,
                to,
                out_weights,
                hints,
                reorder,
                &mut made,
            )
        }?;
        Ok(made)
    }
}

/// Passes on a call that makes a topology, but forbids the library to reorder the ranks.
pub fn forward_in_order(call: &Entered) -> Result<()> {
    if !call.is(Prototype::WholeTopology) {
        call.expect(Prototype::DistributedTopology);
    }
    // SAFETY: in all of them, `reorder` is the last argument but one.
    unsafe { call.forward_with(&[(call.words().len() - 2, 0)]) }
}

/// Makes the application's `MPI_Cart_create` or `MPI_Graph_create` again for ourselves, on `comm` and in its order.
pub fn repeat(call: &Entered, comm: Comm) -> Result<Comm> {
    call.expect(Prototype::WholeTopology);
    let (words, mut made) = (call.words(), Comm::default());
    // SAFETY: the three words that describe the topology do not depend on the communicator.
    unsafe { call.own().invoke([comm.word(), words[1], words[2], words[3], 0, (&mut made).word()]) }?;
    Ok(made)
}
