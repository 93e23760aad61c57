//! A seeded mixture of calls, modes, kinds of memory and threads.

use crate::route::Route;
use crate::row::{Row, case};

pub fn rows() -> Vec<Row> {
    let mixture = |variant| case("stress", "mixture").variant(variant);
    let unlike = mixture("unlike_ranks").env_on(0, "TEMPI_BURST=").env_on(1, &Route::Staged.knob());
    vec![
        mixture("one_thread"),
        mixture("threads").threaded().everywhere(),
        Route::Direct.prove(mixture("one_thread")),
        Route::Direct.prove(mixture("threads").threaded()),
        Route::Device.force(mixture("threads").threaded()),
        unlike.env("TEMPI_SLAB_LIMIT=64KiB"),
    ]
}
