//! Device and pinned memory that is given back on drop. It lends out addresses, but never references.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::gpu::{Error, Gpu};
use crate::attributes::range_at;
use crate::driver::{
    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, CU_MEMHOSTALLOC_DEVICEMAP, CUipcMemHandle, DevicePointer,
};

pub type IpcHandle = [u64; 8];

/// An allocation of this process, or a mapping of another's.
pub struct DeviceMemory<'a> {
    gpu: &'a Gpu,
    start: DevicePointer,
    size: usize,
    imported: bool,
}

/// Host memory that kernels can reach.
pub struct PinnedMemory<'a> {
    gpu: &'a Gpu,
    host: *mut c_void,
    device: DevicePointer,
}

impl Gpu {
    pub fn allocate(&self, size: usize) -> Result<DeviceMemory<'_>, Error> {
        self.make_current()?;
        let mut start = 0;
        // SAFETY: only writes `start`.
        unsafe { self.driver.cuMemAlloc_v2(&mut start, size) }?;
        Ok(DeviceMemory { gpu: self, start, size, imported: false })
    }

    /// Device memory with a copy of `bytes`.
    pub fn holding(&self, bytes: &[u8]) -> Result<DeviceMemory<'_>, Error> {
        let memory = self.allocate(bytes.len())?;
        memory.upload(0, bytes).map(|()| memory)
    }

    pub fn allocate_pinned(&self, size: usize) -> Result<PinnedMemory<'_>, Error> {
        self.make_current()?;
        let mut host = null_mut();
        // SAFETY: only writes `host`.
        unsafe { self.application.cuMemHostAlloc(&mut host, size, CU_MEMHOSTALLOC_DEVICEMAP) }?;
        let mut memory = PinnedMemory { gpu: self, host, device: 0 };
        // SAFETY: only writes `memory.device`.
        unsafe { self.driver.cuMemHostGetDevicePointer_v2(&mut memory.device, host, 0) }?;
        Ok(memory)
    }

    /// Maps what another process has exported.
    pub fn import(&self, handle: IpcHandle) -> Result<DeviceMemory<'_>, Error> {
        self.make_current()?;
        let (handle, mut start) = (CUipcMemHandle(handle), 0);
        // SAFETY: only writes `start`. The driver checks the handle.
        unsafe { self.driver.cuIpcOpenMemHandle_v2(&mut start, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) }?;
        let mut memory = DeviceMemory { gpu: self, start, size: 0, imported: true };
        memory.size = range_at(&self.driver, start)?.end.saturating_sub(start) as usize;
        Ok(memory)
    }
}

impl DeviceMemory<'_> {
    pub fn address(&self) -> DevicePointer {
        self.start
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns once the bytes have arrived. Panics unless they fit.
    pub fn upload(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let (to, calls) = (self.checked(offset, bytes.len()), &self.gpu.application);
        self.gpu.make_current()?;
        // SAFETY: the range was just checked.
        unsafe {
            calls.cuMemcpyHtoD_v2(to, bytes.as_ptr().cast(), bytes.len())?;
            // A copy from pageable memory may return before it has arrived.
            Ok(calls.cuCtxSynchronize()?)
        }
    }

    /// Panics unless there are so many bytes.
    pub fn download(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        let from = self.checked(offset, bytes.len());
        self.gpu.make_current()?;
        // SAFETY: the range was just checked.
        Ok(unsafe { self.gpu.application.cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), from, bytes.len()) }?)
    }

    pub fn contents(&self) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; self.size];
        self.download(0, &mut bytes).map(|()| bytes)
    }

    pub fn export(&self) -> Result<IpcHandle, Error> {
        let mut handle = CUipcMemHandle([0; 8]);
        // SAFETY: only writes `handle`.
        unsafe { self.gpu.driver.cuIpcGetMemHandle(&mut handle, self.start) }?;
        Ok(handle.0)
    }

    fn checked(&self, offset: usize, bytes: usize) -> DevicePointer {
        assert!(offset <= self.size && bytes <= self.size - offset, "outside the device memory");
        self.start + offset as u64
    }
}

impl Drop for DeviceMemory<'_> {
    fn drop(&mut self) {
        let driver = &self.gpu.driver;
        // SAFETY: it is ours, and this is its last use.
        let _ = unsafe {
            if self.imported {
                driver.cuIpcCloseMemHandle(self.start)
            } else {
                driver.cuMemFree_v2(self.start)
            }
        };
    }
}

impl PinnedMemory<'_> {
    pub fn host_address(&self) -> *mut u8 {
        self.host.cast()
    }

    pub fn device_address(&self) -> DevicePointer {
        self.device
    }
}

impl Drop for PinnedMemory<'_> {
    fn drop(&mut self) {
        // SAFETY: it is ours, and this is its last use.
        let _ = unsafe { self.gpu.application.cuMemFreeHost(self.host) };
    }
}
