//! Tickets: the empty messages by which the library matches those that go by the direct route.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use crate::datatype;
use crate::route::Buffer;
use crate::route::direct::Outgoing;
use crate::topology::Communicator;
use formats::report::Via;
use mpi::is_threaded;
use mpi::message::{self as library, Envelope, Mode, Target};
use mpi::{Call, Comm, Data, PMPI, Request, Result, Status, abi};
use node::inbox::{Empty, Inbox, Receive};
use node::{Key, Place, Ticket};

static INBOX: LazyLock<Inbox<Posted>> = LazyLock::new(Inbox::default);

static ORDER: ReentrantMutex<()> = ReentrantMutex::new(());
static POSTED: AtomicUsize = AtomicUsize::new(0);

/// Keeps our order of events the library's. It is held only over calls that don't block.
#[inline]
pub fn in_order() -> Option<ReentrantMutexGuard<'static, ()>> {
    is_threaded().then(|| ORDER.lock())
}

/// Whether a peer may be waiting for this rank to look at a receive.
#[inline]
pub fn may_be_awaited() -> bool {
    node::accepts_tickets() && POSTED.load(Relaxed) > 0
}

/// The way between two ranks of this node, on a communicator that has tickets.
#[derive(Clone)]
pub struct Channel {
    comm: Arc<Communicator>,
    /// Its source is the sender's rank. A receive's may have wildcards.
    key: Key,
    /// `None` for `MPI_ANY_SOURCE`.
    peer: Option<Place>,
}

impl Channel {
    #[inline]
    fn new(envelope: Envelope, sends: bool) -> Result<Option<Self>> {
        if node::get().is_none() || envelope.comm.is_null() {
            return Ok(None);
        }
        let comm = Communicator::of(envelope.comm)?;
        let (peer, source) =
            (comm.place_on_node(envelope.peer), if sends { comm.rank } else { envelope.peer });
        let usable = if sends {
            peer.is_some() && envelope.tag >= 0
        } else {
            peer.is_some() || source.0 == abi().any_source
        };
        let key = comm.identity.filter(|_| usable).map(|identity| Key {
            comm: identity.0,
            source: source.0,
            tag: envelope.tag,
        });
        Ok(key.map(|key| Self { comm, key, peer }))
    }

    #[inline]
    pub fn to(envelope: Envelope) -> Result<Option<Self>> {
        Self::new(envelope, true)
    }

    #[inline]
    pub fn from(envelope: Envelope) -> Result<Option<Self>> {
        Self::new(envelope, false)
    }

    pub fn is_on_node(&self) -> bool {
        self.peer.is_some() || self.comm.is_on_one_node()
    }

    /// Called before the application sends an empty message. A ticket is either posted by then, or sees it.
    pub fn count_empty(&self) {
        let _order = in_order();
        node::get().zip(self.peer).inspect(|(mailbox, peer)| mailbox.count_empty(*peer, self.key));
    }

    pub fn offer(&self, buffer: &Arc<Buffer>, mode: Mode) -> Option<Arc<Outgoing>> {
        // A buffered send has to outlive its buffer, and so does the library's account of its space.
        let allowed = mode != Mode::Buffered && self.comm.keeps_order();
        Outgoing::offer(buffer, self.peer.filter(|_| allowed)?, self.key, mode == Mode::Synchronous)
    }

    /// Posts a send's ticket. `None` if it has to take an ordinary route after all.
    pub fn post_ticket(
        &self,
        outgoing: &Arc<Outgoing>,
        call: &Call,
        envelope: Envelope,
    ) -> Result<Option<Request>> {
        let _order = in_order();
        if !outgoing.log(self.key) {
            return Ok(None);
        }
        Via::Direct.count(|| outgoing.buffer().size());
        let (data, target) = (Data::bytes(0, 0), Target::Envelope(envelope));
        let own = if outgoing.is_synchronous() { PMPI.Issend.call() } else { PMPI.Isend.call() };
        library::announce(call, outgoing.buffer().size(), envelope, true);
        library::start(&own, data, target).map(Some).inspect_err(|_| outgoing.entry().withdraw())
    }

    /// Posts a receive, and returns its number.
    pub fn post_receive(self, post: impl FnOnce() -> Result<Request>) -> Result<Receipt> {
        let _order = in_order();
        let number = INBOX.add(Posted { inner: post()?, channel: self, in_array: Cell::new(false) });
        POSTED.fetch_add(1, Relaxed);
        Ok(Receipt(number))
    }

    /// The message of this status, if it is an empty one from this node.
    fn empty(&self, status: &Status) -> Option<Empty> {
        let sender = status.is_of_no_bytes().then(|| self.comm.place_on_node(status.source()))??;
        Some(Empty { key: Key { source: status.source().0, tag: status.tag(), ..self.key }, sender })
    }

    /// Judges a message that a blocking receive or a probe has just found. Other threads must be kept out.
    pub fn judge(&self, status: &Status, consume: bool) -> Option<Ticket> {
        INBOX.judge_latest(node::get()?, self.empty(status)?, consume)
    }
}

/// Counts a send that the library is about to be given as it is, if it is empty.
#[inline]
pub fn count_if_empty(data: Data, envelope: Envelope) -> Result<()> {
    if node::get().is_some() && is_empty(data) {
        Channel::to(envelope)?.inspect(|channel| channel.count_empty());
    }
    Ok(())
}

#[inline]
pub fn is_empty(data: Data) -> bool {
    let has_bytes = || {
        datatype::is_known_contiguous(data.datatype)
            || data.datatype.is_null()
            || data.datatype.size().is_ok_and(|size| size > 0)
    };
    data.count == 0 || (data.count > 0 && !has_bytes())
}

/// How the library ended a receive.
type Completed = (Status, Result<()>);

struct Posted {
    inner: Request,
    channel: Channel,
    /// An array call is completing it.
    in_array: Cell<bool>,
}

impl Receive for Posted {
    type Outcome = Completed;

    fn could_match(&self, key: Key) -> bool {
        let (own, abi) = (self.channel.key, abi());
        own.comm == key.comm
            && [key.source, abi.any_source].contains(&own.source)
            && [key.tag, abi.any_tag].contains(&own.tag)
    }

    fn test(&mut self) -> Option<(Self::Outcome, Option<Empty>)> {
        let (status, result) =
            if self.in_array.get() { self.inner.test_as_array() } else { self.inner.test() }?;
        let empty = result.is_ok().then(|| self.channel.empty(&status)).flatten();
        Some(((status, result), empty))
    }
}

/// A posted receive that a ticket could match.
#[derive(Clone, Copy)]
pub struct Receipt(u64);

impl Receipt {
    pub fn poll(self) -> Option<(Completed, Option<Ticket>)> {
        let _order = in_order();
        INBOX.poll(node::get()?, self.0)
    }

    /// MPICH raises an error on another handler in the array calls, so it has to be tested by one.
    pub fn note_array_call(self) {
        let _order = in_order();
        INBOX.peek(self.0, |posted| posted.in_array.set(true));
    }

    pub fn cancel(self, call: &Call) -> Result<()> {
        let _order = in_order();
        INBOX.peek(self.0, |posted| posted.inner).map_or(Ok(()), |inner| inner.cancel(call))
    }

    /// Called when its data is in place.
    pub fn close(self) {
        POSTED.fetch_sub(1, Relaxed);
    }
}

/// A send whose ticket is posted.
pub struct Offered {
    pub outgoing: Arc<Outgoing>,
    /// When it was last found unclaimed, how long it has been so, and for how much of that its receiver was
    /// stalled.
    waited: Option<(Instant, Duration, Duration)>,
}

impl Offered {
    pub fn new(outgoing: Arc<Outgoing>) -> Self {
        Self { outgoing, waited: None }
    }

    /// Whether to spill it now. With receives still awaited, a stalled receiver is no sign of a deadlock.
    pub fn is_overdue(&mut self, now: Instant, only_sends: bool) -> bool {
        let (then, total, stalled) = self.waited.get_or_insert((now, Duration::ZERO, Duration::ZERO));
        let (step, patience) =
            (now.saturating_duration_since(std::mem::replace(then, now)), self.outgoing.patience());
        *total += step;
        if only_sends && self.outgoing.receiver_is_stalled() {
            // After a long gap, what the receiver did meanwhile is unknown.
            *stalled += step.min(patience.if_stalled / 4);
        }
        let overdue = *stalled > patience.if_stalled || *total > patience.otherwise;
        self.waited.take_if(|_| overdue);
        overdue
    }
}

/// Makes the node's mailbox, if every rank of the node can use one. Collective over `node_comm`.
pub fn open(node_comm: Comm, wanted: bool) -> Result<()> {
    use node::{Invitation, Mailbox, Segment};
    let (ranks, place) = (node_comm.size()?, node_comm.rank()?.0 as usize);
    let created = (wanted && place == 0).then(|| Segment::create(Mailbox::bytes(ranks)?));
    let own = created.as_ref().and_then(|created| Some(created.as_ref().ok()?.1));
    let invitation = node_comm.broadcast(own.unwrap_or(Invitation::default()))?;
    let segment = match created {
        Some(created) => Some(created.map(|(segment, _)| segment)),
        None => wanted.then(|| Segment::open(invitation, Mailbox::bytes(ranks)?)),
    };
    let segment =
        segment.and_then(|segment| segment.inspect_err(|cause| log::debug!("no direct route: {cause}")).ok());
    if let Some(segment) = node_comm.all(segment.is_some())?.then_some(segment).flatten() {
        node::install(Mailbox::new(segment, ranks, place));
    }
    Ok(())
}
