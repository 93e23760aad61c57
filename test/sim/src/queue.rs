//! Queued work and its order. Nothing runs until something waits for it, and then only what that needs.

use crate::abi::{Address, Error, Handle, Result, require};
use crate::copy::Transfer;
use crate::gpu::Gpu;
use crate::kernel::Launch;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::thread::ThreadId;

/// Like the hardware's, a queue holds only so much before its oldest work has to run.
const QUEUE_DEPTH: usize = 1024;

/// An H100's range. A lower number comes first.
pub const LEAST_PRIORITY: c_int = 0;
pub const GREATEST_PRIORITY: c_int = -5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Legacy,
    Blocking,
    PerThread(ThreadId),
    NonBlocking,
}

pub struct Stream {
    pub context: Handle,
    pub role: Role,
    /// It changes no order here: only the counters tell of it.
    pub priority: c_int,
    /// False for the default streams, and for a destroyed one that still has work.
    pub has_handle: bool,
    queue: VecDeque<Queued>,
}

/// A point in a stream: it is reached when the work up to this number has run.
#[derive(Clone, Copy)]
pub struct Mark {
    stream: Handle,
    number: u64,
}

pub enum Work {
    Nothing,
    Launch(Launch),
    Transfer(Transfer),
    Free(Address),
    Timestamp(Handle),
    /// Blocks the stream until its own thread takes it off.
    HostFunction,
}

struct Queued {
    number: u64,
    after: Vec<Mark>,
    work: Work,
    /// Whether a query has found it pending.
    polled: bool,
}

impl Stream {
    pub fn new(context: Handle, role: Role, has_handle: bool) -> Self {
        Self { context, role, priority: LEAST_PRIORITY, has_handle, queue: VecDeque::new() }
    }

    /// Whether hardware would start its work ahead of every kernel of the default stream that is queued.
    fn overtakes(&self) -> bool {
        self.role == Role::NonBlocking && self.priority == GREATEST_PRIORITY
    }

    fn is_destroyed(&self) -> bool {
        !self.has_handle && matches!(self.role, Role::Blocking | Role::NonBlocking)
    }

    /// The rule of the legacy default stream.
    fn is_ordered_with(&self, other: &Self) -> bool {
        self.context == other.context
            && (self.role == Role::Legacy) != (other.role == Role::Legacy)
            && ![self.role, other.role].contains(&Role::NonBlocking)
    }
}

impl Gpu {
    /// The end of each chosen stream that has work. The newest comes first, so that work which wrongly
    /// counts on earlier work in another stream runs before it.
    pub fn ends(&self, chosen: impl Fn(Handle, &Stream) -> bool) -> Vec<Mark> {
        let streams = self.streams.iter().filter(|&(&handle, stream)| chosen(handle, stream));
        let mut ends: Vec<_> = streams
            .filter_map(|(&handle, stream)| {
                Some(Mark { stream: handle, number: stream.queue.back()?.number })
            })
            .collect();
        ends.sort_by_key(|end| std::cmp::Reverse(end.number));
        ends
    }

    /// What synchronising `handle` waits for: its own work, and for the legacy stream the blocking ones' too.
    pub fn pending(&self, handle: Handle) -> Vec<Mark> {
        let own = &self.streams[&handle];
        self.ends(|other, stream| other == handle || own.role == Role::Legacy && own.is_ordered_with(stream))
    }

    pub fn enqueue(&mut self, stream: Handle, work: Work) -> Mark {
        self.enqueue_after(stream, work, None)
    }

    pub fn enqueue_after(&mut self, stream: Handle, work: Work, event: Option<Mark>) -> Mark {
        let number = self.next_number();
        let Some(own) = self.streams.get(&stream) else { self.dead_handle("stream", stream) };
        let overflow =
            own.queue.front().filter(|_| own.queue.len() >= QUEUE_DEPTH).map(|oldest| oldest.number);
        let mut after = self.ends(|_, other| own.is_ordered_with(other));
        after.extend(event);
        match work {
            Work::Launch(_) if own.overtakes() => self.counters.priority_launches += 1,
            Work::Transfer(_) if own.overtakes() => self.counters.priority_copies += 1,
            _ => {}
        }
        let queued = Queued { number, after, work, polled: false };
        self.streams.entry(stream).and_modify(|own| own.queue.push_back(queued));
        if let Some(number) = overflow {
            self.advance(Mark { stream, number });
        }
        Mark { stream, number }
    }

    /// The next work to run on the way to `mark`.
    fn next_before(&mut self, mark: Mark) -> Option<&mut Queued> {
        self.streams.get_mut(&mark.stream)?.queue.front_mut().filter(|next| next.number <= mark.number)
    }

    /// Runs what `mark` needs, as far as no host function is in the way. Tells whether it was reached.
    pub fn advance(&mut self, mark: Mark) -> bool {
        while let Some(next) = self.next_before(mark) {
            if matches!(next.work, Work::HostFunction) {
                return false;
            }
            // Every one is tried, so that a held stream delays no other.
            if next.after.clone().into_iter().filter(|&earlier| !self.advance(earlier)).count() > 0 {
                return false;
            }
            self.run_next(mark);
        }
        true
    }

    /// Takes the next work before `mark` off its queue, and runs it.
    pub fn run_next(&mut self, mark: Mark) {
        let Some(stream) = self.streams.get_mut(&mark.stream) else { return };
        let (context, Some(next)) = (stream.context, stream.queue.pop_front()) else { return };
        self.forget_if_finished(mark.stream);
        match next.work {
            Work::Free(address) => self.memory.remove(address),
            _ if self.usable(context).is_err() => {}
            Work::Launch(launch) => self.run_kernel(context, &launch),
            Work::Transfer(transfer) => self.run_transfer(context, &transfer),
            Work::Timestamp(event) => self.stamp_event(event),
            Work::Nothing | Work::HostFunction => {}
        }
    }

    pub fn forget_if_finished(&mut self, handle: Handle) {
        if self.streams.get(&handle).is_some_and(|stream| stream.is_destroyed() && stream.queue.is_empty()) {
            self.streams.remove(&handle);
        }
    }

    pub fn wait(&mut self, context: Handle, marks: &[Mark]) -> Result {
        while marks.iter().filter(|&&mark| !self.advance(mark)).count() > 0 {
            self.sleep_until_a_host_function_returns();
        }
        self.usable(context).map(drop)
    }

    /// Pending work answers "not ready" once, and runs at the next query: a polling loop ends, and a program
    /// that ignores the answer reads stale bytes.
    pub fn poll(&mut self, context: Handle, marks: &[Mark]) -> Result {
        let mut is_ready = |mark| {
            let was_polled =
                self.next_before(mark).is_none_or(|next| std::mem::replace(&mut next.polled, true));
            was_polled && self.advance(mark)
        };
        let unready = marks.iter().filter(|&&mark| !is_ready(mark)).count();
        self.usable(context)?;
        require(unready == 0, Error::NOT_READY)
    }

    pub fn synchronize_context(&mut self, context: Handle) -> Result {
        self.counters.device_syncs += 1;
        self.wait(context, &self.ends(|_, stream| stream.context == context))
    }

    /// Runs the stream up to its last queued free, whose memory the next allocation on it may then reuse.
    pub fn advance_past_frees(&mut self, stream: Handle) {
        let last_free =
            self.streams[&stream].queue.iter().rfind(|queued| matches!(queued.work, Work::Free(_)));
        if let Some(number) = last_free.map(|queued| queued.number) {
            self.advance(Mark { stream, number });
        }
    }
}
