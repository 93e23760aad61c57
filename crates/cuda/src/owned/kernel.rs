//! Kernels that take one parameter, on a GPU's own stream or the default one.

use std::collections::hash_map::Entry;
use std::ffi::{CString, c_uint};
use std::ptr::null_mut;

use super::gpu::{Error, Gpu};
use crate::driver::{CUfunction, CUmodule, CUstream};

/// The threads of a block, in every launch.
pub const THREADS: usize = 256;

/// A file of kernels. A GPU loads each name once.
pub struct Ptx {
    pub name: &'static str,
    pub text: &'static str,
}

#[derive(Clone, Copy)]
pub struct Kernel<'a> {
    gpu: &'a Gpu,
    function: CUfunction,
}

impl Gpu {
    pub fn kernel(&self, ptx: &Ptx, name: &str) -> Result<Kernel<'_>, Error> {
        self.make_current()?;
        let module = match self.modules.lock().entry(ptx.name) {
            Entry::Occupied(loaded) => *loaded.get(),
            Entry::Vacant(missing) => {
                let (text, mut module) = (CString::new(ptx.text)?, CUmodule::default());
                // SAFETY: the image is a C string.
                unsafe { self.driver.cuModuleLoadData(&mut module, text.as_ptr().cast()) }?;
                *missing.insert(module)
            }
        };
        let (symbol, mut function) = (CString::new(name)?, CUfunction::default());
        // SAFETY: the module lives as long as `self`, and the name is a C string.
        unsafe { self.driver.cuModuleGetFunction(&mut function, module, symbol.as_ptr()) }
            .map_err(|source| Error::NoKernel { file: ptx.name, name: name.into(), source })?;
        Ok(Kernel { gpu: self, function })
    }
}

impl Kernel<'_> {
    /// Launches it and waits for it.
    ///
    /// # Safety
    /// `job` must be the kernel's one parameter, and describe only live memory.
    #[inline]
    pub unsafe fn run<Job>(self, blocks: usize, job: &Job) -> Result<(), Error> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch(blocks, job) }.and_then(|()| self.gpu.wait())
    }

    /// # Safety
    /// As for [`Self::run`], and the memory must live until [`Gpu::wait`].
    #[inline]
    pub unsafe fn launch<Job>(self, blocks: usize, job: &Job) -> Result<(), Error> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch_on(self.gpu.stream, blocks, job) }
    }

    /// # Safety
    /// As for [`Self::run`], and the memory must live until [`Gpu::wait_for_default_stream`].
    pub unsafe fn launch_on_default_stream<Job>(self, blocks: usize, job: &Job) -> Result<(), Error> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch_on(CUstream::default(), blocks, job) }
    }

    #[inline]
    unsafe fn launch_on<Job>(self, stream: CUstream, blocks: usize, job: &Job) -> Result<(), Error> {
        let (driver, function) = (&self.gpu.driver, self.function);
        let (blocks, threads) = (blocks as c_uint, THREADS as c_uint);
        let mut job = std::ptr::from_ref(job).cast_mut().cast();
        // SAFETY: passed on to the caller. The driver only reads the parameter.
        Ok(unsafe {
            driver.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, &mut job, null_mut())
        }?)
    }
}
