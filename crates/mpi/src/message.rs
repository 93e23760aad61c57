//! Posting sends and receives (MPI 4.1, chapter 3).

use std::ffi::c_int;

use smallvec::SmallVec;

use super::{
    Argument, Call, Code, Comm, Data, Error, Message, Out, Rank, Request, Result, Statuses, abi, pmpi,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Standard,
    Buffered,
    Synchronous,
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Envelope {
    pub peer: Rank,
    pub tag: c_int,
    pub comm: Comm,
}

impl Envelope {
    fn voided(self) -> Self {
        Self { peer: Rank(abi().proc_null), tag: 0, ..self }
    }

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

/// Makes the probe `call`, and says whether it found a message.
pub fn probe(
    call: &Call,
    envelope: Envelope,
    flag: Option<Out<c_int>>,
    message: Option<Out<Message>>,
    status: Statuses,
) -> Result<bool> {
    let words = [envelope.peer.word(), envelope.tag.word(), envelope.comm.word()].into_iter();
    let words =
        words.chain(flag.map(Argument::word)).chain(message.map(Argument::word)).chain([status.word()]);
    call.invoke_slice(&words.collect::<SmallVec<[usize; 6]>>())?;
    Ok(flag.is_none_or(|flag| flag.get() != Some(0)))
}

/// One nonblocking probe of our own.
pub fn try_probe(
    Envelope { peer, tag, comm }: Envelope,
    message: Option<Out<Message>>,
    status: Statuses,
) -> Result<bool> {
    let mut found: c_int = -1;
    match message {
        Some(message) => pmpi!(Improbe(peer, tag, comm, &mut found, message, status))?,
        None => pmpi!(Iprobe(peer, tag, comm, &mut found, status))?,
    }
    if found < 0 { Err(Error::Raised(Code::SUCCESS)) } else { Ok(found != 0) }
}

/// Shows a profiler after us a send or receive that we make by other calls, as one with `MPI_PROC_NULL`.
#[inline]
pub fn announce(call: &Call, bytes: u64, envelope: Envelope, nonblocking: bool) {
    if call.has_profiler() {
        let (mut request, unused) = (abi().request_null, 0u8);
        let (data, target) =
            (Data::bytes((&unused).word() as u64, bytes), Target::Envelope(envelope.voided()));
        let last = if nonblocking { (&mut request).word() } else { Statuses::ignored().word() };
        let _ = post(call, data, target, last).and_then(|()| pmpi!(Wait(&mut request, Statuses::ignored())));
    }
}

/// As [`announce`], for a blocking probe.
pub fn announce_probe(call: &Call, envelope: Envelope, message: Option<Out<Message>>) {
    if call.has_profiler() {
        let _ = probe(call, envelope.voided(), None, message, Statuses::ignored());
    }
}

/// As [`announce`], for `MPI_Sendrecv` or its `_replace` form.
pub fn announce_exchange(call: &Call, envelope: Envelope, replaces: bool) {
    if call.has_profiler() {
        let (nothing, nobody) = (Data::bytes(0, 0), envelope.voided());
        let _ =
            exchange(call, (nothing, nobody), ((!replaces).then_some(nothing), nobody), Statuses::ignored());
    }
}
