//! Every MPI call that we make for ourselves or in our programs, with its C types. A test holds each row
//! against the real `mpi.h`.
//!
//! A row is `unsafe` if its types can't vouch for its arguments: an array, a callback or an attribute.
//! `PMPI.Isend(...)` makes a call, and `PMPI.Isend.call()` is the [`Call`](crate::Call) for a wrapper.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::argument::{Argument, Out};
use crate::entry::Entry;
use crate::error::{Code, Result};
use crate::handle::{
    Address, Comm, Datatype, Errhandler, File, Group, InArray, Info, Message, Op, Rank, Request, Win,
};
use crate::status::{Status, Statuses};
use crate::symbols::Scope;

/// The library's `PMPI_` functions.
pub static PMPI: Table = Table::new(Scope::Next);

/// The address of a callback.
type Function = *const ();
type Ints = *const c_int;
type Datatypes = *const InArray<Datatype>;
type Requests = *mut InArray<Request>;

macro_rules! table {
    ($($safety:ident $name:ident($($parameter:ident: $type:ty),*);)*) => {
        /// The calls, each found at its first use.
        #[allow(non_snake_case)]
        pub struct Table {
            pub(crate) scope: Scope,
            $(pub $name: Entry,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Table {
            pub(crate) const fn new(scope: Scope) -> Self {
                Self { scope, $($name: Entry::in_scope(concat!("PMPI_", stringify!($name), "\0"), scope),)* }
            }

            $(table!(@$safety $name($($parameter: $type),*));)*
        }

        /// Each call's name, whether it is `safe`, and its types.
        #[cfg(test)]
        pub const ROWS: &[(&str, &str, &[&str])] =
            &[$((stringify!($name), stringify!($safety), &[$(stringify!($type)),*])),*];
    };
    (@safe $name:ident($($parameter:ident: $type:ty),*)) => {
        #[inline(always)]
        pub fn $name(&self, $($parameter: $type),*) -> Result<()> {
            table!(@call self.$name, $($parameter),*)
        }
    };
    (@unsafe $name:ident($($parameter:ident: $type:ty),*)) => {
        /// # Safety
        /// Each pointer must be to as much as the standard says that the call reads or writes, and each
        /// attribute key must be the caller's own.
        #[inline(always)]
        pub unsafe fn $name(&self, $($parameter: $type),*) -> Result<()> {
            table!(@call self.$name, $($parameter),*)
        }
    };
    (@call $entry:expr, $($parameter:ident),*) => {{
        type Words = unsafe extern "C-unwind" fn($(table!(@word $parameter)),*) -> Code;
        let address = $entry.address()?;
        // SAFETY: the row has the call's parameters, and each is passed as a word.
        unsafe { std::mem::transmute::<usize, Words>(address)($(Argument::word($parameter)),*) }.check()
    }};
    (@word $parameter:ident) => { usize };
}

table! {
    unsafe Init(argc: *mut c_int, argv: *mut *mut *mut c_char);
    unsafe Init_thread(argc: *mut c_int, argv: *mut *mut *mut c_char, required: c_int, provided: &mut c_int);
    safe Initialized(flag: &mut c_int);
    safe Finalize();
    safe Finalized(flag: &mut c_int);
    safe Abort(comm: Comm, code: c_int);
    safe Query_thread(level: &mut c_int);
    unsafe Get_library_version(text: *mut c_char, length: &mut c_int);
    safe GPU_query_support(kind: c_int, supported: &mut c_int);

    safe Send(buffer: Address, count: c_int, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm);
    safe Recv(buffer: Address, count: c_int, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm, status: Statuses);
    safe Isend(buffer: Address, count: c_int, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm, made: &mut Request);
    safe Ibsend(buffer: Address, count: c_int, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm, made: &mut Request);
    safe Issend(buffer: Address, count: c_int, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm, made: &mut Request);
    safe Irsend(buffer: Address, count: c_int, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm, made: &mut Request);
    safe Irecv(buffer: Address, count: c_int, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm, made: &mut Request);
    safe Send_init(
        buffer: Address, count: c_int, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm, made: &mut Request
    );
    safe Recv_init(
        buffer: Address, count: c_int, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm, made: &mut Request
    );
    safe Sendrecv(
        from: Address, send_count: c_int, send_type: Datatype, destination: Rank, send_tag: c_int,
        to: Address, count: c_int, datatype: Datatype, source: Rank, tag: c_int, comm: Comm, status: Statuses
    );
    safe Iprobe(peer: Rank, tag: c_int, comm: Comm, flag: &mut c_int, status: Statuses);
    safe Improbe(peer: Rank, tag: c_int, comm: Comm, flag: &mut c_int, message: Out<Message>, status: Statuses);
    safe Mrecv(buffer: Address, count: c_int, datatype: Datatype, message: Out<Message>, status: Statuses);

    safe Start(request: &mut Request);
    unsafe Startall(count: c_int, requests: Requests);
    safe Cancel(request: &mut Request);
    safe Request_free(request: &mut Request);
    safe Wait(request: &mut Request, status: Statuses);
    safe Test(request: &mut Request, flag: &mut c_int, status: Statuses);
    safe Request_get_status(request: Request, flag: &mut c_int, status: Statuses);
    unsafe Waitany(count: c_int, requests: Requests, index: &mut c_int, status: Statuses);
    unsafe Testany(count: c_int, requests: Requests, index: &mut c_int, flag: &mut c_int, status: Statuses);
    unsafe Request_get_status_any(count: c_int, requests: Requests, index: &mut c_int, flag: &mut c_int, status: Statuses);
    unsafe Waitsome(count: c_int, requests: Requests, found: &mut c_int, indices: *mut c_int, statuses: Statuses);
    unsafe Testsome(count: c_int, requests: Requests, found: &mut c_int, indices: *mut c_int, statuses: Statuses);
    unsafe Request_get_status_some(
        count: c_int, requests: Requests, found: &mut c_int, indices: *mut c_int, statuses: Statuses
    );
    unsafe Waitall(count: c_int, requests: Requests, statuses: Statuses);
    unsafe Testall(count: c_int, requests: Requests, flag: &mut c_int, statuses: Statuses);
    unsafe Request_get_status_all(count: c_int, requests: Requests, flag: &mut c_int, statuses: Statuses);
    unsafe Grequest_start(query: Function, free: Function, cancel: Function, state: *mut c_void, made: &mut Request);
    safe Grequest_complete(request: Request);
    safe Test_cancelled(status: &Status, flag: &mut c_int);
    safe Get_elements_x(status: &Status, datatype: Datatype, count: &mut i64);
    safe Status_set_elements_x(status: &mut Status, datatype: Datatype, count: i64);
    safe Status_set_cancelled(status: &mut Status, flag: c_int);

    safe Type_contiguous(count: c_int, old: Datatype, made: &mut Datatype);
    safe Type_vector(count: c_int, length: c_int, stride: c_int, old: Datatype, made: &mut Datatype);
    unsafe Type_indexed(count: c_int, lengths: Ints, starts: Ints, old: Datatype, made: &mut Datatype);
    unsafe Type_create_indexed_block(count: c_int, length: c_int, starts: Ints, old: Datatype, made: &mut Datatype);
    unsafe Type_create_hindexed_block(count: c_int, length: c_int, offsets: *const i64, old: Datatype, made: &mut Datatype);
    unsafe Type_create_struct(count: c_int, lengths: Ints, offsets: *const i64, old: Datatypes, made: &mut Datatype);
    unsafe Type_create_subarray(
        dimensions: c_int, sizes: Ints, lengths: Ints, starts: Ints, order: c_int, old: Datatype, made: &mut Datatype
    );
    unsafe Type_create_darray(
        ranks: c_int, rank: Rank, dimensions: c_int, sizes: Ints, distributions: Ints, blocks: Ints, grid: Ints,
        order: c_int, old: Datatype, made: &mut Datatype
    );
    safe Type_create_resized(old: Datatype, lower_bound: i64, extent: i64, made: &mut Datatype);
    safe Type_commit(datatype: &mut Datatype);
    safe Type_free(datatype: &mut Datatype);
    safe Type_size_x(datatype: Datatype, size: &mut i64);
    safe Type_get_extent_x(datatype: Datatype, lower_bound: &mut i64, extent: &mut i64);
    safe Type_get_true_extent_x(datatype: Datatype, lower_bound: &mut i64, extent: &mut i64);
    safe Type_get_envelope(
        datatype: Datatype, integers: &mut c_int, addresses: &mut c_int, datatypes: &mut c_int, combiner: &mut c_int
    );
    safe Type_get_envelope_c(
        datatype: Datatype, integers: &mut i64, addresses: &mut i64, large: &mut i64, datatypes: &mut i64,
        combiner: &mut c_int
    );
    unsafe Type_get_contents(
        datatype: Datatype, most_integers: c_int, most_addresses: c_int, most_datatypes: c_int,
        integers: *mut c_int, addresses: *mut i64, datatypes: *mut InArray<Datatype>
    );
    unsafe Type_get_contents_c(
        datatype: Datatype, most_integers: i64, most_addresses: i64, most_large: i64, most_datatypes: i64,
        integers: *mut c_int, addresses: *mut i64, large: *mut i64, datatypes: *mut InArray<Datatype>
    );
    safe Pack(from: Address, count: c_int, datatype: Datatype, to: Address, room: c_int, position: &mut c_int, comm: Comm);
    safe Unpack(from: Address, room: c_int, position: &mut c_int, to: Address, count: c_int, datatype: Datatype, comm: Comm);

    safe Barrier(comm: Comm);
    safe Ibarrier(comm: Comm, made: &mut Request);
    safe Barrier_init(comm: Comm, info: Info, made: &mut Request);
    safe Bcast(buffer: Address, count: c_int, datatype: Datatype, root: Rank, comm: Comm);
    safe Ibcast(buffer: Address, count: c_int, datatype: Datatype, root: Rank, comm: Comm, made: &mut Request);
    safe Gather(
        from: Address, send_count: c_int, send_type: Datatype,
        to: Address, count: c_int, datatype: Datatype, root: Rank, comm: Comm
    );
    unsafe Gatherv(
        from: Address, send_count: c_int, send_type: Datatype,
        to: Address, counts: Ints, starts: Ints, datatype: Datatype, root: Rank, comm: Comm
    );
    safe Scatter(
        from: Address, send_count: c_int, send_type: Datatype,
        to: Address, count: c_int, datatype: Datatype, root: Rank, comm: Comm
    );
    unsafe Scatterv(
        from: Address, send_counts: Ints, send_starts: Ints, send_type: Datatype,
        to: Address, count: c_int, datatype: Datatype, root: Rank, comm: Comm
    );
    safe Allgather(
        from: Address, send_count: c_int, send_type: Datatype, to: Address, count: c_int, datatype: Datatype, comm: Comm
    );
    unsafe Allgatherv(
        from: Address, send_count: c_int, send_type: Datatype,
        to: Address, counts: Ints, starts: Ints, datatype: Datatype, comm: Comm
    );
    safe Alltoall(
        from: Address, send_count: c_int, send_type: Datatype, to: Address, count: c_int, datatype: Datatype, comm: Comm
    );
    safe Ialltoall(
        from: Address, send_count: c_int, send_type: Datatype,
        to: Address, count: c_int, datatype: Datatype, comm: Comm, made: &mut Request
    );
    unsafe Alltoallv(
        from: Address, send_counts: Ints, send_starts: Ints, send_type: Datatype,
        to: Address, counts: Ints, starts: Ints, datatype: Datatype, comm: Comm
    );
    unsafe Alltoallw(
        from: Address, send_counts: Ints, send_offsets: Ints, send_types: Datatypes,
        to: Address, counts: Ints, offsets: Ints, datatypes: Datatypes, comm: Comm
    );
    safe Reduce(from: Address, to: Address, count: c_int, datatype: Datatype, op: Op, root: Rank, comm: Comm);
    safe Allreduce(from: Address, to: Address, count: c_int, datatype: Datatype, op: Op, comm: Comm);
    safe Iallreduce(from: Address, to: Address, count: c_int, datatype: Datatype, op: Op, comm: Comm, made: &mut Request);
    unsafe Reduce_scatter(from: Address, to: Address, counts: Ints, datatype: Datatype, op: Op, comm: Comm);
    safe Reduce_scatter_block(from: Address, to: Address, count: c_int, datatype: Datatype, op: Op, comm: Comm);
    safe Scan(from: Address, to: Address, count: c_int, datatype: Datatype, op: Op, comm: Comm);
    safe Exscan(from: Address, to: Address, count: c_int, datatype: Datatype, op: Op, comm: Comm);
    safe Neighbor_allgather(
        from: Address, send_count: c_int, send_type: Datatype, to: Address, count: c_int, datatype: Datatype, comm: Comm
    );
    safe Neighbor_alltoall(
        from: Address, send_count: c_int, send_type: Datatype, to: Address, count: c_int, datatype: Datatype, comm: Comm
    );
    unsafe Neighbor_alltoallv(
        from: Address, send_counts: Ints, send_starts: Ints, send_type: Datatype,
        to: Address, counts: Ints, starts: Ints, datatype: Datatype, comm: Comm
    );
    unsafe Neighbor_alltoallw(
        from: Address, send_counts: Ints, send_offsets: *const i64, send_types: Datatypes,
        to: Address, counts: Ints, offsets: *const i64, datatypes: Datatypes, comm: Comm
    );
    safe Op_c2f(op: Op);

    safe Comm_rank(comm: Comm, rank: &mut Rank);
    safe Comm_size(comm: Comm, size: &mut c_int);
    safe Comm_test_inter(comm: Comm, flag: &mut c_int);
    safe Comm_remote_size(comm: Comm, size: &mut c_int);
    safe Comm_get_parent(parent: &mut Comm);
    safe Comm_split(comm: Comm, colour: c_int, key: c_int, made: &mut Comm);
    safe Comm_split_type(comm: Comm, kind: c_int, key: c_int, info: Info, made: &mut Comm);
    safe Comm_create_group(comm: Comm, group: Group, tag: c_int, made: &mut Comm);
    safe Comm_idup(comm: Comm, made: Out<Comm>, request: Out<Request>);
    safe Comm_free(comm: &mut Comm);
    safe Comm_group(comm: Comm, group: &mut Group);
    safe Comm_remote_group(comm: Comm, group: &mut Group);
    unsafe Group_translate_ranks(from: Group, count: c_int, ranks: *const Rank, to: Group, found: *mut Rank);
    safe Group_free(group: &mut Group);
    safe Comm_get_info(comm: Comm, info: &mut Info);
    unsafe Info_get(info: Info, key: &CStr, room: c_int, value: *mut c_char, flag: &mut c_int);
    safe Info_free(info: &mut Info);

    unsafe Comm_create_keyval(copy: Function, delete: Function, key: &mut c_int, state: *mut c_void);
    unsafe Comm_free_keyval(key: &mut c_int);
    unsafe Comm_set_attr(comm: Comm, key: c_int, value: *mut c_void);
    unsafe Comm_get_attr(comm: Comm, key: c_int, value: *mut c_void, flag: &mut c_int);
    unsafe Type_create_keyval(copy: Function, delete: Function, key: &mut c_int, state: *mut c_void);
    unsafe Type_set_attr(datatype: Datatype, key: c_int, value: *mut c_void);
    unsafe Type_get_attr(datatype: Datatype, key: c_int, value: *mut c_void, flag: &mut c_int);
    safe Type_delete_attr(datatype: Datatype, key: c_int);

    safe Topo_test(comm: Comm, kind: &mut c_int);
    safe Cartdim_get(comm: Comm, dimensions: &mut c_int);
    unsafe Cart_get(comm: Comm, most: c_int, lengths: *mut c_int, periodic: *mut c_int, place: *mut c_int);
    safe Cart_shift(comm: Comm, axis: c_int, steps: c_int, source: &mut Rank, destination: &mut Rank);
    safe Graph_neighbors_count(comm: Comm, rank: Rank, count: &mut c_int);
    unsafe Graph_neighbors(comm: Comm, rank: Rank, most: c_int, neighbours: *mut Rank);
    safe Dist_graph_neighbors_count(comm: Comm, inward: &mut c_int, outward: &mut c_int, weighted: &mut c_int);
    unsafe Dist_graph_neighbors(
        comm: Comm, inward: c_int, sources: *mut Rank, in_weights: *mut c_int,
        outward: c_int, destinations: *mut Rank, out_weights: *mut c_int
    );
    unsafe Dist_graph_create_adjacent(
        comm: Comm, inward: c_int, sources: *const Rank, in_weights: Ints,
        outward: c_int, destinations: *const Rank, out_weights: Ints, info: Info, reorder: c_int, made: &mut Comm
    );

    unsafe Comm_create_errhandler(function: Function, made: &mut Errhandler);
    safe Comm_get_errhandler(comm: Comm, handler: &mut Errhandler);
    safe Comm_set_errhandler(comm: Comm, handler: Errhandler);
    safe Errhandler_free(handler: &mut Errhandler);
    safe Comm_call_errhandler(comm: Comm, code: c_int);
    safe File_call_errhandler(file: File, code: c_int);
    safe Win_call_errhandler(win: Win, code: c_int);
    safe Error_class(code: c_int, class: &mut c_int);
    unsafe Error_string(code: c_int, text: *mut c_char, length: &mut c_int);
    safe Add_error_class(class: &mut c_int);
    safe Add_error_code(class: c_int, code: &mut c_int);
    safe Add_error_string(code: c_int, text: &CStr);

    unsafe File_get_view(
        file: File, start: &mut i64, elementary: &mut Datatype, pattern: &mut Datatype, representation: *mut c_char
    );
    safe File_get_atomicity(file: File, flag: &mut c_int);
}
