//! Reading and writing files from device memory (MPI 4.1, section 14.4).
//!
//! No library does this itself, CUDA-aware or not, so every transfer is staged through the host.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::p2p::staged::{self, StagedCall};
use crate::route::{Buffer, BufferCopy, Copies, Direction, Mirror, Staging};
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
        let data = Data::bytes(staging.region(), bytes);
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

    fn copy(&self) -> BufferCopy<'_> {
        match &self.host {
            Host::Packed { buffer, staging, skip, bytes } => {
                BufferCopy { buffer, skip: *skip, bytes: *bytes, packed: staging.packed() }
            }
            Host::Typed(mirror) => mirror.copy(),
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
impl StagedCall for Transfer {
    fn to_pack<'a>(&'a self, copies: &mut Copies<'a>) {
        match &self.host {
            Host::Packed { staging, buffer, .. } => staging.count(true, || buffer.size()),
            Host::Typed(mirror) => mirror.count(),
        }
        copies.push(self.copy());
    }

    fn after_packing(&self) {
        self.reflect(Direction::Pack);
    }

    fn written(&self) -> Vec<&Buffer> {
        self.reads.then(|| self.copy().buffer).into_iter().collect()
    }

    fn to_unpack<'a>(&'a self, copies: &mut Copies<'a>) {
        if self.reads {
            self.reflect(Direction::Unpack);
            copies.push(self.copy());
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
        return staged::around(&transfer, || Access { data: transfer.data, ..access }.invoke(call, status));
    }
    let (mut moved, mut last) = (0, Status::default());
    for skip in (0..size).step_by(piece as usize) {
        let transfer = Transfer::piece(&access, &buffer, skip, piece.min(size - skip))?;
        let offset = access.offset.map(|offset| offset + (skip / view.unit) as i64);
        staged::around(&transfer, || {
            Access { data: transfer.data, offset, ..access }.invoke(call, &mut last)
        })?;
        moved += last.bytes();
    }
    status.set(0, last.with_bytes(moved));
    Ok(())
}

pub fn nonblocking(call: &Call, access: Access, request: Out<Request>) -> Result<()> {
    let (staged, data): (Arc<dyn StagedCall>, _) = match Transfer::find(&access)? {
        _ if request.is_null() => return access.invoke(call, request),
        Some(transfer) => {
            let data = transfer.data;
            (Arc::new(transfer), data)
        }
        // A wait for our own requests has to know of it, and test it.
        None if mpi::quirks::advances_file_requests_only_when_tested() => (Arc::new(()), access.data),
        None => return access.invoke(call, request),
    };
    let start = || request_from(|made| Access { data, ..access }.invoke(call, made));
    request.store(staged::start(staged, access.file.into(), start)?);
    Ok(())
}

/// A file has at most one split collective under way.
static BEGUN: LazyLock<Mutex<FxHashMap<File, Transfer>>> = LazyLock::new(Mutex::default);

pub fn begin(call: &Call, access: Access) -> Result<()> {
    let Some(transfer) = Transfer::find(&access)? else { return access.invoke(call, ()) };
    staged::pack([&transfer as _].into_iter())?;
    Access { data: transfer.data, ..access }.invoke(call, ())?;
    BEGUN.lock().insert(access.file, transfer);
    Ok(())
}

pub fn end(call: &Call, file: File, buffer: Address, status: Statuses) -> Result<()> {
    let transfer = BEGUN.lock().remove(&file);
    let address = transfer.as_ref().map_or(buffer, |transfer| transfer.data.address);
    mpi::file::end(call, file, address, status)?;
    transfer.map_or(Ok(()), |transfer| staged::unpack(&transfer))
}

pub fn finalise() {
    BEGUN.lock().clear();
}
