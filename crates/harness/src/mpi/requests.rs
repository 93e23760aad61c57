//! Nonblocking exchanges, in the ways that applications write them.
//!
//! The benchmarks resolve tens of nanoseconds a call, so every argument is worked out beforehand.

use super::p2p::{Exchange, Transfer};
use super::types::subarray_arguments;
use super::world::{Entry, Mpi};
use crate::datatype::{Constructor, Scalar};
use anyhow::{Result, bail};
use mpi::{Address, Datatype, Handles, Rank, Request, Table};
use std::ffi::c_int;

/// The calls that complete an exchange.
#[derive(Clone, Copy)]
pub enum Completion {
    Waitall,
    Waitany,
    Waitsome,
    Testall,
}

/// The arguments of one send or receive, whose message is inside its buffer.
#[derive(Clone, Copy)]
struct Call {
    data: Address,
    count: c_int,
    datatype: Datatype,
    peer: Rank,
    tag: c_int,
}

/// Makes request number `$index` with the entry point `$name`.
macro_rules! post {
    ($requests:expr, $name:ident, $index:expr, $call:expr) => {{
        let (Call { data, count, datatype, peer, tag }, world) = ($call, $requests.mpi.abi.comm_world);
        let mut request = $requests.mpi.abi.request_null;
        let posted = $requests.calls.$name(data, count, datatype, peer, tag, world, &mut request);
        posted.map(|()| $requests.handles.set($index, request)).map_err(anyhow::Error::from)
    }};
}

/// The requests of an exchange: its receives, then its sends.
pub struct Requests<'a> {
    mpi: &'a Mpi,
    calls: &'static Table,
    /// Keeps the buffers and datatypes alive.
    exchange: Exchange<'a>,
    arguments: Vec<Call>,
    handles: Handles<Request>,
    /// For `MPI_Waitsome`.
    finished: Vec<c_int>,
}

impl Mpi {
    pub fn requests<'a>(&'a self, exchange: Exchange<'a>) -> Requests<'a> {
        let call = |Transfer { message, peer, tag }: &Transfer| {
            let (data, count, datatype) = message.parts();
            Call { data, count, datatype, peer: Rank(*peer as c_int), tag: *tag as c_int }
        };
        let arguments: Vec<_> = exchange.receives.iter().chain(&exchange.sends).map(call).collect();
        let handles = arguments.iter().map(|_| self.abi.request_null).collect();
        let finished = vec![0; arguments.len()];
        Requests { mpi: self, calls: Entry::Application.calls(), exchange, arguments, handles, finished }
    }
}

impl<'a> Requests<'a> {
    pub fn through(self, entry: Entry) -> Self {
        Self { calls: entry.calls(), ..self }
    }

    /// `Irecv`, then `before_sends`, `Isend` and `Waitall`.
    pub fn run(&mut self, before_sends: impl FnOnce() -> Result<()>) -> Result<()> {
        self.post_receives()?;
        before_sends()?;
        self.post_sends()?;
        self.complete(Completion::Waitall)
    }

    /// `Irecv` and `Isend`, then `meanwhile`, and the completion.
    pub fn run_and(&mut self, meanwhile: impl FnOnce() -> Result<()>, completion: Completion) -> Result<()> {
        self.post_receives()?;
        self.post_sends()?;
        let outcome = meanwhile();
        self.complete(completion).and(outcome)
    }

    /// Gives the messages another order, and adds `tag_step` to their tags. Ranks that pass the same generator
    /// still post their receives in the order of the sends.
    pub fn shuffle(&mut self, random: &mut fastrand::Rng, tag_step: c_int) {
        let (receives, sends) = self.arguments.split_at_mut(self.exchange.receives.len());
        random.clone().shuffle(receives);
        random.shuffle(sends);
        self.arguments.iter_mut().for_each(|call| call.tag += tag_step);
    }

    pub fn into_persistent(mut self) -> Result<Persistent<'a>> {
        for index in 0..self.arguments.len() {
            if index < self.exchange.receives.len() {
                post!(self, Recv_init, index, self.arguments[index])?;
            } else {
                post!(self, Send_init, index, self.arguments[index])?;
            }
        }
        Ok(Persistent(self))
    }

    /// Every message must be of a subarray of doubles.
    pub fn remaking_types(self) -> Result<Remaking<'a>> {
        let subarray = |transfer: &Transfer| {
            let description = &transfer.message.description;
            let element = description.children().first().map(|child| child.constructor());
            let (Constructor::Subarray { axes }, Some(Constructor::Predefined(Scalar::Double))) =
                (description.constructor(), element)
            else {
                bail!("only a subarray of doubles can be made again");
            };
            subarray_arguments(axes)
        };
        let Exchange { receives, sends } = &self.exchange;
        Ok(Remaking {
            subarrays: receives.iter().chain(sends).map(subarray).collect::<Result<_>>()?,
            requests: self,
        })
    }

    fn post_receives(&mut self) -> Result<()> {
        let mut receives = self.arguments.iter().enumerate().take(self.exchange.receives.len());
        receives.try_for_each(|(index, call)| post!(self, Irecv, index, *call))
    }

    fn post_sends(&mut self) -> Result<()> {
        let mut sends = self.arguments.iter().enumerate().skip(self.exchange.receives.len());
        sends.try_for_each(|(index, call)| post!(self, Isend, index, *call))
    }

    fn complete(&mut self, completion: Completion) -> Result<()> {
        let Self { calls, handles, finished, .. } = self;
        let all = handles.len();
        let mut left = all;
        while left > 0 {
            left -= match completion {
                Completion::Waitall => calls.wait_all(handles).map(|()| all)?,
                Completion::Waitany => calls.wait_any(handles)?.map_or(left, |_| 1),
                Completion::Waitsome => calls.wait_some(handles, finished)?.unwrap_or(left),
                Completion::Testall => all * usize::from(calls.test_all(handles)?),
            };
        }
        Ok(())
    }
}

pub struct Persistent<'a>(Requests<'a>);

impl Persistent<'_> {
    /// `Startall`, then `Waitall`.
    pub fn run(&mut self) -> Result<()> {
        self.0.calls.start_all(&mut self.0.handles)?;
        self.0.complete(Completion::Waitall)
    }
}

impl Drop for Persistent<'_> {
    fn drop(&mut self) {
        self.0.handles.iter().for_each(|mut request| _ = self.0.calls.Request_free(&mut request));
    }
}

/// An exchange that creates and commits a datatype before each call, and frees it straight after.
pub struct Remaking<'a> {
    requests: Requests<'a>,
    /// The sizes, lengths and starts of each message's type.
    subarrays: Vec<[Vec<c_int>; 3]>,
}

impl Remaking<'_> {
    pub fn run(&mut self) -> Result<()> {
        self.with_each_type(|requests, index, datatype| {
            let call = Call { datatype, ..requests.arguments[index] };
            if index < requests.exchange.receives.len() {
                post!(requests, Irecv, index, call)
            } else {
                post!(requests, Isend, index, call)
            }
        })?;
        self.requests.complete(Completion::Waitall)
    }

    /// Only the calls that make and free the types.
    pub fn run_without_messages(&mut self) -> Result<()> {
        self.with_each_type(|_, _, _| Ok(()))
    }

    fn with_each_type(&mut self, using: impl Fn(&mut Requests, usize, Datatype) -> Result<()>) -> Result<()> {
        let (calls, abi) = (self.requests.calls, self.requests.mpi.abi);
        for (index, [sizes, lengths, starts]) in self.subarrays.iter().enumerate() {
            let mut datatype = calls.type_subarray(sizes, lengths, starts, abi.double)?;
            calls.Type_commit(&mut datatype)?;
            using(&mut self.requests, index, datatype)?;
            calls.Type_free(&mut datatype)?;
        }
        Ok(())
    }
}
