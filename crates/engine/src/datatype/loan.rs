//! Types that a pending receive may turn out to need.

use std::sync::{Arc, LazyLock, OnceLock, Weak};

use rustc_hash::FxHashMap;

use super::Type;
use cpu::serial::Mutex;
use mpi::{Datatype, Result, abi};

static LOANS: LazyLock<Mutex<FxHashMap<Datatype, Weak<Loan>>>> = LazyLock::new(Mutex::default);

/// It is decoded only if its layout is asked for, or if the application frees it first.
pub struct Loan {
    datatype: Datatype,
    decoded: OnceLock<Result<Type>>,
}

impl Loan {
    pub fn new(datatype: Datatype) -> Arc<Self> {
        let mut loans = LOANS.lock();
        let known = loans.entry(datatype).or_default();
        known.upgrade().unwrap_or_else(|| {
            let loan = Arc::new(Self { datatype, decoded: OnceLock::new() });
            *known = Arc::downgrade(&loan);
            loan
        })
    }

    pub fn decoded(&self) -> Result<&Type> {
        let decode = || super::with(self.datatype, abi().comm_world, Type::clone);
        self.decoded.get_or_init(decode).as_ref().map_err(Clone::clone)
    }
}

/// Called before the application frees a datatype.
#[inline]
pub(super) fn call_in(datatype: Datatype) {
    let loan = LOANS.lock().remove(&datatype).as_ref().and_then(Weak::upgrade);
    loan.inspect(|loan| _ = loan.decoded());
}
