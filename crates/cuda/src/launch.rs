//! Our kernels, and a planned launch of one.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use formats::report::Counter;
use layout::descriptor::{BATCH_WORDS, SINGLE_WORDS, THREADS};
use layout::plan::Batch;

use super::context::Context;
use super::driver::{CUfunction, CUmodule};
use super::error::{Error, Result};
use super::loaded::cuda;
use super::slab::Lease;
use super::stream::Stream;
use super::tables::Resident;

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
const MOST_BLOCKS: u64 = i32::MAX as u64;

pub struct Kernels {
    context: Arc<Context>,
    module: CUmodule,
    single: CUfunction,
    batch: CUfunction,
    table: CUfunction,
}

impl Kernels {
    pub fn load(context: &Arc<Context>) -> Result<Self> {
        let mut module = CUmodule::default();
        // SAFETY: the image is NUL-terminated PTX.
        unsafe { cuda().cuModuleLoadData(&mut module, PTX.as_ptr().cast()) }?;
        let none = CUfunction::default();
        let mut kernels = Self { context: context.clone(), module, single: none, batch: none, table: none };
        // SAFETY: the module is loaded, and only `function` is written.
        let find = |function: &mut CUfunction, name: &CStr| unsafe {
            cuda().cuModuleGetFunction(function, module, name.as_ptr())
        };
        find(&mut kernels.single, c"tempi_copy_single")?;
        find(&mut kernels.batch, c"tempi_copy_batch")?;
        find(&mut kernels.table, c"tempi_copy_table")?;
        Ok(kernels)
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // SAFETY: every launch keeps its kernels until it has ended.
        self.context.release(|| unsafe { cuda().cuModuleUnload(self.module) });
    }
}

/// A launch with all that it reads, so it can be made again with no planning or upload.
pub struct Launch {
    _kernels: Arc<Kernels>,
    function: CUfunction,
    blocks: u32,
    parameter: Vec<u64>,
    /// Holds the batch, if that is too long for the parameter.
    _batch: Option<Lease>,
    _lists: Vec<Arc<Resident>>,
}

impl Launch {
    pub(super) fn new(
        kernels: Arc<Kernels>,
        batch: &Batch,
        lists: Vec<Arc<Resident>>,
        upload: impl FnOnce(Vec<u64>) -> Result<Lease>,
    ) -> Result<Self> {
        if batch.blocks() > MOST_BLOCKS {
            return Err(Error::TooLarge(batch.blocks()));
        }
        let (function, parameter, table) = match (batch.single(), batch.words()) {
            (Some(job), _) if job.len() <= SINGLE_WORDS => {
                (kernels.single, padded(job.iter().copied(), SINGLE_WORDS), None)
            }
            (_, words) if batch.word_count() <= BATCH_WORDS => {
                (kernels.batch, padded(words, BATCH_WORDS), None)
            }
            (_, words) => {
                let table = upload(words.collect())?;
                (kernels.table, vec![table.mapped().addr()], Some(table))
            }
        };
        let blocks = batch.blocks() as u32;
        Ok(Self { _kernels: kernels, function, blocks, parameter, _batch: table, _lists: lists })
    }

    pub(super) fn start(&self, stream: &Stream) -> Result<()> {
        let (mut parameter, extra) =
            (self.parameter.as_ptr().cast_mut().cast::<c_void>(), std::ptr::null_mut());
        let (function, blocks, stream) = (self.function, self.blocks, stream.handle);
        // SAFETY: the parameter has the kernel's size and is only read, and the plan stays inside its transfers.
        unsafe {
            cuda().cuLaunchKernel(function, blocks, 1, 1, THREADS, 1, 1, 0, stream, &mut parameter, extra)
        }?;
        Counter::KernelLaunches.add();
        Ok(())
    }
}

fn padded(words: impl Iterator<Item = u64>, length: usize) -> Vec<u64> {
    let mut parameter = Vec::with_capacity(length);
    parameter.extend(words);
    parameter.resize(length, 0);
    parameter
}
