//! Forcing a route, and checking from the counters that it was taken.

use anyhow::{Result, ensure};

use crate::output::Output;
use crate::row::Row;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Oneshot,
    Staged,
    Device,
    Direct,
}

impl Route {
    pub const ORDINARY: [Self; 3] = [Self::Oneshot, Self::Staged, Self::Device];
    pub const ALL: [Self; 4] = [Self::Oneshot, Self::Staged, Self::Device, Self::Direct];

    /// Also the name of its counter.
    pub fn name(self) -> &'static str {
        match self {
            Self::Oneshot => "oneshot",
            Self::Staged => "staged",
            Self::Device => "device",
            Self::Direct => "direct",
        }
    }

    /// What forces an ordinary route. It has no value, since a flag acts by being set.
    pub fn knob(self) -> String {
        format!("TEMPI_DATATYPE_{}=", self.name().to_uppercase())
    }

    /// `row`, with its non-contiguous data on this route. The direct one can't be forced, but is the default.
    pub fn force(self, row: Row) -> Row {
        let row = row.variant(self.name());
        match self {
            Self::Oneshot => row.env(&self.knob()),
            Self::Staged => row.env(&self.knob()).env("TEMPI_CONTIGUOUS_STAGED="),
            Self::Device => row.env(&self.knob()).cuda_aware(),
            Self::Direct => row.needs_direct(),
        }
    }

    /// As [`Route::force`], and the counters of the first two ranks must show that it was taken.
    pub fn prove(self, row: Row) -> Row {
        self.force(row).counters(move |output| (0..2).try_for_each(|rank| self.carried_some(output, rank)))
    }

    pub fn carried_some(self, output: &Output, rank: usize) -> Result<()> {
        ensure!(output.counter(rank, self.name())? > 0, "rank {rank} never took the {} route", self.name());
        Ok(())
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

/// The rows that `rows` makes, once for each ordinary route.
pub fn on_every_route<const N: usize>(rows: impl Fn() -> [Row; N]) -> impl Iterator<Item = Row> {
    Route::ORDINARY.into_iter().flat_map(move |route| rows().map(|row| route.force(row)))
}
