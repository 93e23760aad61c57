//! What the programs print, and how they name themselves in it.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

static PROGRAM: OnceLock<String> = OnceLock::new();

/// A mistake on the command line that only shows once it has been parsed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Complaints start with this name from now on, and not with `tempi`.
pub fn set_program(name: &str) {
    let _ = PROGRAM.set(name.into());
}

/// One write, so that the lines of different ranks don't mix.
pub fn complain(message: impl Display) {
    let program = PROGRAM.get().map_or("tempi", String::as_str);
    let _ = io::stderr().write_all(format!("{program}: {message:#}\n").as_bytes());
}

/// Likewise. A reader such as `head` may leave early.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn host() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}
