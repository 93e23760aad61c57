//! Collective calls (MPI 4.1, chapter 6 and section 8.6).

use super::export;
use super::watch::Seen;
use engine::collective;
use mpi::Call;
use mpi::collective::Form::{self, Blocking, Nonblocking, Persistent};
use mpi::collective::Pattern::{self, *};
use mpi::collective::Shape::{self, Even, V, W};
use mpi::collective::{Arguments, Signature, Words};

/// Exports a collective in its forms. All take eleven words: those past a call's own are never looked at.
macro_rules! collectives {
    ($($pattern:ident $shape:ident: $blocking:ident $(, $nonblocking:ident, $persistent:ident)?;)*) => {$(
        collectives!(@export [$blocking = ($pattern, $shape, Blocking)
            $(, $nonblocking = ($pattern, $shape, Nonblocking), $persistent = ($pattern, $shape, Persistent))?] + c);
        $(collectives!(@export [$persistent = ($pattern, $shape, Persistent)] as "MPIX_");)?
    )*};
    (@export $($names:tt)*) => {
        export!($($names)* (
            a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize
        ) on parse::<Count>(call, kind, [a, b, c, d, e, f, g, h, i, j, k]).comm, Waits => |call, kind| {
            collective::run(call, &parse::<Count>(call, kind, [a, b, c, d, e, f, g, h, i, j, k]))
        }; Seen::Collective(parse::<Count>(call, kind, [a, b, c, d, e, f, g, h, i, j, k]).into()));
    };
}

fn parse<'a, Count>(
    call: &Call,
    (pattern, shape, form): (Pattern, Shape, Form),
    words: Words,
) -> Arguments<'a> {
    // SAFETY: each row below gives its call's signature, and uses the result only during the call.
    unsafe {
        Signature { pattern, shape, form, large: size_of::<Count>() == size_of::<i64>() }.parse(call, words)
    }
}

collectives! {
    Bcast Even: Bcast, Ibcast, Bcast_init;
    Gather Even: Gather, Igather, Gather_init;
    Gather V: Gatherv, Igatherv, Gatherv_init;
    Scatter Even: Scatter, Iscatter, Scatter_init;
    Scatter V: Scatterv, Iscatterv, Scatterv_init;
    Allgather Even: Allgather, Iallgather, Allgather_init;
    Allgather V: Allgatherv, Iallgatherv, Allgatherv_init;
    Alltoall Even: Alltoall, Ialltoall, Alltoall_init;
    Alltoall V: Alltoallv, Ialltoallv, Alltoallv_init;
    Alltoall W: Alltoallw, Ialltoallw, Alltoallw_init;
    NeighborAllgather Even: Neighbor_allgather, Ineighbor_allgather, Neighbor_allgather_init;
    NeighborAllgather V: Neighbor_allgatherv, Ineighbor_allgatherv, Neighbor_allgatherv_init;
    NeighborAlltoall Even: Neighbor_alltoall, Ineighbor_alltoall, Neighbor_alltoall_init;
    NeighborAlltoall V: Neighbor_alltoallv, Ineighbor_alltoallv, Neighbor_alltoallv_init;
    NeighborAlltoall W: Neighbor_alltoallw, Ineighbor_alltoallw, Neighbor_alltoallw_init;
    Reduce Even: Reduce, Ireduce, Reduce_init;
    Allreduce Even: Allreduce, Iallreduce, Allreduce_init;
    Allreduce Even: Scan, Iscan, Scan_init;
    Exscan Even: Exscan, Iexscan, Exscan_init;
    ReduceScatter Even: Reduce_scatter_block, Ireduce_scatter_block, Reduce_scatter_block_init;
    ReduceScatter V: Reduce_scatter, Ireduce_scatter, Reduce_scatter_init;
    ReduceLocal Even: Reduce_local;
}
