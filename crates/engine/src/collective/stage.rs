//! Builds the call that the library is given in the general form, and what must be kept while it runs.

use crate::p2p::cargo::Cargo;
use crate::route::{Buffer, Direction, Leg, Legs, Mirror, Staging, Survey};
use formats::report::Via;
use mpi::collective::{Arguments, Arrays, Rewritten};
use mpi::datatype::OwnedType;
use mpi::{Datatype, Status};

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
pub struct Goods {
    pub staged: Vec<(Staging, Vec<Item>)>,
    pub mirrors: Vec<Reflection>,
    /// A buffer that the library uses in place.
    pub in_place: Vec<Buffer>,
    arrays: Arrays,
    datatypes: Vec<OwnedType>,
}

pub struct Stage<'a> {
    pub survey: Survey,
    pub goods: Goods,
    pub call: Rewritten<'a>,
}

impl<'a> Stage<'a> {
    #[inline]
    pub fn new(arguments: &Arguments<'a>) -> Self {
        Self { survey: Survey::default(), goods: Goods::default(), call: Rewritten::new(arguments) }
    }

    pub fn keep(&mut self, datatype: OwnedType) -> Datatype {
        let handle = datatype.handle();
        self.goods.datatypes.push(datatype);
        handle
    }

    /// Whether we will see the call through, rather than hand it over.
    pub fn is_used(&self) -> bool {
        self.call.is_changed() || !self.goods.in_place.is_empty()
    }

    #[inline]
    pub fn finish(mut self) -> Option<(Rewritten<'a>, Goods)> {
        self.goods.arrays = self.call.arrays();
        self.is_used().then_some((self.call, self.goods))
    }
}

impl Goods {
    fn legs(&self, wanted: fn(&Item) -> bool) -> impl Iterator<Item = Leg<'_>> {
        self.staged.iter().flat_map(move |(staging, items)| {
            items.iter().filter(move |item| wanted(item)).map(
                |Item { buffer, skip, bytes, offset, .. }| Leg {
                    buffer,
                    skip: *skip,
                    bytes: *bytes,
                    spot: staging.spot().plus(*offset),
                },
            )
        })
    }
}

impl Cargo for Goods {
    fn outbound<'a>(&'a self, legs: &mut Legs<'a>) {
        for (staging, items) in &self.staged {
            staging.count(items.iter().any(|item| item.buffer.gpu().is_some()), || {
                items.iter().map(|item| item.bytes).sum()
            });
        }
        self.mirrors.iter().for_each(|each| each.mirror.count());
        self.in_place.iter().for_each(|buffer| Via::Device.count(|| buffer.size()));
        legs.extend(self.legs(|item| item.load));
        legs.extend(self.mirrors.iter().filter(|each| each.load).map(|each| each.mirror.leg()));
        legs.extend(self.in_place.iter().map(Leg::in_place));
    }

    fn loaded(&self) {
        self.mirrors.iter().filter(|each| each.load).for_each(|each| each.mirror.reflect(Direction::Pack));
    }

    fn inbound<'a>(&'a self, _: &Status, legs: &mut Legs<'a>) {
        legs.extend(self.legs(|item| item.store));
        for Reflection { mirror, store, .. } in self.mirrors.iter().filter(|each| each.store > 0) {
            mirror.reflect(Direction::Unpack);
            legs.push(mirror.leg().part(0, *store));
        }
    }
}
