//! The file that `TEMPI_REPORT` names.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use rustix::fs::{Access, Mode, OFlags};

/// Whether it looks writable now. Nothing is changed.
pub fn check(path: &Path) -> io::Result<()> {
    match std::fs::metadata(path) {
        Ok(facts) if facts.is_dir() => Err(ErrorKind::IsADirectory.into()),
        Ok(_) => Ok(rustix::fs::access(path, Access::WRITE_OK)?),
        Err(_) => Ok(rustix::fs::access(path.parent().unwrap_or(path).join("."), Access::WRITE_OK)?),
    }
}

pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Opening a pipe that nobody reads would hang the job.
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file = rustix::fs::open(path, flags, Mode::from_raw_mode(0o666))?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    File::from(file).write_all(bytes)
}
