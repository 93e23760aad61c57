//! One buffer of a collective call, and the arrays that describe its blocks.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr::with_exposed_provenance;

use crate::abi::abi;
use crate::datatype::Data;
use crate::handle::{Address, Datatype};

/// How a buffer with a block for each peer is described.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One count and type.
    Even,
    /// Counts, displacements in elements, and one type.
    V,
    /// Counts, displacements in bytes, and types.
    W,
}

/// What one word of the call says about each block.
#[derive(Clone, Copy)]
pub(super) enum Word {
    Same(i64),
    /// The address of an array of `int`.
    Narrow(usize),
    /// The address of an array of 64-bit numbers.
    Wide(usize),
}

/// A count or displacement for each block.
#[derive(Clone, Copy)]
pub struct Numbers<'a> {
    word: Word,
    /// How many an array is known to have.
    length: usize,
    call: PhantomData<&'a ()>,
}

impl Numbers<'_> {
    pub(super) fn new(word: Word) -> Self {
        Self { word, length: 0, call: PhantomData }
    }

    /// An array can be read only in [measured](super::Arguments::measured) arguments.
    #[inline]
    pub fn get(self, block: usize) -> i64 {
        assert!(matches!(self.word, Word::Same(_)) || block < self.length);
        // SAFETY: the application's array has that many numbers.
        unsafe {
            match self.word {
                Word::Same(number) => number,
                Word::Narrow(array) => with_exposed_provenance::<c_int>(array).add(block).read().into(),
                Word::Wide(array) => with_exposed_provenance::<i64>(array).add(block).read(),
            }
        }
    }

    fn is_null(self) -> bool {
        matches!(self.word, Word::Narrow(0) | Word::Wide(0))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Datatypes {
    Same(Datatype),
    Array { address: usize, length: usize },
}

/// One buffer of a call.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub address: Address,
    pub shape: Shape,
    pub counts: Numbers<'a>,
    pub displacements: Numbers<'a>,
    pub(super) datatypes: Datatypes,
    /// 0 for the send buffer, and 1 for the receive buffer.
    pub(super) index: usize,
}

impl Side<'_> {
    /// # Safety
    /// Each of its arrays that is not null must have this many items.
    pub(super) unsafe fn set_blocks(&mut self, blocks: usize) {
        for numbers in [&mut self.counts, &mut self.displacements] {
            numbers.length = if numbers.is_null() { 0 } else { blocks };
        }
        if let Datatypes::Array { address: 1.., length } = &mut self.datatypes {
            *length = blocks;
        }
    }

    pub fn is_in_place(&self) -> bool {
        self.address.addr() == abi().in_place as u64
    }

    pub fn has_null_array(&self) -> bool {
        self.counts.is_null()
            || self.displacements.is_null()
            || matches!(self.datatypes, Datatypes::Array { address: 0, .. })
    }

    #[inline]
    pub fn datatype(&self, block: usize) -> Datatype {
        match self.datatypes {
            Datatypes::Same(datatype) => datatype,
            Datatypes::Array { address, length } => {
                assert!(block < length);
                // SAFETY: the application's array has that many handles.
                unsafe { abi().read(with_exposed_provenance(address), block) }
            }
        }
    }

    /// The buffer as `count` elements from its start.
    pub fn elements(&self, count: i64) -> Data {
        Data::new(self.address, count, self.datatype(0))
    }

    /// `extent` is that of the one type, and 1 for `W`.
    #[inline]
    pub fn block(&self, block: usize, extent: i64) -> Data {
        let count = self.counts.get(block);
        let place = if self.shape == Shape::Even {
            count.wrapping_mul(block as i64)
        } else {
            self.displacements.get(block)
        };
        Data::new(self.address.offset(place.wrapping_mul(extent)), count, self.datatype(block))
    }
}
