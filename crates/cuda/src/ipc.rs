//! Sharing allocations between processes.

use std::sync::Arc;

use address::Region;

use super::attributes::{buffer_id, range_at};
use super::driver::{CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, CUipcMemHandle};
use super::error::Result;
use super::gpu::Gpu;
use super::loaded::cuda;
use super::pointer::Allocation;

pub type IpcHandle = [u64; 8];

impl Gpu {
    /// Maps another process's allocation.
    pub fn import(self: &Arc<Self>, handle: IpcHandle) -> Result<Import> {
        let (_entered, mut start) = (self.context.enter()?, 0);
        // SAFETY: only writes `start`. The driver checks the handle.
        unsafe {
            cuda().cuIpcOpenMemHandle_v2(
                &mut start,
                CUipcMemHandle(handle),
                CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS,
            )
        }?;
        let mapped = |end| Arc::new(Allocation::foreign(self.clone(), start..end));
        let mut import = Import(mapped(start));
        import.0 = mapped(range_at(cuda(), start)?.end);
        Ok(import)
    }
}

impl Allocation {
    pub fn export(&self) -> Result<IpcHandle> {
        let (_entered, mut handle) = (self.gpu.context.enter()?, CUipcMemHandle([0; 8]));
        // SAFETY: only writes `handle`.
        unsafe { cuda().cuIpcGetMemHandle(&mut handle, self.range().start) }?;
        Ok(handle.0)
    }

    /// Whether `address` is certainly still in it.
    #[inline]
    pub fn is_at(&self, address: u64) -> bool {
        buffer_id(cuda(), address).is_ok_and(|id| id == self.id)
    }

    /// Whether its owner has freed it.
    pub fn is_gone(&self) -> bool {
        buffer_id(cuda(), self.range().start).is_ok_and(|id| id != self.id)
    }
}

/// A mapping, which keeps the owner's memory allocated. Dropping it waits for running kernels.
pub struct Import(Arc<Allocation>);

impl Import {
    pub fn allocation(&self) -> &Arc<Allocation> {
        &self.0
    }

    pub fn region(&self) -> Region<'_> {
        let range = self.0.range();
        // SAFETY: the driver says that this is mapped, and it stays so until `drop`.
        unsafe { Region::new(range.start, range.end - range.start) }
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        // SAFETY: whoever reads through the mapping holds on to it.
        self.0.gpu.context.release(|| unsafe { cuda().cuIpcCloseMemHandle(self.0.range().start) });
    }
}
