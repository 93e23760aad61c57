//! Space for buffered sends (MPI 4.1, section 3.6).

use std::ffi::c_int;

use super::boundary::{Entered, world};
use super::export;
use engine::p2p::attached;
use mpi::{Address, Class, Comm, Error, Out, Result};

export!([Buffer_attach] + c (buf: Address, size: Count) on world(), Ordinary => |call| attach(call, buf, size.into()));

export!([Comm_attach_buffer] + c (comm: Comm, buf: Address, size: Count) on comm, Ordinary => |call| {
    attach(call, buf, size.into())
});

export!([Session_attach_buffer] + c (session: usize, buf: Address, size: Count) on world(), Ordinary => |call| {
    attach(call, buf, size.into())
});

export!([Buffer_detach] + c (buf: Out<i64>, size: Out<Count>) on world(), Waits => |call| detach(call, buf, size));

export!([Comm_detach_buffer] + c (comm: Comm, buf: Out<i64>, size: Out<Count>) on comm, Waits => |call| {
    detach(call, buf, size)
});

export!([Session_detach_buffer] + c (session: usize, buf: Out<i64>, size: Out<Count>) on world(), Waits => |call| {
    detach(call, buf, size)
});

fn attach(call: &Entered, buf: Address, size: i64) -> Result<()> {
    if !call.takes_large_counts() && c_int::try_from(size).is_err() {
        return Err(Error::new(Class::Count, "the size is too large for this MPI library's int"));
    }
    attached::attach(buf, size, |buf| mpi::message::attach(call, buf))
}

fn detach<T: Copy + Default + Into<i64>>(call: &Entered, buf: Out<i64>, size: Out<T>) -> Result<()> {
    // Standing in for a large-count call, the library writes only the lower half.
    size.set(T::default());
    call.forward()?;
    buf.get().into_iter().for_each(|address| buf.set(attached::detached(address as u64) as i64));
    Ok(())
}
