//! Arrays of handles that we own.

use std::marker::PhantomData;

use crate::abi::abi;
use crate::handle::{Handle, InArray};

/// A C array of handles, at the ABI's own width.
pub struct Handles<H> {
    /// One for each handle. Narrow ones use only the first half.
    words: Vec<usize>,
    kind: PhantomData<H>,
}

impl<H: Handle> FromIterator<H> for Handles<H> {
    fn from_iter<I: IntoIterator<Item = H>>(handles: I) -> Self {
        let handles: smallvec::SmallVec<[H; 8]> = handles.into_iter().collect();
        let mut array = Self { words: vec![0; handles.len()], kind: PhantomData };
        handles.into_iter().enumerate().for_each(|(index, handle)| array.set(index, handle));
        array
    }
}

impl<H: Handle> Handles<H> {
    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> H {
        assert!(index < self.len());
        // SAFETY: no handle is wider than a word.
        unsafe { abi().read(self.words.as_ptr().cast(), index) }
    }

    #[inline]
    pub fn set(&mut self, index: usize, handle: H) {
        assert!(index < self.len());
        // SAFETY: as in `get`.
        unsafe { abi().write(self.words.as_mut_ptr().cast(), index, handle) }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = H> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub(crate) fn as_ptr(&self) -> *const InArray<H> {
        self.words.as_ptr().cast()
    }

    pub(crate) fn as_mut_ptr(&mut self) -> *mut InArray<H> {
        self.words.as_mut_ptr().cast()
    }

    pub(crate) fn into_words(self) -> Vec<usize> {
        self.words
    }
}
