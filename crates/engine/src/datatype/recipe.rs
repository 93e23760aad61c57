//! The arguments of recent constructor calls. Equal ones make equal types, so only the first needs decoding.

use std::ffi::c_int;
use std::num::NonZeroU64;
use std::sync::Arc;

use smallvec::SmallVec;

use super::decoded::Type;
use mpi::Datatype;

/// Enough for a subarray of nine dimensions, or a struct of ten members.
const MOST_WORDS: usize = 32;
const WAYS: usize = 4;
const PLACES: usize = 4096;
const MIXER: u64 = 0xf135_7aea_2e62_a9c5;

/// One call of a constructor: its combiner and its arguments. Those of a long one are not even read.
pub struct Recipe {
    words: [u64; MOST_WORDS],
    /// Past `MOST_WORDS` if the numbers don't fit.
    length: usize,
    elements: SmallVec<[Datatype; 2]>,
}

impl Recipe {
    #[inline(always)]
    pub fn new(combiner: c_int) -> Self {
        let mut words = [0; MOST_WORDS];
        words[0] = combiner as u64;
        Self { words, length: 1, elements: SmallVec::new() }
    }

    #[inline(always)]
    pub fn add_numbers(&mut self, numbers: impl ExactSizeIterator<Item = i64>) {
        let start = self.length;
        self.length = start.saturating_add(numbers.len());
        if let Some(room) = self.words.get_mut(start..self.length) {
            room.iter_mut().zip(numbers).for_each(|(word, number)| *word = number as u64);
        }
    }

    #[inline(always)]
    pub fn add_elements(&mut self, elements: impl ExactSizeIterator<Item = Datatype>) {
        if self.length.saturating_add(elements.len()) > MOST_WORDS {
            self.length = usize::MAX;
        } else {
            elements.for_each(|element| self.elements.push(element));
        }
    }

    /// Its numbers, and then its datatypes' serials. `None` if they are too many, or a datatype has no serial.
    #[inline(always)]
    pub(super) fn resolve(
        &mut self,
        mut serial_of: impl FnMut(Datatype) -> Option<Serial>,
    ) -> Option<&[u64]> {
        let words = self.words.get_mut(..self.length.saturating_add(self.elements.len()))?;
        for (word, element) in words[self.length..].iter_mut().zip(&self.elements) {
            *word = serial_of(*element)?.0.get();
        }
        Some(words)
    }
}

/// Types with the same serial were made alike from the same predefined types. It is never reused, and its low
/// bits are its recipe's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serial(NonZeroU64);

/// What the types of one serial have in common.
#[derive(Default)]
pub struct Shared {
    pub decoded: Option<Arc<Type>>,
    /// While they are not decoded, how much the library has moved of them.
    pub moved: u64,
}

#[derive(Default)]
struct Place {
    hash: u64,
    serial: Option<Serial>,
    last_call: u64,
    words: Vec<u64>,
    shared: Shared,
}

/// A set-associative cache.
pub struct Recipes {
    /// Empty until it is first needed.
    places: Vec<Place>,
    calls: u64,
}

impl Recipes {
    pub const fn new() -> Self {
        Self { places: Vec::new(), calls: 0 }
    }

    /// A serial for a type that is like no other.
    #[inline]
    pub fn unique(&mut self) -> Serial {
        self.calls += 1;
        self.serial_at(0)
    }

    fn serial_at(&self, place: usize) -> Serial {
        Serial(NonZeroU64::MIN.saturating_add(self.calls * PLACES as u64 + place as u64 - 1))
    }

    #[inline(always)]
    pub fn intern(&mut self, words: &[u64]) -> Serial {
        let mixed = words.iter().fold(0u64, |hash, word| hash.wrapping_add(*word).wrapping_mul(MIXER));
        let first = (mixed >> (u64::BITS - PLACES.ilog2())) as usize / WAYS * WAYS;
        self.calls += 1;
        for place in self.places.get_mut(first..first + WAYS).unwrap_or_default() {
            if let Some(serial) = place.serial.filter(|_| place.hash == mixed && place.words == words) {
                place.last_call = self.calls;
                return serial;
            }
        }
        self.replace_oldest(first, mixed, words)
    }

    #[inline(never)]
    fn replace_oldest(&mut self, first: usize, hash: u64, words: &[u64]) -> Serial {
        self.places.resize_with(PLACES, Place::default);
        let oldest = (first..first + WAYS).min_by_key(|at| self.places[*at].last_call).unwrap_or(first);
        let (serial, place) = (self.serial_at(oldest), &mut self.places[oldest]);
        (place.hash, place.serial, place.last_call) = (hash, Some(serial), self.calls);
        place.shared = Shared::default();
        words.clone_into(&mut place.words);
        serial
    }

    /// `None` if its recipe has been replaced, or it never had one.
    #[inline(always)]
    pub fn shared(&mut self, serial: Serial) -> Option<&mut Shared> {
        let place = self.places.get_mut(serial.0.get() as usize % PLACES)?;
        (place.serial == Some(serial)).then_some(&mut place.shared)
    }

    pub fn clear(&mut self) {
        self.places = Vec::new();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_serial_names_one_recipe_for_ever() {
        let mut recipes = Recipes::new();
        let (kept, dropped) = (recipes.intern(&[1, 2, 3]), recipes.intern(&[1, 2, 3, 0]));
        recipes.shared(dropped).unwrap().moved = 7;
        for count in 0..20 * PLACES as u64 {
            let other = recipes.intern(&[2, count]);
            assert!(other != kept && other != dropped);
            assert_eq!(recipes.shared(other).unwrap().moved, 0);
            assert_eq!(recipes.intern(&[1, 2, 3]), kept);
        }
        let unique = recipes.unique();
        assert!(recipes.shared(dropped).is_none() && recipes.shared(unique).is_none());
        recipes.clear();
        assert_ne!(recipes.intern(&[1, 2, 3]), kept);
    }

    #[test]
    fn a_long_list_is_not_read() {
        let mut recipe = Recipe::new(1);
        recipe.add_numbers((0..MOST_WORDS).map(|_| panic!("it was read")));
        recipe.add_numbers([1].into_iter());
        assert!(recipe.resolve(|_| None).is_none());
    }
}
