//! Making and freeing communicators, and making error handlers (MPI 4.1, chapters 7 to 9).

use super::boundary::{Entered, note_handler, world};
use super::export;
use crate::collective::private;
use crate::mpi::{Comm, Out, Result};
use crate::{p2p, topology};

/// Each row lists the arguments between the old communicator and the new one.
macro_rules! constructors {
    ($($name:ident($($argument:ident),*) $topology:literal;)*) => {$(
        export!([$name] (comm: Comm, $($argument: usize,)* made: Out<Comm>) on comm, Ordinary => |call| {
            construct(call, comm, made, $topology)
        });
    )*};
}

constructors! {
    Comm_dup() false;
    Comm_dup_with_info(info) false;
    Comm_create(group) false;
    Comm_create_group(group, tag) false;
    Comm_split(colour, key) false;
    Comm_split_type(kind, key, info) false;
    Cart_create(axes, lengths, periodic, reorder) true;
    Cart_sub(kept) true;
    Graph_create(vertices, index, edges, reorder) true;
    Dist_graph_create(count, sources, degrees, destinations, weights, info, reorder) true;
    Dist_graph_create_adjacent(inward, sources, in_weights, outward, destinations, out_weights, info, reorder) true;
}

fn construct(call: &Entered, parent: Comm, made: Out<Comm>, has_topology: bool) -> Result<()> {
    call.forward()?;
    let Some(comm) = made.load() else { return Ok(()) };
    topology::adopt(parent, comm)?;
    if has_topology { private::prepare(comm) } else { Ok(()) }
}

export!([Comm_set_info] (comm: Comm, info: usize) on comm, Ordinary => |call| {
    call.forward().and_then(|()| topology::Communicator::of(comm)?.read_hints())
});

export!([Comm_create_errhandler, File_create_errhandler, Win_create_errhandler] (
    function: usize, made: usize
) on world(), Ordinary => |call| call.forward().map(|()| note_handler()));

export!([Comm_free, Comm_disconnect] (comm: Out<Comm>) on world(), Ordinary => |call| {
    let Some(comm) = comm.load().filter(|comm| !comm.is_null()) else { return call.forward() };
    p2p::forget_comm(comm);
    private::free(comm, || topology::free(comm, || call.forward()))
});
