//! Reading and writing files from device memory (MPI 4.1, section 14.4).
//!
//! No library does this itself, CUDA-aware or not, so every transfer is staged through the host.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::p2p::cargo::{self, Cargo};
use crate::route::{Buffer, Direction, Leg, Legs, Mirror, Staging};
use mpi::abi::File;
use mpi::file::{Access, View};
use mpi::message::request_from;
use mpi::{Address, Call, Data, Out, Request, Result, Status, Statuses};

/// The most that is staged at once, where a call may be made in pieces.
const PIECE: u64 = 32 << 20;

/// How the ranks of a file share a blocking call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Independent,
    /// It is collective, or uses the shared file pointer, so it has to stay one call.
    Shared,
}

enum Host {
    /// The file holds the bytes as they are: part of the buffer, packed.
    Packed { buffer: Buffer, staging: Staging, skip: u64, bytes: u64 },
    /// The library converts them, so it has to see the datatype.
    Typed(Mirror),
}

struct Transfer {
    host: Host,
    reads: bool,
    /// What the library is given.
    data: Data,
}

impl Transfer {
    fn whole(access: &Access, buffer: Buffer, view: &View) -> Result<Self> {
        if view.native && !buffer.layout.is_contiguous() {
            return Self::piece(access, &buffer, 0, buffer.size());
        }
        let mirror = Mirror::new(buffer)?;
        let data = Data { address: mirror.address(), ..access.data };
        Ok(Self { host: Host::Typed(mirror), reads: access.reads, data })
    }

    fn piece(access: &Access, buffer: &Buffer, skip: u64, bytes: u64) -> Result<Self> {
        let staging = buffer.host_staging_for(bytes)?;
        let data = Data::bytes(staging.address(), bytes);
        Ok(Self {
            host: Host::Packed { buffer: buffer.clone(), staging, skip, bytes },
            reads: access.reads,
            data,
        })
    }

    /// `None` if the library can have the buffer.
    fn find(access: &Access) -> Result<Option<Self>> {
        find(access)?.map(|(buffer, view)| Self::whole(access, buffer, &view)).transpose()
    }

    fn leg(&self) -> Leg<'_> {
        match &self.host {
            Host::Packed { buffer, staging, skip, bytes } => {
                Leg { buffer, skip: *skip, bytes: *bytes, spot: staging.spot() }
            }
            Host::Typed(mirror) => mirror.leg(),
        }
    }

    fn reflect(&self, direction: Direction) {
        if let Host::Typed(mirror) = &self.host {
            mirror.reflect(direction);
        }
    }
}

/// A read stages the buffer's present contents too. At the end of a file some libraries count bytes that
/// they never read, and this way those stay as they were.
impl Cargo for Transfer {
    fn outbound<'a>(&'a self, legs: &mut Legs<'a>) {
        match &self.host {
            Host::Packed { staging, buffer, .. } => staging.count(true, || buffer.size()),
            Host::Typed(mirror) => mirror.count(),
        }
        legs.push(self.leg());
    }

    fn loaded(&self) {
        self.reflect(Direction::Pack);
    }

    fn inbound<'a>(&'a self, _: &Status, legs: &mut Legs<'a>) {
        if self.reads {
            self.reflect(Direction::Unpack);
            legs.push(self.leg());
        }
    }
}

fn find(access: &Access) -> Result<Option<(Buffer, View)>> {
    let Some(buffer) = Buffer::for_file(access.data)? else { return Ok(None) };
    Ok(Some((buffer, access.file.view()?)))
}

pub fn blocking(call: &Call, access: Access, sharing: Sharing, status: Statuses) -> Result<()> {
    let Some((buffer, view)) = find(&access)? else { return access.invoke(call, status) };
    let (size, piece) = (buffer.size(), PIECE.next_multiple_of(view.unit));
    let divisible = sharing == Sharing::Independent && view.native && size.is_multiple_of(view.unit);
    if size <= piece || !divisible || status.is_invalid() || access.file.is_atomic()? {
        let transfer = Transfer::whole(&access, buffer, &view)?;
        return cargo::around(&transfer, || Access { data: transfer.data, ..access }.invoke(call, status));
    }
    let (mut moved, mut last) = (0, Status::default());
    for skip in (0..size).step_by(piece as usize) {
        let transfer = Transfer::piece(&access, &buffer, skip, piece.min(size - skip))?;
        let offset = access.offset.map(|offset| offset + (skip / view.unit) as i64);
        cargo::around(&transfer, || {
            Access { data: transfer.data, offset, ..access }.invoke(call, &mut last)
        })?;
        moved += last.bytes();
    }
    status.set(0, last.with_bytes(moved));
    Ok(())
}

pub fn nonblocking(call: &Call, access: Access, request: Out<Request>) -> Result<()> {
    let (cargo, data): (Arc<dyn Cargo>, _) = match Transfer::find(&access)? {
        _ if request.is_null() => return access.invoke(call, request),
        Some(transfer) => {
            let data = transfer.data;
            (Arc::new(transfer), data)
        }
        // A wait that polls for tickets has to know of it, or MPICH would never advance it.
        None if node::get().is_some() => (Arc::new(()), access.data),
        None => return access.invoke(call, request),
    };
    let start = || request_from(|made| Access { data, ..access }.invoke(call, made));
    request.store(cargo::start(cargo, access.file.into(), start)?);
    Ok(())
}

/// A file has at most one split collective under way.
static BEGUN: LazyLock<Mutex<FxHashMap<File, Transfer>>> = LazyLock::new(Mutex::default);

pub fn begin(call: &Call, access: Access) -> Result<()> {
    let Some(transfer) = Transfer::find(&access)? else { return access.invoke(call, ()) };
    cargo::load(&transfer)?;
    Access { data: transfer.data, ..access }.invoke(call, ())?;
    BEGUN.lock().insert(access.file, transfer);
    Ok(())
}

pub fn end(call: &Call, file: File, buffer: Address, status: Statuses) -> Result<()> {
    let transfer = BEGUN.lock().remove(&file);
    let address = transfer.as_ref().map_or(buffer, |transfer| transfer.data.address);
    mpi::file::end(call, file, address, status)?;
    transfer.map_or(Ok(()), |transfer| cargo::unload(&transfer))
}

pub fn finalise() {
    BEGUN.lock().clear();
}
