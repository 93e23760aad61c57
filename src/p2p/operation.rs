//! An operation that the library is running on our staging.

use std::sync::Arc;

use super::cargo::Cargo;
use crate::mpi::{Error, Request, Status};
use crate::route::{Legs, Parcel};

pub enum Load {
    /// Only kept alive.
    Sent(#[expect(dead_code, reason = "held for its staging")] Parcel),
    Received(Parcel),
    Cargo(Arc<dyn Cargo>),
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
    /// The library's request.
    pub inner: Request,
    /// `inner` is the application's own persistent request, which the library will not free.
    pub lasting: bool,
    pub load: Load,
    /// Its data is in place, though the application has not completed it yet.
    pub delivered: bool,
    pub outcome: Outcome,
}

impl Operation {
    pub fn new(inner: Request, load: Load) -> Box<Self> {
        Box::new(Self { inner, lasting: false, load, delivered: false, outcome: Outcome::default() })
    }

    /// Whether the library has completed it, in which case the outcome is set.
    pub fn test(&mut self) -> bool {
        let Some((status, result)) = self.inner.test() else { return false };
        self.outcome.status = status;
        self.outcome.error = self.outcome.error.take().or(result.err());
        true
    }

    pub fn inbound<'a>(&'a self, legs: &mut Legs<'a>) {
        match &self.load {
            _ if self.delivered => {}
            Load::Sent(_) => {}
            Load::Received(parcel) => legs.extend(parcel.after_receive(self.outcome.status.bytes())),
            Load::Cargo(cargo) => cargo.inbound(&self.outcome.status, legs),
        }
    }

    pub fn may_deliver(&self) -> bool {
        !self.delivered && !matches!(self.load, Load::Sent(_))
    }
}
