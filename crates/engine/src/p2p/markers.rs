//! Orders our copies after the default stream's work up to their calls, and after none that came later.
//!
//! Markers are numbered. A call is given the number of the next one, which it or a later call of its run records.

use std::collections::VecDeque;
use std::sync::Arc;

use cuda::{Gpu, Marker};
use formats::config;
use mpi::{Error, Result};

/// Past this many, a context's oldest markers are looked at, so that their events are used again.
const UNWATCHED: usize = 32;

struct Context {
    gpu: Arc<Gpu>,
    /// How many calls are waiting for the next marker to be recorded.
    owed: u32,
    /// With their numbers, and whether several calls share them.
    recorded: VecDeque<(u64, Marker, bool)>,
    reached: u64,
    /// Markers up to this number may have been lost.
    failed: Option<(u64, Error)>,
}

#[derive(Default)]
pub struct Markers {
    contexts: Vec<Context>,
    recorded: u64,
}

impl Markers {
    /// The number of a marker that will follow the default stream's work so far.
    #[inline]
    pub fn promise(&mut self, gpu: &Arc<Gpu>) -> u64 {
        match self.contexts.iter_mut().find(|context| Arc::ptr_eq(&context.gpu, gpu)) {
            Some(context) => context.owed += 1,
            None => self.add(gpu),
        }
        self.recorded + 1
    }

    #[cold]
    fn add(&mut self, gpu: &Arc<Gpu>) {
        self.contexts.retain(|context| context.gpu.is_alive());
        let (gpu, recorded) = (gpu.clone(), VecDeque::new());
        self.contexts.push(Context { gpu, owed: 1, recorded, reached: 0, failed: None });
    }

    /// Records all that has been promised.
    pub fn record(&mut self) {
        self.recorded += 1;
        for context in self.contexts.iter_mut().filter(|context| context.owed > 0) {
            let shared = std::mem::take(&mut context.owed) > 1;
            match config::get().stream_order.then(|| context.gpu.record_marker()) {
                Some(Ok(marker)) => context.recorded.push_back((self.recorded, marker, shared)),
                Some(Err(error)) => context.failed = Some((self.recorded, error.into())),
                None => context.reached = self.recorded,
            }
            if context.recorded.len() > UNWATCHED {
                context.poll();
            }
        }
    }

    /// Records a marker for so many calls, and returns its number.
    pub fn record_for(&mut self, gpu: &Arc<Gpu>, calls: usize) -> u64 {
        let number = (0..calls.min(2)).fold(0, |_, _| self.promise(gpu));
        self.record();
        number
    }

    /// Asks the driver which have been reached.
    #[inline]
    pub fn poll(&mut self) {
        self.contexts.iter_mut().filter(|context| !context.recorded.is_empty()).for_each(Context::poll);
    }

    /// As of the last poll. A context that is gone has no work left.
    #[inline]
    pub fn is_reached(&self, gpu: &Arc<Gpu>, marker: u64) -> Result<bool> {
        match self.contexts.iter().find(|context| Arc::ptr_eq(&context.gpu, gpu)) {
            Some(Context { failed: Some((last, error)), .. }) if marker <= *last => Err(error.clone()),
            context => Ok(context.is_none_or(|context| marker <= context.reached)),
        }
    }

    pub fn are_reached<'a>(&self, mut gpus: impl Iterator<Item = &'a Arc<Gpu>>, marker: u64) -> Result<bool> {
        gpus.try_fold(true, |all, gpu| Ok(self.is_reached(gpu, marker)? && all))
    }

    /// Whether the GPU is short of a marker that was recorded later than a call which follows it.
    pub fn awaits_shared(&self) -> bool {
        self.contexts.iter().any(|context| context.recorded.front().is_some_and(|(.., shared)| *shared))
    }
}

impl Context {
    fn poll(&mut self) {
        // Mostly the newest has been reached, and then all have.
        if !self.pass(self.recorded.len() - 1) {
            while self.recorded.len() > 1 && self.pass(0) {}
        }
    }

    /// Drops the markers up to this one, if it has been reached or never will be.
    fn pass(&mut self, index: usize) -> bool {
        let (number, marker, _) = &self.recorded[index];
        match marker.is_reached() {
            Ok(false) => return false,
            Ok(true) => self.reached = *number,
            Err(error) => {
                self.failed = Some((self.failed.take().map_or(0, |old| old.0).max(*number), error.into()))
            }
        }
        self.recorded.drain(..=index);
        true
    }
}
