//! The application's collective call, with some of its arguments replaced.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::Arc;

use super::arguments::{Arguments, Form, Original, Places};
use super::side::{Shape, Side};
use crate::argument::Argument;
use crate::error::{Class, Error, Result};
use crate::handle::{Address, Datatype, Request};
use crate::handles::Handles;
use crate::message::request_from;

/// The arrays of a [`Rewritten`] call. Like its buffers, they must be kept until the library is done with them.
#[derive(Clone, Default)]
pub struct Arrays(Vec<Arc<Vec<usize>>>);

/// Each setter panics if the side has no such argument, or if an array is shorter than the call needs.
pub struct Rewritten<'a> {
    call: Original,
    arrays: Arrays,
    changed: bool,
    /// The library takes 64-bit counts and displacements in this call.
    wide: bool,
    application: PhantomData<&'a ()>,
}

impl<'a> Rewritten<'a> {
    /// Arrays can be replaced only in [measured](Arguments::measured) arguments.
    #[inline]
    pub fn new(arguments: &Arguments<'a>) -> Self {
        let call = arguments.original;
        let wide = call.call.takes_large_counts();
        Self { call, arrays: Arrays::default(), changed: false, wide, application: PhantomData }
    }

    pub fn is_changed(&self) -> bool {
        self.changed
    }

    /// Whether the application's counts are 64 bits wide, but the library's are not.
    pub fn narrows(&self) -> bool {
        self.call.signature.large && !self.wide
    }

    /// Whether the library's count can hold this.
    pub fn fits(&self, count: i64) -> bool {
        self.wide || c_int::try_from(count).is_ok()
    }

    pub fn fits_displacement(&self, displacement: i64) -> bool {
        self.call.signature.has_wide_displacements() || self.fits(displacement)
    }

    /// The error for a number that does not fit.
    pub fn too_large() -> Error {
        Error::new(Class::Count, "a count or displacement is too large for this MPI library's int")
    }

    pub fn set_address(&mut self, side: &Side, address: Address) {
        self.set(self.places(side).address, address.word());
    }

    pub fn set_count(&mut self, side: &Side, count: c_int) {
        assert_eq!(self.places(side).shape, Shape::Even);
        self.set(self.places(side).counts, count.word());
    }

    pub fn set_datatype(&mut self, side: &Side, datatype: Datatype) {
        assert_ne!(self.places(side).shape, Shape::W);
        self.set(self.places(side).datatypes, datatype.word());
    }

    pub fn set_counts(&mut self, side: &Side, counts: impl Iterator<Item = i64>) -> Result<()> {
        assert_ne!(self.places(side).shape, Shape::Even);
        self.set_numbers(side, self.places(side).counts, counts, self.wide)
    }

    pub fn set_displacements(&mut self, side: &Side, displacements: impl Iterator<Item = i64>) -> Result<()> {
        let place = self.places(side).displacements.expect("the side has displacements");
        self.set_numbers(
            side,
            place,
            displacements,
            self.wide || self.call.signature.has_wide_displacements(),
        )
    }

    pub fn set_datatypes(&mut self, side: &Side, datatypes: impl Iterator<Item = Datatype>) {
        assert_eq!(self.places(side).shape, Shape::W);
        let handles: Handles<_> = datatypes.collect();
        self.set_array(side, self.places(side).datatypes, handles.len(), handles.into_words());
    }

    pub fn arrays(&self) -> Arrays {
        self.arrays.clone()
    }

    /// Makes a blocking call.
    pub fn run(&self) -> Result<()> {
        assert_eq!(self.call.signature.form, Form::Blocking);
        // SAFETY: each word is the call's own, or of the same type.
        unsafe { self.call.call.invoke(self.call.words) }
    }

    /// Makes a nonblocking or persistent call. The application's request is left alone.
    pub fn start(&self) -> Result<Request> {
        let Original { call, mut words, request, .. } = self.call;
        request_from(|made| {
            words[request.expect("the call has a request")] = made.word();
            // SAFETY: as in `run`.
            unsafe { call.invoke(words) }
        })
    }

    fn places(&self, side: &Side) -> Places {
        self.call.signature.positions().sides[side.index]
    }

    fn set(&mut self, place: usize, word: usize) {
        (self.call.words[place], self.changed) = (word, true);
    }

    fn set_numbers(
        &mut self,
        side: &Side,
        place: usize,
        numbers: impl Iterator<Item = i64>,
        wide: bool,
    ) -> Result<()> {
        let (length, array) = if wide {
            let array: Vec<_> = numbers.map(Argument::word).collect();
            (array.len(), array)
        } else {
            let narrow: Option<Vec<_>> = numbers.map(|number| c_int::try_from(number).ok()).collect();
            let narrow = narrow.ok_or_else(Self::too_large)?;
            (narrow.len(), bytemuck::pod_collect_to_vec(&narrow))
        };
        self.set_array(side, place, length, array);
        Ok(())
    }

    fn set_array(&mut self, side: &Side, place: usize, length: usize, array: Vec<usize>) {
        assert!(self.call.blocks.is_some_and(|blocks| blocks[side.index] <= length));
        self.set(place, array.as_ptr().word());
        self.arrays.0.push(Arc::new(array));
    }
}
