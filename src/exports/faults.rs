//! The fault tolerance extension's calls that involve other ranks.
//!
//! Programs that find these symbols call them, as mpi4py does. Where the library lacks them no rank can have
//! failed, so they answer as if none had.

use std::collections::BTreeMap;
use std::ffi::c_int;

use parking_lot::Mutex;

use super::export;
use mpi::{Address, Argument, Comm, Out, PMPI, Request, abi};

export!([Comm_revoke] as "MPIX_" (comm: Comm) on comm, Ordinary => |call| call.forward());

export!([Comm_is_revoked] as "MPIX_" (comm: Comm, flag: Out<c_int>) on comm, Ordinary => |call| {
    if call.exists() { call.forward() } else { comm.size().map(|_| flag.set(0)) }
});

export!([Comm_shrink] as "MPIX_" (comm: Comm, made: Out<Comm>) on comm, Waits => |call| {
    if call.exists() { call.forward() } else { comm.split_whole().map(|whole| made.store(whole)) }
});

export!([Comm_agree] as "MPIX_" (comm: Comm, flag: Out<c_int>) on comm, Waits => |call| {
    if call.exists() {
        return call.forward();
    }
    // An intercommunicator can't reduce in place.
    let own = flag.get().unwrap_or(0);
    PMPI.Allreduce(address(std::ptr::from_ref(&own)), address(flag), 1, abi().int, abi().band, comm)
});

export!([Comm_iagree] as "MPIX_" (comm: Comm, flag: Out<c_int>, request: Out<Request>) on comm, Ordinary => |call| {
    if call.exists() {
        return call.forward();
    }
    // An intercommunicator can't reduce in place, and the input has to outlast this call. Programs have few flags.
    static INPUTS: Mutex<BTreeMap<c_int, &c_int>> = Mutex::new(BTreeMap::new());
    let (own, mut made) = (flag.get().unwrap_or(0), abi().request_null);
    let input: *const c_int = *INPUTS.lock().entry(own).or_insert_with(|| Box::leak(Box::new(own)));
    PMPI.Iallreduce(address(input), address(flag), 1, abi().int, abi().band, comm, &mut made)
        .map(|()| request.store(made))
});

fn address(pointer: impl Argument) -> Address {
    // SAFETY: it is to the one int that the call reduces.
    unsafe { Address::new(pointer.word() as u64) }
}
