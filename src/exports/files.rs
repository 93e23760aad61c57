//! Reading and writing files (MPI 4.1, section 14.4).

use std::ffi::c_int;

use super::export;
use super::watch::Seen;
use engine::file;
use engine::file::Sharing::{Independent, Shared};
use engine::route::left::Purpose;
use engine::topology;
use mpi::abi::File;
use mpi::file::Access;
use mpi::{Address, Comm, Data, Datatype, Info, Out, Request, Statuses};

const READ: bool = true;
const WRITE: bool = false;

/// Exports calls that take a file pointer's place, and then those that take an offset.
macro_rules! accesses {
    ($plain:tt $at:tt ($($last:ident: $type:ty)?) => |$call:ident, $with:pat_param, $access:ident| $body:expr) => {
        export!($plain + c (
            handle: File, buf: Address, count: Count, datatype: Datatype $(, $last: $type)?
        ) on handle, Waits => |$call, row| {
            let (reads, $with) = row;
            let $access = Access { file: handle, offset: None, data: Data::new(buf, count, datatype), reads };
            $body
        }; Seen::Buffer(Data::new(buf, count, datatype), Purpose::Other));
        export!($at + c (
            handle: File, offset: i64, buf: Address, count: Count, datatype: Datatype $(, $last: $type)?
        ) on handle, Waits => |$call, row| {
            let (reads, $with) = row;
            let $access = Access { file: handle, offset: Some(offset), data: Data::new(buf, count, datatype), reads };
            $body
        }; Seen::Buffer(Data::new(buf, count, datatype), Purpose::Other));
    };
}

accesses!([
    File_read = (READ, Independent), File_write = (WRITE, Independent),
    File_read_all = (READ, Shared), File_write_all = (WRITE, Shared),
    File_read_shared = (READ, Shared), File_write_shared = (WRITE, Shared),
    File_read_ordered = (READ, Shared), File_write_ordered = (WRITE, Shared)
] [
    File_read_at = (READ, Independent), File_write_at = (WRITE, Independent),
    File_read_at_all = (READ, Shared), File_write_at_all = (WRITE, Shared)
] (status: Statuses) => |call, sharing, access| file::blocking(call, access, sharing, status));

accesses!([
    File_iread = (READ, ()), File_iwrite = (WRITE, ()),
    File_iread_all = (READ, ()), File_iwrite_all = (WRITE, ()),
    File_iread_shared = (READ, ()), File_iwrite_shared = (WRITE, ())
] [
    File_iread_at = (READ, ()), File_iwrite_at = (WRITE, ()),
    File_iread_at_all = (READ, ()), File_iwrite_at_all = (WRITE, ())
] (request: Out<Request>) => |call, (), access| file::nonblocking(call, access, request));

accesses!([
    File_read_all_begin = (READ, ()), File_write_all_begin = (WRITE, ()),
    File_read_ordered_begin = (READ, ()), File_write_ordered_begin = (WRITE, ())
] [
    File_read_at_all_begin = (READ, ()), File_write_at_all_begin = (WRITE, ())
] () => |call, (), access| file::begin(call, access));

export!([
    File_read_all_end, File_write_all_end, File_read_ordered_end, File_write_ordered_end,
    File_read_at_all_end, File_write_at_all_end
] (handle: File, buf: Address, status: Statuses) on handle, Waits => |call| file::end(call, handle, buf, status));

export!([File_open] (comm: Comm, name: Address, mode: c_int, info: Info, made: Address) on comm, Waits => |call| {
    topology::unseen(|| call.forward())
});
