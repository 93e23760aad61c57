//! This rank's mappings of its peers' allocations.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::mailbox;
use crate::gpu::{Gpu, Import};
use crate::node::{Activity, Place};
use crate::report::Counter;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Name {
    owner: Place,
    slot: usize,
    id: u64,
    /// The address of the `Gpu` that it is mapped in, which the mapping keeps alive.
    gpu: usize,
}

static MAPPINGS: LazyLock<Mutex<FxHashMap<Name, Arc<Import>>>> = LazyLock::new(Mutex::default);
/// Opening and closing are slow, so they have a lock of their own.
static CHANGING: Mutex<()> = Mutex::new(());
/// Reads for receives into host memory.
static DEFAULT_GPU: Mutex<Option<Arc<Gpu>>> = Mutex::new(None);

pub fn set_default_gpu(gpu: &Arc<Gpu>) {
    *DEFAULT_GPU.lock() = Some(gpu.clone());
}

pub fn default_gpu() -> Option<Arc<Gpu>> {
    DEFAULT_GPU.lock().clone().filter(|gpu| gpu.is_alive())
}

/// `None` if the driver refuses, or the allocation is gone.
pub fn map(gpu: &Arc<Gpu>, owner: Place, slot: usize) -> Option<Arc<Import>> {
    let export = mailbox().station(owner).exports.get(slot)?;
    let name = Name { owner, slot, id: export.id.load(Acquire), gpu: Arc::as_ptr(gpu).addr() };
    let find = || MAPPINGS.lock().get(&name).cloned();
    find().or_else(|| {
        let (_working, _changing) = (Activity::working(), CHANGING.lock());
        close_dead();
        find().or_else(|| {
            let handle =
                Some(export.handle.each_ref().map(|word| word.load(Relaxed))).filter(|_| name.id != 0)?;
            let import = Arc::new(
                gpu.import(handle)
                    .inspect_err(|error| log::debug!("can't map a peer's memory: {error}"))
                    .ok()?,
            );
            Counter::Mappings.add();
            set_default_gpu(gpu);
            MAPPINGS.lock().insert(name, import.clone());
            Some(import)
        })
    })
}

/// Closes the mappings whose owners have freed their memory.
pub fn drop_dead() {
    let _changing = CHANGING.lock();
    close_dead();
}

fn close_dead() {
    let retired = |name: &Name| mailbox().station(name.owner).exports[name.slot].id.load(Acquire) != name.id;
    let dead: Vec<_> = MAPPINGS.lock().extract_if(|name, _| retired(name)).collect();
    drop(dead);
}

pub fn clear() {
    MAPPINGS.lock().clear();
    DEFAULT_GPU.lock().take();
}
