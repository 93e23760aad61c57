//! What `measure-system` and the benchmarks need to time each route in one run. Applications have no use for
//! these, and they may change with the programs.

use std::ffi::c_int;
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};

use engine::route::model::{self, Way};
use engine::route::{Buffer, BufferCopy, Constraints, Direction, Route, Staging, copy_now, policy};
use engine::topology;
use formats::config;
use mpi::{Address, Argument, Class, Data, Datatype, Error, Result, abi};

/// 0 unless the library is at work.
#[unsafe(no_mangle)]
extern "C" fn tempi_tuning_ranks_on_node() -> usize {
    topology::world().map_or(0, |world| world.node.len())
}

/// Sends all later messages one way, if this job has that way.
#[unsafe(no_mangle)]
extern "C" fn tempi_tuning_force(way: u8) -> bool {
    let has = |way: &Way| match way {
        Way::Auto | Way::Library | Way::OneShot | Way::Staged => true,
        Way::Device => policy::cuda_aware(),
        Way::Direct | Way::DirectPacked => node::get().is_some(),
        Way::Engine => policy::uses_cpu() && !config::get().no_pack,
    };
    Way::numbered(way).filter(has).map(model::force).inspect(|()| engine::p2p::forget_routes()).is_some()
}

/// Does one side's work for a message on an ordinary route, and sends nothing.
#[unsafe(no_mangle)]
extern "C" fn tempi_tuning_carry(
    address: Address,
    count: c_int,
    datatype: Datatype,
    way: u8,
    packs: bool,
) -> bool {
    with_buffer(address, count, datatype, |buffer| {
        let route = match Way::numbered(way) {
            Some(Way::OneShot) => Route::OneShot,
            Some(Way::Device) => Route::Device,
            _ => Route::Staged,
        };
        let staging = Staging::new(buffer.gpu(), route, buffer.size())?;
        if staging.route != route {
            return Err(Error::new(Class::NoMemory, "there is no room for staging: raise TEMPI_SLAB_LIMIT"));
        }
        copy_now(
            if packs { Direction::Pack } else { Direction::Unpack },
            &[BufferCopy::whole(buffer, staging.packed())],
        )
    })
}

/// Decides so many times whether a message is offered on the `direct` route, or else which other way it goes.
#[unsafe(no_mangle)]
extern "C" fn tempi_tuning_decide(
    address: Address,
    count: c_int,
    datatype: Datatype,
    direct: bool,
    times: usize,
) -> bool {
    let constraints =
        Constraints { device_allowed: policy::cuda_aware(), in_place_allowed: true, on_node: true };
    with_buffer(address, count, datatype, |buffer| {
        for _ in 0..times {
            let buffer = black_box(buffer);
            match buffer.gpu() {
                Some(_) if direct => _ = black_box(buffer.shape(buffer.size()).offer(true)),
                Some(_) => _ = black_box(buffer.route(constraints, buffer.size())),
                None => _ = black_box(model::engine_sends(&buffer.layout, true)),
            }
        }
        Ok(())
    })
}

fn with_buffer(
    address: Address,
    count: c_int,
    datatype: Datatype,
    work: impl FnOnce(&Buffer) -> Result<()>,
) -> bool {
    let run = || {
        let data = Data::new(address, count, datatype.decode(abi()));
        Buffer::anywhere(data, abi().comm_world)?.map_or(Ok(()), |buffer| work(&buffer))
    };
    let outcome = topology::world().and_then(|_| catch_unwind(AssertUnwindSafe(run)).ok());
    if let Some(Err(Error::Fault(fault))) = &outcome {
        log::error!("{}", fault.1);
    }
    matches!(outcome, Some(Ok(())))
}
