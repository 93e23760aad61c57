//! Starts the copies of several messages in one launch, which is that of last time if they all repeat.

use cuda::Order;
use formats::report::{self, Counter, Via};
use mpi::Result;

use super::launches::{Stamp, stamp};
use super::slot::{Id, Slot};
use super::state::{Engine, Submitted};
use crate::route::{self, Buffer, BufferCopy, Copies, Direction, Packed};

/// A launch that may be found among the recorded ones.
pub struct Candidate {
    /// Empty unless it is worth keeping.
    stamps: Vec<Stamp>,
    recorded: Option<std::sync::Arc<cuda::Launch>>,
}

impl Candidate {
    pub fn new(engine: &mut Engine, ids: &[Id]) -> Self {
        let (mut stamps, table) = (std::mem::take(&mut engine.spare.stamps), &engine.table);
        let gpu = |slot: &Slot| slot.message().plan.gpu.as_ref().map(std::sync::Arc::as_ptr);
        let first = ids.first().and_then(|id| gpu(&table[*id]));
        let repeating =
            ids.iter().map(|id| &table[*id]).take_while(|slot| slot.repeats() && gpu(slot) == first);
        stamps.clear();
        stamps.extend(repeating.map(|slot| stamp(slot.message())));
        if first.is_none() || stamps.len() < ids.len() {
            stamps.clear();
        }
        Self { recorded: (!stamps.is_empty()).then(|| engine.launches.find(&stamps)).flatten(), stamps }
    }

    /// Whether [`Self::submit`] has to know where tickets' bytes are.
    pub fn needs_sources(&self) -> bool {
        self.recorded.is_none() || report::is_watching()
    }

    /// `sources` has a buffer for each message that has a ticket.
    pub fn submit(
        self,
        engine: &mut Engine,
        (direction, order): (Direction, Order),
        ids: &[Id],
        sources: &[Buffer],
    ) -> Result<Submitted> {
        let (mut sources, messages) = (sources.iter(), ids.iter().map(|id| engine.table[*id].message()));
        let copies = messages.filter_map(|message| match message.ticket {
            None => Some(message.copy()),
            Some(_) => {
                let packed = Packed::inside(sources.next()?)?.via(Via::Direct);
                Some(BufferCopy::whole(&message.plan.buffer, packed).part(0, message.arrived))
            }
        });
        let copies: Copies = if self.needs_sources() { copies.collect() } else { Copies::new() };
        let gpu = ids.first().and_then(|id| engine.table[*id].message().plan.gpu.as_ref());
        let Some(again) = gpu.zip(self.recorded) else {
            let stamps = Some(self.stamps).filter(|stamps| !stamps.is_empty());
            return Ok(Submitted { fence: route::submit(direction, &copies, order)?, stamps });
        };
        Counter::ReplayedLaunches.add();
        let fence = route::submit_again(direction, &copies, order, again);
        drop(copies);
        engine.spare.stamps = self.stamps;
        Ok(Submitted { fence: fence?, stamps: None })
    }
}

pub fn pack(engine: &mut Engine, ids: &[Id], order: Order) -> Result<Submitted> {
    Candidate::new(engine, ids).submit(engine, (Direction::Pack, order), ids, &[])
}

/// Called once the copies are done, so that any stream may repeat their launch.
pub fn record(engine: &mut Engine, Submitted { mut fence, stamps }: Submitted) {
    if let Some((stamps, launch)) = stamps.zip(fence.take_launch()) {
        engine.launches.keep(stamps, launch);
    }
}
