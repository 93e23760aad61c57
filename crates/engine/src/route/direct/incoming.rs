//! One message that a peer has offered, once a receive has its ticket.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::imports::{self, Remote};
use super::{mailbox, outbox};

use formats::report::Via;
use mpi::{Class, Error, Result};
use node::entry::State;
use node::{Entry, Ticket};

use crate::route::staging::Spot;
use crate::route::{Buffer, Direction, Leg, Staging, carry};

/// A sender is usually about to wait, and then readies its entries itself.
const BEFORE_ASKING: Duration = Duration::from_micros(100);

pub struct Incoming {
    ticket: Ticket,
    source: Option<Arc<Remote>>,
    /// Where they are instead, if they can't go straight to the receive's buffer.
    staging: Option<Box<Staging>>,
    unready_since: Option<Instant>,
    asked: bool,
    claimed: bool,
}

impl Incoming {
    pub fn new(ticket: Ticket) -> Self {
        Self { ticket, source: None, staging: None, unready_since: None, asked: false, claimed: false }
    }

    fn entry(&self) -> Entry<'static> {
        mailbox().entry(self.ticket.sender, self.ticket.index)
    }

    /// Whether [`Self::take`] can go ahead. Prods the sender if not.
    pub fn is_available(&mut self, into: &Buffer) -> bool {
        let sender = mailbox().station(self.ticket.sender);
        match self.entry().state() {
            State::Ready => {
                if self.source.is_none() {
                    self.source = self.find_source(into);
                }
                if self.source.is_none() && self.entry().refuse() {
                    sender.ring_bell();
                }
                self.source.is_some()
            }
            State::Logged
                if !self.asked
                    && self.unready_since.get_or_insert_with(Instant::now).elapsed() > BEFORE_ASKING =>
            {
                self.asked = true;
                sender.asked.store(1, SeqCst);
                sender.ring_bell();
                false
            }
            State::Logged | State::Refused | State::Spilling => false,
            _ => true,
        }
    }

    fn find_source(&self, into: &Buffer) -> Option<Arc<Remote>> {
        match into.gpu() {
            _ if self.ticket.sender == mailbox().place => {
                Some(Remote::own(outbox::find(self.ticket.index)?.buffer.clone()))
            }
            Some(gpu) => imports::read(gpu, self.ticket),
            None => imports::read(&imports::default_gpu()?, self.ticket),
        }
    }

    /// Claims the entry, or reads its spill. After this, [`Self::leg`] is all that is left.
    pub fn take(&mut self, into: &Buffer) -> Result<()> {
        let bytes = self.ticket.bytes.min(into.size());
        while self.source.is_some()
            && !self.claimed
            && matches!(self.entry().state(), State::Ready | State::Spilling)
        {
            self.claimed = self.entry().claim();
            if !self.claimed {
                std::thread::yield_now();
            }
        }
        if let Some(Remote { buffer: source, .. }) = self.source.as_deref().filter(|_| self.claimed) {
            if bytes > 0 && !into.is_all_on(source.gpu()) {
                let staging = self.staging.insert(source.host_staging_for(bytes)?.into());
                carry(
                    Direction::Pack,
                    &[Leg::whole(source, staging.spot().via(Via::Direct)).part(0, bytes)],
                )?;
            }
            return Ok(());
        }
        self.source = None;

        if self.entry().state() != State::Spilled {
            return Err(Error::new(
                Class::Other,
                "the sender's CUDA driver or memory failed before the data was sent",
            ));
        }
        let staging = self.staging.insert(into.host_staging_for(bytes)?.into());
        (mailbox().read_spill(self.ticket, staging.address(), bytes)).map_err(|cause| {
            Error::new(Class::Other, format!("can't read a message from shared memory: {cause}"))
        })
    }

    pub fn leg<'a>(&'a self, into: &'a Buffer) -> Option<Leg<'a>> {
        let spot = match (&self.staging, &self.source) {
            (Some(staging), _) => staging.spot(),
            (None, source) => Spot::inside(&source.as_ref()?.buffer)?,
        };
        Some(Leg::whole(into, spot.via(Via::Direct)).part(0, self.ticket.bytes.min(into.size())))
            .filter(|leg| leg.bytes > 0)
    }
}

/// Lets the sender go on.
impl Drop for Incoming {
    fn drop(&mut self) {
        let state = self.entry().state();
        if state == State::Spilled {
            mailbox().discard_spill(self.ticket);
        }
        if self.claimed || matches!(state, State::Spilled | State::Failed) {
            self.entry().release(self.claimed);
        }
    }
}
