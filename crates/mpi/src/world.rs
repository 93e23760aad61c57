//! Whether the program has a world.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static HAS_WORLD: AtomicBool = AtomicBool::new(true);

/// Whether `MPI_COMM_WORLD` and `MPI_COMM_SELF` may be used. A program that has only sessions has neither.
#[inline]
pub fn has_world() -> bool {
    HAS_WORLD.load(Relaxed)
}

pub fn set_has_world(has_world: bool) {
    HAS_WORLD.store(has_world, Relaxed);
}
