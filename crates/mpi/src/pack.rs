//! `MPI_Pack`, `MPI_Unpack` and their external forms (MPI 4.1, sections 5.2 and 5.3).

use crate::argument::Argument;
use crate::datatype::Data;
use crate::entry::Call;
use crate::error::Result;
use crate::handle::{Address, Comm, address_of};
use crate::prototype::Prototype;

#[derive(Clone, Copy)]
pub enum Format {
    Native(Comm),
    /// With the name of the representation.
    External(Address),
}

/// Makes `call`, which is one of the four and has this format. `packed` has `size` bytes.
#[inline]
pub fn by_library(
    call: &Call,
    format: Format,
    data: Data,
    (packed, size): (Address, i64),
    position: &mut i64,
) -> Result<()> {
    let external = matches!(format, Format::External(_));
    let packs = call.is(Prototype::Pack { external });
    if !packs {
        call.expect(Prototype::Unpack { external });
    }
    let (packed, size, position) = (packed.word(), size.word(), position.word());
    data.fitted(call, |[address, count, datatype]| {
        let [a, b, c, d, e, f] = match packs {
            true => [address, count, datatype, packed, size, position],
            false => [packed, size, position, address, count, datatype],
        };
        let words = match format {
            Format::Native(comm) => [a, b, c, d, e, f, comm.word()],
            Format::External(name) => [name.word(), a, b, c, d, e, f],
        };
        // SAFETY: the prototype has been checked, and `position` is wide enough for either form.
        unsafe { call.invoke(words) }
    })
}

/// Shows a profiler after us a call that we made without the library, as one of no bytes.
#[inline(always)]
pub fn announce(call: &Call, format: Format) {
    if call.has_profiler() {
        let unused = address_of(&0u8);
        let _ = by_library(call, format, Data::bytes(unused.into(), 0), (unused, 1), &mut 0);
    }
}
