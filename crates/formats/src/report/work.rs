//! Times our own work, by route and by layout, and shows it to Nsight Systems as NVTX ranges.

use std::collections::HashMap;
use std::fmt::Arguments;
use std::sync::LazyLock;
use std::time::Instant;

use parking_lot::Mutex;

use super::counters::{Via, is_watching, note_handled};
use super::format::LayoutCost;

/// Past this, the cheaper half are forgotten.
const MOST_LAYOUTS: usize = 1024;

/// NVIDIA's profilers attach by naming their library in this variable.
static PROFILED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("NVTX_INJECTION64_PATH").is_some());

/// By a hash of the layout, so that no list is kept alive.
static LAYOUTS: LazyLock<Mutex<HashMap<u64, LayoutCost>>> = LazyLock::new(Mutex::default);

pub fn is_profiled() -> bool {
    *PROFILED
}

/// An NVTX range, which ends when this is dropped.
pub struct Range(());

impl Range {
    #[inline]
    pub fn open(name: Arguments) -> Option<Self> {
        (is_watching() && is_profiled()).then(|| {
            nvtx::range_push!("tempi: {name}");
            Self(())
        })
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}

/// One buffer of a batch that is copied together.
pub struct Piece<F> {
    pub via: Via,
    pub bytes: u64,
    /// Equal for equal layouts.
    pub key: u64,
    pub describe: F,
}

/// Runs a batch of copies, and shares its time among them by their bytes.
pub fn timed<T>(verb: &str, pieces: Vec<Piece<impl FnOnce() -> LayoutCost>>, work: impl FnOnce() -> T) -> T {
    let bytes: u64 = pieces.iter().map(|piece| piece.bytes).sum();
    let range = match (pieces.len(), bytes) {
        (_, 0) => Range::open(format_args!("wait for the default stream")),
        (1, _) => Range::open(format_args!("{verb} {bytes} B")),
        (buffers, _) => Range::open(format_args!("{verb} {bytes} B in {buffers} buffers")),
    };
    let start = Instant::now();
    let result = work();
    let (whole, count) = (start.elapsed().as_secs_f64(), pieces.len());
    drop(range);
    note_handled();
    let layouts = &mut *LAYOUTS.lock();
    for piece in pieces {
        let seconds = whole * if bytes == 0 { 1.0 / count as f64 } else { piece.bytes as f64 / bytes as f64 };
        piece.via.add_time(seconds);
        if piece.bytes > 0 {
            let cost = layouts.entry(piece.key).or_insert_with(piece.describe);
            (cost.copies, cost.bytes, cost.seconds) =
                (cost.copies + 1, cost.bytes + piece.bytes, cost.seconds + seconds);
        }
    }
    if layouts.len() > MOST_LAYOUTS {
        let mut all: Vec<_> = layouts.drain().collect();
        all.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
        layouts.extend(all.into_iter().take(MOST_LAYOUTS / 2));
    }
    result
}

pub fn layouts() -> Vec<LayoutCost> {
    LAYOUTS.lock().values().cloned().collect()
}
