//! This rank's mappings of its peers' allocations.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use cuda::{Gpu, GpuId};
use formats::report::Counter;
use node::{Activity, Place, Ticket, mailbox};
use rustc_hash::FxHashMap;

use super::mapping::{self, Mapping};
use super::source;
use crate::route::buffer::{Buffer, Home};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Name {
    owner: Place,
    slot: usize,
    id: u64,
    gpu: GpuId,
}

/// A mapping lasts until its owner frees the memory, which is after any send from it.
#[derive(Default)]
pub struct Imports(FxHashMap<Name, Mapping>);

impl Imports {
    /// An entry's bytes as `gpu` sees them. `None` if the driver refuses, the allocation is gone, or the entry
    /// reaches outside it.
    pub fn read(&mut self, gpu: &Arc<Gpu>, ticket: Ticket) -> Option<Buffer> {
        let words = mailbox().source(ticket);
        let (owner, slot) = (ticket.sender, source::export(&words));
        let export = &mailbox().station(owner).exports[slot];
        let name = Name { owner, slot, id: export.id.load(Acquire), gpu: gpu.id() };
        if !self.0.contains_key(&name) {
            let _working = Activity::working();
            self.drop_dead();
            self.0.insert(name, Mapping::open(gpu, export, name.id)?);
            Counter::Mappings.add();
        }
        let import = self.0[&name].import();
        let allocation = import.allocation().clone();
        let layout = source::decode(&words, ticket.bytes, allocation.range().end - allocation.range().start)?;
        Some(Buffer {
            address: import.region().spanning(layout.span()),
            layout,
            home: Home::Device { allocation, within: true },
        })
    }

    /// Lets go of the mappings whose owners have freed their memory.
    pub fn drop_dead(&mut self) {
        self.0.retain(|name, _| mailbox().station(name.owner).exports[name.slot].id.load(Acquire) == name.id);
    }

    /// Returns once all are closed.
    pub fn close(&mut self) {
        self.0.clear();
        mapping::finalise();
    }
}
