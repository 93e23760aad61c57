//! This rank's mappings of its peers' allocations.

use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::mapping::{self, Mapping};
use super::{mailbox, source};
use crate::route::Buffer;
use crate::route::buffer::Home;
use cuda::{Gpu, GpuId};
use formats::report::Counter;
use node::{Activity, Place, Source, Ticket};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Name {
    owner: Place,
    slot: usize,
    id: u64,
    gpu: GpuId,
}

/// A peer's bytes as this process sees them, and the mapping that takes.
pub struct Remote {
    pub buffer: Arc<Buffer>,
    _mapping: Option<Arc<Mapping>>,
}

impl Remote {
    pub fn own(buffer: Arc<Buffer>) -> Arc<Self> {
        Arc::new(Self { buffer, _mapping: None })
    }
}

/// What each of the peers' entries last said, since a repeated exchange repeats its entries.
type Readings = FxHashMap<Ticket, (Name, Source, Arc<Remote>)>;

static READINGS: LazyLock<Mutex<Readings>> = LazyLock::new(Mutex::default);
static MAPPINGS: LazyLock<Mutex<FxHashMap<Name, Arc<Mapping>>>> = LazyLock::new(Mutex::default);
/// Opening is slow, so it has a lock of its own.
static OPENING: Mutex<()> = Mutex::new(());
/// Reads for receives into host memory.
static DEFAULT_GPU: Mutex<Option<Arc<Gpu>>> = Mutex::new(None);

pub fn set_default_gpu(gpu: &Arc<Gpu>) {
    *DEFAULT_GPU.lock() = Some(gpu.clone());
}

pub fn default_gpu() -> Option<Arc<Gpu>> {
    DEFAULT_GPU.lock().clone().filter(|gpu| gpu.is_alive())
}

/// Where an entry's bytes are. `None` if the driver refuses, the allocation is gone, or the entry reaches
/// outside it.
pub fn read(gpu: &Arc<Gpu>, ticket: Ticket) -> Option<Arc<Remote>> {
    const MOST_READINGS: usize = 8192;
    let words = mailbox().source(ticket);
    let (owner, slot) = (ticket.sender, source::export(&words));
    let name =
        Name { owner, slot, id: mailbox().station(owner).exports.get(slot)?.id.load(Acquire), gpu: gpu.id() };
    if let Some((.., remote)) =
        READINGS.lock().get(&ticket).filter(|known| known.0 == name && known.1 == words)
    {
        return Some(remote.clone());
    }
    let mapping = map(gpu, name)?;
    let (allocation, range) = (mapping.allocation.clone(), &mapping.allocation.range);
    let layout = source::decode(&words, ticket.bytes, range.end - range.start)?;
    let buffer =
        Arc::new(Buffer { address: range.start, layout, home: Home::Device { allocation, within: true } });
    let (remote, mut readings) = (Arc::new(Remote { buffer, _mapping: Some(mapping) }), READINGS.lock());
    if readings.len() >= MOST_READINGS {
        readings.clear();
    }
    readings.insert(ticket, (name, words, remote.clone()));
    Some(remote)
}

fn map(gpu: &Arc<Gpu>, name: Name) -> Option<Arc<Mapping>> {
    let export = &mailbox().station(name.owner).exports[name.slot];
    let find = || MAPPINGS.lock().get(&name).cloned();
    find().or_else(|| {
        let (_working, _opening) = (Activity::working(), OPENING.lock());
        drop_dead();
        find().or_else(|| {
            let mapping = Arc::new(Mapping::open(gpu, export, name.id)?);
            Counter::Mappings.add();
            set_default_gpu(gpu);
            MAPPINGS.lock().insert(name, mapping.clone());
            Some(mapping)
        })
    })
}

/// Lets go of the mappings whose owners have freed their memory.
pub fn drop_dead() {
    let retired = |name: &Name| mailbox().station(name.owner).exports[name.slot].id.load(Acquire) != name.id;
    let dead: Vec<_> = MAPPINGS.lock().extract_if(|name, _| retired(name)).collect();
    if !dead.is_empty() {
        READINGS.lock().retain(|_, (name, ..)| !retired(name));
    }
}

pub fn clear() {
    READINGS.lock().clear();
    MAPPINGS.lock().clear();
    DEFAULT_GPU.lock().take();
    mapping::finalise();
}
