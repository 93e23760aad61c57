//! KaHIP, loaded at run time.

use std::ffi::{c_int, c_void};
use std::path::Path;

use libloading::Library;

use super::graph::Arrays;

/// The preconfiguration that `kaHIP_interface.h` calls `FAST`.
const FAST: c_int = 0;
const IMBALANCE: f64 = 0.01;

/// An array of `kahip_idx`, whose width is chosen when KaHIP is built.
type Indices = *mut c_void;
type Kaffpa = unsafe extern "C" fn(
    vertices: &mut c_int,
    vertex_weights: *mut c_int,
    starts: Indices,
    weights: Indices,
    neighbours: Indices,
    part_count: &mut c_int,
    imbalance: &mut f64,
    silent: bool,
    seed: c_int,
    mode: c_int,
    cut: Indices,
    parts: *mut c_int,
);

pub struct Kahip {
    kaffpa: Kaffpa,
    wide: bool,
    _library: Library,
}

impl Kahip {
    pub fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: KaHIP's constructors have no preconditions, and these are the signatures in its header.
        unsafe {
            let library = Library::new(path)?;
            // Releases that lack this have only 32-bit indices.
            let width = library.get::<unsafe extern "C" fn() -> c_int>(b"kahip_sizeof_idx");
            let wide = width.is_ok_and(|width| width() == 8);
            Ok(Self { kaffpa: *library.get(b"kaffpa")?, wide, _library: library })
        }
    }

    pub(super) fn bisect(&self, mut arrays: Arrays, size: usize) -> Vec<c_int> {
        // KaHIP makes equal parts, so a lone heavy vertex makes up what the smaller one lacks.
        let vertices = arrays.starts.len() - 1;
        let (mut weights, lack) = (vec![1; vertices], vertices.abs_diff(2 * size));
        if lack > 0 {
            weights.push(lack as c_int);
            arrays.starts.push(arrays.neighbours.len() as i32);
        }
        let mut sides =
            if self.wide { self.call::<i64>(arrays, weights) } else { self.call::<i32>(arrays, weights) };
        if sides.get(vertices).is_some_and(|&side| (side == 0) != (2 * size < vertices)) {
            sides.iter_mut().for_each(|side| *side ^= 1);
        }
        sides.truncate(vertices);
        sides
    }

    fn call<Index: From<i32>>(&self, arrays: Arrays, mut vertex_weights: Vec<c_int>) -> Vec<c_int> {
        let mut lists = [arrays.starts, arrays.weights, arrays.neighbours, vec![0]]
            .map(|list| list.into_iter().map(Index::from).collect::<Vec<_>>());
        let [starts, weights, neighbours, cut] = lists.each_mut().map(|list| list.as_mut_ptr().cast());
        let mut sides = vec![0; vertex_weights.len()];
        // SAFETY: the arrays hold a valid graph in indices of the library's width, and `sides` has room.
        unsafe {
            (self.kaffpa)(
                &mut (sides.len() as c_int),
                vertex_weights.as_mut_ptr(),
                starts,
                weights,
                neighbours,
                &mut 2,
                &mut { IMBALANCE },
                true,
                1,
                FAST,
                cut,
                sides.as_mut_ptr(),
            );
        }
        sides
    }
}
