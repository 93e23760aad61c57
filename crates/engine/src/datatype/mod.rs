//! The layout of a datatype handle. It is decoded at first use, unless an equal type has been before.

mod decode;
mod decoded;
mod draft;
mod handles;
mod lazy;
mod look_up;
mod recipe;

pub use decoded::Type;
pub use handles::{committed, generation, handed_out, made};
pub use lazy::LazyType;
pub use look_up::{id, if_decoded, if_worthwhile, is_known_contiguous, peek, with};
pub use recipe::Recipe;

use mpi::{Datatype, Result};

/// Called before the application frees a datatype.
#[inline]
pub fn forget(datatype: Datatype) -> Result<()> {
    lazy::decode_before_free(datatype);
    handles::forget(datatype)
}

pub fn finalise() {
    lazy::finalise();
    handles::finalise();
}
