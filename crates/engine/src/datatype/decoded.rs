//! A decoded datatype. Equal ones are one object, with one number.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use layout::{Bytes, Dim, Layout, Leaf, List, Offset};
use mpi::{Class, Error, Result};

/// No machine's memory comes near this, so a larger buffer is a mistake.
const MOST_BYTES: u64 = 1 << 48;
/// The most parts that a type may have in its lists, and still be kept once it has been freed.
const FEW_PARTS: usize = 64;
/// At least this many freed types keep their numbers.
const REMEMBERED: usize = 4096;

#[derive(Clone, Debug)]
pub struct Type {
    /// Never reused. Types with the same number have the same other fields.
    pub id: u64,
    pub layout: Layout,
    pub extent: Offset,
    /// The size of its basic types, if they all have the same and no padding.
    pub basic_size: Option<u64>,
}

impl Type {
    /// The one object for types like this.
    pub fn intern(layout: Layout, extent: Offset, basic_size: Option<u64>) -> Arc<Self> {
        static INTERNED: Mutex<Interned> = Mutex::new(Interned::new());
        INTERNED.lock().intern(layout, extent, basic_size)
    }

    /// Whether its elements lie end to end from the buffer's address.
    pub fn is_dense(&self) -> bool {
        self.layout.is_contiguous()
            && self.layout.offset() == 0
            && self.layout.size() as Offset == self.extent
    }

    /// Whether a library's fragment of a message, which is a multiple of 16 bytes, may end inside a basic type.
    pub fn is_uneven(&self) -> bool {
        !self.is_dense() && self.basic_size.is_none_or(|size| !16u64.is_multiple_of(size))
    }

    /// The layout of `count` elements.
    #[inline]
    pub fn repeated(&self, count: u64) -> Result<Layout> {
        let layout = self.layout.clone().repeated(count, self.extent);
        if layout.size() > MOST_BYTES {
            return Err(Error::new(Class::Count, format!("{count} of this datatype are more than 256 TiB")));
        }
        Ok(layout)
    }

    /// Whether it takes so little memory that a cache may keep it once it has been freed.
    #[inline]
    pub(super) fn is_small(&self) -> bool {
        fn room_after(room: usize, layout: &Layout) -> Option<usize> {
            let Leaf::List(list) = layout.leaf() else { return Some(room) };
            let room = room.checked_sub(list.parts.len())?;
            list.parts.iter().try_fold(room, |room, part| part.body.with_layout(|its| room_after(room, its)))
        }
        room_after(FEW_PARTS, &self.layout).is_some()
    }
}

/// All that tells types apart, with no hold on a list.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    offset: Offset,
    dims: Vec<Dim>,
    leaf_size: Bytes,
    /// Its address, since equal lists are one object.
    list: Option<usize>,
    extent: Offset,
    basic_size: Option<u64>,
}

struct Numbered {
    id: u64,
    live: Weak<Type>,
    /// Keeps the address in the key from going to another list.
    list: Option<Weak<List>>,
    last_call: usize,
}

struct Interned {
    types: FxHashMap<Key, Numbered>,
    calls: usize,
    prune_at: usize,
}

impl Interned {
    const fn new() -> Self {
        Self { types: FxHashMap::with_hasher(FxBuildHasher), calls: 0, prune_at: 0 }
    }

    fn intern(&mut self, layout: Layout, extent: Offset, basic_size: Option<u64>) -> Arc<Type> {
        self.calls += 1;
        if self.types.len() >= self.prune_at {
            self.prune();
        }
        let list = match layout.leaf() {
            Leaf::List(list) => Some(Arc::downgrade(list)),
            Leaf::Block(_) => None,
        };
        let key = Key {
            offset: layout.offset(),
            dims: layout.dims().to_vec(),
            leaf_size: layout.leaf().size(),
            list: list.as_ref().map(|list| list.as_ptr().addr()),
            extent,
            basic_size,
        };
        let new = Numbered { id: self.calls as u64, live: Weak::new(), list, last_call: 0 };
        let known = self.types.entry(key).or_insert(new);
        known.last_call = self.calls;
        known.live.upgrade().unwrap_or_else(|| {
            let made = Arc::new(Type { id: known.id, layout, extent, basic_size });
            known.live = Arc::downgrade(&made);
            made
        })
    }

    fn prune(&mut self) {
        self.types.retain(|_, known| {
            let may_return = known.list.as_ref().is_none_or(|list| list.strong_count() > 0);
            known.live.strong_count() > 0 || (may_return && self.calls - known.last_call <= REMEMBERED)
        });
        self.prune_at = 2 * self.types.len() + 64;
    }
}

#[cfg(test)]
mod tests {
    use layout::Builder;

    use super::*;

    fn column(rows: u64) -> Layout {
        Layout::block(8).repeated(rows, 64)
    }

    fn scattered(blocks: i64) -> Layout {
        let mut builder = Builder::default();
        (0..blocks).for_each(|block| builder.push(Layout::block(4).shifted(8 * block * block)));
        builder.finish().settled()
    }

    #[test]
    fn only_equal_types_share_a_number() {
        let mut types = Interned::new();
        let mut number = |layout, extent, basic_size| types.intern(layout, extent, basic_size).id;
        let first = number(column(9), 520, Some(8));
        assert_eq!(number(column(9), 520, Some(8)), first);
        assert_ne!(number(column(10), 520, Some(8)), first);
        assert_ne!(number(column(9).shifted(8), 520, Some(8)), first);
        assert_ne!(number(column(9), 8, Some(8)), first);
        assert_ne!(number(column(9), 520, Some(4)), first);
    }

    #[test]
    fn churn_is_bounded_and_spares_live_types() {
        let mut types = Interned::new();
        let live = types.intern(column(2), 0, None);
        let numbers: Vec<_> = (3..50_000).map(|rows| types.intern(column(rows), 0, None).id).collect();
        assert!(numbers.is_sorted_by(|a, b| a < b));
        assert!(types.types.len() <= 3 * REMEMBERED);
        assert_eq!(types.intern(column(2), 0, None).id, live.id);
    }

    #[test]
    fn a_list_is_not_held_but_keeps_its_number_while_it_lives() {
        let (mut types, layout) = (Interned::new(), scattered(1000));
        let Leaf::List(list) = layout.leaf() else { panic!("it is irregular") };
        let first = types.intern(layout.clone(), 0, None);
        assert!(!first.is_small() && types.intern(scattered(10), 0, None).is_small());
        let id = first.id;
        drop(first);
        assert_eq!(Arc::strong_count(list), 1);
        assert_eq!(types.intern(scattered(1000), 0, None).id, id);
    }
}
