//! Predicts which cases are hopeless: some libraries move device data with one driver call a block.

use crate::benchmarks::session::Session;
use anyhow::Result;
use harness::buffer::{Buffer, Place};
use harness::mpi::Entry;
use harness::mpi::{Exchange, Message, Transfer};
use harness::shape::Shape;
use harness::timer::{Contender, Timer};

const FEW_BLOCKS: usize = 16;
const MANY_BLOCKS: usize = 1024;

/// What each further block adds to a call. Measuring it also gets the library's start-up out of the way.
pub struct BlockCost {
    seconds: f64,
    limit: f64,
}

impl BlockCost {
    pub fn of_packing(session: &Session) -> Result<Self> {
        Self::measure(session, |from, _, packed| session.mpi.pack(Entry::Application, from, packed))
    }

    /// Each rank sends to the next while it receives from the one before.
    pub fn of_sending(session: &Session) -> Result<Self> {
        let mpi = &session.mpi;
        Self::measure(session, |from, to, _| {
            let only =
                |step, message| vec![Transfer { message, peer: (mpi.rank + step) % mpi.ranks, tag: 0 }];
            mpi.requests(Exchange { receives: only(mpi.ranks - 1, to.clone()), sends: only(1, from.clone()) })
                .run(|| Ok(()))
        })
    }

    /// All ranks must give the same count.
    pub fn is_hopeless(&self, blocks: usize) -> bool {
        blocks as f64 * self.seconds > self.limit
    }

    fn measure(
        session: &Session,
        operation: impl for<'a> Fn(&Message<'a>, &Message<'a>, Place) -> Result<()>,
    ) -> Result<Self> {
        let time = |blocks: usize| -> Result<f64> {
            let shape = Shape::vector(8 * blocks, 8, 64);
            let [from, to, packed] = [(); 3].map(|()| Buffer::blank(session.memory(), shape.span()));
            let (from, to, packed) = (from?, to?, packed?);
            let (from, to) = (shape.message(&session.mpi, &from)?, shape.message(&session.mpi, &to)?);
            let timer = Timer { budget: 0.03, max_samples: 9, ..session.timer() };
            let contender = Contender::new("probe", &[], || operation(&from, &to, packed.at(0)));
            Ok(timer.race("probe", &mut [contender])?[0].seconds)
        };
        time(FEW_BLOCKS)?;
        let seconds = (time(MANY_BLOCKS)? - time(FEW_BLOCKS)?) / (MANY_BLOCKS - FEW_BLOCKS) as f64;
        Ok(Self { seconds, limit: session.options.skip_over })
    }
}
