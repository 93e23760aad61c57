//! The calls on events.

use crate::abi::{Error, Handle, Result, require, valid};
use crate::gpu::Gpu;
use crate::queue::{Mark, Work};
use std::ffi::c_uint;
use std::time::Instant;

const DISABLE_TIMING: c_uint = 2;
const INTERPROCESS: c_uint = 4;

#[derive(Clone, Copy)]
pub struct Event {
    pub context: Handle,
    is_timed: bool,
    recorded: Option<Mark>,
    reached: Option<Instant>,
}

impl Gpu {
    pub fn create_event(&mut self, flags: c_uint) -> Result<Handle> {
        let is_timed = flags & DISABLE_TIMING == 0;
        valid(flags < 2 * INTERPROCESS && !(is_timed && flags & INTERPROCESS != 0))?;
        let (context, handle) = (self.current()?, self.new_handle());
        self.events.insert(handle, Event { context, is_timed, recorded: None, reached: None });
        Ok(handle)
    }

    fn event(&self, handle: Handle) -> Result<Event> {
        let event = *self.live("event", &self.events, handle)?;
        self.usable(event.context).and(Ok(event))
    }

    pub fn destroy_event(&mut self, handle: Handle) -> Result {
        self.event(handle)?;
        self.events.remove(&handle);
        Ok(())
    }

    pub fn record_event(&mut self, handle: Handle, stream: Handle) -> Result {
        let (event, (stream, context)) = (self.event(handle)?, self.resolve_stream(stream)?);
        require(event.context == context, Error::INVALID_HANDLE)?;
        let recorded = Some(self.enqueue(stream, Work::Timestamp(handle)));
        self.events.insert(handle, Event { recorded, reached: None, ..event });
        Ok(())
    }

    pub fn stamp_event(&mut self, handle: Handle) {
        self.events.entry(handle).and_modify(|event| event.reached = Some(Instant::now()));
    }

    pub fn synchronize_event(&mut self, handle: Handle) -> Result {
        let event = self.event(handle)?;
        self.wait(event.context, event.recorded.as_slice())
    }

    pub fn query_event(&mut self, handle: Handle) -> Result {
        let event = self.event(handle)?;
        self.poll(event.context, event.recorded.as_slice())
    }

    /// The event may be of another context.
    pub fn make_stream_wait(&mut self, stream: Handle, event: Handle, flags: c_uint) -> Result {
        valid(flags == 0)?;
        let (event, (stream, context)) = (self.event(event)?, self.resolve_stream(stream)?);
        self.usable(context)?;
        self.enqueue_after(stream, Work::Nothing, event.recorded);
        Ok(())
    }

    pub fn elapsed_milliseconds(&mut self, start: Handle, end: Handle) -> Result<f32> {
        let mut time = |handle| {
            let event = self.event(handle)?;
            require(event.is_timed && event.recorded.is_some(), Error::INVALID_HANDLE)?;
            self.query_event(handle)?;
            self.event(handle)?.reached.ok_or(Error::NOT_READY)
        };
        let start = time(start)?;
        Ok(time(end)?.duration_since(start).as_secs_f32() * 1e3)
    }
}
