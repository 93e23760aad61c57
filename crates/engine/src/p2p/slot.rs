//! What we know of one request.

use std::any::Any;
use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};

use formats::report::Via;
use layout::Bytes;
use mpi::message::Envelope;
use mpi::{Data, Error, Handler, Request, Status};
use node::inbox::Receipt;
use node::{Source, Ticket};

use super::plan::{Plan, Role};
use crate::route::direct::Reservation;
use crate::route::{Buffer, BufferCopy, Copies, Staging};

/// A slot's place in the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Inactive,
    /// The library has not been told of it yet. A held send stays here after its call.
    Starting,
    /// The library is running `inner`. For a join, its parts are under way.
    Posted,
    /// The library has completed `inner`, and the message is yet to be judged.
    Completed,
    /// A send by the direct route, whose receiver has yet to read it.
    Offered,
    /// Its bytes are yet to be unpacked.
    Arrived,
    Copying,
    /// Complete, but not yet reported.
    Done,
}

/// What keeps a slot between operations.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Owner {
    #[default]
    Nobody,
    /// It is a step of a recorded exchange.
    Exchange,
    /// It is a persistent request, or a part of one.
    Application,
}

/// The kind of request that the application holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Naming {
    #[default]
    Unnamed,
    /// One that only serves as a name, and is used again.
    Generalised,
    /// `inner` itself, which we may only look at until the application completes it.
    Inner,
    Persistent,
}

/// What completion calls scan comes first, in one cache line.
#[derive(Default)]
#[repr(C)]
pub struct Slot {
    pub handle: Option<Request>,
    /// `None` for a join, and while one call is testing it alone.
    pub inner: Option<Request>,
    /// The last completion call to have had it in its array.
    pub claim: u64,
    pub state: State,
    pub owner: Owner,
    pub naming: Naming,
    /// The application has freed its request.
    pub freed: bool,
    /// It serves a blocking call or a collective, so its errors belong to its own communicator.
    pub internal: bool,
    /// It was never posted. Its peer may be stuck without it, so nothing should be waited for.
    pub abandoned: bool,
    /// A receive that shares a launch with others: its buffer is all on one GPU.
    pub batched: bool,
    /// The marker that its buffers must wait for.
    pub marker: u64,
    pub error: Option<Error>,
    pub status: Status,
    pub history: History,
    pub handler: Option<Handler>,
    pub work: Work,
}

/// What has happened when a step or a persistent request was started before.
#[derive(Default)]
pub struct History {
    pub uses: u32,
    /// The call that came after it last time.
    pub next: Id,
    /// How many times in a row its run went on after it. Negative once the program has stopped short here.
    pub trust: i16,
    /// A bit for each time that was measured, the latest lowest: whether the program paused after it.
    pub pauses: u8,
    /// It has been replayed as part of a recording.
    pub recorded: bool,
    /// The run of its last use, and how many runs that came after the one before.
    pub run: u64,
    pub period: u64,
    /// The digest of the last run that it was the first call of.
    pub began: u64,
}

/// One replay in so many goes the long way, which times the program's pauses and shows that the steps are in use.
pub const CHECKED_EVERY: u32 = 256;

impl History {
    /// For how many runs it may go unused before it is overdue. The replays of a recording don't show here.
    pub fn patience(&self) -> u64 {
        (2 * self.period + 1) * if self.recorded { CHECKED_EVERY.into() } else { 1 }
    }

    #[inline(always)]
    pub fn note_use(&mut self, run: u64) {
        (self.uses, self.period, self.run) = (self.uses.wrapping_add(1), run - self.run, run);
    }
}

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "nearly all are messages")]
pub enum Work {
    #[default]
    Nothing,
    Message(Message),
    Staged(Arc<dyn StagedCall>),
    Join(Join),
}

/// Staging that a higher layer has laid out for some call of the library's.
pub trait StagedCall: Any + Send + Sync {
    /// Adds what has to be packed before the call starts.
    fn to_pack<'a>(&'a self, _copies: &mut Copies<'a>) {}
    fn after_packing(&self) {}
    /// The buffers that may be unpacked into.
    fn written(&self) -> Vec<&Buffer> {
        Vec::new()
    }
    /// Adds what has to be unpacked now that the call has completed.
    fn to_unpack<'a>(&'a self, _copies: &mut Copies<'a>) {}
}

/// For a request that we only have to know of.
impl StagedCall for () {}

/// Complete when all its parts are.
pub struct Join {
    pub parts: Vec<Id>,
    /// How many of them, from the first on, are known to be done.
    pub done: usize,
    /// They are on a private communicator. If not, the status is that of the first.
    pub private: bool,
    /// What must outlive the parts.
    pub _keeps: Option<Arc<dyn Any + Send + Sync>>,
}

/// What the library is given for a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wire {
    Staging,
    /// The application's device memory.
    InPlace,
    /// The application's host memory and datatype.
    AsItIs,
    Ticket,
}

pub struct Message {
    pub plan: Plan,
    /// Changes with the plan.
    pub serial: u64,
    pub tag: c_int,
    pub wire: Wire,
    /// For a send by the direct route, the slab that it is packed into.
    pub staging: Option<Staging>,
    /// The staging stays for the next operation.
    pub keeps_staging: bool,
    /// A receive's last place in the inbox.
    pub receipt: Receipt,
    /// The bytes that a receive has to unpack.
    pub arrived: Bytes,
    pub ticket: Option<Ticket>,
    /// This rank has claimed the ticket's entry.
    pub claimed: bool,
    pub entry: Option<Reservation>,
    pub offer: Option<Box<Offer>>,
    pub delay: Option<Box<Delay>>,
}

/// Where the receiver of a direct send finds its bytes.
pub struct Offer {
    pub source: Source,
    /// They are packed into the message's staging.
    pub packed: bool,
    /// It will do next time too.
    pub lasts: bool,
}

/// For a message of the direct route whose other side keeps it waiting.
#[derive(Default)]
pub struct Delay {
    pub last_look: Option<Instant>,
    pub total: Duration,
    /// How much of that the receiver was itself waiting.
    pub stalled: Duration,
    /// The total when the peer's service thread was last asked.
    pub asked: Duration,
    pub cancelled: bool,
    pub refused: bool,
    pub spill_failed_since: Option<Instant>,
}

impl Slot {
    #[inline(always)]
    pub fn message(&self) -> &Message {
        let Work::Message(message) = &self.work else { unreachable!("only a message gets here") };
        message
    }

    #[inline(always)]
    pub fn message_mut(&mut self) -> &mut Message {
        let Work::Message(message) = &mut self.work else { unreachable!("only a message gets here") };
        message
    }

    #[inline]
    pub fn is_send(&self) -> bool {
        matches!(&self.work, Work::Message(message) if message.plan.role != Role::Receive)
    }

    /// Whether a ticket could match it.
    #[inline]
    pub fn is_in_inbox(&self) -> bool {
        matches!(&self.work, Work::Message(Message { plan, .. }) if plan.role == Role::Receive && plan.channel.is_some())
    }

    /// Whether it has been started before, and will be kept for the next time.
    #[inline]
    pub fn repeats(&self) -> bool {
        self.owner != Owner::Nobody && self.history.uses > 1
    }

    /// The first error is the one that counts.
    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }
}

impl Message {
    #[inline]
    pub fn new(plan: Plan, serial: u64, tag: c_int) -> Self {
        let (staging, ticket, entry, offer, delay, receipt) = Default::default();
        let (wire, keeps_staging, claimed) = (Wire::AsItIs, false, false);
        Self {
            plan,
            serial,
            tag,
            wire,
            staging,
            keeps_staging,
            receipt,
            arrived: 0,
            ticket,
            claimed,
            entry,
            offer,
            delay,
        }
    }

    #[inline]
    pub fn envelope(&self) -> Envelope {
        Envelope { peer: self.plan.peer, tag: self.tag, comm: self.plan.comm }
    }

    /// What the library is given.
    #[inline]
    pub fn data(&self) -> Data {
        let Plan { buffer, bytes, as_it_is, .. } = &self.plan;
        match (self.wire, &self.staging, as_it_is) {
            (Wire::Staging, Some(staging), _) => Data::bytes(staging.region(), *bytes),
            (Wire::InPlace, ..) => Data::bytes(buffer.view().origin(), *bytes),
            (Wire::AsItIs, _, Some(host)) => host.data,
            _ => Data::empty(),
        }
    }

    /// Whether the default stream, and perhaps a pack, must be waited for before it is posted.
    #[inline]
    pub fn is_packed_first(&self) -> bool {
        self.wire == Wire::InPlace || (self.wire == Wire::Staging && self.plan.role != Role::Receive)
    }

    /// The copy between the buffer and the staging.
    pub fn copy(&self) -> BufferCopy<'_> {
        let Some(staging) = &self.staging else { return BufferCopy::in_place(&self.plan.buffer) };
        let whole = BufferCopy::whole(&self.plan.buffer, staging.packed());
        match (self.plan.role, self.wire) {
            (Role::Receive, _) => whole.part(0, self.arrived),
            (_, Wire::Ticket) => whole.via(Via::Direct),
            _ => whole,
        }
    }

    /// Counts it under its route, with so many bytes.
    #[inline]
    pub fn count(&self, bytes: Bytes) {
        match (self.wire, &self.staging) {
            _ if !formats::report::is_watching() => {}
            (Wire::Ticket, _) => Via::Direct.count(|| bytes),
            (Wire::Staging, Some(staging)) => staging.count(self.plan.buffer.gpu().is_some(), || bytes),
            (Wire::InPlace, _) => Via::Device.count(|| bytes),
            _ => {}
        }
    }
}
