//! Calls that we can only check: one-sided ones (MPI 4.1, chapter 12), and those on MPICH's streams.

use std::ffi::c_int;

use super::boundary::Entered;
use super::export;
use super::watch::Seen;
use engine::collective::window::{admit, admit_together};
use engine::route::left::Purpose;
use mpi::abi::{Op, Win};
use mpi::{Address, Class, Comm, Data, Datatype, Error, Info, Rank, Result, abi};

export!([Win_create] + c (
    base: Address, size: i64, unit: Count, info: Info, comm: Comm, made: Address
) on comm, Waits => |call| {
    admit_together(Data::new(base, size, abi().byte), comm)?;
    forward(call, &[], &[unit.into()])
});

export!([Win_allocate, Win_allocate_shared] + c (
    size: i64, unit: Count, info: Info, comm: Comm, base: Address, made: Address
) on comm, Waits => |call| forward(call, &[], &[unit.into()]));

export!([Win_attach] (win: Win, base: Address, size: i64) on win, Ordinary => |call| {
    forward(call, &[Data::new(base, size, abi().byte)], &[])
});

// The last argument of each of these is there only in the forms that return a request.
export!([Put, Get, Rput, Rget] + c (
    buf: Address, count: Count, datatype: Datatype, rank: Rank, place: i64, target_count: Count,
    target_type: Datatype, win: Win, request: Address
) on win, Ordinary => |call| {
    forward(call, &[Data::new(buf, count, datatype)], &[target_count.into()])
}; Seen::Buffer(Data::new(buf, count, datatype), Purpose::OneSided));

export!([Accumulate, Raccumulate] + c (
    buf: Address, count: Count, datatype: Datatype, rank: Rank, place: i64, target_count: Count,
    target_type: Datatype, op: Op, win: Win, request: Address
) on win, Ordinary => |call| {
    forward(call, &[Data::new(buf, count, datatype)], &[target_count.into()])
}; Seen::Buffer(Data::new(buf, count, datatype), Purpose::OneSided));

export!([Get_accumulate, Rget_accumulate] + c (
    buf: Address, count: Count, datatype: Datatype, result: Address, result_count: Count, result_type: Datatype,
    rank: Rank, place: i64, target_count: Count, target_type: Datatype, op: Op, win: Win, request: Address
) on win, Ordinary => |call| {
    let buffers = [Data::new(result, result_count, result_type), Data::new(buf, count, datatype)];
    forward(call, operands(&buffers, op), &[target_count.into()])
}; Seen::Buffer(Data::new(result, result_count, result_type), Purpose::OneSided));

export!([Fetch_and_op] (
    buf: Address, result: Address, datatype: Datatype, rank: Rank, place: i64, op: Op, win: Win
) on win, Ordinary => |call| forward(call, operands(&[result, buf].map(|at| Data::new(at, 1, datatype)), op), &[]));

export!([Compare_and_swap] (
    buf: Address, compared: Address, result: Address, datatype: Datatype, rank: Rank, place: i64, win: Win
) on win, Ordinary => |call| forward(call, &[buf, compared, result].map(|at| Data::new(at, 1, datatype)), &[]));

/// MPICH's calls on its own streams. The words after the communicator are there only in some of them.
macro_rules! stream_calls {
    ($count:ty: $allreduce:ident, $($message:ident),*) => {
        export!([$($message),*] as "MPIX_" (
            buf: Address, count: $count, datatype: Datatype, rank: Rank, tag: c_int, comm: Comm, a: usize, b: usize,
            c: usize
        ) on comm, Waits => |call| forward(call, &[Data::new(buf, count, datatype)], &[]));

        export!([$allreduce] as "MPIX_" (
            buf: Address, result: Address, count: $count, datatype: Datatype, op: Op, comm: Comm
        ) on comm, Waits => |call| forward(call, &[buf, result].map(|at| Data::new(at, count, datatype)), &[]));
    };
}
stream_calls!(c_int: Allreduce_enqueue, Send_enqueue, Recv_enqueue, Isend_enqueue, Irecv_enqueue,
    Stream_send, Stream_recv, Stream_isend, Stream_irecv);
stream_calls!(i64: Allreduce_enqueue_c, Send_enqueue_c, Recv_enqueue_c, Isend_enqueue_c, Irecv_enqueue_c,
    Stream_send_c, Stream_recv_c, Stream_isend_c, Stream_irecv_c);

/// With `MPI_NO_OP`, the origin's buffer means nothing.
fn operands(result_then_origin: &[Data; 2], op: Op) -> &[Data] {
    &result_then_origin[..if op == abi().no_op { 1 } else { 2 }]
}

/// `counts` are the call's other counts, which must fit where the library lacks its large-count form.
#[inline]
fn forward(call: &Entered, buffers: &[Data], counts: &[i64]) -> Result<()> {
    let mut counts = buffers.iter().map(|data| &data.count).chain(counts).filter(|_| call.is_large());
    if !call.exists() && counts.any(|count| c_int::try_from(*count).is_err()) {
        return Err(Error::new(Class::Count, "a count is too large for this MPI library's int"));
    }
    admit(buffers)?;
    call.forward()
}
