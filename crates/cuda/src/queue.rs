//! Queues kernels and copies on a stream of ours, and waits for them.
//!
//! The stream is a blocking one, so its work follows what is on the legacy default stream at no cost, and
//! waits for no other stream.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use smallvec::SmallVec;

use super::context::Context;
use super::driver::*;
use super::launches::{Launch, Launches};
use super::tables::Resident;
use super::{Error, Gpu, Lease, Result, cuda};
use formats::config;
use formats::report::Counter;
use layout::descriptor::{BATCH_WORDS, Level, SINGLE_WORDS, THREADS};
use layout::plan::{Batch, Tables};
use layout::table::Table;
use layout::{List, Transfer};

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
    fn load(context: &Arc<Context>) -> Result<Self> {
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
        // SAFETY: every launch has been waited for.
        self.context.release(|| unsafe { cuda().cuModuleUnload(self.module) });
    }
}

/// A stream, with the memory that planning reuses from one launch to the next.
pub struct Lane {
    context: Arc<Context>,
    stream: CUstream,
    event: Option<CUevent>,
    kernels: Option<Arc<Kernels>>,
    batch: Batch,
    launches: Launches,
}

impl Lane {
    fn new(context: &Arc<Context>) -> Result<Self> {
        let flags = if config::get().stream_order { CU_STREAM_DEFAULT } else { CU_STREAM_NON_BLOCKING };
        let mut stream = CUstream::default();
        // SAFETY: only writes `stream`.
        unsafe { cuda().cuStreamCreate(&mut stream, flags) }?;
        let (batch, launches) = Default::default();
        Ok(Self { context: context.clone(), stream, event: None, kernels: None, batch, launches })
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        // SAFETY: both are ours, and idle.
        self.context.release(|| unsafe {
            let event = self.event.map_or(Ok(()), |event| cuda().cuEventDestroy_v2(event));
            cuda().cuStreamDestroy_v2(self.stream).and(event)
        });
    }
}

/// Work in stream order. All that it uses is kept until the stream has drained.
pub struct Queue<'a> {
    lane: &'a mut Lane,
    uploads: Uploads<'a>,
    scratch: Vec<Lease>,
    launched: SmallVec<[Launch; 1]>,
}

impl Gpu {
    /// Lets `fill` queue work, and returns once that is done and visible to every stream and the host.
    pub fn run(&self, fill: impl FnOnce(&mut Queue) -> Result<()>) -> Result<()> {
        let _entered = self.context.enter()?;
        let idle = self.idle_lanes.lock().pop();
        let mut lane = idle.map_or_else(|| Lane::new(&self.context).map(Box::new), Ok)?;
        let stream = lane.stream;
        let uploads =
            Uploads { gpu: self, stream, used: SmallVec::new(), fresh: Vec::new(), sources: Vec::new() };
        let mut queue = Queue { lane: &mut lane, uploads, scratch: Vec::new(), launched: SmallVec::new() };
        let filled = fill(&mut queue);
        // SAFETY: the stream is ours.
        let drain = || unsafe { cuda().cuStreamSynchronize(stream) };
        // Even after a failure, nothing may be left to run later on memory that has been given back.
        let result = filled.and(drain().inspect_err(|_| _ = drain()).map_err(Error::from));
        if result.is_ok() && !queue.uploads.fresh.is_empty() {
            let mut tables = self.tables.lock();
            queue.uploads.fresh.drain(..).for_each(|(list, table)| tables.insert(list, table));
        }
        drop(queue);
        if result.is_err() {
            lane.launches.clear();
        }
        self.idle_lanes.lock().push(lane);
        result
    }
}

impl Queue<'_> {
    /// Runs all the transfers in one launch.
    pub fn launch(&mut self, transfers: &[Transfer]) -> Result<()> {
        let stream = self.lane.stream;
        if let Some(launch) = self.lane.launches.find(transfers) {
            Counter::LaunchCacheHits.add();
            return start(launch, stream);
        }
        let Some(mut launch) = self.plan(transfers)? else { return Ok(()) };
        let started = start(&mut launch, stream);
        let spent = if Launches::would_keep(transfers) {
            self.lane.launches.keep(transfers, launch)
        } else {
            Some(launch)
        };
        self.launched.extend(spent);
        started
    }

    /// `None` if there is nothing to move.
    fn plan(&mut self, transfers: &[Transfer]) -> Result<Option<Launch>> {
        let Lane { context, kernels, batch, .. } = &mut *self.lane;
        batch.plan(transfers, &mut self.uploads)?;
        match batch.blocks() {
            0 => return Ok(None),
            blocks if blocks > MOST_BLOCKS => return Err(Error::TooLarge(blocks)),
            _ => {}
        }
        let kernels = match kernels {
            Some(kernels) => kernels,
            None => kernels.insert(match &mut *self.uploads.gpu.kernels.lock() {
                Some(shared) => shared.clone(),
                shared => shared.insert(Arc::new(Kernels::load(context)?)).clone(),
            }),
        };
        let (function, parameter, table) = match (batch.single(), batch.words()) {
            (Some(job), _) if job.len() <= SINGLE_WORDS => {
                (kernels.single, padded(job.iter().copied(), SINGLE_WORDS), None)
            }
            (_, words) if batch.len() <= BATCH_WORDS => (kernels.batch, padded(words, BATCH_WORDS), None),
            (_, words) => {
                let table = self.uploads.upload(words.collect())?;
                (kernels.table, vec![table.mapped], Some(table))
            }
        };
        Ok(Some(Launch { function, blocks: batch.blocks() as u32, parameter, _table: table }))
    }

    /// Has a copy engine move contiguous bytes, between memory of any kind.
    pub fn copy(&mut self, from: u64, to: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller's ranges outlive the queue.
        Ok(unsafe { cuda().cuMemcpyAsync(to, from, bytes as usize, self.lane.stream) }?)
    }

    /// Device memory for up to `wanted` bytes: its address and length.
    pub fn scratch(&mut self, wanted: u64) -> Result<(DevicePointer, u64)> {
        const LEAST: u64 = 64 << 10;
        let pool = &self.uploads.gpu.work;
        let bytes = wanted.min((pool.limit / 4).next_multiple_of(LEAST).max(LEAST));
        let (lease, bytes) = match pool.lease(bytes) {
            Some(lease) => (lease, bytes),
            // The device is full, or other threads hold the pool: make do with less.
            None => (pool.lease_or_allocate(bytes.min(16 * LEAST))?, bytes.min(16 * LEAST)),
        };
        let address = lease.mapped;
        self.scratch.push(lease);
        Ok((address, bytes))
    }

    /// Waits for the default stream although nothing is queued: merely draining ours would not.
    pub fn follow_default_stream(&mut self) -> Result<()> {
        let mut event = self.lane.event.unwrap_or_default();
        // SAFETY: the event and the stream are ours.
        unsafe {
            if self.lane.event.is_none() {
                cuda().cuEventCreate(&mut event, CU_EVENT_DISABLE_TIMING)?;
                self.lane.event = Some(event);
            }
            cuda().cuEventRecord(event, self.lane.stream)?;
            Ok(cuda().cuEventSynchronize(event)?)
        }
    }
}

fn padded(words: impl Iterator<Item = u64>, length: usize) -> Vec<u64> {
    let mut parameter = Vec::with_capacity(length);
    parameter.extend(words);
    parameter.resize(length, 0);
    parameter
}

fn start(launch: &mut Launch, stream: CUstream) -> Result<()> {
    let (mut parameter, extra) = (launch.parameter.as_mut_ptr().cast::<c_void>(), std::ptr::null_mut());
    // SAFETY: the parameter has the kernel's size, and the plan stays inside the transfers' views.
    unsafe {
        cuda().cuLaunchKernel(
            launch.function,
            launch.blocks,
            1,
            1,
            THREADS,
            1,
            1,
            0,
            stream,
            &mut parameter,
            extra,
        )
    }?;
    Counter::KernelLaunches.add();
    Ok(())
}

/// The tables of one queue. Other threads may use a fresh one only after this stream has drained.
struct Uploads<'a> {
    gpu: &'a Gpu,
    stream: CUstream,
    used: SmallVec<[Arc<Resident>; 1]>,
    fresh: Vec<(Arc<List>, Arc<Resident>)>,
    sources: Vec<Vec<u64>>,
}

impl Uploads<'_> {
    fn upload(&mut self, words: Vec<u64>) -> Result<Lease> {
        let (source, bytes) = (words.as_ptr() as u64, size_of_val(&words[..]));
        let memory = self.gpu.work.lease_or_allocate(bytes as u64)?;
        self.sources.push(words);
        Counter::TableUploads.add();
        // SAFETY: `sources` keeps the one range alive, and the caller the other.
        unsafe { cuda().cuMemcpyAsync(memory.mapped, source, bytes, self.stream) }?;
        Ok(memory)
    }
}

impl Tables for Uploads<'_> {
    type Error = Error;

    fn place(&mut self, list: &Arc<List>) -> Result<(u64, &[Level])> {
        let cached = self.gpu.tables.lock().get(list).inspect(|_| Counter::TableCacheHits.add());
        let known =
            cached.or_else(|| self.fresh.iter().find(|fresh| fresh.0 == *list).map(|fresh| fresh.1.clone()));
        let table = match known {
            Some(table) => table,
            None => {
                let Table { words, levels } = Table::new(list);
                let table = Arc::new(Resident {
                    bytes: size_of_val(&words[..]) as u64,
                    memory: self.upload(words)?,
                    levels,
                });
                self.fresh.push((list.clone(), table.clone()));
                table
            }
        };
        self.used.push(table);
        let table = &self.used[self.used.len() - 1];
        Ok((table.memory.mapped, &table.levels))
    }
}
