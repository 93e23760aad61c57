//! The tables of lists, which stay on the device between launches.
#![forbid(unsafe_code)]

use std::sync::Arc;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::slab::Lease;
use layout::List;
use layout::descriptor::Level;

const MOST_TABLES: usize = 4096;
/// Room for the tables of types that have been freed, in case equal ones are made again.
const UNUSED_BYTES: u64 = 8 << 20;

pub struct Resident {
    pub memory: Lease,
    pub bytes: u64,
    pub levels: Vec<Level>,
}

pub struct TableCache {
    /// Holding a list keeps it interned, so a type that is made again finds its table.
    tables: LruCache<Arc<List>, Arc<Resident>, FxBuildHasher>,
    bytes: u64,
    limit: u64,
}

impl TableCache {
    pub fn new(limit: u64) -> Self {
        Self { tables: LruCache::unbounded_with_hasher(FxBuildHasher), bytes: 0, limit }
    }

    pub fn get(&mut self, list: &Arc<List>) -> Option<Arc<Resident>> {
        self.tables.get(list).cloned()
    }

    pub fn insert(&mut self, list: Arc<List>, table: Arc<Resident>) {
        if table.bytes > self.limit {
            return;
        }
        let spare = UNUSED_BYTES + table.bytes;
        self.bytes += table.bytes;
        self.bytes -= self.tables.put(list, table).map_or(0, |replaced| replaced.bytes);
        while let Some((oldest, _)) = self.tables.peek_lru() {
            let in_use = Arc::strong_count(oldest) > 1;
            if self.bytes <= self.limit && self.tables.len() <= MOST_TABLES && (in_use || self.bytes <= spare)
            {
                break;
            }
            self.bytes -= self.tables.pop_lru().map_or(0, |(_, table)| table.bytes);
        }
    }
}
