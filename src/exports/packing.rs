//! Packing and unpacking (MPI 4.1, sections 5.2 and 5.3).

use super::boundary::{Entered, world};
use super::export;
use super::watch::Seen;
use engine::route::Direction::{self, Pack, Unpack};
use engine::route::left::Purpose;
use engine::route::pack::{Format, Packing};
use mpi::{Address, Comm, Data, Datatype, Out, Result};

export!([Pack] + c (
    buf: Address, count: Count, datatype: Datatype, packed: Address, size: Count, position: Out<Count>, comm: Comm
) on comm, Ordinary => |call| {
    pack(call, Pack, Format::Native(comm), Data::new(buf, count, datatype), (packed, size, position))
}; Seen::Buffer(Data::new(buf, count, datatype), Purpose::Pack));

export!([Unpack] + c (
    packed: Address, size: Count, position: Out<Count>, buf: Address, count: Count, datatype: Datatype, comm: Comm
) on comm, Ordinary => |call| {
    pack(call, Unpack, Format::Native(comm), Data::new(buf, count, datatype), (packed, size, position))
}; Seen::Buffer(Data::new(buf, count, datatype), Purpose::Pack));

export!([Pack_external] + c (
    name: Address, buf: Address, count: Count, datatype: Datatype, packed: Address, size: i64, position: Out<i64>
) on world(), Ordinary => |call| {
    pack(call, Pack, Format::External(name), Data::new(buf, count, datatype), (packed, size, position))
}; Seen::Buffer(Data::new(buf, count, datatype), Purpose::Other));

export!([Unpack_external] + c (
    name: Address, packed: Address, size: i64, position: Out<i64>, buf: Address, count: Count, datatype: Datatype
) on world(), Ordinary => |call| {
    pack(call, Unpack, Format::External(name), Data::new(buf, count, datatype), (packed, size, position))
}; Seen::Buffer(Data::new(buf, count, datatype), Purpose::Other));

#[inline(always)]
fn pack<T: Copy + Into<i64> + TryFrom<i64>>(
    call: &Entered,
    direction: Direction,
    format: Format,
    data: Data,
    (packed, size, position): (Address, T, Out<T>),
) -> Result<()> {
    let Some(mut at) = position.get().map(Into::into) else { return call.forward() };
    let result = Packing { direction, format, data, packed, size: size.into() }.run(call, &mut at);
    T::try_from(at).into_iter().for_each(|at| position.set(at));
    result
}
