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
mod call_errors;
mod calls;
mod collectives;
mod command;
mod corners;
mod coverage;
mod datatypes;
mod direct;
mod doctor;
mod errors;
mod examples;
mod files;
mod fortran;
mod forwarded;
mod gpus;
mod guest;
mod held;
mod host;
mod hosts;
mod install;
mod knobs;
mod large;
mod lifecycle;
mod linking;
mod measuring;
mod memory;
mod messages;
mod outside;
mod overlap;
mod paced;
mod pack;
mod page;
mod pending;
mod placement;
mod profile;
mod python;
mod real_applications;
mod replay;
mod report;
mod requests;
mod scale;
mod slabs;
mod streams;
mod stress;
mod tempi_bench;
mod threads;
mod traffic;
mod windows;

areas! {
    applications,
    benchmarks,
    call_errors,
    calls,
    collectives,
    command,
    corners,
    coverage,
    datatypes,
    direct,
    doctor,
    errors,
    examples,
    files,
    fortran,
    forwarded,
    gpus,
    guest,
    held,
    host,
    hosts,
    install,
    knobs,
    large,
    lifecycle,
    linking,
    measuring,
    memory,
    messages,
    outside,
    paced,
    overlap,
    pack,
    page,
    pending,
    placement,
    profile,
    python,
    real_applications,
    replay,
    report,
    requests,
    scale,
    slabs,
    streams,
    stress,
    tempi_bench,
    threads,
    traffic,
    windows,
}
