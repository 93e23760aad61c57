//! `MPI_Pack`, `MPI_Unpack` and their external forms (MPI 4.1, sections 5.2 and 5.3).
//!
//! The libraries' own packed format is the typemap's bytes in order, so the two can be mixed.

use std::ffi::c_int;

use super::buffer::{Buffer, Survey};
use super::staging::Packed;
use super::{BufferCopy, Direction, Mirror, copy_now, model, policy};
use crate::datatype;
use formats::report::{self, Via};
use layout::{Bytes, Layout, Transfer, View};
pub use mpi::pack::Format;
use mpi::{Address, Call, Class, Comm, Data, Error, Result, abi};

/// From this size on, the driver's own copy to pageable memory beats a detour through a pinned slab.
const DRIVER_COPIES: Bytes = 1 << 20;

/// The arguments of one call.
#[derive(Clone, Copy)]
pub struct Packing {
    pub direction: Direction,
    pub format: Format,
    pub data: Data,
    pub packed: Address,
    pub size: i64,
}

impl Packing {
    #[inline(always)]
    pub fn run(&self, call: &Call, position: &mut i64) -> Result<()> {
        let Format::Native(comm) = self.format else { return self.run_anywhere(call, position) };
        if Survey::is_needed() || self.size > c_int::MAX.into() {
            return self.run_anywhere(call, position);
        }
        // One element of a known type needs no layout of its own, which for a small one is much of the time.
        if self.data.count != 1 || comm.is_null() {
            return self.run_on_host(call, position);
        }
        match datatype::peek(
            self.data.datatype,
            #[inline(always)]
            |element| self.by_engine(&element.layout, position),
        ) {
            Some(true) => self.announce(call),
            Some(false) => self.by_library(call, position),
            None => self.run_on_host(call, position),
        }
    }

    #[inline(never)]
    fn run_on_host(&self, call: &Call, position: &mut i64) -> Result<()> {
        match Survey::host_type(self.data, self.comm())? {
            Some(element) => self.by_either(call, &element.repeated(self.data.count as u64)?, position),
            None => self.by_library(call, position),
        }
    }

    fn by_either(&self, call: &Call, layout: &Layout, position: &mut i64) -> Result<()> {
        if self.by_engine(layout, position) { self.announce(call) } else { self.by_library(call, position) }
    }

    /// For host memory on both sides. Returns whether the CPU engine took the call.
    #[inline(always)]
    fn by_engine(&self, layout: &Layout, position: &mut i64) -> bool {
        let (Self { data, packed, size, .. }, bytes) = (self, layout.size());
        // Bad arguments are the library's to report, and so is MPI_BOTTOM, which MPICH 4.0 refuses.
        let valid = *position >= 0
            && size.saturating_sub(*position) >= bytes as i64
            && !data.address.is_null()
            && !packed.is_null();
        let ours =
            valid && policy::get().is_some_and(|policy| policy.host_pack) && model::engine_packs(layout);
        if ours {
            let from = View { layout, address: data.address.into(), skip: 0 };
            let pack = Transfer { from, to: View::contiguous(packed.offset(*position).into()), bytes };
            if report::is_watching() {
                self.watched(layout, *position);
            } else {
                cpu::copy(if self.direction == Direction::Pack { pack } else { pack.reversed() });
            }
            *position += bytes as i64;
        }
        ours
    }

    #[cold]
    fn watched(&self, layout: &Layout, position: i64) {
        let buffer = Buffer::on_host(self.data.address, layout.clone());
        Via::Host.count(|| buffer.size());
        // Host memory alone can't fail.
        let _ = copy_now(
            self.direction,
            &[BufferCopy::whole(&buffer, Packed::on_host(self.packed.offset(position).into()))],
        );
    }

    #[inline(never)]
    fn run_anywhere(self, call: &Call, position: &mut i64) -> Result<()> {
        let native = matches!(self.format, Format::Native(_));
        let too_large = native && !call.takes_large_counts() && self.size > c_int::MAX.into();
        let ours =
            policy::get().is_some_and(|policy| !(native && policy.leave_pack)) && cuda::is_initialised();
        if !(ours || too_large)
            || self.size < 0
            || self.packed.is_null()
            || policy::leaves(self.data.datatype)?
        {
            return self.by_library(call, position);
        }
        let Some(buffer) = Buffer::anywhere(self.data, self.comm())? else {
            return self.by_library(call, position);
        };
        let room = self.size.saturating_sub(*position).max(0) as Bytes;
        // In external32 no type is more than twice its native size.
        let window = room.min(buffer.size() * if native { 1 } else { 2 });
        let packed = Buffer::new(self.packed.offset(*position), Layout::block(window))?;
        if buffer.gpu().is_none() && packed.gpu().is_none() && !too_large {
            return if native {
                self.by_either(call, &buffer.layout, position)
            } else {
                self.by_library(call, position)
            };
        }
        if *position < 0 {
            return Err(Error::new(Class::Argument, format!("the position is negative ({position})")));
        }
        Via::Pack.count(|| buffer.size());
        if !native || window < buffer.size() {
            return self.through_mirrors(call, buffer, packed, position);
        }
        copy(self.direction, &buffer, &packed)?;
        *position += window as i64;
        self.announce(call)
    }

    #[inline(always)]
    fn announce(&self, call: &Call) -> Result<()> {
        mpi::pack::announce(call, self.format);
        Ok(())
    }

    pub fn comm(&self) -> Comm {
        match self.format {
            Format::Native(comm) => comm,
            Format::External(_) => abi().comm_world,
        }
    }

    #[inline(never)]
    fn by_library(self, call: &Call, position: &mut i64) -> Result<()> {
        mpi::pack::by_library(call, self.format, self.data, (self.packed, self.size), position)
    }

    /// Has the library work on host copies: to convert, or to treat a short buffer in its own way. Open
    /// MPI refuses one, and MPICH packs what fits.
    fn through_mirrors(self, call: &Call, buffer: Buffer, packed: Buffer, position: &mut i64) -> Result<()> {
        // A position of 0 is kept apart from the others, because Open MPI accepts an empty buffer.
        let (start, window) = ((*position).min(1), packed.size() as i64);
        let (buffer, packed) = (Mirror::new(buffer)?, Mirror::new(packed)?);
        buffer.load()?;
        packed.load()?;
        let (data, address) =
            (Data { address: buffer.address(), ..self.data }, packed.address().offset(-start));
        let mut end = start;
        Self { data, packed: address, size: start + window, ..self }.by_library(call, &mut end)?;
        match self.direction {
            Direction::Pack if end > start => {
                copy_now(Direction::Unpack, &[packed.copy().part(0, (end - start) as Bytes)])?
            }
            Direction::Pack => {}
            Direction::Unpack => buffer.store()?,
        }
        *position += end - start;
        Ok(())
    }
}

/// Copies between a buffer and contiguous memory of the same size, of any kind.
fn copy(direction: Direction, buffer: &Buffer, packed: &Buffer) -> Result<()> {
    let address = packed.address.into();
    let reachable = match packed.gpu() {
        Some(gpu) if buffer.is_all_on(Some(gpu)) => Packed::inside(packed),
        None if buffer.gpu().is_none() || buffer.size() >= DRIVER_COPIES => Some(Packed::on_host(address)),
        _ => None,
    };
    if let Some(packed) = reachable {
        return copy_now(direction, &[BufferCopy::whole(buffer, packed).via(Via::Pack)]);
    }
    let staging = if buffer.gpu().is_some() { buffer } else { packed }.host_staging()?;
    let (from, to) = if direction == Direction::Pack { (buffer, packed) } else { (packed, buffer) };
    copy_now(Direction::Pack, &[BufferCopy::whole(from, staging.packed()).via(Via::Pack)])?;
    copy_now(Direction::Unpack, &[BufferCopy::whole(to, staging.packed()).via(Via::Pack)])
}
