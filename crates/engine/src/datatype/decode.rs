//! Rebuilds a datatype's layout from the calls that made it (MPI 4.1, section 5.1).
//!
//! Extents always come from the library, so its rules for bounds and padding are ours too.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::decoded::Type;
use super::draft::Draft;
use layout::arrays::{self, Axis};
use layout::{Builder, Layout, Offset};
use mpi::datatype::{Contents, is_basic};
use mpi::{Class, Datatype, Error, Result, abi};

/// A type on its own, or inside another.
#[derive(Clone)]
struct Part {
    draft: Draft,
    extent: Offset,
    basic_size: Option<u64>,
}

impl Part {
    fn run(&mut self, length: u64) -> Layout {
        self.draft.finish().clone().repeated(length, self.extent)
    }
}

/// A type whose parts are still being decoded.
struct Frame {
    datatype: Datatype,
    contents: Contents,
    parts: Vec<Part>,
}

/// Uses a stack of its own, because types nest to any depth.
pub fn decode(datatype: Datatype, contents: Contents) -> Result<Arc<Type>> {
    let mut stack = vec![Frame { datatype, contents, parts: Vec::new() }];
    // A part that recurs is remembered from its second use on, so that shared parts cost no more time and
    // a long chain no more memory. A handle is a sound key only while we hold it.
    let (mut known, mut held) = (FxHashMap::<Datatype, Option<Part>>::default(), Vec::new());
    loop {
        let frame = stack.last_mut().expect("the root is popped last");
        if let Some(&part) = frame.contents.datatypes.get(frame.parts.len()) {
            match known.get(&part) {
                Some(Some(decoded)) => frame.parts.push(decoded.clone()),
                _ => stack.push(Frame { datatype: part, contents: part.contents()?, parts: Vec::new() }),
            }
            continue;
        }
        let Frame { datatype, contents, mut parts } = stack.pop().expect("seen just above");
        let (mut draft, extent) = (construct(datatype, &contents, &mut parts)?, datatype.extent()?);
        let basic_size = match &parts[..] {
            [] => Some(draft.finish().size()).filter(|size| *size == extent as u64),
            [first, rest @ ..] => {
                first.basic_size.filter(|_| rest.iter().all(|part| part.basic_size == first.basic_size))
            }
        };
        let mut decoded = Part { draft, extent, basic_size };
        let Some(parent) = stack.last_mut() else { return checked(datatype, decoded) };
        let remember = |seen: &mut Option<Part>| {
            decoded.draft.finish();
            *seen = Some(decoded.clone());
        };
        known.entry(datatype).and_modify(remember).or_default();
        parent.parts.push(decoded);
        held.push(contents);
    }
}

fn checked(datatype: Datatype, mut decoded: Part) -> Result<Arc<Type>> {
    let layout = decoded.draft.finish().clone();
    let (ours, theirs) = (layout.size(), datatype.size()?);
    if ours == theirs as u64 {
        return Ok(Type::intern(layout, decoded.extent, decoded.basic_size));
    }
    Err(Error::new(
        Class::Type,
        format!("the datatype's constructors describe {ours} bytes, but its size is {theirs}"),
    ))
}

/// Reads a constructor's arguments in order, wherever the library has put them.
struct Arguments<'a> {
    integers: &'a [i32],
    addresses: &'a [i64],
    large: Option<&'a [i64]>,
}

fn take<T: Copy + Into<i64>>(from: &mut &[T], count: usize) -> Vec<i64> {
    let (taken, rest) = from.split_at(count);
    *from = rest;
    taken.iter().map(|value| (*value).into()).collect()
}

impl Arguments<'_> {
    fn integers(&mut self, count: usize) -> Vec<i64> {
        take(&mut self.integers, count)
    }

    fn counts(&mut self, count: usize) -> Vec<i64> {
        match &mut self.large {
            Some(large) => take(large, count),
            None => self.integers(count),
        }
    }

    fn count(&mut self) -> u64 {
        self.counts(1)[0] as u64
    }

    /// In bytes. With an `extent`, they are given in elements.
    fn displacements(&mut self, count: usize, extent: Option<i64>) -> Vec<i64> {
        match extent {
            Some(extent) => {
                self.counts(count).into_iter().map(|elements| elements.wrapping_mul(extent)).collect()
            }
            None => take(self.large.as_mut().unwrap_or(&mut self.addresses), count),
        }
    }
}

fn construct(datatype: Datatype, contents: &Contents, parts: &mut [Part]) -> Result<Draft> {
    let (abi, combiner) = (abi(), contents.combiner);
    if is_basic(combiner) {
        return basic(datatype).map(Draft::Finished);
    }
    let large = Some(&contents.large[..]).filter(|large| !large.is_empty());
    let mut arguments = Arguments { integers: &contents.integers, addresses: &contents.addresses, large };
    let Some(element) = parts.first_mut() else { return Ok(Draft::Finished(Layout::block(0))) };
    let is = |combiners: &[i32]| combiners.contains(&combiner);
    let unit = is(&[abi.combiner_vector, abi.combiner_indexed, abi.combiner_indexed_block])
        .then_some(element.extent);

    let one_length = is(&[abi.combiner_indexed_block, abi.combiner_hindexed_block]);
    if one_length || is(&[abi.combiner_indexed, abi.combiner_hindexed, abi.combiner_struct]) {
        let count = arguments.count() as usize;
        let lengths = arguments.counts(if one_length { 1 } else { count });
        Ok(list(&arguments.displacements(count, unit), &lengths, parts))
    } else if is(&[abi.combiner_dup, abi.combiner_resized]) {
        Ok(element.draft.take())
    } else if is(&[abi.combiner_contiguous]) {
        Ok(strided(element, arguments.count(), 1, 0))
    } else if is(&[abi.combiner_vector, abi.combiner_hvector]) {
        let (count, length) = (arguments.count(), arguments.count());
        Ok(strided(element, length, count, arguments.displacements(1, unit)[0]))
    } else if is(&[abi.combiner_subarray, abi.combiner_darray]) {
        let mut axes =
            if is(&[abi.combiner_subarray]) { subarray(&mut arguments) } else { darray(&mut arguments) };
        if arguments.integers(1)[0] == i64::from(abi.order_c) {
            axes.reverse();
        }
        Ok(Draft::Finished(arrays::select(element.run(1), element.extent, &axes).settled()))
    } else {
        Err(Error::new(
            Class::Type,
            format!("the datatype was made by a constructor that is not MPI's ({combiner})"),
        ))
    }
}

fn strided(element: &mut Part, length: u64, count: u64, stride: Offset) -> Draft {
    match (length, count) {
        (1, 1) => element.draft.take(),
        _ => Draft::Finished(element.run(length).repeated(count, stride).settled()),
    }
}

/// There is a length and a part for each offset, or one for all.
fn list(offsets: &[Offset], lengths: &[i64], parts: &mut [Part]) -> Draft {
    let run = |parts: &mut [Part], index: usize| {
        let (length, part) = (lengths[index.min(lengths.len() - 1)], index.min(parts.len() - 1));
        parts[part].run(length as u64).shifted(offsets[index])
    };
    let used_once = |index: &usize| parts.len() == offsets.len() && lengths[*index] == 1;
    let long =
        (0..parts.len()).filter(used_once).filter_map(|index| Some((parts[index].draft.long()?, index)));
    if let Some((_, longest)) = long.max() {
        let [before, after] = [0..longest, longest + 1..offsets.len()]
            .map(|indices| indices.map(|index| run(parts, index)).collect());
        return parts[longest].draft.take().surrounded(offsets[longest], before, after);
    }
    let mut builder = Builder::default();
    (0..offsets.len()).for_each(|index| builder.push(run(parts, index)));
    Draft::Finished(builder.finish().settled())
}

/// The only basic types with a hole are pairs of a value and an `int`, such as `MPI_SHORT_INT`.
fn basic(datatype: Datatype) -> Result<Layout> {
    const INDEX: i64 = size_of::<std::ffi::c_int>() as i64;
    let (size, span) = (datatype.size()?, datatype.true_span()?);
    if span.end <= size || size <= INDEX {
        return Ok(Layout::block(size as u64));
    }
    let mut builder = Builder::default();
    builder.push(Layout::block((size - INDEX) as u64));
    builder.push(Layout::block(INDEX as u64).shifted(span.end - INDEX));
    Ok(builder.finish())
}

fn subarray(arguments: &mut Arguments) -> Vec<Axis> {
    let axes = arguments.integers(1)[0] as usize;
    let [lengths, runs, starts] = [(); 3].map(|()| arguments.counts(axes));
    (0..axes).map(|axis| Axis::slice(lengths[axis] as u64, starts[axis] as u64, runs[axis] as u64)).collect()
}

fn darray(arguments: &mut Arguments) -> Vec<Axis> {
    let (abi, header) = (abi(), arguments.integers(3));
    let (mut processes, mut rank, axes) = (header[0] as u64, header[1] as u64, header[2] as usize);
    let lengths = arguments.counts(axes);
    let [distributions, runs, grid] = [(); 3].map(|()| arguments.integers(axes));
    let dealt = arguments.integers.first() == Some(&abi.order_c);
    let axis = |axis: usize| {
        // The process grid is row-major, whatever the array's order.
        let (length, owners) = (lengths[axis] as u64, grid[axis] as u64);
        processes = (processes / owners).max(1);
        let owner = rank / processes;
        rank %= processes;
        let run = match distributions[axis] as i32 {
            // The standard wants one owner here. Given more, libraries deal out blocks in C order, and in Fortran
            // order give everyone everything.
            none if none == abi.distribute_none && dealt => length.div_ceil(owners),
            none if none == abi.distribute_none => return Axis::slice(length, 0, length),
            _ if runs[axis] != i64::from(abi.distribute_dflt_darg) => runs[axis] as u64,
            block if block == abi.distribute_block => length.div_ceil(owners),
            _ => 1,
        };
        Axis::dealt(length, run, owner, owners)
    };
    (0..axes).map(axis).collect()
}
