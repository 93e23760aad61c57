//! A send and a receive in one call (MPI 4.1, sections 3.10 and 3.7.2).

use super::message::{Message, Prepared, Role};
use super::table::{self, Join, State};
use super::{burst, control};
use crate::mpi::message::{self as library, Envelope, Mode, Target};
use crate::mpi::{Call, Data, Out, Request, Result, Statuses, pmpi};
use crate::route::{Buffer, Trip};

const SEND: Role = Role::Send(Mode::Standard);

#[derive(Clone, Copy)]
pub struct Exchange {
    pub outgoing: Data,
    pub to: Envelope,
    /// `None` in the `_replace` forms.
    pub incoming: Option<Data>,
    pub from: Envelope,
}

impl Exchange {
    fn find(&self) -> Result<(Option<Message>, Option<Message>)> {
        burst::close_before(self.to);
        let send = Message::find(SEND, self.outgoing, Target::Envelope(self.to))?;
        Ok((send, Message::find(Role::Receive, self.landing(), Target::Envelope(self.from))?))
    }

    fn landing(&self) -> Data {
        self.incoming.unwrap_or(self.outgoing)
    }

    pub fn run(self, call: &Call, status: Statuses) -> Result<()> {
        let (send, receive) = self.find()?;
        if (send.is_none() && receive.is_none()) || status.is_invalid() {
            return library::exchange(call, (self.outgoing, self.to), (self.incoming, self.from), status);
        }
        if self.incoming.is_none() {
            return self.replace(call, send.or(receive).expect("checked just above").buffer, status);
        }
        let send = send.map(Message::prepare).transpose()?;
        let outgoing = (send.as_ref().map_or(self.outgoing, Prepared::wire), self.to);
        let Some(receive) = receive.map(Message::prepare).transpose()? else {
            return library::exchange(call, outgoing, (self.incoming, self.from), status);
        };
        let incoming = (Some(receive.wire()), self.from);
        receive.receive(status, |status| library::exchange(call, outgoing, incoming, status))
    }

    /// One host staging serves both ways, because the library copies it with the CPU.
    fn replace(self, call: &Call, buffer: Buffer, status: Statuses) -> Result<()> {
        let packed = Message { role: SEND, buffer, trip: Trip::default() }.prepare()?;
        let outgoing = (packed.wire(), self.to);
        packed
            .turned_round()
            .receive(status, |status| library::exchange(call, outgoing, (None, self.from), status))
    }

    /// Joins a receive and a send, since MPICH 4.0's own call leaves the status unset and older libraries
    /// have none.
    pub fn start(self, call: &Call, request: Out<Request>) -> Result<()> {
        if request.is_null() {
            return library::exchange(call, (self.outgoing, self.to), (self.incoming, self.from), request);
        }
        let (mut send, receive) = self.find()?;
        let (comm, to, from) = (self.to.comm, Target::Envelope(self.to), Target::Envelope(self.from));
        if self.incoming.is_none() && !self.to.is_void() {
            let copy = |buffer| Message { role: SEND, buffer, trip: Trip::default() };
            send = Buffer::anywhere(self.outgoing, comm)?.map(copy);
        }
        let (send, receive) =
            (send.map(Message::prepare).transpose()?, receive.map(Message::prepare).transpose()?);
        // The receive can't be taken back, so the library checks the send's arguments first.
        library::start(&pmpi!(Send_init), send.as_ref().map_or(self.outgoing, Prepared::wire), to)?.free()?;
        let start = |prepared: Option<Prepared>, call: Call, data, target| match prepared {
            Some(prepared) => prepared.start(&call, target, comm),
            None => library::start(&call, data, target),
        };
        let receive = start(receive, pmpi!(Irecv), self.landing(), from)?;
        let send =
            start(send, pmpi!(Isend), self.outgoing, to).inspect_err(|_| _ = control::free_own(receive))?;
        request.store(table::track(
            State::Joined(Join { parts: vec![receive, send], private: false }),
            comm.into(),
        )?);
        Ok(())
    }
}
