//! The tests. Each area is a file with one function, `rows`, and a name in the list below.

use crate::row::Row;

macro_rules! areas {
    ($($area:ident,)*) => {
        /// Every row, with the name of its area.
        pub fn rows() -> impl Iterator<Item = (&'static str, Row)> {
            let areas = [$((stringify!($area), $area::rows())),*];
            areas.into_iter().flat_map(|(area, rows)| rows.into_iter().map(move |row| (area, row)))
        }
    };
}

mod applications;
mod benchmarks;
mod bursts;
mod call_errors;
mod calls;
mod collectives;
mod corners;
mod coverage;
mod direct;
mod errors;
mod files;
mod fortran;
mod guest;
mod host;
mod knobs;
mod large;
mod linking;
mod memory;
mod messages;
mod outside;
mod pack;
mod python;
mod requests;
mod scale;
mod slabs;
mod streams;
mod stress;
mod threads;
mod windows;

areas! {
    applications,
    benchmarks,
    bursts,
    call_errors,
    calls,
    collectives,
    corners,
    coverage,
    direct,
    errors,
    files,
    fortran,
    guest,
    host,
    knobs,
    large,
    linking,
    memory,
    messages,
    outside,
    pack,
    python,
    requests,
    scale,
    slabs,
    streams,
    stress,
    threads,
    windows,
}
