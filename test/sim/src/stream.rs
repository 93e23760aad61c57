//! The calls on streams.

use crate::abi::{Error, Handle, Result, require, valid};
use crate::gpu::Gpu;
use crate::queue::{GREATEST_PRIORITY, LEAST_PRIORITY, Role, Stream, Work};
use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::thread;

pub const LEGACY: Handle = Handle(1);
const PER_THREAD: Handle = Handle(2);
const NON_BLOCKING: c_uint = 1;

/// Its argument is a pointer, which we only hand back.
pub type HostFunction = Option<extern "C" fn(usize)>;

thread_local! {
    pub static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

impl Gpu {
    fn add_stream(&mut self, stream: Stream) -> Handle {
        let handle = self.new_handle();
        self.streams.insert(handle, stream);
        handle
    }

    pub fn add_legacy_stream(&mut self, context: Handle) -> Handle {
        self.add_stream(Stream::new(context, Role::Legacy, false))
    }

    pub fn create_stream(&mut self, flags: c_uint, priority: c_int) -> Result<Handle> {
        valid(flags <= NON_BLOCKING)?;
        let role = if flags == NON_BLOCKING { Role::NonBlocking } else { Role::Blocking };
        let mut stream = Stream::new(self.current()?, role, true);
        stream.priority = priority.clamp(GREATEST_PRIORITY, LEAST_PRIORITY);
        Ok(self.add_stream(stream))
    }

    pub fn stream_priority(&mut self, handle: Handle) -> Result<c_int> {
        let (stream, _) = self.resolve_stream(handle)?;
        Ok(self.streams[&stream].priority)
    }

    /// The stream that the caller means, and its context.
    pub fn resolve_stream(&mut self, handle: Handle) -> Result<(Handle, Handle)> {
        if handle > PER_THREAD {
            let stream = self.streams.get(&handle).filter(|stream| stream.has_handle);
            return Ok((handle, stream.unwrap_or_else(|| self.dead_handle("stream", handle)).context));
        }
        let context = self.current()?;
        if handle <= LEGACY {
            return Ok((self.usable(context)?.legacy_stream, context));
        }
        let role = Role::PerThread(thread::current().id());
        let found = self.streams.iter().find(|(_, stream)| stream.context == context && stream.role == role);
        let found = found.map(|(&handle, _)| handle);
        Ok((found.unwrap_or_else(|| self.add_stream(Stream::new(context, role, false))), context))
    }

    /// A stream to put work on: it must be of the current context.
    pub fn own_stream(&mut self, handle: Handle) -> Result<Handle> {
        let (stream, context) = self.resolve_stream(handle)?;
        require(context == self.current()?, Error::INVALID_HANDLE).and(Ok(stream))
    }

    pub fn destroy_stream(&mut self, handle: Handle) -> Result {
        require(handle > PER_THREAD, Error::INVALID_HANDLE)?;
        let (stream, context) = self.resolve_stream(handle)?;
        self.usable(context)?;
        self.streams.entry(stream).and_modify(|stream| stream.has_handle = false);
        self.forget_if_finished(stream);
        Ok(())
    }

    pub fn synchronize_stream(&mut self, handle: Handle) -> Result {
        let (stream, context) = self.resolve_stream(handle)?;
        self.counters.device_syncs += u64::from(handle <= LEGACY);
        self.wait(context, &self.pending(stream))
    }

    pub fn query_stream(&mut self, handle: Handle) -> Result {
        let (stream, context) = self.resolve_stream(handle)?;
        self.poll(context, &self.pending(stream))
    }

    /// Unlike other work it starts by itself, since the program can watch for it without calling us.
    pub fn launch_host_function(&mut self, stream: Handle, function: HostFunction, data: usize) -> Result {
        let function = function.ok_or(Error::INVALID_VALUE)?;
        let (stream, context) = (self.own_stream(stream)?, self.current()?);
        let start = self.enqueue(stream, Work::Nothing);
        let end = self.enqueue(stream, Work::HostFunction);
        thread::spawn(move || {
            let context_is_healthy = Gpu::lock().wait(context, &[start]).is_ok();
            if context_is_healthy {
                IN_HOST_FUNCTION.set(true);
                function(data);
            }
            let mut gpu = Gpu::lock();
            gpu.run_next(end);
            gpu.announce_that_a_host_function_returned();
        });
        Ok(())
    }
}
