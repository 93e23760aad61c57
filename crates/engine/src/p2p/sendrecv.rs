//! A send and a receive in one call (MPI 4.1, sections 3.10 and 3.7.2).

use mpi::message::{self as library, Envelope, Mode, Target};
use mpi::{Address, Call, Data, Out, PMPI, Request, Result, Statuses};

use super::catch_up::lock;
use super::channel::Channel;
use super::plan::{Operation, Plan, Role, Routes};
use super::slot::Id;
use super::state::Locked;
use super::{blocking, group, start, wait};
use crate::route::Buffer;

#[derive(Clone, Copy)]
pub struct Sendrecv {
    pub outgoing: Data,
    pub to: Envelope,
    /// `None` in the `_replace` forms.
    pub incoming: Option<Data>,
    pub from: Envelope,
}

impl Sendrecv {
    fn send(&self) -> Operation {
        Operation::new(Role::Send(Mode::Standard), self.outgoing, self.to)
    }

    fn receive(&self) -> Operation {
        Operation::new(Role::Receive, self.incoming.unwrap_or(self.outgoing), self.from)
    }

    pub fn run(self, call: &Call, status: Statuses) -> Result<()> {
        let by_library = |status: Statuses| {
            library::exchange(call, (self.outgoing, self.to), (self.incoming, self.from), status)
        };
        if status.is_invalid() {
            return by_library(status);
        }
        if self.is_the_librarys()? {
            start::before_librarys_send(self.outgoing, self.to)?;
            return blocking::receive_on_host(&self.receive(), status, by_library);
        }
        library::announce_exchange(call, self.to, self.incoming.is_none());
        self.join(true).and_then(|(engine, id)| wait::until_done(engine, id, status))
    }

    fn is_the_librarys(&self) -> Result<bool> {
        let replaces = self.incoming.is_none();
        // Open MPI's `_replace` calls our `PMPI_Sendrecv`, which would count or judge the same message again.
        let tracked = (replaces && Channel::to(self.to)?.is_some())
            || ((replaces || !blocking::may_block()) && Channel::from(self.from)?.is_some());
        Ok(!tracked && self.send().buffer(true)?.is_none() && self.receive().buffer(true)?.is_none())
    }

    /// MPICH's own call leaves the status unset, and older libraries have none.
    pub fn start(self, call: &Call, request: Out<Request>) -> Result<()> {
        if request.is_null() {
            return library::exchange(call, (self.outgoing, self.to), (self.incoming, self.from), request);
        }
        self.join(false).and_then(group::name).map(|handle| request.store(handle))
    }

    fn join(self, blocks: bool) -> Result<(Locked, Id)> {
        let (comm, mut parts) = (self.to.comm, Vec::with_capacity(2));
        // The receive can't be taken back, so the library checks the send's arguments first, but for its memory.
        // MPICH doesn't look at the type of an empty message.
        let count = self.outgoing.count.min(self.outgoing.datatype.is_null().into());
        let checked = Data { count, address: Address::NULL, ..self.outgoing };
        library::start(&PMPI.Send_init.call(), checked, Target::Envelope(self.to))?.free()?;
        // The send has to outlive its buffer.
        let replaced = self.incoming.is_none() && !self.to.is_void();
        let copy = replaced.then(|| Buffer::anywhere(self.outgoing, comm)).transpose()?.flatten();
        let send = Operation { routes: Routes::ThroughHost, ..self.send() };
        let begin_send = || match copy {
            Some(buffer) => Plan::new(&send, buffer).map(|plan| start::begin(&mut lock(), &send, plan)),
            None => group::begin_part(&self.send(), blocks),
        };
        let begun = group::begin_part(&self.receive(), blocks).map(|receive| parts.push(receive));
        let begun = begun.and_then(|()| begin_send()).map(|send| parts.push(send));
        group::start_parts((parts, 0), begun, comm, (false, blocks))
    }
}
