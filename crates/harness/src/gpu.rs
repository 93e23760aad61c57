//! The programs' own use of a GPU: a context, memory, and kernels on one stream.

use anyhow::{Context, Result, ensure};
use cuda::driver::{
    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, CU_STREAM_NON_BLOCKING, CUDA_SUCCESS, CUcontext, CUfunction,
    CUipcMemHandle, CUmodule, CUstream, CUuuid, DevicePointer, Driver, Failure, Status, driver_calls,
};
use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

const CU_MEMHOSTALLOC_DEVICEMAP: c_uint = 2;
/// The threads of a block, in every kernel of ours.
pub const THREADS: usize = 256;

driver_calls! {
    /// The calls that an application makes and the library doesn't.
    ApplicationCalls {
        cuInit(flags: c_uint);
        cuDeviceGetCount(count: *mut c_int);
        cuDeviceGetName(name: *mut c_char, room: c_int, device: c_int);
        cuCtxSetCurrent(context: CUcontext);
        cuCtxSynchronize();
        cuMemHostAlloc(host: *mut *mut c_void, bytes: usize, flags: c_uint);
        cuMemFreeHost(host: *mut c_void);
        cuMemcpyHtoD_v2(to: DevicePointer, from: *const c_void, bytes: usize);
        cuMemcpyDtoH_v2(to: *mut c_void, from: DevicePointer, bytes: usize);
    }
}

pub type IpcHandle = [u64; 8];

/// A file of kernels.
pub struct Ptx {
    pub name: &'static str,
    pub text: &'static str,
}

/// Whether the driver that this process would load is the tests' simulated one, whose times mean nothing.
pub fn is_simulated() -> bool {
    // SAFETY: the driver's constructors have no preconditions, and the symbol is not used.
    unsafe {
        libloading::Library::new("libcuda.so.1")
            .is_ok_and(|driver| driver.get::<*const c_void>(b"tempi_sim_count").is_ok())
    }
}

pub struct Gpu {
    /// How many GPUs this node has.
    pub count: usize,
    driver: Driver,
    application: ApplicationCalls,
    stream: CUstream,
    modules: RefCell<HashMap<&'static str, CUmodule>>,
}

impl Gpu {
    /// Makes one of the node's GPUs current, dealing them to its ranks in turn.
    pub fn open(local_rank: usize) -> Result<Self> {
        let (driver, application) = (Driver::load()?, ApplicationCalls::load()?);
        let (mut count, mut device) = (0, 0);
        let (mut context, mut stream) = Default::default();
        // SAFETY: the results go to live variables.
        unsafe {
            application.cuInit(0)?;
            application.cuDeviceGetCount(&mut count)?;
            ensure!(count > 0, "the driver has no devices");
            driver.cuDeviceGet(&mut device, local_rank as c_int % count)?;
            driver.cuDevicePrimaryCtxRetain(&mut context, device)?;
            application.cuCtxSetCurrent(context)?;
            driver.cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING)?;
        }
        Ok(Self { count: count as usize, driver, application, stream, modules: RefCell::default() })
    }

    pub fn name(&self) -> Result<String> {
        let (mut name, mut device) = ([0u8; 256], 0);
        // SAFETY: the results go to live variables, and the driver is told their size.
        unsafe {
            self.driver.cuCtxGetDevice(&mut device)?;
            self.application.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device)?;
        }
        Ok(CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned())
    }

    pub fn uuid(&self) -> Result<[u64; 2]> {
        let (mut uuid, mut device) = (CUuuid([0; 2]), 0);
        // SAFETY: the results go to live variables.
        unsafe {
            self.driver.cuCtxGetDevice(&mut device)?;
            self.driver.cuDeviceGetUuid_v2(&mut uuid, device)?;
        }
        Ok(uuid.0)
    }

    pub fn allocate(&self, bytes: usize) -> Result<DevicePointer> {
        let mut pointer = 0;
        // SAFETY: the result goes to a live variable.
        unsafe { self.driver.cuMemAlloc_v2(&mut pointer, bytes) }?;
        Ok(pointer)
    }

    /// Returns the memory's address on the host and on the device.
    pub fn allocate_pinned(&self, bytes: usize) -> Result<(*mut u8, DevicePointer)> {
        let (mut host, mut device) = (null_mut(), 0);
        // SAFETY: the results go to live variables.
        unsafe {
            self.application.cuMemHostAlloc(&mut host, bytes, CU_MEMHOSTALLOC_DEVICEMAP)?;
            self.driver.cuMemHostGetDevicePointer_v2(&mut device, host, 0)?;
        }
        Ok((host.cast(), device))
    }

    /// # Safety
    /// `pointer` must come from [`Self::allocate`], and never be used again.
    pub unsafe fn free(&self, pointer: DevicePointer) {
        // SAFETY: passed on to the caller.
        let _ = unsafe { self.driver.cuMemFree_v2(pointer) };
    }

    /// # Safety
    /// `host` must come from [`Self::allocate_pinned`], and never be used again.
    pub unsafe fn free_pinned(&self, host: *mut u8) {
        // SAFETY: passed on to the caller.
        let _ = unsafe { self.application.cuMemFreeHost(host.cast()) };
    }

    /// # Safety
    /// `to` must have room for `bytes`.
    pub unsafe fn upload(&self, to: DevicePointer, bytes: &[u8]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            self.application.cuMemcpyHtoD_v2(to, bytes.as_ptr().cast(), bytes.len())?;
            // A copy from pageable memory may return before it has arrived.
            Ok(self.application.cuCtxSynchronize()?)
        }
    }

    /// # Safety
    /// `from` must hold as many bytes as `to`.
    pub unsafe fn download(&self, to: &mut [u8], from: DevicePointer) -> Result<()> {
        // SAFETY: passed on to the caller.
        Ok(unsafe { self.application.cuMemcpyDtoH_v2(to.as_mut_ptr().cast(), from, to.len()) }?)
    }

    pub fn export(&self, allocation: DevicePointer) -> Result<IpcHandle> {
        let mut handle = CUipcMemHandle([0; 8]);
        // SAFETY: the result goes to a live variable.
        unsafe { self.driver.cuIpcGetMemHandle(&mut handle, allocation) }?;
        Ok(handle.0)
    }

    pub fn import(&self, handle: IpcHandle) -> Result<DevicePointer> {
        let (handle, mut pointer) = (CUipcMemHandle(handle), 0);
        // SAFETY: the result goes to a live variable, and the driver checks the handle.
        unsafe {
            self.driver.cuIpcOpenMemHandle_v2(&mut pointer, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        }?;
        Ok(pointer)
    }

    /// # Safety
    /// `pointer` must come from [`Self::import`], and never be used again.
    pub unsafe fn close(&self, pointer: DevicePointer) {
        // SAFETY: passed on to the caller.
        let _ = unsafe { self.driver.cuIpcCloseMemHandle(pointer) };
    }

    pub fn kernel(&self, ptx: &Ptx, name: &str) -> Result<CUfunction> {
        let module = match self.modules.borrow_mut().entry(ptx.name) {
            Entry::Occupied(loaded) => *loaded.get(),
            Entry::Vacant(missing) => {
                let (text, mut module) = (CString::new(ptx.text)?, CUmodule::default());
                // SAFETY: the image is a C string.
                unsafe { self.driver.cuModuleLoadData(&mut module, text.as_ptr().cast()) }?;
                *missing.insert(module)
            }
        };
        let (symbol, mut function) = (CString::new(name)?, CUfunction::default());
        // SAFETY: the module is never unloaded, and the name is a C string.
        unsafe { self.driver.cuModuleGetFunction(&mut function, module, symbol.as_ptr()) }
            .with_context(|| format!("no kernel {name} in {}", ptx.name))?;
        Ok(function)
    }

    /// Launches `kernel` and waits for it.
    ///
    /// # Safety
    /// `job` must be the kernel's one parameter, and describe only live memory.
    #[inline]
    pub unsafe fn run<Job>(&self, kernel: CUfunction, blocks: usize, job: &Job) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch(kernel, blocks, job) }.and_then(|()| self.wait())
    }

    #[inline]
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        Ok(unsafe { self.driver.cuStreamSynchronize(self.stream) }?)
    }

    /// # Safety
    /// As for [`Self::run`], and the memory must live until [`Self::wait`].
    #[inline]
    pub unsafe fn launch<Job>(&self, kernel: CUfunction, blocks: usize, job: &Job) -> Result<()> {
        let (blocks, threads) = (blocks as c_uint, THREADS as c_uint);
        let mut parameter = std::ptr::from_ref(job).cast_mut().cast();
        // SAFETY: passed on to the caller. The driver only reads the parameter.
        unsafe {
            self.driver.cuLaunchKernel(
                kernel,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                self.stream,
                &mut parameter,
                null_mut(),
            )?;
        }
        Ok(())
    }
}
