//! The calls of `include/tempi.h`.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use engine::topology::{self, World, gpus};
use formats::config;
use mpi::Out;

const ERROR_MPI: c_int = -1;
const ERROR_ARGUMENT: c_int = -2;
const ERROR_DRIVER: c_int = -3;

/// `None` unless the world is running.
fn world() -> Option<&'static World> {
    mpi::detect()?;
    if !mpi::world_is_running().ok()? {
        return None;
    }
    // A program that uses these calls must still run with the rest of the library switched off.
    static DISCOVER: Once = Once::new();
    if config::get().disable {
        DISCOVER.call_once(|| drop(topology::discover()));
    }
    topology::world()
}

fn answer(question: impl FnOnce(&World) -> Option<c_int>) -> Option<c_int> {
    catch_unwind(AssertUnwindSafe(|| question(world()?))).ok()?
}

#[unsafe(no_mangle)]
extern "C" fn tempi_node_rank() -> c_int {
    answer(|world| {
        let rank = mpi::abi().comm_world.rank().ok()?;
        Some(world.node.binary_search(&rank).ok()? as c_int)
    })
    .unwrap_or(ERROR_MPI)
}

#[unsafe(no_mangle)]
extern "C" fn tempi_node_size() -> c_int {
    answer(|world| Some(world.node.len() as c_int)).unwrap_or(ERROR_MPI)
}

#[unsafe(no_mangle)]
extern "C" fn tempi_same_node(rank_a: c_int, rank_b: c_int) -> c_int {
    answer(|world| {
        let leader = |rank| world.leaders.get(usize::try_from(rank).ok()?);
        Some((leader(rank_a)? == leader(rank_b)?).into())
    })
    .unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn tempi_gpu_share(devices: Out<c_int>, room: c_int) -> c_int {
    answer(|world| {
        // The arguments are judged afterwards, since the other ranks may be waiting.
        Some(match gpus::own_share(world).ok()? {
            _ if room < 0 || (room > 0 && devices.is_null()) => ERROR_ARGUMENT,
            Ok(ordinals) => {
                // SAFETY: the caller has room for that many.
                let devices = unsafe { devices.list(room) };
                for (index, &ordinal) in ordinals.iter().take(room as usize).enumerate() {
                    devices.set(index, ordinal as c_int);
                }
                ordinals.len() as c_int
            }
            Err(failure) => {
                log::error!("tempi_gpu_share: {failure}");
                ERROR_DRIVER
            }
        })
    })
    .unwrap_or(ERROR_MPI)
}
