//! The driver's whole state, and the one lock that guards it.

use crate::abi::{Error, Handle, Result, require};
use crate::context::Context;
use crate::event::Event;
use crate::hooks::{Counters, Failures};
use crate::kernel::{Function, Module};
use crate::memory::Memory;
use crate::queue::Stream;
use crate::settings::Settings;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub counters: Counters,
    pub failures: Failures,
    /// The call that holds the lock, for messages.
    pub call: &'static str,
    pub contexts: BTreeMap<Handle, Context>,
    pub streams: BTreeMap<Handle, Stream>,
    pub events: BTreeMap<Handle, Event>,
    pub modules: BTreeMap<Handle, Module>,
    pub functions: BTreeMap<Handle, Function>,
    pub memory: Memory,
    last_number: u64,
}

impl State {
    /// A number above all earlier ones.
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Shaped like a pointer, so that truncating it shows.
    pub fn new_handle(&mut self) -> Handle {
        Handle(0x5100_0000_0000 + 16 * self.next_number())
    }

    /// Null is an error. Any other unknown handle is a dangling pointer to a real driver.
    pub fn live<'a, T>(&self, what: &str, all: &'a BTreeMap<Handle, T>, handle: Handle) -> Result<&'a T> {
        require(handle != Handle::default(), Error::INVALID_HANDLE)?;
        Ok(all.get(&handle).unwrap_or_else(|| self.dead_handle(what, handle)))
    }

    pub fn dead_handle(&self, what: &str, handle: Handle) -> ! {
        crate::crash(format_args!("{} was given the dead {what} {:#x}", self.call, handle.0))
    }
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static HOST_FUNCTION_RETURNED: Condvar = Condvar::new();

/// The locked state. Kernels and copies run under the lock; host functions, and waits for them, don't.
pub struct Gpu(MutexGuard<'static, State>);

impl Gpu {
    pub fn lock() -> Self {
        Self(STATE.lock())
    }

    /// Other threads may change anything meanwhile.
    pub fn sleep_until_a_host_function_returns(&mut self) {
        HOST_FUNCTION_RETURNED.wait(&mut self.0);
    }

    pub fn announce_that_a_host_function_returned(&self) {
        HOST_FUNCTION_RETURNED.notify_all();
    }
}

impl Deref for Gpu {
    type Target = State;
    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Gpu {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}
