//! Posting sends and receives (MPI 4.1, chapter 3).

use std::ffi::c_int;

use super::{Argument, Call, Code, Comm, Data, Error, Message, Out, Rank, Request, Result, abi};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standard,
    Buffered,
    Synchronous,
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub peer: Rank,
    pub tag: c_int,
    pub comm: Comm,
}

impl Envelope {
    pub fn is_void(&self) -> bool {
        self.peer.0 == abi().proc_null
    }

    /// Whether the library is sure to accept a send with this envelope.
    pub fn is_plainly_valid(&self) -> Result<bool> {
        /// The least `MPI_TAG_UB` that MPI allows.
        const TAGS: c_int = 32767;
        Ok((0..=TAGS).contains(&self.tag) && (self.peer.0 as usize) < self.comm.peers()?)
    }
}

/// What a message is matched by.
#[derive(Clone, Copy)]
pub enum Target {
    Envelope(Envelope),
    /// A message that a probe has matched.
    Matched(Out<Message>),
}

/// Makes any call whose arguments are a buffer, a target, and then a status, a request or nothing.
#[inline]
pub fn post(call: &Call, data: Data, target: Target, last: impl Argument) -> Result<()> {
    data.fitted(call, |[address, count, datatype]| match target {
        Target::Envelope(Envelope { peer, tag, comm }) => {
            call.invoke([address, count, datatype, peer.word(), tag.word(), comm.word(), last.word()])
        }
        Target::Matched(message) => call.invoke([address, count, datatype, message.word(), last.word()]),
    })
}

/// Runs a call that makes a request.
pub fn request_from(make: impl FnOnce(&mut Request) -> Result<()>) -> Result<Request> {
    let mut request = abi().request_null;
    make(&mut request)?;
    if request == abi().request_null { Err(Error::Raised(Code::SUCCESS)) } else { Ok(request) }
}

pub fn start(call: &Call, data: Data, target: Target) -> Result<Request> {
    request_from(|request| post(call, data, target, request))
}

/// `MPI_Sendrecv` or `MPI_Isendrecv`; with nothing `incoming`, their `_replace` forms.
pub fn exchange(
    call: &Call,
    (outgoing, to): (Data, Envelope),
    (incoming, from): (Option<Data>, Envelope),
    last: impl Argument,
) -> Result<()> {
    let [dest, send_tag, source, tag] = [to.peer.0, to.tag, from.peer.0, from.tag].map(Argument::word);
    let (comm, last) = (to.comm.word(), last.word());
    outgoing.fitted(call, |[a, b, c]| match incoming {
        Some(incoming) => incoming.fitted(call, |[d, e, f]| {
            call.invoke([a, b, c, dest, send_tag, d, e, f, source, tag, comm, last])
        }),
        None => call.invoke([a, b, c, dest, send_tag, source, tag, comm, last]),
    })
}
