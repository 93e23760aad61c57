//! Remembers what was found out about recent sends and receives, since programs repeat them.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::message::{Message, Role};
use cpu::serial::Mutex;
use formats::report::Counter;
use mpi::message::Envelope;
use mpi::{Data, Result, attribute};

const MOST: usize = 4096;

#[derive(Default)]
struct Recent {
    messages: FxHashMap<(Role, Data, Envelope), Message>,
    /// A handle that has been freed since may name something else.
    freed: u64,
    /// Calls since it filled up.
    calls_when_full: usize,
}

static RECENT: LazyLock<Mutex<Recent>> = LazyLock::new(Mutex::default);

/// The message of an earlier call with these arguments, if its memory is as it was, or else `find`'s.
#[inline]
pub fn or_find(
    call: (Role, Data, Envelope),
    find: impl FnOnce() -> Result<Option<Message>>,
) -> Result<Option<Message>> {
    let (freed, mut recent) = (attribute::freed() + crate::datatype::generation(), RECENT.lock());
    // When it is full, a longer cycle of calls would only evict itself. So it starts again rarely.
    recent.calls_when_full += usize::from(recent.messages.len() >= MOST);
    if recent.freed != freed || recent.calls_when_full > 64 * MOST {
        recent.calls_when_full = 0;
        recent.messages.clear();
        recent.freed = freed;
    }
    let known = recent.messages.get(&call).cloned();
    drop(recent);
    if let Some(known) = known.filter(|known| known.buffer.is_as_it_was()) {
        Counter::MessageCacheHits.add();
        return Ok(Some(known));
    }
    let found = find()?;
    if let Some(message) = found.as_ref().filter(|message| message.buffer.is_quick_to_check()) {
        let mut recent = RECENT.lock();
        if recent.freed == freed && recent.messages.len() < MOST {
            recent.messages.insert(call, message.clone());
        }
    }
    Ok(found)
}

pub fn clear() {
    RECENT.lock().messages.clear();
}
