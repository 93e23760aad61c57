//! Guesses where a copy's memory is, from how much of it there is.

use std::sync::LazyLock;

use layout::{Bytes, Layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distance {
    /// In the core's own caches.
    Near,
    /// In the cache that cores share.
    Far,
    /// What is written would leave every cache before it is read.
    Beyond,
}

impl Distance {
    #[inline(always)]
    pub fn of(layout: &Layout, bytes: Bytes) -> Self {
        // A short block takes up a whole line. With longer ones, this makes 256 KiB on each side.
        const NEAR_BLOCKS: u64 = 16 << 10;
        if bytes <= NEAR_BLOCKS || bytes <= NEAR_BLOCKS * layout.mean_block().min(16) {
            Self::Near
        } else if outgrows_caches(bytes * (32 / layout.mean_block()).max(1)) {
            Self::Beyond
        } else {
            Self::Far
        }
    }
}

/// Whether both sides of a copy of this size would take up most of the shared cache.
#[inline]
pub fn outgrows_caches(bytes: Bytes) -> bool {
    const LEAST: Bytes = 4 << 20;
    static SHARED_CACHE: LazyLock<Bytes> = LazyLock::new(|| {
        let text = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size").ok();
        let size = text.and_then(|text| parse_size::Config::new().with_binary().parse_size(text.trim()).ok());
        size.unwrap_or(32 << 20)
    });
    bytes >= LEAST && bytes >= *SHARED_CACHE / 8 * 3
}
