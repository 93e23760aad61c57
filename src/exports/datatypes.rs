//! Making, committing and freeing datatypes (MPI 4.1, section 5.1). We only take note of these calls.

use std::ffi::c_int;
use std::iter::once;

use super::boundary::{Entered, world};
use super::export;
use engine::datatype::{self, Recipe};
use mpi::abi::File;
use mpi::{Address, Argument, Class, Datatype, Error, Out, Result, abi};

/// Each row has a constructor's combiner and its arguments, less the last. `count`s and `counts` are those
/// that are wider in the large-count form. An array is followed by its length.
macro_rules! constructors {
    ($($name:ident $(+ $c:ident)? $combiner:ident ($($argument:ident: $kind:ident $([$length:ident])?),*);)*) => {$(
        export!([$name] $(+ $c)? (
            $($argument: constructors!(@type $kind),)* made: Out<Datatype>
        ) on world(), Local => |call| {
            if call.is_large() && !call.exists() {
                forward_narrowed(call, &[$(constructors!(@narrowed $kind $argument $($length)?)),*])?;
            } else {
                call.forward()?;
            }
            let mut recipe = Recipe::new(abi().$combiner);
            $(constructors!(@note recipe $kind $argument $($length)?);)*
            made.load().into_iter().for_each(|made| datatype::made(made, &mut recipe));
            Ok(())
        });
    )*};
    (@type count) => { Count };
    (@type counts) => { Out<Count> };
    (@type int) => { c_int };
    (@type ints) => { Out<c_int> };
    (@type offset) => { i64 };
    (@type offsets) => { Out<i64> };
    (@type element) => { Datatype };
    (@type elements) => { Out<Datatype> };

    (@narrowed count $value:ident) => { Wide::Count($value.into()) };
    (@narrowed counts $array:ident $length:ident) => {
        Wide::Counts((!$array.is_null()).then(|| constructors!(@read $array $length).collect()))
    };
    (@narrowed $($other:ident)*) => { Wide::Unchanged };

    (@note $recipe:ident element $element:ident) => { $recipe.add_elements(once($element)) };
    (@note $recipe:ident elements $array:ident $length:ident) => {
        // SAFETY: the library has just read as many.
        $recipe.add_elements(unsafe { $array.handles($length as usize) })
    };
    (@note $recipe:ident $kind:ident $value:ident) => { $recipe.add_numbers(once($value.into())) };
    (@note $recipe:ident $kind:ident $array:ident $length:ident) => {
        $recipe.add_numbers(constructors!(@read $array $length))
    };

    (@read $array:ident $length:ident) => {
        // SAFETY: the row gives the array's length. One that is too long for an `int` is read as empty.
        unsafe { $array.list(c_int::try_from($length).unwrap_or(0)) }.iter().map(i64::from)
    };
}

constructors! {
    Type_dup combiner_dup (old: element);
    Type_contiguous combiner_contiguous (n: count, old: element);
    Type_vector + c combiner_vector (n: count, length: count, stride: count, old: element);
    Type_create_hvector + c combiner_hvector (n: count, length: count, stride: offset, old: element);
    Type_create_resized + c combiner_resized (old: element, lower_bound: offset, extent: offset);
    Type_indexed + c combiner_indexed (n: count, lengths: counts[n], starts: counts[n], old: element);
    Type_create_hindexed + c combiner_hindexed (n: count, lengths: counts[n], starts: offsets[n], old: element);
    Type_create_indexed_block + c combiner_indexed_block (n: count, length: count, starts: counts[n], old: element);
    Type_create_hindexed_block + c combiner_hindexed_block (
        n: count, length: count, starts: offsets[n], old: element
    );
    Type_create_struct + c combiner_struct (n: count, lengths: counts[n], starts: offsets[n], old: elements[n]);
    Type_create_subarray + c combiner_subarray (
        n: int, sizes: counts[n], lengths: counts[n], starts: counts[n], order: int, old: element
    );
    Type_create_darray + c combiner_darray (
        ranks: int, rank: int, n: int, sizes: counts[n], distributions: ints[n], blocks: ints[n], grid: ints[n],
        order: int, old: element
    );
}

export!([Type_commit] (handle: Out<Datatype>) on world(), Local => |call| {
    call.forward().map(|()| handle.load().into_iter().for_each(datatype::committed))
});

export!([Type_free] (freed: Out<Datatype>) on world(), Local => |call| {
    freed.load().map_or(Ok(()), datatype::forget).and_then(|()| call.forward())
});

export!([File_get_view] (
    file: File, start: Address, element: Out<Datatype>, filetype: Out<Datatype>, representation: Address
) on file, Local => |call| hand_out(call, &[element, filetype]));

export!([Type_create_f90_real, Type_create_f90_complex] (
    precision: c_int, range: c_int, made: Out<Datatype>
) on world(), Local => |call| hand_out(call, &[made]));

export!([Type_create_f90_integer] (range: c_int, made: Out<Datatype>) on world(), Local => |call| hand_out(call, &[made]));

// Only MPICH has the large-count form, and it hands out the very handles that the type was made from.
export!([Type_get_contents] (
    whole: Datatype, most_integers: c_int, most_addresses: c_int, most_parts: c_int, integers: Address,
    addresses: Address, parts: Out<Datatype>
) on world(), Local => |call| {
    call.forward()?;
    let count = whole.parts()?.min(most_parts.max(0) as usize);
    // SAFETY: the library has just written as many.
    unsafe { parts.handles(count) }.for_each(datatype::handed_out);
    Ok(())
});

/// Forwards a call that gives the application datatypes which no constructor describes.
fn hand_out(call: &Entered, handles: &[Out<Datatype>]) -> Result<()> {
    call.forward().map(|()| handles.iter().filter_map(|handle| handle.load()).for_each(datatype::handed_out))
}

/// An argument of a large-count call.
enum Wide {
    Unchanged,
    Count(i64),
    Counts(Option<Vec<i64>>),
}

/// For a library that has only the `int` form.
#[cold]
fn forward_narrowed(call: &Entered, arguments: &[Wide]) -> Result<()> {
    let narrow = |count: &i64| {
        c_int::try_from(*count)
            .map_err(|_| Error::new(Class::Count, "a count is too large for this MPI library's int"))
    };
    let mut arrays = Vec::new();
    for (place, argument) in arguments.iter().enumerate() {
        match argument {
            Wide::Count(count) => _ = narrow(count)?,
            Wide::Counts(Some(counts)) => {
                arrays.push((place, counts.iter().map(narrow).collect::<Result<Vec<_>>>()?))
            }
            Wide::Counts(None) | Wide::Unchanged => {}
        }
    }
    let changes: Vec<_> = arrays.iter().map(|(place, array)| (*place, array.as_ptr().word())).collect();
    // SAFETY: each array has the application's numbers, as the `int` form takes them.
    unsafe { call.forward_with(&changes) }
}
