//! The library's calls for timing each of its routes in one run.

pub use formats::way::Way;

use super::types::Message;
use super::world::Mpi;
use crate::floor::Direction;
use crate::preload;
use anyhow::{Context, Result, ensure};
use libloading::os::unix::Library;
use mpi::{Address, Datatype};
use std::env;
use std::ffi::c_int;
use std::os::unix::process::CommandExt;

#[derive(Clone, Copy)]
pub struct Tuning {
    ranks_on_node: extern "C" fn() -> usize,
    force: extern "C" fn(u8) -> bool,
    carry: unsafe extern "C" fn(Address, c_int, Datatype, u8, bool) -> bool,
    decide: unsafe extern "C" fn(Address, c_int, Datatype, bool, usize) -> bool,
}

impl Tuning {
    /// Called before `MPI_Init`. If the library is not in this process, the program starts again with it.
    pub fn preload() -> Result<Self> {
        let missing = match Self::find() {
            Ok(tuning) => return Ok(tuning),
            Err(missing) => missing,
        };
        let variables = preload::variables()?;
        if variables.iter().all(|(name, value)| env::var_os(name).as_ref() == Some(value)) {
            return Err(missing).context(format!("{} is not of this release", preload::library()?.display()));
        }
        let failure = preload::this_command()?.envs(variables).exec();
        Err(failure).context("cannot start again with the library preloaded")
    }

    fn find() -> Result<Self, libloading::Error> {
        let process = Library::this();
        // SAFETY: these are the signatures in src/exports/tuning.rs, and a preload is never unloaded.
        unsafe {
            Ok(Self {
                ranks_on_node: *process.get(b"tempi_tuning_ranks_on_node")?,
                force: *process.get(b"tempi_tuning_force")?,
                carry: *process.get(b"tempi_tuning_carry")?,
                decide: *process.get(b"tempi_tuning_decide")?,
            })
        }
    }

    /// `None` if the library is turned off.
    pub fn ranks_on_node(self) -> Option<usize> {
        Some((self.ranks_on_node)()).filter(|ranks| *ranks > 0)
    }

    /// Whether every rank can go this way. Collective.
    pub fn all_have(self, mpi: &Mpi, way: Way) -> Result<bool> {
        let has = (self.force)(way as u8);
        self.force(Way::Auto)?;
        Ok(!mpi.gather_all(u8::from(has))?.contains(&0))
    }

    /// Sends all later messages this way.
    #[inline]
    pub fn force(self, way: Way) -> Result<()> {
        ensure!((self.force)(way as u8), "the library can't be forced to {way:?}");
        Ok(())
    }

    /// One side's work for `message` on an ordinary route.
    pub fn carry(self, message: &Message, way: Way, direction: Direction) -> Result<()> {
        let (data, count, datatype) = message.parts();
        // SAFETY: the message is inside its buffer.
        let done = unsafe { (self.carry)(data, count, datatype, way as u8, direction == Direction::Pack) };
        ensure!(done, "the library could not move {} bytes", message.bytes);
        Ok(())
    }

    /// Decides so many times whether `message` goes by the `direct` route, or else which other way.
    pub fn decide(self, message: &Message, direct: bool, times: usize) -> Result<()> {
        let (data, count, datatype) = message.parts();
        // SAFETY: the message is inside its buffer.
        let done = unsafe { (self.decide)(data, count, datatype, direct, times) };
        ensure!(done, "the library could not decide");
        Ok(())
    }
}
