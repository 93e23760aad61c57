//! Errors, and raising our own through the application's error handlers.

use std::ffi::{CStr, CString, c_int};

use parking_lot::Mutex;

use super::abi::{File, Win};
use super::{Comm, abi, pmpi, symbols};

/// Error codes can't be freed before MPI 4.1, so past this many they are given new strings in turn.
const MOST_CODES: usize = 32;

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

/// The object whose error handler gets an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handler {
    Comm(Comm),
    File(File),
    Win(Win),
}

macro_rules! handlers {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Handler {
            fn from(handle: $kind) -> Self {
                Self::$kind(handle)
            }
        }
    )*};
}
handlers!(Comm, File, Win);

pub type Result<T> = std::result::Result<T, Error>;

impl Code {
    pub const SUCCESS: Self = Self(0);

    #[inline]
    pub fn check(self) -> Result<()> {
        if self == Self::SUCCESS { Ok(()) } else { Err(Error::Raised(self)) }
    }

    pub fn class(self) -> c_int {
        let mut class = self.0;
        let _ = pmpi!(Error_class(self.0, &mut class));
        class
    }
}

impl Class {
    fn value(self) -> c_int {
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

    /// The code to return from the call named `call`, without running any handler.
    #[cold]
    pub fn code(&self, call: &str) -> Code {
        match self {
            Self::Raised(code) | Self::Returned(code) => *code,
            Self::Fault(fault) => {
                let text = format!("{call}: {}", fault.1);
                log::error!("{text}");
                code_for(fault.0, text).unwrap_or(Code(fault.0.value()))
            }
        }
    }

    /// `instead`, unless the library has raised it.
    pub fn unless_ours<T>(self, instead: T) -> Result<T> {
        if matches!(self, Self::Fault(_)) { Ok(instead) } else { Err(self) }
    }

    /// For an error that was raised on a private communicator.
    pub fn unraised(self) -> Self {
        if let Self::Raised(code) = self { Self::Returned(code) } else { self }
    }

    /// Runs the handler, unless the library has.
    #[cold]
    pub fn raise(&self, call: &str, handler: impl Into<Handler>) -> Code {
        let code = self.code(call);
        let _ = match handler.into() {
            _ if matches!(self, Self::Raised(_)) => Ok(()),
            Handler::Comm(comm) => pmpi!(Comm_call_errhandler(comm, code.0)),
            Handler::File(file) => pmpi!(File_call_errhandler(file, code.0)),
            Handler::Win(win) => pmpi!(Win_call_errhandler(win, code.0)),
        };
        code
    }
}

static CODES: Mutex<Vec<(Class, CString, Code)>> = Mutex::new(Vec::new());

/// The library drops added codes when it finalises.
pub fn forget_error_codes() {
    CODES.lock().clear();
}

fn code_for(class: Class, mut text: String) -> Result<Code> {
    while text.len() >= abi().max_error_string as usize {
        text.pop();
    }
    let text = CString::new(text).unwrap_or_default();
    let mut codes = CODES.lock();
    if let Some((.., code)) = codes.iter().find(|known| known.0 == class && known.1 == text) {
        return Ok(*code);
    }
    let code = match codes
        .iter()
        .position(|known| known.0 == class && known.2.0 != class.value())
        .filter(|_| codes.len() >= MOST_CODES)
    {
        Some(oldest) => describe(codes.remove(oldest).2, &text)?,
        None => add_code(class, &text)?,
    };
    codes.push((class, text, code));
    Ok(code)
}

fn add_code(class: Class, text: &CStr) -> Result<Code> {
    let add = |class: c_int| {
        let mut code = Code::SUCCESS;
        pmpi!(Add_error_code(class, &mut code))?;
        describe(code, text)
    };
    let code = add(class.value())?;
    let (mut answer, mut length) = (vec![0u8; abi().max_error_string as usize + 1], 0);
    pmpi!(Error_string(code.0, &mut answer[..], &mut length))?;
    if answer.starts_with(text.to_bytes()) {
        return Ok(code);
    }
    // MPICH 4.0 gives such a code an unrelated string, and keeps ours only under a class of our own. That
    // is a good trade only where the class says little.
    if !matches!(class, Class::Other | Class::NoMemory | Class::Internal) {
        return Ok(Code(class.value()));
    }
    let mut own_class = 0;
    pmpi!(Add_error_class(&mut own_class))?;
    add(own_class)
}

fn describe(code: Code, text: &CStr) -> Result<Code> {
    pmpi!(Add_error_string(code.0, text)).map(|()| code)
}
