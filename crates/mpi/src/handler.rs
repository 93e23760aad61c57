//! Raising our own errors through the application's error handlers.

use std::ffi::{CStr, CString, c_int};

use parking_lot::Mutex;

use crate::abi::abi;
use crate::error::{Class, Code, Error, Result};
use crate::handle::{Comm, File, Win};
use crate::table::PMPI;

/// Error codes can't be freed before MPI 4.1, so past this many they are given new strings in turn.
const MOST_CODES: usize = 32;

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

impl Code {
    pub fn class(self) -> c_int {
        let mut class = self.0;
        let _ = PMPI.Error_class(self.0, &mut class);
        class
    }
}

impl Error {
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

    /// Runs the handler, unless the library has.
    #[cold]
    pub fn raise(&self, call: &str, handler: impl Into<Handler>) -> Code {
        let code = self.code(call);
        let _ = match handler.into() {
            _ if matches!(self, Self::Raised(_)) => Ok(()),
            Handler::Comm(comm) => PMPI.Comm_call_errhandler(comm, code.0),
            Handler::File(file) => PMPI.File_call_errhandler(file, code.0),
            Handler::Win(win) => PMPI.Win_call_errhandler(win, code.0),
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
        PMPI.Add_error_code(class, &mut code.0)?;
        describe(code, text)
    };
    let code = add(class.value())?;
    let (mut answer, mut length) = (vec![0u8; abi().max_error_string as usize + 1], 0);
    // SAFETY: there is room for the longest string.
    unsafe { PMPI.Error_string(code.0, answer.as_mut_ptr().cast(), &mut length) }?;
    if answer.starts_with(text.to_bytes()) {
        return Ok(code);
    }
    // MPICH 4.0 gives such a code an unrelated string, and keeps ours only under a class of our own. That
    // is a good trade only where the class says little.
    if !matches!(class, Class::Other | Class::NoMemory | Class::Internal) {
        return Ok(Code(class.value()));
    }
    let mut own_class = 0;
    PMPI.Add_error_class(&mut own_class)?;
    add(own_class)
}

fn describe(code: Code, text: &CStr) -> Result<Code> {
    PMPI.Add_error_string(code.0, text).map(|()| code)
}
