//! Builds the call that the library is given in the general form, and what must be kept while it runs.

use super::too_large;
use crate::p2p::cargo::Cargo;
use crate::route::{Buffer, Direction, Leg, Legs, Mirror, Staging, Survey};
use formats::report::Via;
use mpi::collective::{Arguments, Array, Words};
use mpi::datatype::OwnedType;
use mpi::{Call, Datatype, Result, Status};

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
    arrays: Vec<Array>,
    datatypes: Vec<OwnedType>,
}

pub struct Stage {
    pub survey: Survey,
    pub goods: Goods,
    /// The library takes 64-bit counts and displacements in this call.
    pub wide: bool,
    /// The application's are 64-bit, but the library's are not.
    pub narrowing: bool,
    words: Words,
    changed: bool,
}

impl Stage {
    #[inline]
    pub fn new(call: &Call, arguments: &Arguments) -> Self {
        let wide = call.takes_large_counts();
        let narrowing = arguments.signature.large && !wide;
        Self {
            survey: Survey::default(),
            goods: Goods::default(),
            wide,
            narrowing,
            words: arguments.words,
            changed: false,
        }
    }

    pub fn set(&mut self, word: usize, value: usize) {
        (self.words[word], self.changed) = (value, true);
    }

    pub fn set_array(&mut self, word: usize, array: Array) {
        self.set(word, array.word());
        self.goods.arrays.push(array);
    }

    pub fn set_numbers(&mut self, word: usize, numbers: impl Iterator<Item = i64>, wide: bool) -> Result<()> {
        self.set_array(word, Array::numbers(numbers, wide).ok_or_else(too_large)?);
        Ok(())
    }

    pub fn keep(&mut self, datatype: OwnedType) -> Datatype {
        let handle = datatype.0;
        self.goods.datatypes.push(datatype);
        handle
    }

    /// Whether the library's count can hold this.
    pub fn fits(&self, count: i64) -> bool {
        self.wide || i32::try_from(count).is_ok()
    }

    /// Whether we will see the call through, rather than hand it over.
    pub fn is_used(&self) -> bool {
        self.changed || !self.goods.in_place.is_empty()
    }

    #[inline]
    pub fn finish(self) -> Option<(Words, Goods)> {
        self.is_used().then_some((self.words, self.goods))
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
