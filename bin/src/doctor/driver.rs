//! The CUDA driver, its GPUs, and whether processes can share them.

use super::check::Check;
use crate::child;
use crate::gpu_list::VISIBLE;
use anyhow::{Result, ensure};
use cuda::inventory::{self, Card};
use cuda::owned::{Gpu, IpcHandle};
use std::env;
use std::ffi::c_int;

/// The kernels are in CUDA 11.7's PTX.
const OLDEST_DRIVER: c_int = 11070;
const SHARED_BYTES: &[u8] = b"seen from another process";
const ASK_NVIDIA_SMI: &str = "see whether nvidia-smi works here, and if not, tell the node's administrator";

pub(super) fn send() -> Vec<Check> {
    let (mut checks, outcome) = child::send(&["driver"], |_| {});
    checks.extend(outcome.err().map(|error| Check::problem("driver", error, ASK_NVIDIA_SMI)));
    checks
}

/// In the child process.
pub fn examine() -> Result<()> {
    let version = match inventory::driver_version() {
        Ok(version) => version?,
        Err(error) => {
            let text = format!("none, so only host memory is handled: {error}");
            Check::note("driver", text, "run this on a GPU node; in a container, pass the GPUs in").reply();
            return Ok(());
        }
    };
    let simulated = if inventory::is_simulated() { ", simulated" } else { "" };
    let text = format!("CUDA {}.{}{simulated}", version / 1000, version % 1000 / 10);
    match version {
        OLDEST_DRIVER.. => Check::fine("driver", text).reply(),
        _ => Check::problem("driver", text, "install a driver for CUDA 11.7 or later").reply(),
    }

    let cards = inventory::initialise_and_list()?;
    if cards.is_empty() {
        let fix = match env::var_os(VISIBLE) {
            Some(list) => format!("correct or unset {VISIBLE}={list:?}"),
            None => {
                "ask the scheduler for GPUs, and keep the toolkit's stubs folder off LD_LIBRARY_PATH".into()
            }
        };
        Check::note("GPUs", "none is visible, so only host memory is handled", fix).reply();
        return Ok(());
    }
    for (ordinal, Card { name, pci_address, uuid, .. }) in cards.iter().enumerate() {
        Check::fine(&format!("GPU {ordinal}"), format!("{name} at {pci_address}, {uuid}")).reply();
    }
    if cards.iter().all(|card| card.mps) {
        Check::fine("MPS", "on").reply();
    } else {
        let fix = "only if ranks share a GPU, run `nvidia-cuda-mps-control -d` on each node before the job";
        Check::note("MPS", "off, so ranks that share a GPU take turns on it", fix).reply();
    }
    share_memory(cards.len())
}

/// Has another process on each GPU read memory of GPU 0.
fn share_memory(gpus: usize) -> Result<()> {
    let owner = Gpu::open(0)?;
    let memory = owner.holding(SHARED_BYTES)?;
    let read_from = |device: usize| {
        let words = ["read-shared", &device.to_string(), &serde_json::to_string(&memory.export()?)?];
        child::send::<()>(&words, |_| {}).1
    };
    let fix =
        "let ranks share the node's IPC and PID namespaces and see each other's GPUs, or set TEMPI_NO_DIRECT";
    match read_from(0) {
        Ok(()) => Check::fine("IPC", "works between processes on GPU 0").reply(),
        // A GPU in exclusive mode takes no second process, so only another GPU can tell.
        Err(error) if format!("{error}").contains("cuDevicePrimaryCtxRetain") => {
            let text = format!("GPU 0 takes no second process: {error}");
            Check::note("IPC", text, "start one rank for each GPU, or start MPS").reply();
        }
        Err(error) => {
            Check::problem("IPC", format!("fails between processes on GPU 0: {error:#}"), fix).reply();
            return Ok(());
        }
    }
    let failures: Vec<_> = (1..gpus)
        .filter_map(|device| Some(format!("GPU {device} can't read GPU 0: {:#}", read_from(device).err()?)))
        .collect();
    if !failures.is_empty() {
        let fix = "such pairs go through the host; choose GPUs that `nvidia-smi topo -p2p r` shows as peers";
        Check::note("IPC", failures.join("\n"), fix).reply();
    } else if gpus > 1 {
        Check::fine("IPC", "works from GPU 0 to every other GPU").reply();
    }
    Ok(())
}

/// In the other process.
pub fn read_shared(device: usize, handle: &str) -> Result<()> {
    let (gpu, mut bytes) = (Gpu::open(device)?, [0; SHARED_BYTES.len()]);
    let memory = gpu.import(serde_json::from_str::<IpcHandle>(handle)?)?;
    ensure!(memory.size() >= bytes.len(), "the mapping is too short");
    memory.download(0, &mut bytes)?;
    ensure!(bytes == SHARED_BYTES, "the bytes were wrong");
    Ok(())
}
