//! What the driver says of the GPUs that this process can see. None of it needs a context.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::path::PathBuf;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::driver::{
    CU_DEVICE_ATTRIBUTE_MPS_ENABLED, CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY, CUDA_SUCCESS, CUuuid,
    Failure, Status, driver_calls,
};

driver_calls! {
    /// The calls that describe devices. Most jobs never need them.
    Inventory {
        cuInit(flags: c_uint);
        cuDriverGetVersion(version: *mut c_int);
        cuDeviceGetCount(count: *mut c_int);
        cuDeviceGet(device: *mut c_int, ordinal: c_int);
        cuDeviceGetName(name: *mut c_char, room: c_int, device: c_int);
        cuDeviceGetPCIBusId(address: *mut c_char, room: c_int, device: c_int);
        cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: c_int);
        cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
        cuDevicePrimaryCtxGetState(device: c_int, flags: *mut c_uint, active: *mut c_int);
    }
}

/// A GPU, or one MIG instance of one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Card {
    /// Its `CUdevice` in the process that saw it.
    pub device: c_int,
    pub name: String,
    /// As `nvidia-smi -L` writes it. Empty if the driver has none.
    pub uuid: String,
    pub pci_address: String,
    pub mps: bool,
    /// The process has its primary context.
    pub has_context: bool,
}

/// `None` on a node with no driver.
static INVENTORY: LazyLock<Option<Inventory>> = LazyLock::new(|| Inventory::load().ok());

/// Such as 12090 for CUDA 12.9. The outer error says why there is no driver.
pub fn driver_version() -> Result<Result<c_int, Failure>, libloading::Error> {
    let (cuda, mut version) = (Inventory::load()?, 0);
    // SAFETY: only writes `version`.
    Ok(unsafe { cuda.cuDriverGetVersion(&mut version) }.map(|()| version))
}

/// Whether the driver is the tests' simulated one, whose times mean nothing.
pub fn is_simulated() -> bool {
    exports(c"tempi_sim_count") == Some(true)
}

/// What `perf.json` calls this node's GPUs. It does not initialise the driver.
pub fn model() -> String {
    // The CUDA runtime can't start without this call. Times taken on a driver that lacks it, such as a
    // simulated one, say nothing of the GPU that the kernel lists.
    match exports(c"cuGetExportTable") {
        None => "none".into(),
        Some(false) => "simulated".into(),
        Some(true) => formats::profile::machine::listed_gpu().unwrap_or_else(|| "unlisted".into()),
    }
}

/// Whether the driver has a symbol. `None` if there is no driver.
pub fn exports(symbol: &CStr) -> Option<bool> {
    // SAFETY: the driver's constructors have no preconditions.
    let driver = unsafe { libloading::Library::new("libcuda.so.1") }.ok()?;
    // A driver that is unloaded would be loaded again by whoever needs it next.
    let driver = std::mem::ManuallyDrop::new(driver);
    // SAFETY: only its presence is looked at.
    Some(unsafe { driver.get::<*const u8>(symbol.to_bytes_with_nul()) }.is_ok())
}

/// The GPUs by ordinal. The driver must be initialised.
pub fn cards() -> Result<Vec<Card>, Failure> {
    let (Some(cuda), mut count) = (&*INVENTORY, 0) else { return Ok(Vec::new()) };
    // SAFETY: only writes `count`.
    unsafe { cuda.cuDeviceGetCount(&mut count) }?;
    (0..count).map(|ordinal| describe(cuda, ordinal)).collect()
}

/// As [`cards`], for the callers that may initialise the driver. Having no GPU is no failure.
pub fn initialise_and_list() -> Result<Vec<Card>, Failure> {
    // SAFETY: 0 is its only flag.
    match INVENTORY.as_ref().map(|cuda| unsafe { cuda.cuInit(0) }).transpose() {
        Err(Failure { status: CUDA_ERROR_NO_DEVICE | CUDA_ERROR_STUB_LIBRARY, .. }) => Ok(Vec::new()),
        outcome => outcome.and_then(|_| cards()),
    }
}

fn describe(cuda: &Inventory, ordinal: c_int) -> Result<Card, Failure> {
    let (mut name, mut address, mut uuid) = ([0u8; 256], [0u8; 32], CUuuid([0; 2]));
    let (mut device, mut flags, mut active, mut mps) = (0, 0, 0, 0);
    // SAFETY: these only write their results, and are told how much room the texts have.
    let knows_mps = unsafe {
        cuda.cuDeviceGet(&mut device, ordinal)?;
        cuda.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device)?;
        cuda.cuDeviceGetPCIBusId(address.as_mut_ptr().cast(), address.len() as c_int, device)?;
        cuda.cuDevicePrimaryCtxGetState(device, &mut flags, &mut active)?;
        let _ = cuda.cuDeviceGetUuid_v2(&mut uuid, device);
        cuda.cuDeviceGetAttribute(&mut mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device).is_ok()
    };
    let text = |bytes: &[u8]| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into();
    let name: String = text(&name);
    Ok(Card {
        device,
        uuid: spell(&uuid, if name.contains(" MIG ") { "MIG" } else { "GPU" }),
        name,
        pci_address: text(&address),
        // Older drivers lack the attribute, and join the daemon whenever they find its socket.
        mps: if knows_mps { mps != 0 } else { mps_folder().join("control").exists() },
        has_context: active != 0,
    })
}

fn spell(uuid: &CUuuid, kind: &str) -> String {
    if uuid.0 == [0; 2] {
        return String::new();
    }
    let hex = format!("{:016x}{:016x}", uuid.0[0].swap_bytes(), uuid.0[1].swap_bytes());
    [kind, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn mps_folder() -> PathBuf {
    std::env::var_os("CUDA_MPS_PIPE_DIRECTORY").unwrap_or("/tmp/nvidia-mps".into()).into()
}

impl Card {
    /// The same in every process of a node. MIG instances of one GPU differ only in their UUIDs.
    pub fn identity(&self) -> (&str, &str) {
        (&self.pci_address, &self.uuid)
    }
}
