//! The layout of a datatype handle, decoded at first use and cached on the handle.
#![forbid(unsafe_code)]

mod decode;

use std::sync::{Arc, OnceLock};

use crate::layout::{Layout, Offset};
use crate::mpi::attribute::Attribute;
use crate::mpi::{Class, Comm, Datatype, Error, Result, abi};
use crate::report::Counter;

/// No machine's memory comes near this, so a larger buffer is a mistake.
const MOST_BYTES: u64 = 1 << 48;

#[derive(Clone, Debug)]
pub struct Type {
    pub layout: Layout,
    pub extent: Offset,
}

static CACHE: Attribute<Datatype, Type> = Attribute::new();

/// Predefined types are never freed, so they can be found without asking the library or taking its lock.
static PREDEFINED: [OnceLock<(Datatype, Type)>; 256] = [const { OnceLock::new() }; 256];

impl Type {
    /// Whether its elements lie end to end from the buffer's address.
    pub fn is_dense(&self) -> bool {
        self.layout.is_contiguous()
            && self.layout.offset() == 0
            && self.layout.size() as Offset == self.extent
    }

    /// The layout of `count` elements.
    #[inline]
    pub fn repeated(&self, count: u64) -> Result<Layout> {
        let layout = self.layout.clone().repeated(count, self.extent);
        if layout.size() > MOST_BYTES {
            return Err(Error::new(Class::Count, format!("{count} of this datatype are more than 256 TiB")));
        }
        Ok(layout)
    }
}

#[inline]
fn slot(datatype: Datatype) -> &'static OnceLock<(Datatype, Type)> {
    &PREDEFINED[datatype.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56]
}

/// Whether it is a predefined type that we have seen, and that has no gaps.
#[inline]
pub fn is_known_contiguous(datatype: Datatype) -> bool {
    slot(datatype).get().is_some_and(|(handle, known)| *handle == datatype && known.is_dense())
}

/// Lends `read` the decoded type. One that is not committed raises the library's error on `comm`.
#[inline]
pub fn with<T>(datatype: Datatype, comm: Comm, read: impl FnOnce(&Type) -> T) -> Result<T> {
    let slot = slot(datatype);
    if let Some((_, known)) = slot.get().filter(|(handle, _)| *handle == datatype) {
        return Ok(read(known));
    }
    if let Some(known) = CACHE.get(datatype)? {
        return Ok(read(&known));
    }
    datatype.check_committed(comm)?;
    let contents = datatype.contents()?;
    let predefined = contents.combiner == abi().combiner_named;
    let decoded = decode::decode(datatype, contents)?;
    Counter::TypesDecoded.add();
    if predefined && slot.set((datatype, decoded.clone())).is_ok() {
        return Ok(read(&decoded));
    }
    Ok(read(&*CACHE.set(datatype, Arc::new(decoded))?))
}

pub fn finalise() {
    CACHE.forget_key();
}

/// Called before the application frees a datatype.
#[inline]
pub fn forget(datatype: Datatype) -> Result<()> {
    if datatype.is_null() { Ok(()) } else { CACHE.remove(datatype) }
}
