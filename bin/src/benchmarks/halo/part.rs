//! One rank's fields and neighbours, on which every mode works.

use super::grid::{CELL, Direction, Grid};
use crate::benchmarks::session::Session;
use anyhow::Result;
use harness::buffer::Output;
use harness::datatype::Axis;
use harness::mpi::{Entry, Exchange};
use harness::timer::Operation;

/// The peer and region of one end of a direction.
pub type End = fn(&Direction) -> (usize, &[Axis]);
pub const SENDING: End = |direction| (direction.to, &direction.interior);
pub const RECEIVING: End = |direction| (direction.from, &direction.ghosts);

#[derive(Clone, Copy)]
pub struct Halo<'a> {
    pub session: &'a Session,
    pub grid: &'a Grid,
    pub directions: &'a [Direction],
    pub fields: &'a [Output<'a>],
}

impl<'a> Halo<'a> {
    /// What this rank sends.
    pub fn bytes(self) -> usize {
        self.fields.len() * self.directions.iter().map(Direction::cells_sent).sum::<usize>() * CELL
    }

    /// `Irecv`, `Isend` and `Waitall` of each exchange, one after another.
    pub fn in_turn(
        self,
        exchanges: impl IntoIterator<Item = Result<Exchange<'a>>>,
        entry: Entry,
    ) -> Result<Operation<'a>> {
        let requests = |exchange| self.session.mpi.requests(exchange).through(entry);
        let mut all: Vec<_> =
            exchanges.into_iter().map(|exchange| exchange.map(requests)).collect::<Result<_>>()?;
        Ok(Box::new(move || all.iter_mut().try_for_each(|requests| requests.run(|| Ok(())))))
    }
}
