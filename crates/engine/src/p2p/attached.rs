//! Space for buffered sends (MPI 4.1, section 3.6). Libraries manage it with the CPU, CUDA-aware or not, and
//! its contents are theirs alone, so host memory can stand in for device memory.

use parking_lot::Mutex;

use crate::route::{Buffer, host_memory};
use cpu::HostMemory;
use mpi::{Address, Data, Result, abi};

/// Each stand-in, with the address that the application attached.
static ATTACHED: Mutex<Vec<(HostMemory, Address)>> = Mutex::new(Vec::new());

pub fn attach(address: Address, bytes: i64, call: impl FnOnce(Address) -> Result<()>) -> Result<()> {
    if Buffer::on_device(Data::new(address, bytes, abi().byte), abi().comm_world)?.is_none() {
        return call(address);
    }
    let memory = host_memory(bytes as u64)?;
    call(memory.region().holding(bytes as u64))?;
    ATTACHED.lock().push((memory, address));
    Ok(())
}

/// What the application attached, given what the library has just detached.
pub fn detached(address: u64) -> u64 {
    let mut attached = ATTACHED.lock();
    let found = attached.iter().position(|(memory, _)| memory.region().addr() == address);
    found.map_or(address, |index| attached.swap_remove(index).1.addr())
}

pub fn finalise() {
    ATTACHED.lock().clear();
}
