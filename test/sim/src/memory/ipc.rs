//! Sharing device memory between processes.

use super::store::{self, BlockId, FILE};
use super::{Kind, arena};
use crate::abi::{Address, Error, Ordinal, Result, require, valid};
use crate::gpu::Gpu;
use std::ffi::{c_int, c_uint};
use std::os::fd::AsRawFd;

const SIGNATURE: [u8; 36] = *b"an IPC handle of the simulated GPU.\0";
const LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

/// `CUipcMemHandle`: 64 bytes, which the program may keep at any alignment.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed)]
pub struct IpcHandle {
    block: BlockId,
    bytes: u64,
    process: u32,
    descriptor: c_int,
    physical_device: u32,
    signature: [u8; 36],
}
const _: () = assert!(size_of::<IpcHandle>() == 64);

impl Gpu {
    /// As on hardware, an interior pointer gives the handle of the whole allocation.
    pub fn export(&self, address: Address) -> Result<IpcHandle> {
        self.current()?;
        let region = self.memory.region(address).ok_or(Error::INVALID_VALUE)?;
        let Kind::Device(block) = region.kind else { return Err(Error::INVALID_VALUE) };
        store::export(block);
        Ok(IpcHandle {
            block,
            bytes: region.bytes(),
            process: std::process::id(),
            descriptor: FILE.as_raw_fd(),
            physical_device: self.physical(region.device)?,
            signature: SIGNATURE,
        })
    }

    pub fn import(&mut self, handle: IpcHandle, flags: c_uint) -> Result<Address> {
        let (context, own_device) = (self.current()?, self.current_device()?);
        valid(handle.signature == SIGNATURE && flags <= LAZY_ENABLE_PEER_ACCESS)?;
        require(handle.process != std::process::id(), Error::INVALID_CONTEXT)?;
        let may_use_peer = self.settings.peer_access && flags == LAZY_ENABLE_PEER_ACCESS;
        require(
            may_use_peer || self.physical(own_device)? == handle.physical_device,
            Error::PEER_ACCESS_UNSUPPORTED,
        )?;
        for region in self.memory.regions.values_mut().filter(|region| region.context == Some(context)) {
            if let Kind::Imported { from, times_opened } = &mut region.kind
                && *from == handle
            {
                *times_opened += 1;
                return Ok(region.range.start);
            }
        }
        let file = store::import(handle.process, handle.descriptor, handle.block)?;
        let start = self.memory.reservations.reserve(handle.bytes, 0)?;
        arena::map(start, handle.bytes, &file, handle.block, false);
        let visible =
            self.settings.visible_devices.iter().position(|&device| device == handle.physical_device);
        let device = visible.map_or(own_device, |ordinal| ordinal as Ordinal);
        self.add_region(
            start,
            handle.bytes,
            Kind::Imported { from: handle, times_opened: 1 },
            Some(context),
            device,
        );
        Ok(start)
    }

    pub fn close_import(&mut self, start: Address) -> Result {
        let context = self.current()?;
        let region = self.memory.regions.get_mut(&start).filter(|region| region.context == Some(context));
        match region.map(|region| &mut region.kind) {
            Some(Kind::Imported { times_opened: 1, .. }) => return self.remove_when_idle(start),
            Some(Kind::Imported { times_opened, .. }) => *times_opened -= 1,
            _ => return Err(Error::INVALID_VALUE),
        }
        Ok(())
    }
}
