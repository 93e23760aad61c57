//! Tables that stay on the device between launches: those of lists, and of batches too long for a
//! kernel's parameters.
#![forbid(unsafe_code)]

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::Lease;
use crate::layout::List;
use crate::layout::descriptor::Level;

const MOST_TABLES: usize = 4096;
/// Room for the tables of types that have been freed, in case equal ones are made again.
const UNUSED_BYTES: u64 = 8 << 20;

#[derive(PartialEq, Eq)]
pub enum Key {
    /// Holding the list keeps it interned, so a type that is made again finds its table.
    List(Arc<List>),
    Batch(Vec<u64>),
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Self::List(list) => list.hash(hasher),
            // A sample: comparing is quicker than hashing, and has to follow anyway.
            Self::Batch(words) => words.iter().step_by(7).for_each(|word| hasher.write_u64(*word)),
        }
    }
}

pub struct Resident {
    pub memory: Lease,
    pub bytes: u64,
    pub levels: Vec<Level>,
}

pub struct TableCache {
    tables: LruCache<Key, Arc<Resident>, FxBuildHasher>,
    bytes: u64,
    limit: u64,
}

impl TableCache {
    pub fn new(limit: u64) -> Self {
        Self { tables: LruCache::unbounded_with_hasher(FxBuildHasher), bytes: 0, limit }
    }

    pub fn get(&mut self, key: &Key) -> Option<Arc<Resident>> {
        self.tables.get(key).cloned()
    }

    pub fn insert(&mut self, key: Key, table: Arc<Resident>) {
        if table.bytes > self.limit {
            return;
        }
        let spare = UNUSED_BYTES + table.bytes;
        self.bytes += table.bytes;
        self.bytes -= self.tables.put(key, table).map_or(0, |replaced| replaced.bytes);
        while let Some((oldest, _)) = self.tables.peek_lru() {
            let in_use = matches!(oldest, Key::List(list) if Arc::strong_count(list) > 1);
            if self.bytes <= self.limit && self.tables.len() <= MOST_TABLES && (in_use || self.bytes <= spare)
            {
                break;
            }
            self.bytes -= self.tables.pop_lru().map_or(0, |(_, table)| table.bytes);
        }
    }
}
