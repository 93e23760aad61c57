//! An operation in flight: what the library is running for it, and what is left for us.

use std::sync::Arc;

use super::cargo::Cargo;
use super::ticket::{Offered, Receipt};
use crate::datatype::{self, LazyType};
use crate::route::direct::{self, Incoming};
use crate::route::{Buffer, Legs, Parcel};
use cpu::serial::Mutex;
use cuda::Gpu;
use formats::report::Via;
use layout::Layout;
use mpi::{Code, Data, Error, Handler, Request, Status, abi};
use node::Ticket;

pub enum Load {
    Nothing,
    /// Only kept alive.
    Sent(Parcel),
    Received(Parcel),
    Cargo(Arc<dyn Cargo>),
    /// A send by the direct route. The library's request is that of its ticket.
    Offered(Offered),
    /// A receive that a ticket could match.
    Expected(Parcel, Arrival),
    /// The same into host memory that the library has as it is. Unless a ticket comes, that is all.
    Watched(Watched, Receipt),
}

pub struct Watched {
    data: Data,
    /// `None` for a predefined type.
    loan: Option<Arc<LazyType>>,
}

impl Watched {
    #[inline]
    pub fn new(data: Data) -> Self {
        Self {
            data,
            loan: (!datatype::is_known_contiguous(data.datatype)).then(|| LazyType::new(data.datatype)),
        }
    }

    /// A type that we can't make sense of has no room for a ticket's bytes.
    fn parcel(&self) -> Parcel {
        let Data { address, count, datatype } = self.data;
        let loan = self.loan.clone().unwrap_or_else(|| LazyType::new(datatype));
        let layout =
            loan.decoded().and_then(|element| element.repeated(count as u64)).unwrap_or(Layout::block(0));
        Parcel::as_it_is(Arc::new(Buffer::on_host(address.0, layout)), self.data)
    }
}

impl Load {
    #[inline]
    fn awaited(&self) -> Option<Receipt> {
        match *self {
            Self::Expected(_, Arrival::Awaited(receipt)) | Self::Watched(_, receipt) => Some(receipt),
            _ => None,
        }
    }
}

pub enum Arrival {
    Awaited(Receipt),
    /// The message is an ordinary one.
    Message,
    Ticket(Incoming),
}

/// How an operation ended.
#[derive(Clone, Default)]
pub struct Outcome {
    pub status: Status,
    pub error: Option<Error>,
    /// It was never posted. Its peer may be stuck without it, so nothing should be waited for.
    pub abandoned: bool,
}

pub struct Operation {
    /// The library's request, until that completes.
    pub inner: Request,
    /// `inner` is the application's own persistent request, which the library will not free.
    pub lasting: bool,
    pub load: Load,
    /// Its data is in place, though the application has not completed it yet.
    pub delivered: bool,
    pub outcome: Outcome,
    receipt: Option<Receipt>,
    /// Where it runs, once the application has freed its request.
    pub freed_on: Option<Handler>,
}

#[expect(clippy::vec_box, reason = "the boxes are what is kept")]
static SPARE: Mutex<Vec<Box<Operation>>> = Mutex::new(Vec::new());

impl Operation {
    #[inline]
    pub fn new(inner: Request, load: Load) -> Box<Self> {
        let receipt = load.awaited();
        let Some(mut operation) = SPARE.lock().pop() else {
            return Box::new(Self {
                inner,
                lasting: false,
                load,
                delivered: false,
                outcome: Outcome::default(),
                receipt,
                freed_on: None,
            });
        };
        (operation.inner, operation.load, operation.receipt, operation.delivered) =
            (inner, load, receipt, false);
        operation
    }

    /// Keeps the memory of one that went well for the next, which in a halo is quicker than the allocator.
    #[inline]
    pub fn recycle(mut self: Box<Self>) {
        const MOST: usize = 1024;
        (self.load, self.outcome) = (Load::Nothing, Outcome::default());
        let mut spare = SPARE.lock();
        if spare.len() < MOST {
            spare.push(self);
        }
    }

    /// A receive whose message is known to be this ticket.
    pub fn of_ticket(parcel: Parcel, status: Status, ticket: Ticket) -> Box<Self> {
        let mut operation = Self::new(abi().request_null, Load::Expected(parcel, Arrival::Message));
        operation.arrive(status, Some(ticket));
        operation
    }

    /// It needs more than the library to complete, so the library can't be left to wait for it.
    pub fn is_polled(&self) -> bool {
        matches!(self.load, Load::Offered(_) | Load::Expected(..) | Load::Watched(..))
    }

    pub fn has_ticket(&self) -> bool {
        matches!(self.load, Load::Expected(_, Arrival::Ticket(_)))
    }

    /// Whether it is complete but for delivery, in which case the outcome is set.
    pub fn test(&mut self) -> bool {
        if let Some(receipt) = self.load.awaited() {
            let Some(((status, result), ticket)) = receipt.poll() else { return false };
            self.outcome.error = result.err();
            self.arrive(status, ticket);
        } else if !self.inner.is_null() {
            let Some((status, result)) = self.inner.test() else { return false };
            self.outcome.status = status;
            self.outcome.error = self.outcome.error.take().or(result.err());
        }
        match &mut self.load {
            Load::Expected(parcel, Arrival::Ticket(incoming)) => incoming.is_available(&parcel.buffer),
            Load::Offered(Offered { outgoing, .. }) => {
                let complete = outgoing.entry().state().frees_sender();
                self.outcome.error =
                    self.outcome.error.take().or_else(|| outgoing.error().filter(|_| complete));
                complete
            }
            _ => true,
        }
    }

    fn arrive(&mut self, status: Status, ticket: Option<Ticket>) {
        if let Load::Watched(watched, _) = &self.load {
            if ticket.is_none() {
                (self.load, self.outcome.status, self.delivered) = (Load::Nothing, status, true);
                return self.receipt.take().into_iter().for_each(Receipt::close);
            }
            self.load = Load::Expected(watched.parcel(), Arrival::Message);
        }
        let Load::Expected(parcel, arrival) = &mut self.load else { return };
        let Some(ticket) = ticket else {
            parcel.count(|| status.bytes());
            (*arrival, self.outcome.status) = (Arrival::Message, status);
            return;
        };
        let room = parcel.buffer.size();
        Via::Direct.count(|| ticket.bytes.min(room));
        self.outcome.status = status.with_bytes(ticket.bytes.min(room));
        self.outcome.error = (ticket.bytes > room).then(|| Error::Returned(Code(abi().err_truncate)));
        *arrival = Arrival::Ticket(Incoming::new(ticket));
    }

    /// As [`Self::test`], but waits for the sender of a ticket that has come.
    pub fn test_thoroughly(&mut self) -> bool {
        while !self.test() {
            if !self.has_ticket() {
                return false;
            }
            if direct::has_unready() {
                direct::ready_own();
            }
            std::thread::yield_now();
        }
        true
    }

    pub fn may_deliver(&self) -> bool {
        !self.delivered && !matches!(self.load, Load::Sent(_) | Load::Offered(_))
    }

    pub fn is_in_host_memory(&self) -> bool {
        matches!(&self.load, Load::Sent(parcel) | Load::Received(parcel) | Load::Expected(parcel, _) if parcel.buffer.gpu().is_none())
            || matches!(self.load, Load::Watched(..))
    }

    /// The GPU that a receive is for.
    pub fn gpu(&self) -> Option<&Arc<Gpu>> {
        match &self.load {
            Load::Received(parcel) | Load::Expected(parcel, _) => parcel.buffer.gpu(),
            _ => None,
        }
    }

    /// Called just before the launch that delivers it.
    pub fn begin_delivery(&mut self) {
        if let Load::Expected(parcel, Arrival::Ticket(incoming)) = &mut self.load
            && let Err(error) = incoming.take(&parcel.buffer)
        {
            self.end_delivery(Some(&error));
        }
    }

    pub fn inbound<'a>(&'a self, legs: &mut Legs<'a>) {
        match &self.load {
            _ if self.delivered => {}
            Load::Nothing | Load::Sent(_) | Load::Offered(_) | Load::Watched(..) => {}
            Load::Expected(parcel, Arrival::Ticket(incoming)) => legs.extend(incoming.leg(&parcel.buffer)),
            Load::Received(parcel) | Load::Expected(parcel, _) => {
                legs.extend(parcel.after_receive(|| self.outcome.status.bytes()))
            }
            Load::Cargo(cargo) => cargo.inbound(&self.outcome.status, legs),
        }
    }

    pub fn end_delivery(&mut self, failure: Option<&Error>) {
        if self.may_deliver() {
            if let Load::Received(parcel) = &self.load {
                parcel.count(|| self.outcome.status.bytes());
            }
            self.delivered = true;
            self.outcome.error = self.outcome.error.take().or(failure.cloned());
        }
        if let Load::Expected(_, arrival) = &mut self.load {
            *arrival = Arrival::Message;
            self.receipt.take().into_iter().for_each(Receipt::close);
        }
    }

    pub fn note_array_call(&self) {
        self.receipt.into_iter().for_each(Receipt::note_array_call);
    }

    /// How to cancel it from another thread.
    pub fn cancellable(&self) -> Cancellable {
        match &self.load {
            Load::Offered(offered) => Cancellable::Offered(offered.outgoing.clone()),
            Load::Expected(..) | Load::Watched(..) => Cancellable::Expected(self.receipt),
            _ => Cancellable::Library(self.inner),
        }
    }
}

#[derive(Clone)]
pub enum Cancellable {
    Library(Request),
    Offered(Arc<direct::Outgoing>),
    Expected(Option<Receipt>),
    /// Requests that may be ours in turn.
    Parts(Vec<Request>),
}
