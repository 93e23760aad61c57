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

mod benchmarks;
mod errors;
mod guest;
mod knobs;
mod large;
mod linking;
mod memory;
mod messages;
mod pack;
mod requests;
mod slabs;
mod streams;

areas! {
    benchmarks,
    errors,
    guest,
    knobs,
    large,
    linking,
    memory,
    messages,
    pack,
    requests,
    slabs,
    streams,
}
