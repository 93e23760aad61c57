//! An application's buffer: its layout, and what memory that lies in.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{model, policy};
use crate::datatype;
use crate::datatype::Type;
use cuda::{Allocation, Gpu};
use layout::{Builder, Bytes, GRANULE, Layout, Offset, View};
use mpi::{Address, Comm, Data, Error, Result, abi};

#[derive(Clone)]
pub struct Buffer {
    pub address: Address,
    pub layout: Layout,
    pub home: Home,
}

#[derive(Clone)]
pub enum Home {
    Host,
    /// All on one GPU, and `within` this one allocation or not.
    Device {
        allocation: Arc<Allocation>,
        within: bool,
    },
    /// Pieces in packed order, each with one home.
    Mixed(Arc<[Buffer]>),
}

impl Buffer {
    /// `None` for what the library can have as it is: host memory, no bytes, or arguments that it will
    /// refuse. Errors in the datatype are raised on `comm`.
    #[inline]
    pub fn on_device(data: Data, comm: Comm) -> Result<Option<Self>> {
        Survey::default().on_device(data, comm)
    }

    /// As [`Self::on_device`], but host memory is a buffer too.
    #[inline]
    pub fn anywhere(data: Data, comm: Comm) -> Result<Option<Self>> {
        Survey::default().anywhere(data, comm)
    }

    /// As [`Self::on_device`], whatever the knobs say: no library reads or writes files from device memory.
    pub fn for_file(data: Data) -> Result<Option<Self>> {
        let found = Survey::is_needed().then(|| Self::anywhere(data, abi().comm_world)).transpose()?;
        Ok(found.flatten().filter(|buffer| buffer.gpu().is_some()))
    }

    pub fn new(address: Address, layout: Layout) -> Result<Self> {
        Survey::default().buffer(address, layout)
    }

    pub fn on_host(address: Address, layout: Layout) -> Self {
        Self { address, layout, home: Home::Host }
    }

    #[inline]
    pub fn size(&self) -> Bytes {
        self.layout.size()
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        View { layout: &self.layout, address: self.address.into(), skip: 0 }
    }

    /// The GPU that holds it, or its first piece that is on one.
    #[inline]
    pub fn gpu(&self) -> Option<&Arc<Gpu>> {
        match &self.home {
            Home::Host => None,
            Home::Device { allocation, .. } => Some(&allocation.gpu),
            Home::Mixed(pieces) => pieces.iter().find_map(Self::gpu),
        }
    }

    #[inline]
    pub fn is_all_on(&self, gpu: Option<&Arc<Gpu>>) -> bool {
        matches!((&self.home, gpu), (Home::Device { allocation, .. }, Some(gpu)) if Arc::ptr_eq(&allocation.gpu, gpu))
    }

    /// Each GPU that holds some of it, perhaps several times.
    pub fn gpus(&self) -> impl Iterator<Item = &Arc<Gpu>> {
        let pieces = if let Home::Mixed(pieces) = &self.home { pieces } else { std::slice::from_ref(self) };
        pieces.iter().filter_map(Self::gpu)
    }

    /// Whether the same memory is certainly still at its address. Nothing that a pending operation uses can have
    /// been freed, so the driver is asked about an allocation once in each `run` of nonblocking calls.
    #[inline]
    pub fn is_as_it_was(&self, run: u64) -> bool {
        matches!(&self.home, Home::Device { allocation, within: true } if allocation.seen_in_run.load(Relaxed) == run)
            || self.is_still_there(run)
    }

    #[inline(never)]
    fn is_still_there(&self, run: u64) -> bool {
        let Home::Device { allocation, within: true } = &self.home else { return !Survey::is_needed() };
        let (there, gpu) = (allocation.is_at(self.view().origin().addr()), &allocation.gpu);
        if there && allocation.plain {
            allocation.seen_in_run.store(run, Relaxed);
        }
        // Pool and VMM memory is served in the caller's context, and outlives it.
        there && (allocation.plain || allocation.managed || (gpu.is_current() && gpu.is_alive()))
    }

    /// The one allocation that holds all of it.
    pub fn allocation(&self) -> Option<&Arc<Allocation>> {
        if let Home::Device { allocation, within: true } = &self.home { Some(allocation) } else { None }
    }

    /// The one allocation from `cuMemAlloc` that holds all of it.
    pub fn plain_allocation(&self) -> Option<&Arc<Allocation>> {
        self.allocation().filter(|allocation| allocation.plain)
    }
}

/// Finds the memory under the buffers of one call, with as few queries as it can.
#[derive(Default)]
pub struct Survey {
    allocation: Option<Arc<Allocation>>,
    /// A granule that holds host memory, and so no device memory.
    host_granule: Option<u64>,
    /// The call is a blocking send or receive, in which staging costs least.
    blocking: bool,
}

fn same_gpu(a: &Option<Arc<Allocation>>, b: &Option<Arc<Allocation>>) -> bool {
    a.as_ref().map(|a| Arc::as_ptr(&a.gpu)) == b.as_ref().map(|b| Arc::as_ptr(&b.gpu))
}

impl Survey {
    /// With the direct route on, those too are tracked.
    pub fn of_blocking_call() -> Self {
        Self { blocking: node::get().is_none(), ..Self::default() }
    }

    /// A count above 1 may be a receive's upper bound, far beyond its message.
    #[inline(always)]
    fn engine_takes(&self, data: Data, layout: &Layout) -> bool {
        model::engine_sends(layout, self.blocking) && cpu::is_cheap_to_stage(layout.size(), data.count == 1)
    }

    /// Whether any memory may be device memory that is ours to handle.
    #[inline]
    pub fn is_needed() -> bool {
        policy::get().is_some() && cuda::is_initialised()
    }

    #[inline]
    pub fn on_device(&mut self, data: Data, comm: Comm) -> Result<Option<Buffer>> {
        if !Self::is_needed() || policy::leaves(data.datatype)? {
            return Ok(None);
        }

        if self.is_plainly_on_host(data)? {
            return Ok(None);
        }
        Ok(self.anywhere(data, comm)?.filter(|buffer| !matches!(buffer.home, Home::Host)))
    }

    /// As [`Self::on_device`], but also host memory that the CPU engine sends sooner than the library would.
    #[inline]
    pub fn for_message(&mut self, data: Data, comm: Comm) -> Result<Option<Buffer>> {
        if mpi::quirks::may_crash_in_tests(comm) {
            return self.on_device(data, comm);
        }
        if Self::is_uneven(data, comm)? {
            return self.anywhere(data, comm);
        }
        if !policy::uses_cpu() {
            return self.on_device(data, comm);
        }
        let found = match Self::is_needed() {
            true if self.is_plainly_on_host(data)? => None,
            true => self.anywhere(data, comm)?,
            false => match Self::host_type(data, comm)? {
                Some(element) => Some(Buffer::on_host(data.address, element.repeated(data.count as u64)?)),
                None => None,
            },
        };
        let is_null = |buffer: &Buffer| buffer.address.is_null() && buffer.layout.span().start == 0;
        Ok(found.filter(|buffer| {
            buffer.gpu().is_some() || (self.engine_takes(data, &buffer.layout) && !is_null(buffer))
        }))
    }

    /// Whether it has to be staged wherever it is: see [`policy::Policy::stages_uneven`].
    #[inline]
    pub fn is_uneven(data @ Data { datatype, .. }: Data, comm: Comm) -> Result<bool> {
        /// Less than any fragment.
        const SHORT: i64 = 8000;
        let may_be = policy::stages_uneven()
            && !datatype::is_known_contiguous(datatype)
            && datatype::peek(datatype, Type::is_uneven) != Some(false)
            && !comm.is_null();
        if !may_be || data.size()? <= SHORT {
            return Ok(false);
        }
        datatype::with(datatype, comm, Type::is_uneven).or_else(|error| error.unless_ours(false))
    }

    /// Where all memory is host memory: the buffer's type, if the CPU engine might gain from it.
    #[inline(always)]
    pub fn host_type(data: Data, comm: Comm) -> Result<Option<Arc<Type>>> {
        let refused = data.count <= 0 || data.datatype.is_null() || comm.is_null();
        if !policy::uses_cpu() || datatype::is_known_contiguous(data.datatype) || refused {
            return Ok(None);
        }
        // What we can't make sense of is still the library's to move.
        datatype::if_worthwhile(data.datatype, data.count as u64, comm)
            .or_else(|error| error.unless_ours(None))
    }

    /// Whether it is contiguous host memory, or host memory that the CPU engine may not have.
    #[inline]
    pub fn is_plainly_the_librarys(&mut self, data: Data) -> Result<bool> {
        Ok((!policy::takes_host_messages() || datatype::is_known_contiguous(data.datatype))
            && self.is_plainly_on_host(data)?)
    }

    /// Whether all memory is host memory, and the CPU engine is known to decline this message.
    #[inline]
    pub fn declines(&self, data: Data) -> bool {
        let declined = |element: &Type| match data.count {
            _ if policy::stages_uneven() && element.is_uneven() => false,
            ..=1 => !self.engine_takes(data, &element.layout),
            count => element.repeated(count as u64).is_ok_and(|layout| !self.engine_takes(data, &layout)),
        };
        let declines = !Self::is_needed() && datatype::peek(data.datatype, declined) == Some(true);
        if declines {
            super::declined::remember(data, self.blocking);
        }
        declines
    }

    /// Most host buffers are of a predefined type, and are told from one address.
    #[inline]
    fn is_plainly_on_host(&mut self, data: Data) -> Result<bool> {
        Ok(!Self::is_needed()
            || (datatype::is_known_contiguous(data.datatype)
                && self.allocation_at(data.address, 0)?.is_none()))
    }

    pub fn anywhere(&mut self, data: Data, comm: Comm) -> Result<Option<Buffer>> {
        if data.count <= 0 || data.datatype.is_null() || comm.is_null() {
            return Ok(None);
        }
        let layout = match datatype::with(data.datatype, comm, |element| element.repeated(data.count as u64))
            .and_then(|layout| layout)
        {
            // What we can't make sense of in host memory is still the library's to move.
            Err(Error::Fault(_))
                if self.allocation_at(data.address, data.datatype.true_span()?.start)?.is_none() =>
            {
                return Ok(None);
            }
            layout => layout?,
        };
        if layout.is_empty() || (data.address.is_null() && layout.span().start == 0) {
            return Ok(None);
        }
        self.buffer(data.address, layout).map(Some)
    }

    fn buffer(&mut self, address: Address, layout: Layout) -> Result<Buffer> {
        let sole = if Self::is_needed() { self.sole_home(address, &layout)? } else { Some(Home::Host) };
        if let Some(home) = sole {
            return Ok(Buffer { address, layout, home });
        }
        let mut runs = Vec::new();
        self.split(address, &layout, &mut runs)?;
        let piece = |(allocation, builder): (Option<_>, Builder)| {
            let home = allocation.map_or(Home::Host, |allocation| Home::Device { allocation, within: false });
            Buffer { address, layout: builder.finish(), home }
        };
        Ok(Buffer { address, layout, home: Home::Mixed(runs.into_iter().map(piece).collect()) })
    }

    /// `None` for host memory.
    #[inline]
    fn allocation_at(&mut self, address: Address, offset: Offset) -> Result<Option<Arc<Allocation>>> {
        let at = address.offset(offset).addr();
        if !self.allocation.as_ref().is_some_and(|last| last.range().contains(&at)) {
            let granule = at / GRANULE as u64;
            let found = if self.host_granule == Some(granule) { None } else { cuda::find_allocation(at)? };
            let Some(allocation) = found else {
                self.host_granule = Some(granule);
                return Ok(None);
            };
            self.allocation = Some(allocation);
        }
        Ok(self.allocation.clone())
    }

    /// `None` if the layout has several.
    fn sole_home(&mut self, address: Address, layout: &Layout) -> Result<Option<Home>> {
        let (first, span) = (self.allocation_at(address, layout.offset())?, layout.span());
        let holds =
            |allocation: &Allocation, offset| allocation.range().contains(&address.offset(offset).addr());
        let within =
            first.as_deref().is_some_and(|first| holds(first, span.start) && holds(first, span.end - 1));
        if !within && !layout.is_contiguous() {
            for offset in layout.probes() {
                let other = self.allocation_at(address, offset)?;
                // A receive's count may be only an upper bound, which reaches past its allocation to where nothing is.
                let nothing = || other.is_none() && !cpu::is_readable(address.offset(offset).addr());
                if !(same_gpu(&other, &first) || (first.is_some() && nothing())) {
                    return Ok(None);
                }
                self.host_granule.take_if(|_| first.is_some());
            }
        }
        Ok(Some(first.map_or(Home::Host, |allocation| Home::Device { allocation, within })))
    }

    fn split(
        &mut self,
        address: Address,
        layout: &Layout,
        runs: &mut Vec<(Option<Arc<Allocation>>, Builder)>,
    ) -> Result<()> {
        for piece in layout.pieces() {
            let allocation = match self.sole_home(address, &piece)? {
                Some(Home::Device { allocation, .. }) => Some(allocation),
                Some(_) => None,
                None => {
                    self.split(address, &piece, runs)?;
                    continue;
                }
            };
            if runs.last().is_none_or(|run| !same_gpu(&run.0, &allocation)) {
                runs.push((allocation, Builder::default()));
            }
            runs.last_mut().expect("pushed just above").1.push(piece);
        }
        Ok(())
    }
}
