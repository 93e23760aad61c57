use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

macro_rules! counters {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Counter { $($variant),* }
        const NAMES: &[&str] = &[$($name),*];
    };
}

counters! {
    OneShot = "oneshot",
    Staged = "staged",
    Device = "device",
    Direct = "direct",
    Host = "host",
    KernelLaunches = "kernel_launches",
    DeviceAllocations = "device_allocations",
    PinnedAllocations = "pinned_allocations",
    PageableAllocations = "pageable_allocations",
    TableUploads = "table_uploads",
    TypesDecoded = "types_decoded",
    Bursts = "bursts",
    Spills = "spills",
    Mappings = "mappings",
}

static COUNTS: [AtomicU64; NAMES.len()] = [const { AtomicU64::new(0) }; NAMES.len()];

impl Counter {
    #[inline]
    pub fn add(self) {
        // Only `DEBUG` shows them.
        if log::log_enabled!(log::Level::Debug) {
            COUNTS[self as usize].fetch_add(1, Relaxed);
        }
    }
}

pub fn counters_line() -> String {
    let pairs = NAMES.iter().zip(&COUNTS).map(|(name, count)| format!("{name}={}", count.load(Relaxed)));
    pairs.collect::<Vec<_>>().join(" ")
}
