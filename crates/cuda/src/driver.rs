//! The CUDA driver's entry points and constants, as `cuda.h` declares them.
//!
//! Status codes are plain integers, since a newer driver may return one that we have never heard of.
//! Every call here exists in CUDA 11.7's driver.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

/// `CUresult`.
pub type Status = c_int;
/// `CUdeviceptr`.
pub type DevicePointer = u64;

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(pub usize);
    )*};
}
handles!(CUcontext, CUstream, CUevent, CUmodule, CUfunction);

#[repr(C)]
pub struct CUuuid(pub [u64; 2]);

#[repr(C)]
pub struct CUipcMemHandle(pub [u64; 8]);

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*
        #[cfg(test)]
        pub const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),*];
    };
}
constants! {
    CUDA_SUCCESS: Status = 0;
    CUDA_ERROR_INVALID_VALUE: Status = 1;
    CUDA_ERROR_OUT_OF_MEMORY: Status = 2;
    CUDA_ERROR_NOT_INITIALIZED: Status = 3;
    CUDA_ERROR_STUB_LIBRARY: Status = 34;
    CUDA_ERROR_NO_DEVICE: Status = 100;
    CUDA_ERROR_NOT_READY: Status = 600;
    CU_DEVICE_ATTRIBUTE_MPS_ENABLED: c_uint = 133;
    CU_POINTER_ATTRIBUTE_CONTEXT: c_uint = 1;
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE: c_uint = 2;
    CU_POINTER_ATTRIBUTE_BUFFER_ID: c_uint = 7;
    CU_POINTER_ATTRIBUTE_IS_MANAGED: c_uint = 8;
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_uint = 9;
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: c_uint = 11;
    CU_POINTER_ATTRIBUTE_RANGE_SIZE: c_uint = 12;
    CU_MEMORYTYPE_DEVICE: c_uint = 2;
    CU_STREAM_DEFAULT: c_uint = 0;
    CU_STREAM_NON_BLOCKING: c_uint = 1;
    CU_STREAM_CAPTURE_MODE_RELAXED: c_uint = 2;
    CU_EVENT_DISABLE_TIMING: c_uint = 2;
    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
    CU_MEMHOSTALLOC_DEVICEMAP: c_uint = 2;
    CU_MEMHOSTREGISTER_PORTABLE: c_uint = 1;
    CU_MEMHOSTREGISTER_DEVICEMAP: c_uint = 2;
}

/// A driver call that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{call} failed with {name} ({status})")]
pub struct Failure {
    pub call: &'static str,
    pub status: Status,
    pub name: String,
}

/// Declares a table of driver calls. Each becomes an `unsafe` method that returns a `Result`, and its
/// bare function is the field of the same name.
macro_rules! driver_calls {
    ($(#[$doc:meta])* $table:ident { $($call:ident($($argument:ident: $type:ty),*);)* }) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $call: unsafe extern "C" fn($($type),*) -> Status,)*
            error_name: unsafe extern "C" fn(Status, *mut *const std::ffi::c_char) -> Status,
            _library: libloading::Library,
        }

        #[allow(non_snake_case, dead_code, clippy::too_many_arguments)]
        impl $table {
            #[cfg(test)]
            pub const SIGNATURES: &[(&str, &[&str])] = &[
                ("cuGetErrorName", &["Status", "*mut *const c_char"]),
                $((stringify!($call), &[$(stringify!($type)),*])),*
            ];

            /// Loads the driver without initialising it.
            pub fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the driver's constructors have no preconditions, and a test checks each
                // signature against cuda.h. The name without a version is the toolkit's stub.
                unsafe {
                    let library = libloading::Library::new("libcuda.so.1")?;
                    Ok(Self {
                        $($call: *library.get(concat!(stringify!($call), "\0").as_bytes())?,)*
                        error_name: *library.get(b"cuGetErrorName\0")?,
                        _library: library,
                    })
                }
            }

            /// Turns the status of `call` into a `Result`.
            #[inline]
            pub fn check(&self, call: &'static str, status: Status) -> Result<(), Failure> {
                if status == CUDA_SUCCESS { Ok(()) } else { Err(Failure::new(call, status, self.error_name)) }
            }

            $(
                /// # Safety
                /// The arguments must be as `cuda.h` requires.
                #[inline]
                pub unsafe fn $call(&self, $($argument: $type),*) -> Result<(), Failure> {
                    // SAFETY: passed on to the caller.
                    self.check(stringify!($call), unsafe { (self.$call)($($argument),*) })
                }
            )*
        }
    };
}
pub(crate) use driver_calls;

impl Failure {
    #[cold]
    pub(crate) fn new(
        call: &'static str,
        status: Status,
        error_name: unsafe extern "C" fn(Status, *mut *const c_char) -> Status,
    ) -> Self {
        let mut text = std::ptr::null();
        // SAFETY: the driver leaves `text` null or points it at a static string.
        let name = unsafe {
            error_name(status, &mut text);
            if text.is_null() { c"an unknown error" } else { CStr::from_ptr(text) }
        };
        Self { call, status, name: name.to_string_lossy().into_owned() }
    }
}

driver_calls! {
    /// The calls that the library makes.
    Driver {
        cuPointerGetAttributes(count: c_uint, which: *const c_uint, values: *mut *mut c_void, at: DevicePointer);
        cuDeviceGet(device: *mut c_int, ordinal: c_int);
        cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: c_int);
        cuDevicePrimaryCtxRelease_v2(device: c_int);
        cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: c_int);
        cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
        cuIpcGetMemHandle(handle: *mut CUipcMemHandle, pointer: DevicePointer);
        cuIpcOpenMemHandle_v2(pointer: *mut DevicePointer, handle: CUipcMemHandle, flags: c_uint);
        cuIpcCloseMemHandle(pointer: DevicePointer);
        cuCtxGetCurrent(context: *mut CUcontext);
        cuCtxGetDevice(device: *mut c_int);
        cuCtxPushCurrent_v2(context: CUcontext);
        cuCtxPopCurrent_v2(context: *mut CUcontext);
        cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
        cuStreamCreate(stream: *mut CUstream, flags: c_uint);
        cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
        cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
        cuStreamQuery(stream: CUstream);
        cuStreamDestroy_v2(stream: CUstream);
        cuStreamSynchronize(stream: CUstream);
        cuEventCreate(event: *mut CUevent, flags: c_uint);
        cuEventDestroy_v2(event: CUevent);
        cuEventRecord(event: CUevent, stream: CUstream);
        cuEventQuery(event: CUevent);
        cuEventSynchronize(event: CUevent);
        cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
        cuModuleUnload(module: CUmodule);
        cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
        cuLaunchKernel(
            function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
            block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: CUstream,
            parameters: *mut *mut c_void, extra: *mut *mut c_void
        );
        cuMemAlloc_v2(pointer: *mut DevicePointer, bytes: usize);
        cuMemFree_v2(pointer: DevicePointer);
        cuMemHostRegister_v2(host: *mut c_void, bytes: usize, flags: c_uint);
        cuMemHostUnregister(host: *mut c_void);
        cuMemHostGetDevicePointer_v2(pointer: *mut DevicePointer, host: *mut c_void, flags: c_uint);
        cuMemcpyAsync(to: DevicePointer, from: DevicePointer, bytes: usize, stream: CUstream);
    }
}
