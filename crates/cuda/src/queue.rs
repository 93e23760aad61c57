//! Queues kernels and copies on a stream of ours, and gives a fence for them.

use std::sync::Arc;

use address::Region;
use formats::config;
use formats::report::Counter;
use layout::descriptor::Level;
use layout::plan::Tables;
use layout::table::Table;
use layout::{List, Transfer};

use super::driver::CUDA_ERROR_INVALID_VALUE;
use super::error::{Error, Result};
use super::gpu::Gpu;
use super::lane::Lane;
use super::launch::{Kernels, Launch};
use super::loaded::cuda;
use super::pointer::find_allocation;
use super::slab::Lease;
use super::stream::{Marker, MarkerStream, Order, Stream};
use super::tables::Resident;

/// Work in stream order.
pub struct Queue<'a> {
    gpu: &'a Gpu,
    lane: &'a mut Lane,
}

/// Queued work, and all that it uses of ours. Once it is done, its data is visible to every stream and the host.
/// Dropping it waits for that.
pub struct Fence {
    gpu: Arc<Gpu>,
    lane: Option<Box<Lane>>,
    launch: Option<Arc<Launch>>,
}

impl Gpu {
    /// Lets `fill` queue work, and returns without waiting for it.
    pub fn submit(
        self: &Arc<Self>,
        order: Order,
        fill: impl FnOnce(&mut Queue) -> Result<()>,
    ) -> Result<Fence> {
        let order = if config::get().stream_order { order } else { Order::AtOnce };
        let (_entered, idle) = (self.context.enter()?, self.idle_lanes[order as usize].lock().pop());
        let new = || {
            let (batch, launches, scratch, copies, fresh, uploaded) = Default::default();
            let stream = Stream::new(&self.context, order)?;
            Ok::<_, Error>(Box::new(Lane {
                stream,
                order,
                batch,
                launches,
                scratch,
                copies,
                fresh,
                uploaded,
            }))
        };
        let mut fence = Fence { gpu: self.clone(), lane: None, launch: None };
        let lane = fence.lane.insert(idle.map_or_else(new, Ok)?);
        fill(&mut Queue { gpu: self, lane }).map(|()| fence)
    }

    /// Marks the legacy default stream's work so far.
    pub fn record_marker(&self) -> Result<Marker> {
        let _entered = self.context.enter()?;
        let stream = match self.markers.get() {
            Some(stream) => stream,
            None => MarkerStream::new(&self.context).map(|new| self.markers.get_or_init(|| Arc::new(new)))?,
        };
        Counter::Markers.add();
        stream.record()
    }
}

impl Fence {
    /// After an error it is done too.
    pub fn is_done(&mut self) -> Result<bool> {
        self.finish(Stream::is_idle)
    }

    pub fn wait(&mut self) -> Result<()> {
        self.finish(|stream| stream.synchronize().map(|()| true)).map(drop)
    }

    /// Once it is done: its work, if that was all one launch.
    pub fn take_launch(&mut self) -> Option<Arc<Launch>> {
        self.launch.take()
    }

    fn finish(&mut self, ask: impl FnOnce(&Stream) -> Result<bool>) -> Result<bool> {
        let Some(mut lane) = self.lane.take() else { return Ok(true) };
        let enter = || self.gpu.context.enter();
        let done = enter().and_then(|_entered| ask(&lane.stream));
        match done {
            Ok(false) => {
                self.lane = Some(lane);
                return done;
            }
            Ok(true) => {
                if !lane.fresh.is_empty() {
                    let mut tables = self.gpu.tables.lock();
                    lane.fresh.drain(..).for_each(|(list, table)| tables.insert(list, table));
                }
                let alone = lane.launches.len() == 1 && !lane.copies;
                self.launch = lane.launches.pop().filter(|_| alone);
            }
            // Nothing may be left to run later on memory that has been given back.
            Err(_) => _ = enter().and_then(|_entered| lane.stream.synchronize()),
        }
        lane.copies = false;
        lane.launches.clear();
        lane.scratch.clear();
        lane.fresh.clear();
        lane.uploaded.clear();
        self.gpu.idle_lanes[lane.order as usize].lock().push(lane);
        done
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

impl<'a> Queue<'a> {
    /// Runs all the transfers in one launch.
    pub fn launch(&mut self, transfers: &[Transfer]) -> Result<()> {
        transfers.iter().for_each(|transfer| transfer.check());
        let mut batch = std::mem::take(&mut self.lane.batch);
        let mut lists = Lists { queue: Queue { gpu: self.gpu, lane: self.lane }, used: Vec::new() };
        batch.plan(transfers, &mut lists)?;
        if batch.blocks() > 0 {
            let (used, kernels) = (lists.used, self.kernels()?);
            let launch = Launch::new(kernels, &batch, used, |words| self.upload(words))?;
            self.launch_again(Arc::new(launch))?;
        }
        self.lane.batch = batch;
        Ok(())
    }

    /// Repeats the launch of an earlier fence of this GPU.
    pub fn launch_again(&mut self, launch: Arc<Launch>) -> Result<()> {
        let started = launch.start(&self.lane.stream);
        self.lane.launches.push(launch);
        started
    }

    fn kernels(&self) -> Result<Arc<Kernels>> {
        Ok(match &mut *self.gpu.kernels.lock() {
            Some(loaded) => loaded.clone(),
            none => none.insert(Arc::new(Kernels::load(&self.gpu.context)?)).clone(),
        })
    }

    /// Has a copy engine move contiguous bytes, between memory of any kind.
    pub fn copy(&mut self, from: Region, to: Region, bytes: u64) -> Result<()> {
        let (from, to) = (from.holding(bytes).addr(), to.holding(bytes).addr());
        self.lane.copies = true;
        self.copy_in_parts(from, to, bytes)
    }

    /// The driver refuses a host range of which only a part is registered, or whose parts were registered apart. It
    /// can't list the registrations, so such a range is halved until each part is of one kind.
    fn copy_in_parts(&self, from: u64, to: u64, bytes: u64) -> Result<()> {
        // SAFETY: each range has been checked or is the application's, and outlives the fence.
        let Err(failure) =
            (unsafe { cuda().cuMemcpyAsync(to, from, bytes as usize, self.lane.stream.handle) })
        else {
            return Ok(());
        };
        let overruns = |start: u64| {
            find_allocation(start)
                .map_or(true, |found| found.is_some_and(|on| start + bytes > on.range().end))
        };
        if failure.status != CUDA_ERROR_INVALID_VALUE || bytes < 2 || overruns(from) || overruns(to) {
            return Err(failure.into());
        }
        let half = bytes / 2;
        self.copy_in_parts(from, to, half)?;
        self.copy_in_parts(from + half, to + half, bytes - half)
    }

    /// Device memory for up to `wanted` bytes: its address and length.
    pub fn scratch(&mut self, wanted: u64) -> Result<(Region<'a>, u64)> {
        const LEAST: u64 = 64 << 10;
        let pool = &self.gpu.work;
        let bytes = wanted.min((pool.limit / 4).next_multiple_of(LEAST).max(LEAST));
        let (lease, bytes) = match pool.lease(bytes) {
            Some(lease) => (lease, bytes),
            // The device is full, or other threads hold the pool: make do with less.
            None => (pool.lease_or_allocate(bytes.min(16 * LEAST))?, bytes.min(16 * LEAST)),
        };
        // SAFETY: the lane keeps the lease for longer than this queue.
        let address = unsafe { Region::new(lease.mapped().addr(), bytes) };
        self.lane.scratch.push(lease);
        Ok((address, bytes))
    }

    fn upload(&mut self, words: Vec<u64>) -> Result<Lease> {
        let (source, bytes) = (words.as_ptr() as u64, size_of_val(&words[..]));
        let memory = self.gpu.work.lease_or_allocate(bytes as u64)?;
        self.lane.uploaded.push(words);
        Counter::TableUploads.add();
        // SAFETY: the lane keeps the one range alive, and the caller the other.
        unsafe { cuda().cuMemcpyAsync(memory.mapped().addr(), source, bytes, self.lane.stream.handle) }?;
        Ok(memory)
    }
}

/// The tables of one launch's lists.
struct Lists<'a> {
    queue: Queue<'a>,
    used: Vec<Arc<Resident>>,
}

impl Tables for Lists<'_> {
    type Error = Error;

    fn place(&mut self, list: &Arc<List>) -> Result<(u64, &[Level])> {
        let cached = self.queue.gpu.tables.lock().get(list).inspect(|_| Counter::TableCacheHits.add());
        let fresh =
            || self.queue.lane.fresh.iter().find(|fresh| fresh.0 == *list).map(|fresh| fresh.1.clone());
        let table = match cached.or_else(fresh) {
            Some(table) => table,
            None => {
                let Table { words, levels } = Table::new(list);
                let bytes = size_of_val(&words[..]) as u64;
                let table = Arc::new(Resident { bytes, memory: self.queue.upload(words)?, levels });
                self.queue.lane.fresh.push((list.clone(), table.clone()));
                table
            }
        };
        self.used.push(table);
        let table = &self.used[self.used.len() - 1];
        Ok((table.memory.mapped().addr(), &table.levels))
    }
}
