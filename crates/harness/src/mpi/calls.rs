//! The C entry points of MPI that the programs call.

use anyhow::{Context, Result, ensure};
use mpi::abi::{Comm, Datatype, Info, Op};
use std::ffi::{c_char, c_int, c_void};
use std::mem::transmute;

/// A buffer of the application's, which may be on the host or on a device.
type Data = *mut u8;
type Ints = *const c_int;
/// One handle or an array of them, at the ABI's own width.
type Handles = *mut c_void;
/// Always the ABI's constant for an ignored status.
type Ignored = usize;

macro_rules! calls {
    ($($call:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Calls {
            $($call: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Calls {
            /// # Safety
            /// `find` must return the addresses of the symbols that it is asked for.
            pub unsafe fn load(find: impl Fn(&[u8]) -> Option<usize>) -> Result<Self> {
                Ok(Self {$(
                    $call: {
                        let address = find(stringify!($call).as_bytes())
                            .context(concat!("the MPI library has no ", stringify!($call)))?;
                        // SAFETY: this is the call's signature in the standard.
                        unsafe { transmute::<usize, unsafe extern "C" fn($($type),*) -> c_int>(address) }
                    },
                )*})
            }

            $(
                /// # Safety
                /// The arguments must be as the standard requires.
                #[inline]
                pub unsafe fn $call(&self, $($argument: $type),*) -> Result<()> {
                    // SAFETY: passed on to the caller.
                    let code = unsafe { (self.$call)($($argument),*) };
                    ensure!(code == 0, "{} failed with code {code}", stringify!($call));
                    Ok(())
                }
            )*
        }
    };
}

calls! {
    MPI_Init(argc: *mut c_int, argv: *mut *mut *mut c_char);
    MPI_Init_thread(argc: *mut c_int, argv: *mut *mut *mut c_char, required: c_int, provided: *mut c_int);
    MPI_Finalize();
    MPI_Get_library_version(text: *mut u8, length: *mut c_int);
    MPI_Abort(comm: Comm, code: c_int);
    MPI_Comm_rank(comm: Comm, rank: *mut c_int);
    MPI_Comm_size(comm: Comm, size: *mut c_int);
    MPI_Comm_split_type(comm: Comm, kind: c_int, key: c_int, info: Info, part: Handles);
    MPI_Comm_free(comm: Handles);
    MPI_Dist_graph_create_adjacent(
        comm: Comm, in_degree: c_int, sources: Ints, source_weights: Ints, out_degree: c_int,
        destinations: Ints, destination_weights: Ints, info: Info, reorder: c_int, graph: Handles
    );

    MPI_Type_contiguous(count: c_int, old: Datatype, new: Handles);
    MPI_Type_vector(count: c_int, length: c_int, stride: c_int, old: Datatype, new: Handles);
    MPI_Type_indexed(count: c_int, lengths: Ints, starts: Ints, old: Datatype, new: Handles);
    MPI_Type_create_indexed_block(count: c_int, length: c_int, starts: Ints, old: Datatype, new: Handles);
    MPI_Type_create_struct(count: c_int, lengths: Ints, offsets: *const isize, old: Handles, new: Handles);
    MPI_Type_create_subarray(
        dimensions: c_int, sizes: Ints, lengths: Ints, starts: Ints, order: c_int, old: Datatype, new: Handles
    );
    MPI_Type_create_darray(
        ranks: c_int, rank: c_int, dimensions: c_int, sizes: Ints, distributions: Ints, blocks: Ints,
        grid: Ints, order: c_int, old: Datatype, new: Handles
    );
    MPI_Type_create_resized(old: Datatype, lower_bound: isize, extent: isize, new: Handles);
    MPI_Type_commit(datatype: Handles);
    MPI_Type_free(datatype: Handles);
    MPI_Pack(
        from: Data, count: c_int, datatype: Datatype, to: Data, room: c_int, position: *mut c_int, comm: Comm
    );
    MPI_Unpack(
        from: Data, room: c_int, position: *mut c_int, to: Data, count: c_int, datatype: Datatype, comm: Comm
    );

    MPI_Send(data: Data, count: c_int, datatype: Datatype, peer: c_int, tag: c_int, comm: Comm);
    MPI_Recv(data: Data, count: c_int, datatype: Datatype, peer: c_int, tag: c_int, comm: Comm, status: Ignored);
    MPI_Isend(data: Data, count: c_int, datatype: Datatype, peer: c_int, tag: c_int, comm: Comm, request: Handles);
    MPI_Irecv(data: Data, count: c_int, datatype: Datatype, peer: c_int, tag: c_int, comm: Comm, request: Handles);
    MPI_Send_init(
        data: Data, count: c_int, datatype: Datatype, peer: c_int, tag: c_int, comm: Comm, request: Handles
    );
    MPI_Recv_init(
        data: Data, count: c_int, datatype: Datatype, peer: c_int, tag: c_int, comm: Comm, request: Handles
    );
    MPI_Startall(count: c_int, requests: Handles);
    MPI_Waitall(count: c_int, requests: Handles, statuses: Ignored);
    MPI_Wait(request: Handles, status: Ignored);
    MPI_Request_free(request: Handles);

    MPI_Barrier(comm: Comm);
    MPI_Allreduce(from: Data, to: Data, count: c_int, datatype: Datatype, op: Op, comm: Comm);
    MPI_Bcast(data: Data, count: c_int, datatype: Datatype, root: c_int, comm: Comm);
    MPI_Ibcast(data: Data, count: c_int, datatype: Datatype, root: c_int, comm: Comm, request: Handles);
    MPI_Reduce(from: Data, to: Data, count: c_int, datatype: Datatype, op: Op, root: c_int, comm: Comm);
    MPI_Iallreduce(from: Data, to: Data, count: c_int, datatype: Datatype, op: Op, comm: Comm, request: Handles);
    MPI_Reduce_scatter(from: Data, to: Data, counts: Ints, datatype: Datatype, op: Op, comm: Comm);
    MPI_Reduce_scatter_block(from: Data, to: Data, count: c_int, datatype: Datatype, op: Op, comm: Comm);
    MPI_Scan(from: Data, to: Data, count: c_int, datatype: Datatype, op: Op, comm: Comm);
    MPI_Exscan(from: Data, to: Data, count: c_int, datatype: Datatype, op: Op, comm: Comm);
    MPI_Gather(
        from: Data, send_count: c_int, send_type: Datatype,
        to: Data, receive_count: c_int, receive_type: Datatype, root: c_int, comm: Comm
    );
    MPI_Gatherv(
        from: Data, send_count: c_int, send_type: Datatype,
        to: Data, receive_counts: Ints, receive_starts: Ints, receive_type: Datatype, root: c_int, comm: Comm
    );
    MPI_Scatter(
        from: Data, send_count: c_int, send_type: Datatype,
        to: Data, receive_count: c_int, receive_type: Datatype, root: c_int, comm: Comm
    );
    MPI_Scatterv(
        from: Data, send_counts: Ints, send_starts: Ints, send_type: Datatype,
        to: Data, receive_count: c_int, receive_type: Datatype, root: c_int, comm: Comm
    );
    MPI_Allgather(
        from: Data, send_count: c_int, send_type: Datatype,
        to: Data, receive_count: c_int, receive_type: Datatype, comm: Comm
    );
    MPI_Allgatherv(
        from: Data, send_count: c_int, send_type: Datatype,
        to: Data, receive_counts: Ints, receive_starts: Ints, receive_type: Datatype, comm: Comm
    );
    MPI_Neighbor_allgather(
        from: Data, send_count: c_int, send_type: Datatype,
        to: Data, receive_count: c_int, receive_type: Datatype, comm: Comm
    );
    MPI_Neighbor_alltoall(
        from: Data, send_count: c_int, send_type: Datatype,
        to: Data, receive_count: c_int, receive_type: Datatype, comm: Comm
    );
    MPI_Neighbor_alltoallv(
        from: Data, send_counts: Ints, send_starts: Ints, send_type: Datatype,
        to: Data, receive_counts: Ints, receive_starts: Ints, receive_type: Datatype, comm: Comm
    );
    MPI_Ialltoall(
        from: Data, send_count: c_int, send_type: Datatype,
        to: Data, receive_count: c_int, receive_type: Datatype, comm: Comm, request: Handles
    );
    MPI_Alltoall(
        from: Data, send_count: c_int, send_type: Datatype,
        to: Data, receive_count: c_int, receive_type: Datatype, comm: Comm
    );
    MPI_Alltoallv(
        from: Data, send_counts: Ints, send_starts: Ints, send_type: Datatype,
        to: Data, receive_counts: Ints, receive_starts: Ints, receive_type: Datatype, comm: Comm
    );
    MPI_Alltoallw(
        from: Data, send_counts: Ints, send_offsets: Ints, send_types: Handles,
        to: Data, receive_counts: Ints, receive_offsets: Ints, receive_types: Handles, comm: Comm
    );
    MPI_Neighbor_alltoallw(
        from: Data, send_counts: Ints, send_offsets: *const isize, send_types: Handles,
        to: Data, receive_counts: Ints, receive_offsets: *const isize, receive_types: Handles, comm: Comm
    );
}
