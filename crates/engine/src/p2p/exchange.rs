//! A send and a receive in one call (MPI 4.1, sections 3.10 and 3.7.2).

use super::message::{Message, Prepared, Role};
use super::table::{self, Join, State};
use super::ticket::{self, Channel};
use super::{burst, control, single};
use crate::route::Buffer;
use mpi::message::{self as library, Envelope, Mode, Target};
use mpi::{Call, Data, Out, PMPI, Request, Result, Statuses};

const SEND: Role = Role::Send(Mode::Standard);

#[derive(Clone, Copy)]
pub struct Exchange {
    pub outgoing: Data,
    pub to: Envelope,
    /// `None` in the `_replace` forms.
    pub incoming: Option<Data>,
    pub from: Envelope,
}

fn prepare(message: Option<Message>) -> Result<Option<Prepared>> {
    message.map(|message| message.stage()?.packed()).transpose()
}

impl Exchange {
    fn landing(&self) -> Data {
        self.incoming.unwrap_or(self.outgoing)
    }

    pub fn run(self, call: &Call, status: Statuses) -> Result<()> {
        burst::close_before(self.to);
        let by_library = |outgoing: Data, status: Statuses| {
            library::exchange(call, (outgoing, self.to), (self.incoming, self.from), status)
        };
        if status.is_invalid() {
            return by_library(self.outgoing, status);
        }
        let send = Message::on_device(SEND, self.outgoing, self.to)?;
        let find = if single::may_block() { Message::on_device } else { Message::find };
        let receive = find(Role::Receive, self.landing(), self.from)?;
        // Open MPI's `_replace` calls our `PMPI_Sendrecv`, which would count or judge the same message again.
        let reenters = self.incoming.is_none()
            && (Channel::to(self.to)?.is_some() || Channel::from(self.from)?.is_some());
        if reenters || [&send, &receive].into_iter().flatten().any(|message| message.channel.is_some()) {
            library::announce_exchange(call, self.to, self.incoming.is_none());
            return single::wait(call, self.join()?, status);
        }
        if send.is_none() {
            ticket::count_if_empty(self.outgoing, self.to)?;
        }
        // One host staging serves both ways, because the library copies it with the CPU.
        if let (None, Some(message)) = (self.incoming, receive.as_ref().or(send.as_ref())) {
            let packed = Message::through_host(SEND, message.buffer.clone()).stage()?.packed()?;
            let wire = packed.wire();
            return packed.turned_round().receive(status, |own| own.lend(|own| by_library(wire, own)));
        }
        let send = prepare(send)?;
        let outgoing = send.as_ref().map_or(self.outgoing, Prepared::wire);
        let Some(receive) = prepare(receive)? else {
            return single::receive_on_host(call, self.landing(), self.from, status, |status| {
                by_library(outgoing, status)
            });
        };
        let incoming = (Some(receive.wire()), self.from);
        receive.receive(status, |status| library::exchange(call, (outgoing, self.to), incoming, status))
    }

    pub fn start(self, call: &Call, request: Out<Request>) -> Result<()> {
        if request.is_null() {
            return library::exchange(call, (self.outgoing, self.to), (self.incoming, self.from), request);
        }
        burst::close_before(self.to);
        self.join().map(|handle| request.store(handle))
    }

    /// Joins a receive and a send. MPICH's own call leaves the status unset, and older libraries have none.
    fn join(self) -> Result<Request> {
        let (comm, to, from) = (self.to.comm, Target::Envelope(self.to), Target::Envelope(self.from));
        let replaced = self.incoming.is_none() && !self.to.is_void();
        let copy = replaced.then(|| Buffer::anywhere(self.outgoing, comm)).transpose()?.flatten();
        let send = match copy {
            Some(buffer) => Some(Message::through_host(SEND, buffer)),
            None => Message::find(SEND, self.outgoing, self.to)?,
        };
        let (receive, send) =
            (prepare(Message::find(Role::Receive, self.landing(), self.from)?)?, prepare(send)?);
        // The receive can't be taken back, so the library checks the send's arguments first.
        library::start(&PMPI.Send_init.call(), send.as_ref().map_or(self.outgoing, Prepared::wire), to)?
            .free()?;
        let start = |prepared: Option<Prepared>, call: Call, data, target| match prepared {
            Some(prepared) => prepared.start(&call, target, comm),
            None => library::start(&call, data, target),
        };
        let receive = start(receive, PMPI.Irecv.call(), self.landing(), from)?;
        let send = start(send, PMPI.Isend.call(), self.outgoing, to)
            .inspect_err(|_| _ = control::free_own(receive))?;
        table::track(State::Joined(Join { parts: vec![receive, send], private: false }), comm.into())
    }
}
