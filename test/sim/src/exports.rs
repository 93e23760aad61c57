//! The driver's C symbols, one row a call.

use crate::abi::{AccessDescription, Address, AllocationProperties, Error, Handle, In, Ordinal, Out};
use crate::abi::{Result, require, valid};
use crate::context;
use crate::copy::Direction::{Any, OnDevice, ToDevice, ToHost};
use crate::device::{DRIVER_VERSION, write_text};
use crate::gpu::Gpu;
use crate::kernel::Shape;
use crate::memory::{GRANULE, IpcHandle};
use crate::queue::{GREATEST_PRIORITY, LEAST_PRIORITY};
use crate::stream::{HostFunction, IN_HOST_FUNCTION};
use std::ffi::{c_char, c_int, c_uint};

const CALLS_ALLOWED_ANY_TIME: [&str; 4] =
    ["cuInit", "cuDriverGetVersion", "cuGetErrorName", "cuGetErrorString"];

/// What every call does before its own work.
fn enter(call: &'static str) -> Result<Gpu> {
    let mut gpu = Gpu::lock();
    gpu.call = call;
    *gpu.counters.calls.entry(call).or_default() += 1;
    gpu.failures.inject(call)?;
    if !CALLS_ALLOWED_ANY_TIME.contains(&call) {
        require(gpu.device_count() > 0, Error::NOT_INITIALIZED)?;
        require(!IN_HOST_FUNCTION.get(), Error::NOT_PERMITTED)?;
    }
    Ok(gpu)
}

fn error_text(status: c_int, which: usize, out: Out<*const u8>) -> Result {
    let text = Error(status).texts().map(|texts| texts[which].as_ptr());
    out.set(text.unwrap_or(std::ptr::null())).and(valid(text.is_some()))
}

macro_rules! driver_calls {
    ($gpu:ident; $($call:ident($($argument:ident: $type:ty),*) => $body:expr;)*) => {
        pub const CALLS: &[&str] = &[$(stringify!($call)),*];
        $(
            #[unsafe(no_mangle)]
            #[allow(unused_mut, unused_variables, reason = "not every row needs the state")]
            extern "C" fn $call($($argument: $type),*) -> c_int {
                enter(stringify!($call)).and_then(|mut $gpu| $body).map_or_else(|error| error.0, |()| 0)
            }
        )*
    };
}

driver_calls! { gpu;
    cuInit(flags: c_uint) => gpu.initialize(flags);
    cuDriverGetVersion(out: Out<c_int>) => out.set(DRIVER_VERSION);
    cuGetErrorName(status: c_int, out: Out<*const u8>) => error_text(status, 0, out);
    cuGetErrorString(status: c_int, out: Out<*const u8>) => error_text(status, 1, out);

    cuDeviceGet(out: Out<Ordinal>, ordinal: Ordinal) => out.set(gpu.device(ordinal)?);
    cuDeviceGetCount(out: Out<c_int>) => out.set(gpu.device_count());
    cuDeviceGetName(out: Out<u8>, room: c_int, device: Ordinal)
        => gpu.device(device).and_then(|_| write_text(out, room, crate::node::name()));
    cuDeviceGetPCIBusId(out: Out<u8>, room: c_int, device: Ordinal) => write_text(out, room, &gpu.bus_id(device)?);
    cuDeviceGetUuid_v2(out: Out<[u8; 16]>, device: Ordinal) => out.set(gpu.uuid(device)?);
    cuDeviceGetAttribute(out: Out<c_int>, attribute: c_int, device: Ordinal)
        => out.set(gpu.device_attribute(attribute, device)?);
    cuDeviceTotalMem_v2(out: Out<u64>, device: Ordinal)
        => gpu.device(device).and_then(|_| out.set(gpu.settings.device_bytes));
    cuDeviceCanAccessPeer(out: Out<c_int>, device: Ordinal, peer: Ordinal)
        => out.set(gpu.can_access_peer(device, peer)?.into());

    cuDevicePrimaryCtxRetain(out: Out<Handle>, device: Ordinal) => out.set(gpu.retain_primary(device)?);
    cuDevicePrimaryCtxRelease(device: Ordinal) => gpu.release_primary(device);
    cuDevicePrimaryCtxRelease_v2(device: Ordinal) => gpu.release_primary(device);
    cuDevicePrimaryCtxReset(device: Ordinal) => gpu.reset_primary(device);
    cuDevicePrimaryCtxReset_v2(device: Ordinal) => gpu.reset_primary(device);
    cuDevicePrimaryCtxGetState(device: Ordinal, flags: Out<c_uint>, active: Out<c_int>)
        => active.set(gpu.primary_is_active(device)?.into()).and(flags.set(0));
    cuCtxCreate_v2(out: Out<Handle>, flags: c_uint, device: Ordinal) => out.set(gpu.create_context(device)?);
    cuCtxDestroy_v2(context: Handle) => gpu.destroy_context(context);
    cuCtxGetCurrent(out: Out<Handle>) => out.set(context::top().unwrap_or_default());
    cuCtxSetCurrent(context: Handle) => gpu.set_current(context);
    cuCtxPushCurrent_v2(context: Handle) => gpu.push(context);
    cuCtxPopCurrent_v2(optional: Out<Handle>) => optional.set(context::pop()?).or(Ok(()));
    cuCtxGetDevice(out: Out<Ordinal>) => out.set(gpu.current_device()?);
    cuCtxGetId(context: Handle, out: Out<u64>) => out.set(gpu.context_id(context)?);
    cuCtxSynchronize() => gpu.current().and_then(|context| gpu.synchronize_context(context));
    cuCtxGetStreamPriorityRange(optional_least: Out<c_int>, optional_greatest: Out<c_int>) => {
        gpu.current()?;
        optional_least.set(LEAST_PRIORITY).and(optional_greatest.set(GREATEST_PRIORITY)).or(Ok(()))
    };
    cuCtxEnablePeerAccess(peer: Handle, flags: c_uint) => gpu.enable_peer_access(peer, flags);
    cuCtxDisablePeerAccess(peer: Handle) => gpu.disable_peer_access(peer);

    // Nothing is ever captured.
    cuThreadExchangeStreamCaptureMode(mode: Out<c_uint>) => mode.set(0);
    cuStreamCreate(out: Out<Handle>, flags: c_uint) => out.set(gpu.create_stream(flags, LEAST_PRIORITY)?);
    cuStreamCreateWithPriority(out: Out<Handle>, flags: c_uint, priority: c_int)
        => out.set(gpu.create_stream(flags, priority)?);
    cuStreamGetPriority(stream: Handle, out: Out<c_int>) => out.set(gpu.stream_priority(stream)?);
    cuStreamDestroy_v2(stream: Handle) => gpu.destroy_stream(stream);
    cuStreamGetCtx(stream: Handle, out: Out<Handle>) => out.set(gpu.resolve_stream(stream)?.1);
    cuStreamSynchronize(stream: Handle) => gpu.synchronize_stream(stream);
    cuStreamQuery(stream: Handle) => gpu.query_stream(stream);
    cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) => gpu.make_stream_wait(stream, event, flags);
    cuLaunchHostFunc(stream: Handle, function: HostFunction, data: usize)
        => gpu.launch_host_function(stream, function, data);

    cuEventCreate(out: Out<Handle>, flags: c_uint) => out.set(gpu.create_event(flags)?);
    cuEventDestroy_v2(event: Handle) => gpu.destroy_event(event);
    cuEventRecord(event: Handle, stream: Handle) => gpu.record_event(event, stream);
    cuEventSynchronize(event: Handle) => gpu.synchronize_event(event);
    cuEventQuery(event: Handle) => gpu.query_event(event);
    cuEventElapsedTime(out: Out<f32>, start: Handle, end: Handle) => out.set(gpu.elapsed_milliseconds(start, end)?);

    cuModuleLoadData(out: Out<Handle>, image: In<c_char>) => out.set(gpu.load_module(image.text()?)?);
    cuModuleUnload(module: Handle) => gpu.unload_module(module);
    cuModuleGetFunction(out: Out<Handle>, module: Handle, name: In<c_char>)
        => out.set(gpu.function(module, name.text()?)?);
    cuLaunchKernel(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: Handle, arguments: In<In<u8>>, extra: In<()>
    ) => {
        require(extra.is_null(), Error::NOT_SUPPORTED)?;
        let shape = Shape { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], shared_bytes };
        gpu.launch(function, shape, stream, arguments)
    };

    cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>)
        => gpu.current_device().and_then(|on| free.set(gpu.free_bytes(on)).and(total.set(gpu.settings.device_bytes)));
    cuMemAlloc_v2(out: Out<Address>, bytes: u64) => out.set(gpu.allocate(bytes)?);
    cuMemAllocPitch_v2(out: Out<Address>, pitch: Out<u64>, width: u64, height: u64, element_bytes: c_uint)
        => gpu.allocate_pitched(width, height, element_bytes).and_then(|(at, row)| out.set(at).and(pitch.set(row)));
    cuMemAllocManaged(out: Out<Address>, bytes: u64, flags: c_uint) => out.set(gpu.allocate_managed(bytes, flags)?);
    cuMemAllocAsync(out: Out<Address>, bytes: u64, stream: Handle) => out.set(gpu.allocate_from_pool(bytes, stream)?);
    cuMemFree_v2(start: Address) => gpu.free(start);
    cuMemFreeAsync(start: Address, stream: Handle) => gpu.free_in_order(start, stream);

    cuMemHostAlloc(out: Out<Address>, bytes: u64, flags: c_uint) => out.set(gpu.allocate_pinned(bytes, flags)?);
    cuMemAllocHost_v2(out: Out<Address>, bytes: u64) => out.set(gpu.allocate_pinned(bytes, 0)?);
    cuMemFreeHost(start: Address) => gpu.free_pinned(start);
    cuMemHostRegister_v2(start: Address, bytes: u64, flags: c_uint) => gpu.register(start, bytes, flags);
    cuMemHostUnregister(start: Address) => gpu.unregister(start);
    cuMemHostGetDevicePointer_v2(out: Out<Address>, host: Address, flags: c_uint)
        => out.set(gpu.device_pointer_of(host, flags)?);

    cuMemGetAllocationGranularity(out: Out<u64>, properties: In<AllocationProperties>, option: c_uint)
        => properties.get().and_then(|_| out.set(GRANULE));
    cuMemAddressReserve(out: Out<Address>, bytes: u64, alignment: u64, hint: Address, flags: u64)
        => out.set(gpu.reserve_addresses(bytes, alignment, flags)?);
    cuMemAddressFree(start: Address, bytes: u64) => gpu.free_addresses(start, bytes);
    cuMemCreate(out: Out<Handle>, bytes: u64, properties: In<AllocationProperties>, flags: u64)
        => out.set(gpu.create_memory(bytes, properties.get()?, flags)?);
    cuMemRelease(memory: Handle) => gpu.release_memory(memory);
    cuMemMap(start: Address, bytes: u64, offset: u64, memory: Handle, flags: u64)
        => gpu.map_memory(start, bytes, offset, memory, flags);
    cuMemUnmap(start: Address, bytes: u64) => gpu.unmap_memory(start, bytes);
    cuMemSetAccess(start: Address, bytes: u64, descriptions: In<AccessDescription>, count: usize)
        => gpu.set_access(start, bytes, descriptions.slice(count)?);

    cuIpcGetMemHandle(out: Out<IpcHandle>, address: Address) => out.set(gpu.export(address)?);
    cuIpcOpenMemHandle_v2(out: Out<Address>, handle: IpcHandle, flags: c_uint) => out.set(gpu.import(handle, flags)?);
    cuIpcCloseMemHandle(start: Address) => gpu.close_import(start);

    cuPointerGetAttributes(count: c_uint, attributes: In<c_uint>, values: In<Out<()>>, address: Address) => {
        let mut pairs = attributes.slice(count as usize)?.iter().zip(values.slice(count as usize)?);
        pairs.try_for_each(|(&attribute, out)| gpu.pointer_attribute(attribute, out, address))
    };
    cuPointerGetAttribute(out: Out<()>, attribute: c_uint, address: Address) => {
        valid(gpu.allocation_around(address).is_some())?;
        gpu.pointer_attribute(attribute, &out, address)
    };
    cuMemGetAddressRange_v2(optional_start: Out<Address>, optional_bytes: Out<u64>, address: Address) => {
        gpu.current()?;
        let range = gpu.allocation_around(address).ok_or(Error::NOT_FOUND)?;
        optional_start.set(range.start).and(optional_bytes.set(range.end - range.start)).or(Ok(()))
    };

    cuMemcpy(to: Address, from: Address, bytes: u64) => gpu.copy(Any, to, from, bytes, None);
    cuMemcpyHtoD_v2(to: Address, from: Address, bytes: u64) => gpu.copy(ToDevice, to, from, bytes, None);
    cuMemcpyDtoH_v2(to: Address, from: Address, bytes: u64) => gpu.copy(ToHost, to, from, bytes, None);
    cuMemcpyDtoD_v2(to: Address, from: Address, bytes: u64) => gpu.copy(OnDevice, to, from, bytes, None);
    cuMemcpyAsync(to: Address, from: Address, bytes: u64, on: Handle) => gpu.copy(Any, to, from, bytes, Some(on));
    cuMemcpyHtoDAsync_v2(to: Address, from: Address, bytes: u64, on: Handle)
        => gpu.copy(ToDevice, to, from, bytes, Some(on));
    cuMemcpyDtoHAsync_v2(to: Address, from: Address, bytes: u64, on: Handle)
        => gpu.copy(ToHost, to, from, bytes, Some(on));
    cuMemcpyDtoDAsync_v2(to: Address, from: Address, bytes: u64, on: Handle)
        => gpu.copy(OnDevice, to, from, bytes, Some(on));

    cuMemsetD8_v2(to: Address, value: u8, count: u64) => gpu.fill(to, &[value], count, None);
    cuMemsetD16_v2(to: Address, value: u16, count: u64) => gpu.fill(to, &value.to_ne_bytes(), count, None);
    cuMemsetD32_v2(to: Address, value: u32, count: u64) => gpu.fill(to, &value.to_ne_bytes(), count, None);
    cuMemsetD8Async(to: Address, value: u8, count: u64, on: Handle) => gpu.fill(to, &[value], count, Some(on));
    cuMemsetD16Async(to: Address, value: u16, count: u64, on: Handle)
        => gpu.fill(to, &value.to_ne_bytes(), count, Some(on));
    cuMemsetD32Async(to: Address, value: u32, count: u64, on: Handle)
        => gpu.fill(to, &value.to_ne_bytes(), count, Some(on));
}
