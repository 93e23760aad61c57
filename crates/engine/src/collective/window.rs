//! One-sided calls take device memory only if the library can. They work on it at times that we never see, so
//! there is nothing to stage.

use crate::route::{Buffer, BufferCopy, Direction, copy_now, policy};
use crate::topology::Communicator;
use mpi::{Class, Comm, Data, Error, Result, abi};

fn refusal() -> Error {
    Error::new(
        Class::Buffer,
        "the buffer is in GPU memory, which this call can take only on a CUDA-aware MPI",
    )
}

/// Whether it is all managed or host memory, which any library can take.
fn is_open_to_the_cpu(buffer: &Buffer) -> Result<bool> {
    for offset in buffer.layout.probes() {
        let found = cuda::find_allocation(buffer.address.offset(offset).addr())?;
        if found.is_some_and(|allocation| !allocation.managed) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Makes the buffers of a one-sided call ready for the library, or refuses them.
pub fn admit(buffers: &[Data]) -> Result<()> {
    for data in buffers {
        let Some(buffer) = Buffer::on_device(*data, abi().comm_world)? else { continue };
        if !policy::cuda_aware() && !is_open_to_the_cpu(&buffer)? {
            return Err(refusal());
        }
        copy_now(Direction::Pack, &[BufferCopy::in_place(&buffer)])?;
    }
    Ok(())
}

/// As [`admit`], for `MPI_Win_create`. If one rank fails all do, or the others would wait for it.
pub fn admit_together(memory: Data, comm: Comm) -> Result<()> {
    let own = admit(&[memory]);
    if comm.is_null() || Communicator::of(comm)?.identity.is_none() || comm.all(own.is_ok())? {
        return own;
    }
    own.and(Err(Error::new(
        Class::Buffer,
        "another rank's window is in GPU memory, which takes a CUDA-aware MPI",
    )))
}
