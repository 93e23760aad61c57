//! Builds the call that the library is given in the general form, and what must be kept while it runs.

use crate::p2p::staged::StagedCall;
use crate::route::{Buffer, BufferCopy, Copies, Direction, Mirror, Staging, Survey};
use formats::report::Via;
use mpi::Datatype;
use mpi::collective::{Arguments, Arrays, Rewritten};
use mpi::datatype::OwnedType;

/// What one rank does in a call: how many blocks it sends and receives.
#[derive(Clone, Copy)]
pub struct Share {
    pub sent: usize,
    pub received: usize,
}

/// Part of a buffer, and its place in a staging.
pub struct Item {
    pub buffer: Buffer,
    pub skip: u64,
    pub bytes: u64,
    pub offset: u64,
    pub load: bool,
    pub store: bool,
}

pub struct Reflection {
    pub mirror: Mirror,
    pub load: bool,
    /// The bytes to copy back.
    pub store: u64,
}

#[derive(Default)]
pub struct StagedBuffers {
    pub staged: Vec<(Staging, Vec<Item>)>,
    pub mirrors: Vec<Reflection>,
    /// A buffer that the library uses in place.
    pub in_place: Vec<Buffer>,
    arrays: Arrays,
    datatypes: Vec<OwnedType>,
}

pub struct Stage<'a> {
    pub survey: Survey,
    pub buffers: StagedBuffers,
    pub call: Rewritten<'a>,
}

impl<'a> Stage<'a> {
    #[inline]
    pub fn new(arguments: &Arguments<'a>) -> Self {
        Self { survey: Survey::default(), buffers: StagedBuffers::default(), call: Rewritten::new(arguments) }
    }

    pub fn keep(&mut self, datatype: OwnedType) -> Datatype {
        let handle = datatype.handle();
        self.buffers.datatypes.push(datatype);
        handle
    }

    /// Whether we will see the call through, rather than hand it over.
    pub fn is_used(&self) -> bool {
        self.call.is_changed() || !self.buffers.in_place.is_empty()
    }

    #[inline]
    pub fn finish(mut self) -> Option<(Rewritten<'a>, StagedBuffers)> {
        self.buffers.arrays = self.call.arrays();
        self.is_used().then_some((self.call, self.buffers))
    }
}

impl StagedBuffers {
    fn copies(&self, wanted: fn(&Item) -> bool) -> impl Iterator<Item = BufferCopy<'_>> {
        self.staged.iter().flat_map(move |(staging, items)| {
            items.iter().filter(move |item| wanted(item)).map(
                |Item { buffer, skip, bytes, offset, .. }| BufferCopy {
                    buffer,
                    skip: *skip,
                    bytes: *bytes,
                    packed: staging.packed().plus(*offset),
                },
            )
        })
    }
}

impl StagedCall for StagedBuffers {
    fn to_pack<'a>(&'a self, copies: &mut Copies<'a>) {
        for (staging, items) in &self.staged {
            staging.count(items.iter().any(|item| item.buffer.gpu().is_some()), || {
                items.iter().map(|item| item.bytes).sum()
            });
        }
        self.mirrors.iter().for_each(|each| each.mirror.count());
        self.in_place.iter().for_each(|buffer| Via::Device.count(|| buffer.size()));
        copies.extend(self.copies(|item| item.load));
        copies.extend(self.mirrors.iter().filter(|each| each.load).map(|each| each.mirror.copy()));
        copies.extend(self.in_place.iter().map(BufferCopy::in_place));
    }

    fn after_packing(&self) {
        self.mirrors.iter().filter(|each| each.load).for_each(|each| each.mirror.reflect(Direction::Pack));
    }

    fn written(&self) -> Vec<&Buffer> {
        let mirrored = self.mirrors.iter().filter(|each| each.store > 0).map(|each| each.mirror.buffer());
        self.copies(|item| item.store).map(|copy| copy.buffer).chain(mirrored).collect()
    }

    fn to_unpack<'a>(&'a self, copies: &mut Copies<'a>) {
        copies.extend(self.copies(|item| item.store));
        for Reflection { mirror, store, .. } in self.mirrors.iter().filter(|each| each.store > 0) {
            mirror.reflect(Direction::Unpack);
            copies.push(mirror.copy().part(0, *store));
        }
    }
}
