//! One message that this rank offers for a peer to read.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::exports::{self, Terms};
use super::outbox::{self, Room};
use super::{CLOSED, mailbox, source};
use crate::route::model::Offer;
use crate::route::{Buffer, Leg, Staging};
use formats::report::{Counter, Via};
use layout::{Bytes, Layout};
use mpi::{Error, Result};
use node::entry::State;
use node::{Entry, Key, Place, Source};

pub struct Outgoing {
    pub(super) buffer: Arc<Buffer>,
    /// Where it is packed for the peer, if that can't read the buffer.
    slab: Option<Staging>,
    source: Source,
    pub(super) room: Room,
    pub(super) poster: Poster,
    /// Why its entry failed.
    pub(super) error: OnceLock<Error>,
    cancelled: AtomicBool,
    refused: AtomicBool,
    /// When a spill of it first failed.
    unspilled_since: OnceLock<Instant>,
}

/// The thread that posted a send. Threads that take turns count as one.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Poster(Option<ThreadId>);

impl Poster {
    #[inline]
    pub fn current() -> Self {
        Self(mpi::is_threaded().then(|| thread::current().id()))
    }
}

/// How long a sender waits for its receiver before it spills.
pub struct Patience {
    /// While the receiver is itself waiting, perhaps for this sender.
    pub if_stalled: Duration,
    /// While it is computing, and likely to come. Spills are slow for both sides.
    pub otherwise: Duration,
}

impl Outgoing {
    /// `None` if the message has to take an ordinary route. Nothing is logged yet.
    pub fn offer(buffer: &Arc<Buffer>, peer: Place, key: Key, synchronous: bool) -> Option<Arc<Self>> {
        let (mailbox, gpu) = (mailbox(), buffer.gpu().filter(|gpu| buffer.is_all_on(Some(gpu)))?);
        let peer_gpu = mailbox.station(peer).gpu.load(Relaxed);
        if peer_gpu == 0 || !node::accepts_tickets() || CLOSED.load(Relaxed) || !mailbox.may_log(peer, key) {
            return None;
        }
        let offer = match peer == mailbox.place {
            true => Offer::InPlace,
            false => buffer.shape(buffer.size()).offer(peer_gpu == gpu.device().ok()?.identity),
        };
        if offer == Offer::Nothing {
            return None;
        }
        let room = outbox::reserve(peer, buffer.size(), synchronous)?;
        let readable = buffer.plain_allocation().filter(|_| source::fits(&buffer.layout));
        let in_place = |terms| {
            let allocation = readable?;
            let offset = buffer.address.wrapping_add_signed(buffer.layout.offset()) - allocation.range.start;
            Some((None, source::encode(exports::slot(allocation, peer, terms)?, offset, &buffer.layout)))
        };
        let packed = || {
            let slab = Staging::on_device(gpu, buffer.size())?;
            let allocation = cuda::find_allocation(slab.address()).ok()??;
            let (slot, offset) =
                (exports::slot(&allocation, peer, Terms::Always)?, slab.address() - allocation.range.start);
            Some((Some(slab), source::encode(slot, offset, &Layout::block(buffer.size()))))
        };
        let (slab, source) = if peer == mailbox.place {
            (None, Source::default())
        } else {
            let suits = offer == Offer::InPlace;
            let first = suits.then(|| in_place(Terms::IfReused { round: room.round })).flatten();
            first.or_else(packed).or_else(|| in_place(Terms::IfAffordable))?
        };
        Some(Arc::new(Self {
            buffer: buffer.clone(),
            slab,
            source,
            room,
            poster: Poster::current(),
            error: OnceLock::new(),
            cancelled: AtomicBool::new(false),
            refused: AtomicBool::new(false),
            unspilled_since: OnceLock::new(),
        }))
    }

    /// Logs it, unless an empty message has got in the way. Its ticket must follow before any other does.
    pub fn log(self: &Arc<Self>, key: Key) -> bool {
        let allowed = mailbox().may_log(self.room.peer, key);
        if allowed {
            mailbox().log(self.room.peer, self.room.index, key, self.buffer.size(), &self.source);
            outbox::add(self);
        }
        allowed
    }

    pub fn entry(&self) -> Entry<'static> {
        mailbox().entry(mailbox().place, self.room.index)
    }

    pub fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }

    pub fn error(&self) -> Option<Error> {
        self.error.get().cloned()
    }

    /// It has no room reserved to spill into, so it may spill only once its ticket is matched.
    pub fn is_synchronous(&self) -> bool {
        self.room.reserved == 0
    }

    /// A ticket can't be called back. But a wait after `MPI_Cancel` must not depend on the receiver, so it spills.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    pub fn receiver_is_stalled(&self) -> bool {
        mailbox().station(self.room.peer).is_stalled()
    }

    pub fn patience(&self) -> Patience {
        /// About what a spill manages.
        const BYTES_A_MICROSECOND: Bytes = 2000;
        let spill = Duration::from_micros(self.buffer.size() / BYTES_A_MICROSECOND);
        Patience {
            if_stalled: Duration::from_micros(100) + spill,
            otherwise: Duration::from_millis(10) + 2 * spill,
        }
    }

    /// Whether the spill is the caller's to make.
    pub(super) fn begin_spill(&self) -> bool {
        self.refused.fetch_or(self.entry().state() == State::Refused, Relaxed);
        self.entry().begin_spill()
    }

    /// If the spill failed, the receiver may yet read the buffer. But if it is waiting for this send to
    /// end, an error is better than a deadlock.
    pub(super) fn end_spill(&self, written: Result<()>) {
        const LONGEST_DEADLOCK: Duration = Duration::from_secs(5);
        let Err(error) = written else {
            Counter::Spills.add();
            return self.entry().end_spill(true);
        };
        let stuck = self.unspilled_since.get_or_init(Instant::now).elapsed() > LONGEST_DEADLOCK
            && self.receiver_is_stalled();
        if !(stuck || self.is_cancelled() || self.refused.load(Relaxed)) {
            return self.entry().postpone_spill();
        }
        let _ = self.error.set(error);
        self.entry().end_spill(false);
    }

    /// What makes it ready to be read.
    pub(super) fn leg(&self) -> Leg<'_> {
        self.slab
            .as_ref()
            .map_or(Leg::in_place(&self.buffer), |slab| Leg::whole(&self.buffer, slab.spot()))
            .via(Via::Direct)
    }
}
