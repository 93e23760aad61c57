//! What tests can see and steer. tempi_sim.h documents it.

use crate::abi::{Error, In, Result};
use crate::exports::CALLS;
use crate::gpu::Gpu;
use crate::{crash, memory, settings};
use rustc_hash::FxHashMap;
use std::ffi::{c_char, c_int};

const WAITS: [&str; 3] = ["cuStreamSynchronize", "cuEventSynchronize", "cuCtxSynchronize"];

#[derive(Default)]
pub struct Counters {
    pub calls: FxHashMap<&'static str, u64>,
    pub launches: u64,
    pub copies: u64,
    pub priority_launches: u64,
    pub priority_copies: u64,
    pub allocations: u64,
    pub contexts: u64,
    pub device_syncs: u64,
    pub faults: u64,
}

/// The exported name of a call, given with or without its version.
fn exported_name(name: &str) -> Option<&'static str> {
    CALLS.iter().copied().find(|call| *call == name || call.strip_suffix("_v2") == Some(name))
}

struct Rule {
    /// None matches every call.
    call: Option<&'static str>,
    skip: u64,
    times: u64,
    error: Error,
}

impl Rule {
    fn new(name: &str, skip: u64, times: u64, status: c_int) -> Option<Self> {
        let call = if name == "*" { None } else { Some(exported_name(name)?) };
        Some(Self { call, skip, times, error: Error(status) })
    }

    fn parse(text: &str) -> Option<Self> {
        let [name, skip, times, status] = text.split(':').collect::<Vec<_>>()[..] else { return None };
        let times = if times == "always" { u64::MAX } else { times.parse().ok()? };
        Self::new(name, skip.parse().ok()?, times, status.parse().ok()?)
    }
}

pub struct Failures {
    rules: Vec<Rule>,
    injected: u64,
}

impl Default for Failures {
    fn default() -> Self {
        let parse = |text: &str| text.split_terminator(',').map(Rule::parse).collect();
        Self { rules: settings::variable("SIMGPU_FAIL", parse).unwrap_or_default(), injected: 0 }
    }
}

impl Failures {
    pub fn inject(&mut self, call: &str) -> Result {
        let matches =
            |rule: &&mut Rule| rule.call.map_or(!call.starts_with("cuGetError"), |name| name == call);
        for rule in self.rules.iter_mut().filter(matches) {
            if rule.skip > 0 {
                rule.skip -= 1;
            } else if rule.times > 0 {
                rule.times -= 1;
                self.injected += 1;
                return Err(rule.error);
            }
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn tempi_sim_count(what: In<c_char>) -> u64 {
    let gpu = &mut *Gpu::lock();
    let (counters, memory) = (&gpu.counters, &mut gpu.memory);
    match what.text().unwrap_or_default() {
        "calls" => counters.calls.values().sum(),
        "initialized" => (!gpu.settings.visible_devices.is_empty()).into(),
        "launches" => counters.launches,
        "copies" => counters.copies,
        "priority_launches" => counters.priority_launches,
        "priority_copies" => counters.priority_copies,
        "waits" => WAITS.iter().filter_map(|call| counters.calls.get(call)).sum(),
        "allocations" => counters.allocations,
        "contexts" => counters.contexts,
        "device_syncs" => counters.device_syncs,
        "faults" => counters.faults,
        "injected_failures" => gpu.failures.injected,
        "live_device_bytes" => memory.store.live_bytes(),
        "live_pinned_bytes" => memory.pinned_sizes().sum(),
        "live_bytes" => memory.store.live_bytes() + memory.pinned_sizes().sum::<u64>(),
        "live_allocations" => (memory.store.live_blocks() + memory.pinned_sizes().count()) as u64,
        "live_contexts" => gpu.contexts.values().filter(|context| context.is_active()).count() as u64,
        "live_streams" => gpu.streams.values().filter(|stream| stream.has_handle).count() as u64,
        "live_events" => gpu.events.len() as u64,
        "live_modules" => gpu.modules.len() as u64,
        "live_ipc_mappings" => memory.ipc_mappings() as u64,
        name => match exported_name(name) {
            Some(call) => counters.calls.get(call).copied().unwrap_or(0),
            None => crash(format_args!("tempi_sim_count knows no \"{name}\"")),
        },
    }
}

#[unsafe(no_mangle)]
extern "C" fn tempi_sim_fail(call: In<c_char>, skip: u64, times: u64, status: c_int) {
    let name = call.text().unwrap_or_default();
    let Some(rule) = Rule::new(name, skip, times, status) else {
        crash(format_args!("tempi_sim_fail knows no \"{name}\""))
    };
    let rules = &mut Gpu::lock().failures.rules;
    rules.retain(|earlier| earlier.call != rule.call);
    rules.push(rule);
}

#[unsafe(no_mangle)]
extern "C" fn tempi_sim_set_memory_limit(bytes: u64) {
    Gpu::lock().settings.device_bytes = bytes;
}

#[unsafe(no_mangle)]
extern "C" fn tempi_sim_alias_offset() -> isize {
    memory::ALIAS_OFFSET as isize
}
