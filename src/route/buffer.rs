//! An application's buffer: its layout, and what memory that lies in.

use std::sync::Arc;

use super::policy;
use crate::datatype;
use crate::gpu::{self, Allocation, Gpu, Owner};
use crate::layout::{Builder, Bytes, Layout, View};
use crate::mpi::{Comm, Data, Result};

const PAGE: u64 = 4096;

#[derive(Clone)]
pub struct Buffer {
    pub address: u64,
    pub layout: Layout,
    pub home: Home,
}

#[derive(Clone)]
pub enum Home {
    Host,
    /// `plain` if it is all one allocation from `cuMemAlloc`.
    Device {
        gpu: Arc<Gpu>,
        plain: bool,
    },
    /// Pieces in packed order, each with one home.
    Mixed(Arc<[Buffer]>),
}

impl Buffer {
    /// `None` for what the library can have as it is: host memory, no bytes, or arguments that it will
    /// refuse. Errors in the datatype are raised on `comm`.
    #[inline]
    pub fn on_device(data: Data, comm: Comm) -> Result<Option<Self>> {
        if policy::get().is_none() || !gpu::is_initialised() || policy::leaves(data.datatype)? {
            return Ok(None);
        }
        Ok(Self::anywhere(data, comm)?.filter(|buffer| !matches!(buffer.home, Home::Host)))
    }

    /// As [`Self::on_device`], but host memory is a buffer too.
    #[inline]
    pub fn anywhere(data: Data, comm: Comm) -> Result<Option<Self>> {
        if data.count <= 0 || data.datatype.is_null() || comm.is_null() {
            return Ok(None);
        }
        let layout = datatype::with(data.datatype, comm, |element| element.repeated(data.count as u64))??;
        if layout.is_empty() || (data.address.0 == 0 && layout.span().start == 0) {
            return Ok(None);
        }
        Self::new(data.address.0, layout).map(Some)
    }

    #[inline]
    pub fn new(address: u64, layout: Layout) -> Result<Self> {
        let home = match policy::get() {
            Some(_) => Survey { address, last: None }.home(&layout)?,
            None => Home::Host,
        };
        Ok(Self { address, layout, home })
    }

    pub fn size(&self) -> Bytes {
        self.layout.size()
    }

    pub fn view(&self) -> View<'_> {
        View { layout: &self.layout, address: self.address, skip: 0 }
    }

    /// The GPU that holds it, or its first piece that is on one.
    pub fn gpu(&self) -> Option<&Arc<Gpu>> {
        match &self.home {
            Home::Host => None,
            Home::Device { gpu, .. } => Some(gpu),
            Home::Mixed(pieces) => pieces.iter().find_map(Self::gpu),
        }
    }
}

/// Finds the memory under a layout with as few queries as it can.
struct Survey {
    address: u64,
    last: Option<Allocation>,
}

impl Survey {
    #[inline]
    fn home(&mut self, layout: &Layout) -> Result<Home> {
        if let Some(owner) = self.sole_owner(layout)? {
            return self.home_of(owner, layout);
        }
        let mut runs = Vec::new();
        self.split(layout, &mut runs)?;
        let piece = |(owner, builder): (_, Builder)| {
            let layout = builder.finish();
            Ok(Buffer { address: self.address, home: self.home_of(owner, &layout)?, layout })
        };
        runs.into_iter().map(piece).collect::<Result<_>>().map(Home::Mixed)
    }

    #[inline]
    fn home_of(&self, owner: Option<Owner>, layout: &Layout) -> Result<Home> {
        let Some(owner) = owner else { return Ok(Home::Host) };
        let plain = self.last.as_ref().is_some_and(|last| last.plain && self.covers(last, layout));
        Ok(Home::Device { gpu: Gpu::of(owner)?, plain })
    }

    fn covers(&self, allocation: &Allocation, layout: &Layout) -> bool {
        let span = layout.span();
        [span.start, span.end - 1]
            .iter()
            .all(|at| allocation.range.contains(&self.address.wrapping_add_signed(*at)))
    }

    /// `None` for host memory.
    #[inline]
    fn owner_at(&mut self, offset: i64) -> Result<Option<Owner>> {
        let at = self.address.wrapping_add_signed(offset);
        if !self.last.as_ref().is_some_and(|last| last.range.contains(&at)) {
            let Some(allocation) = gpu::find_allocation(at)? else { return Ok(None) };
            self.last = Some(allocation);
        }
        Ok(self.last.as_ref().map(|last| last.owner))
    }

    /// `None` if the layout has several.
    #[inline]
    fn sole_owner(&mut self, layout: &Layout) -> Result<Option<Option<Owner>>> {
        let owner = self.owner_at(layout.offset())?;
        if layout.is_contiguous() || self.last.as_ref().is_some_and(|last| self.covers(last, layout)) {
            return Ok(Some(owner));
        }
        let (address, page) = (self.address, |at: u64| at / PAGE);
        let first_page = page(address.wrapping_add_signed(layout.offset()));
        for offset in layout.probes().filter(|at| page(address.wrapping_add_signed(*at)) != first_page) {
            if self.owner_at(offset)? != owner {
                return Ok(None);
            }
        }
        Ok(Some(owner))
    }

    fn split(&mut self, layout: &Layout, runs: &mut Vec<(Option<Owner>, Builder)>) -> Result<()> {
        for piece in layout.pieces() {
            let Some(owner) = self.sole_owner(&piece)? else {
                self.split(&piece, runs)?;
                continue;
            };
            if runs.last().is_none_or(|run| run.0 != owner) {
                runs.push((owner, Builder::default()));
            }
            runs.last_mut().expect("pushed just above").1.push(piece);
        }
        Ok(())
    }
}
