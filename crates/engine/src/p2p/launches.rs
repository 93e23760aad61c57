//! The launches of recorded exchanges, kept so that a replay plans and uploads nothing.

use std::collections::VecDeque;
use std::sync::Arc;

use cuda::Launch;
use formats::config;
use layout::Bytes;
use node::Ticket;

use super::slot::Message;
use crate::route::Staging;

/// All that one copy of a launch depends on: its plan's serial, where the packed bytes are, and how many.
pub type Stamp = [u64; 3];

#[inline(always)]
pub fn stamp(message: &Message) -> Stamp {
    stamp_of(message, message.ticket, message.arrived)
}

#[inline(always)]
pub fn stamp_of(message: &Message, ticket: Option<Ticket>, arrived: Bytes) -> Stamp {
    let source = match ticket {
        Some(ticket) => node::mailbox().source_name(ticket) << 10 | ticket.sender as u64 | 1 << 63,
        None => message.staging.as_ref().map_or(0, Staging::address),
    };
    [message.serial, source, arrived]
}

const MOST: usize = 256;
const MOST_COPIES: u64 = 32 << 10;
/// About what a copy takes of device memory.
const DESCRIPTOR_BYTES: u64 = 256;

#[derive(Default)]
pub struct Launches {
    /// The latest first.
    kept: VecDeque<(Vec<Stamp>, Arc<Launch>)>,
    copies: u64,
}

impl Launches {
    pub fn find(&mut self, stamps: &[Stamp]) -> Option<Arc<Launch>> {
        let same = |known: &[Stamp]| known.first() == stamps.first() && known == stamps;
        let found = self.kept.remove(self.kept.iter().position(|(known, _)| same(known))?)?;
        self.kept.push_front(found);
        Some(self.kept[0].1.clone())
    }

    pub fn keep(&mut self, stamps: Vec<Stamp>, launch: Arc<Launch>) {
        self.copies += stamps.len() as u64;
        self.kept.push_front((stamps, launch));
        let most_copies = MOST_COPIES.min(config::get().slab_limit / 8 / DESCRIPTOR_BYTES);
        while self.kept.len() > MOST || self.copies > most_copies {
            self.copies -= self.kept.pop_back().map_or(0, |(stamps, _)| stamps.len() as u64);
        }
    }
}
