//! Posting sends and receives (MPI 4.1, chapters 3 and 4).
//!
//! A function that takes a [`Call`] panics if that is not a call with its arguments.

use std::ffi::c_int;

use smallvec::SmallVec;

use crate::abi::abi;
use crate::argument::{Argument, Out};
use crate::datatype::Data;
use crate::entry::{Call, Entered};
use crate::error::{Code, Error, Result};
use crate::handle::{Address, Comm, Info, Message, Rank, Request, address_of};
use crate::prototype::{Ending, Prototype};
use crate::status::{Last, Statuses};
use crate::table::PMPI;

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
}

/// What a message is matched by.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Envelope(Envelope),
    /// A message that a probe has matched.
    Matched(Out<'a, Message>),
}

/// Makes any call whose arguments are a buffer, a target, and then a status, a request or nothing.
#[inline]
pub fn post<L: Last>(call: &Call, data: Data, target: Target, last: L) -> Result<()> {
    let last = last.last_word();
    data.fitted(call, |[address, count, datatype]| match target {
        Target::Envelope(Envelope { peer, tag, comm }) => {
            call.expect(Prototype::Message(L::ENDING));
            // SAFETY: the prototype has been checked.
            unsafe { call.invoke([address, count, datatype, peer.word(), tag.word(), comm.word(), last]) }
        }
        Target::Matched(message) => {
            call.expect(Prototype::Matched(L::ENDING));
            // SAFETY: the prototype has been checked.
            unsafe { call.invoke([address, count, datatype, message.word(), last]) }
        }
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
pub fn exchange<L: Last>(
    call: &Call,
    (outgoing, to): (Data, Envelope),
    (incoming, from): (Option<Data>, Envelope),
    last: L,
) -> Result<()> {
    call.expect(if incoming.is_some() { Prototype::Exchange } else { Prototype::Replace }(L::ENDING));
    let [dest, send_tag, source, tag] = [to.peer.0, to.tag, from.peer.0, from.tag].map(Argument::word);
    let (comm, last) = (to.comm.word(), last.last_word());
    outgoing.fitted(call, |[a, b, c]| match incoming {
        Some(incoming) => incoming.fitted(call, |[d, e, f]| {
            // SAFETY: the prototype has been checked.
            unsafe { call.invoke([a, b, c, dest, send_tag, d, e, f, source, tag, comm, last]) }
        }),
        // SAFETY: the prototype has been checked.
        None => unsafe { call.invoke([a, b, c, dest, send_tag, source, tag, comm, last]) },
    })
}

/// `MPI_Psend_init` or `MPI_Precv_init`. `data` describes one partition.
pub fn init_partitioned<L: Last>(
    call: &Call,
    (partitions, Data { address, count, datatype }): (c_int, Data),
    (Envelope { peer, tag, comm }, info): (Envelope, Info),
    request: L,
) -> Result<()> {
    const { assert!(matches!(L::ENDING, Ending::Request)) };
    call.expect(Prototype::Partitioned);
    let [a, b, c, d] = [address.word(), partitions.word(), count.word(), datatype.word()];
    // SAFETY: the prototype has been checked.
    unsafe {
        call.invoke([a, b, c, d, peer.word(), tag.word(), comm.word(), info.word(), request.last_word()])
    }
}

/// Passes on `MPI_Buffer_attach`, or its form for a communicator or session, with another buffer of the same size.
pub fn attach(call: &Entered, buffer: Address) -> Result<()> {
    call.expect(Prototype::Attach);
    // SAFETY: the prototype has been checked.
    unsafe { call.forward_with(&[(call.words().len() - 2, buffer.word())]) }
}

/// Makes the probe `call`, and says whether it found a message.
pub fn probe(
    call: &Call,
    envelope: Envelope,
    flag: Option<Out<c_int>>,
    message: Option<Out<Message>>,
    status: Statuses,
) -> Result<bool> {
    call.expect(Prototype::Probe { flag: flag.is_some(), message: message.is_some() });
    let words = [envelope.peer.word(), envelope.tag.word(), envelope.comm.word()].into_iter();
    let words =
        words.chain(flag.map(Argument::word)).chain(message.map(Argument::word)).chain([status.word()]);
    // SAFETY: the prototype has been checked.
    unsafe { call.invoke(words.collect::<SmallVec<[usize; 6]>>()) }?;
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
        Some(message) => PMPI.Improbe(peer, tag, comm, &mut found, message, status)?,
        None => PMPI.Iprobe(peer, tag, comm, &mut found, status)?,
    }
    if found < 0 { Err(Error::Raised(Code::SUCCESS)) } else { Ok(found != 0) }
}

/// Shows a profiler after us a send or receive that we make by other calls, as one with `MPI_PROC_NULL`.
#[inline]
pub fn announce(call: &Call, bytes: u64, envelope: Envelope, nonblocking: bool) {
    if call.has_profiler() {
        let unused = 0u8;
        let (data, target) =
            (Data::bytes(address_of(&unused).into(), bytes), Target::Envelope(envelope.voided()));
        let _ = if nonblocking {
            start(call, data, target).and_then(|mut request| PMPI.Wait(&mut request, Statuses::ignored()))
        } else if call.is(Prototype::Message(Ending::Status)) {
            post(call, data, target, Statuses::ignored())
        } else {
            post(call, data, target, ())
        };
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
        let (nothing, nobody) = (Data::empty(), envelope.voided());
        let _ =
            exchange(call, (nothing, nobody), ((!replaces).then_some(nothing), nobody), Statuses::ignored());
    }
}
