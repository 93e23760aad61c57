//! Irregular sequences of parts. Equal lists are one object, so they compare in constant time and share
//! a device table.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Body, Bytes, Layout, Leaf, List, Part, Span};

impl Body {
    #[inline]
    pub fn size(&self) -> Bytes {
        self.with_layout(Layout::size)
    }

    #[inline]
    pub fn with_layout<T>(&self, read: impl FnOnce(&Layout) -> T) -> T {
        match self {
            Self::Block(bytes) => read(&Layout::block(*bytes)),
            Self::Nested(layout) => read(layout),
        }
    }

    pub(super) fn list(&self) -> Option<&Arc<List>> {
        match self {
            Self::Nested(layout) => match &layout.leaf {
                Leaf::List(list) => Some(list),
                Leaf::Block(_) => None,
            },
            Self::Block(_) => None,
        }
    }
}

impl Part {
    pub fn layout(&self) -> Layout {
        self.body.with_layout(Layout::clone).shifted(self.offset)
    }
}

#[derive(Default)]
struct Interned {
    lists: FxHashMap<u64, Weak<List>>,
    prune_at: usize,
}

static INTERNED: LazyLock<Mutex<Interned>> = LazyLock::new(Mutex::default);

impl List {
    pub(super) fn intern(mut parts: Vec<Part>) -> Arc<Self> {
        let hash = FxBuildHasher.hash_one(&parts);
        let mut interned = INTERNED.lock();
        if let Some(list) =
            interned.lists.get(&hash).and_then(Weak::upgrade).filter(|list| list.parts == parts)
        {
            return list;
        }
        if interned.lists.len() >= interned.prune_at {
            interned.lists.retain(|_, list| list.strong_count() > 0);
            interned.prune_at = 2 * interned.lists.len() + 64;
        }
        parts.shrink_to_fit();
        let list = Arc::new(Self::new(parts, hash));
        interned.lists.insert(hash, Arc::downgrade(&list));
        list
    }

    fn new(parts: Vec<Part>, hash: u64) -> Self {
        let (mut size, mut blocks, mut span, mut end, mut alignment_bits) = (0u64, 0u64, 0..0, 0, 0);
        for Part { offset, body } in &parts {
            body.with_layout(|layout| {
                let own = layout.span();
                size = size.saturating_add(layout.size());
                blocks = blocks.saturating_add(layout.blocks());
                span = span.start.min(offset.saturating_add(own.start))
                    ..span.end.max(offset.saturating_add(own.end));
                end = offset.wrapping_add(layout.end());
                alignment_bits |= *offset as u64 | layout.alignment_bits();
            });
        }
        let flat = parts.iter().all(|part| matches!(part.body, Body::Block(_)));
        let uniform = parts.iter().all(|part| part.body == parts[0].body);
        Self {
            parts,
            size,
            flat,
            uniform,
            blocks,
            span,
            end,
            alignment_bits,
            hash,
            probes: OnceLock::new(),
            spans: OnceLock::new(),
        }
    }

    /// `None` unless every part is a block, and all lie within 2 GiB of the first.
    pub fn spans(&self) -> Option<&[Span]> {
        let span = |part: &Part| {
            Some(Span { offset: part.offset.try_into().ok()?, bytes: part.body.size().try_into().ok()? })
        };
        self.spans
            .get_or_init(|| self.flat.then(|| self.parts.iter().map(span).collect()).flatten())
            .as_deref()
    }
}
