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

/// Times a batch of copies until it is dropped, and shares the time among them by their bytes.
pub struct Timing {
    start: Instant,
    pieces: Vec<(Via, u64, u64)>,
}

impl Timing {
    pub fn start(pieces: impl Iterator<Item = Piece<impl FnOnce() -> LayoutCost>>) -> Self {
        note_handled();
        let layouts = &mut *LAYOUTS.lock();
        if layouts.len() > MOST_LAYOUTS {
            let mut all: Vec<_> = layouts.drain().collect();
            all.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
            layouts.extend(all.into_iter().take(MOST_LAYOUTS / 2));
        }
        let pieces = pieces.map(|Piece { via, bytes, key, describe }| {
            if bytes > 0 {
                let cost = layouts.entry(key).or_insert_with(describe);
                (cost.copies, cost.bytes) = (cost.copies + 1, cost.bytes + bytes);
            }
            (via, bytes, key)
        });
        Self { pieces: pieces.collect(), start: Instant::now() }
    }

    /// A range that names the batch.
    pub fn range(&self, verb: &str) -> Option<Range> {
        match (self.pieces.len(), self.bytes()) {
            (_, 0) => Range::open(format_args!("wait for the default stream")),
            (1, bytes) => Range::open(format_args!("{verb} {bytes} B")),
            (buffers, bytes) => Range::open(format_args!("{verb} {bytes} B in {buffers} buffers")),
        }
    }

    fn bytes(&self) -> u64 {
        self.pieces.iter().map(|(_, bytes, _)| bytes).sum()
    }
}

impl Drop for Timing {
    fn drop(&mut self) {
        let (whole, total, layouts) =
            (self.start.elapsed().as_secs_f64(), self.bytes(), &mut *LAYOUTS.lock());
        for &(via, bytes, key) in &self.pieces {
            let share = if total == 0 { 1.0 / self.pieces.len() as f64 } else { bytes as f64 / total as f64 };
            via.add_time(whole * share);
            layouts
                .get_mut(&key)
                .filter(|_| bytes > 0)
                .into_iter()
                .for_each(|cost| cost.seconds += whole * share);
        }
    }
}

pub fn layouts() -> Vec<LayoutCost> {
    LAYOUTS.lock().values().cloned().collect()
}
