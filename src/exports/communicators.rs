//! Making and freeing communicators, and making error handlers (MPI 4.1, chapters 7 to 9).

use std::ffi::c_int;

use super::boundary::{Entered, note_handler, world};
use super::export;
use engine::collective::private;
use engine::p2p;
use engine::reorder::{self, Recipe};
use engine::topology;
use mpi::{Comm, Out, Result};

/// Each row lists the arguments between the old communicator and the new one.
macro_rules! constructors {
    ($($name:ident($($argument:ident),*) $topology:literal;)*) => {$(
        export!([$name] (comm: Comm, $($argument: usize,)* made: Out<Comm>) on comm, Waits => |call| {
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
    Cart_sub(kept) true;
}

fn construct(call: &Entered, parent: Comm, made: Out<Comm>, has_topology: bool) -> Result<()> {
    call.forward()?;
    made.load().map_or(Ok(()), |comm| welcome(parent, comm, has_topology))
}

fn welcome(parent: Comm, comm: Comm, has_topology: bool) -> Result<()> {
    topology::adopt(parent, comm)?;
    if has_topology { private::prepare(comm) } else { Ok(()) }
}

export!([Cart_create, Graph_create] (
    comm: Comm, count: usize, lengths_or_index: usize, periods_or_edges: usize, reorder: c_int, made: Out<Comm>
) on comm, Waits => |call| {
    let repeat = |on: Comm| mpi::topology::repeat(call, on);
    construct_placed(call, comm, reorder, made, &Recipe::Whole(&repeat))
});

export!([Dist_graph_create] (
    comm: Comm, count: usize, sources: usize, degrees: usize, destinations: usize, weights: usize, info: usize,
    reorder: c_int, made: Out<Comm>
) on comm, Waits => |call| construct_placed(call, comm, reorder, made, &Recipe::Distributed));

export!([Dist_graph_create_adjacent] (
    comm: Comm, inward: usize, sources: usize, in_weights: usize, outward: usize, destinations: usize,
    out_weights: usize, info: usize, reorder: c_int, made: Out<Comm>
) on comm, Waits => |call| construct_placed(call, comm, reorder, made, &Recipe::Distributed));

/// For the calls whose last arguments are `reorder` and the new communicator.
fn construct_placed(
    call: &Entered,
    parent: Comm,
    reorder: c_int,
    made: Out<Comm>,
    recipe: &Recipe,
) -> Result<()> {
    if !reorder::is_on() {
        return construct(call, parent, made, true);
    }
    // The library must not reorder as well, as Open MPI's treematch would.
    mpi::topology::forward_in_order(call)?;
    let Some(comm) = made.load() else { return Ok(()) };
    let comm = reorder::reorder(call.name(), parent, comm, reorder != 0, recipe)?;
    made.store(comm);
    welcome(parent, comm, true)
}

export!([Threadcomm_init] as "MPIX_" (comm: Comm, threads: usize, made: usize) on comm, Waits => |call| {
    call.forward()?;
    // Its threads call MPI at once, whatever the thread level.
    mpi::set_threaded(true);
    topology::expect_thread_ranks();
    Ok(())
});

export!([Comm_set_info] (comm: Comm, info: usize) on comm, Waits => |call| {
    call.forward().and_then(|()| topology::Communicator::of(comm)?.read_hints())
});

export!([Comm_create_errhandler, Errhandler_create, File_create_errhandler, Win_create_errhandler] (
    function: usize, made: usize
) on world(), Ordinary => |call| call.forward().map(|()| note_handler()));

export!([Comm_create_errhandler_x, File_create_errhandler_x, Win_create_errhandler_x] as "MPIX_" (
    function: usize, destructor: usize, state: usize, made: usize
) on world(), Ordinary => |call| call.forward().map(|()| note_handler()));

export!([Comm_free = false, Comm_disconnect = true] (comm: Out<Comm>) on world(), Waits => |call, waits| {
    let Some(comm) = comm.load().filter(|comm| !comm.is_null()) else { return call.forward() };
    p2p::forget_comm(comm, waits);
    private::free(comm, || topology::free(comm, || call.forward()))
});
