//! Forcing a route, and checking from the counters that it was taken.

use anyhow::{Result, ensure};

use crate::output::Output;
use crate::row::Row;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Oneshot,
    Staged,
    Device,
}

impl Route {
    pub const ALL: [Self; 3] = [Self::Oneshot, Self::Staged, Self::Device];

    /// Also the name of its counter.
    pub fn name(self) -> &'static str {
        match self {
            Self::Oneshot => "oneshot",
            Self::Staged => "staged",
            Self::Device => "device",
        }
    }

    /// It has no value, since a flag acts by being set.
    pub fn knob(self) -> String {
        format!("TEMPI_DATATYPE_{}=", self.name().to_uppercase())
    }

    /// `row`, with its non-contiguous data on this route.
    pub fn force(self, row: Row) -> Row {
        let row = row.variant(self.name()).env(&self.knob());
        match self {
            Self::Oneshot => row,
            Self::Staged => row.env("TEMPI_CONTIGUOUS_STAGED="),
            Self::Device => row.cuda_aware(),
        }
    }

    /// `rank` sent and received `messages` in all on this route, and none on the others.
    pub fn carried_all(self, output: &Output, rank: usize, messages: u64) -> Result<()> {
        for route in Self::ALL {
            let expected = if route == self { messages } else { 0 };
            ensure!(output.counter(rank, route.name())? == expected, "expected {}={expected}", route.name());
        }
        Ok(())
    }
}

/// The rows that `rows` makes, once for each route.
pub fn on_every_route<const N: usize>(rows: impl Fn() -> [Row; N]) -> impl Iterator<Item = Row> {
    Route::ALL.into_iter().flat_map(move |route| rows().map(|row| route.force(row)))
}
