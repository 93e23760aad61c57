//! What the driver tells of a pointer.

use super::{Kind, Region};
use crate::abi::{Address, Error, Out, Result};
use crate::gpu::Gpu;
use std::ffi::c_uint;
use std::ops::Range;

const CONTEXT: c_uint = 1;
const MEMORY_TYPE: c_uint = 2;
const DEVICE_POINTER: c_uint = 3;
const HOST_POINTER: c_uint = 4;
const SYNC_MEMOPS: c_uint = 6;
const BUFFER_ID: c_uint = 7;
const IS_MANAGED: c_uint = 8;
const DEVICE_ORDINAL: c_uint = 9;
const IS_LEGACY_CUDA_IPC_CAPABLE: c_uint = 10;
const RANGE_START_ADDR: c_uint = 11;
const RANGE_SIZE: c_uint = 12;
const MAPPED: c_uint = 13;
const MEMPOOL_HANDLE: c_uint = 17;

const MEMORYTYPE_HOST: u32 = 1;
const MEMORYTYPE_DEVICE: u32 = 2;
const DEVICE_INVALID: i32 = -2;
/// Stands for device 0's pool. No call takes it.
const FIRST_POOL: u64 = 0x9001_0000;

impl Gpu {
    /// For unknown memory, every attribute is null.
    pub fn pointer_attribute(&self, attribute: c_uint, out: &Out<()>, address: Address) -> Result {
        let region = self.memory.region(address);
        let narrow = |value: fn(&Region) -> u32| out.cast().set(region.map_or(0, value));
        let wide = |value: &dyn Fn(&Region) -> u64| out.cast().set(region.map_or(0, value));
        // For VMM memory this is the whole reservation.
        let range =
            |region: &Region| self.memory.reservations.around(address).unwrap_or(region.range.clone());
        match attribute {
            CONTEXT => wide(&|region| region.context.unwrap_or_default().0),
            MEMORY_TYPE => {
                narrow(|region| if region.is_host() { MEMORYTYPE_HOST } else { MEMORYTYPE_DEVICE })
            }
            DEVICE_POINTER => wide(&|_| address),
            HOST_POINTER => wide(&|region| if region.is_open_to_the_cpu() { address } else { 0 }),
            SYNC_MEMOPS => narrow(|_| 0),
            BUFFER_ID => wide(&|region| region.buffer_id),
            IS_MANAGED => narrow(|region| matches!(region.kind, Kind::Managed(_)).into()),
            DEVICE_ORDINAL => out.cast().set(region.map_or(DEVICE_INVALID, |region| region.device)),
            IS_LEGACY_CUDA_IPC_CAPABLE => narrow(|region| matches!(region.kind, Kind::Device(_)).into()),
            RANGE_START_ADDR => wide(&|region| range(region).start),
            RANGE_SIZE => wide(&|region| range(region).end - range(region).start),
            MAPPED => narrow(|_| 1),
            MEMPOOL_HANDLE => wide(&|region| match region.kind {
                Kind::Pool { .. } => FIRST_POOL + region.device as u64,
                _ => 0,
            }),
            _ => Err(Error::INVALID_VALUE),
        }
    }

    /// The allocation or mapping around `address`.
    pub fn allocation_around(&self, address: Address) -> Option<Range<Address>> {
        self.memory.region(address).map(|region| region.range.clone())
    }
}
