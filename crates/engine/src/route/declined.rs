//! Remembers which host messages the CPU engine has declined, so that on a node with no GPU the next such call is
//! passed on before any other work. Finding out again would cost a tenth of a short message.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxBuildHasher;

use super::model;
use crate::datatype;
use mpi::Data;

const SLOTS: usize = 2048;

static DIGESTS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

/// The digest covers all that the answer depends on, and a freed handle may come to name another type.
#[inline(always)]
fn place(data: Data, blocking: bool) -> (&'static AtomicU64, u64) {
    let state = datatype::generation() << 8 | (model::forced() as u64) << 1 | u64::from(blocking);
    let digest = FxBuildHasher.hash_one((data.datatype, data.count, state)) | 1;
    (&DIGESTS[(digest >> 1) as usize % SLOTS], digest)
}

pub fn remember(data: Data, blocking: bool) {
    // A larger count may need narrowing for the library.
    if i32::try_from(data.count).is_ok() {
        let (slot, digest) = place(data, blocking);
        slot.store(digest, Relaxed);
    }
}

#[inline(always)]
pub fn is_remembered(data: Data, blocking: bool) -> bool {
    let (slot, digest) = place(data, blocking);
    slot.load(Relaxed) == digest
}
