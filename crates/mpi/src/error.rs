//! What goes wrong, and whether a handler has been told.

use std::ffi::c_int;
use std::fmt;

use crate::abi::abi;
use crate::symbols;

/// What an MPI call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Code(pub c_int);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Argument,
    Buffer,
    Count,
    Internal,
    NoMemory,
    Other,
    Request,
    Type,
    Unsupported,
}

#[derive(Clone, Debug)]
pub enum Error {
    /// The handler has run. MPICH 5 returns success after a user's handler, so the code may be that too.
    Raised(Code),
    /// The library returned it on a private communicator, so no handler of the application's has run.
    Returned(Code),
    /// Ours, and not yet raised.
    Fault(Box<(Class, String)>),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Code {
    pub const SUCCESS: Self = Self(0);

    #[inline]
    pub fn check(self) -> Result<()> {
        if self == Self::SUCCESS { Ok(()) } else { Err(Error::Raised(self)) }
    }
}

impl Class {
    pub(crate) fn value(self) -> c_int {
        let abi = abi();
        match self {
            Self::Argument => abi.err_arg,
            Self::Buffer => abi.err_buffer,
            Self::Count => abi.err_count,
            Self::Internal => abi.err_intern,
            Self::NoMemory => abi.err_no_mem,
            Self::Other => abi.err_other,
            Self::Request => abi.err_request,
            Self::Type => abi.err_type,
            Self::Unsupported => abi.err_unsupported_operation,
        }
    }
}

/// A failure of the driver or the system.
impl<E: Into<std::io::Error>> From<E> for Error {
    #[cold]
    fn from(cause: E) -> Self {
        let cause = cause.into();
        Self::new(
            if cause.kind() == std::io::ErrorKind::OutOfMemory { Class::NoMemory } else { Class::Other },
            cause,
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Raised(code) | Self::Returned(code) => {
                write!(formatter, "an MPI call failed with code {}", code.0)
            }
            Self::Fault(fault) => formatter.write_str(&fault.1),
        }
    }
}

impl std::error::Error for Error {}

impl Error {
    #[cold]
    pub fn new(class: Class, cause: impl ToString) -> Self {
        Self::Fault(Box::new((class, cause.to_string())))
    }

    /// For a call that we export but the library lacks. mpi4py takes an exported call to exist, unless it
    /// returns this code of mpi4py's own.
    #[cold]
    pub fn unsupported() -> Self {
        const UNAVAILABLE_TO_MPI4PY: Code = Code(0xaaaa_aaaa_u32 as c_int);
        if symbols::is_loaded(b"/mpi4py/") {
            return Self::Raised(UNAVAILABLE_TO_MPI4PY);
        }
        Self::new(Class::Unsupported, "this MPI library does not have the call")
    }

    /// `instead`, unless the library has raised it.
    pub fn unless_ours<T>(self, instead: T) -> Result<T> {
        if matches!(self, Self::Fault(_)) { Ok(instead) } else { Err(self) }
    }

    /// For an error that was raised on a private communicator.
    pub fn unraised(self) -> Self {
        if let Self::Raised(code) = self { Self::Returned(code) } else { self }
    }
}
