//! The life of one logged message. Each step is one atomic operation, by the side named.
//!
//! ```text
//! Logged -> Ready -> Claimed -> Copied
//!             |  \-> Refused -\
//!             \---------------+-> Spilling -> Spilled -> Drained
//! ```
//! A spill that finds no room goes back to `Ready`. The sender may also fail an entry that is not claimed, or withdraw one whose ticket never went.
#![forbid(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// The receiver has read a spill, or seen a failure. Unused entries are in this state too.
    Drained,
    /// The sender's earlier work may still be writing the bytes.
    Logged,
    Ready,
    /// The receiver is reading the sender's memory.
    Claimed,
    Copied,
    /// The receiver can't map the sender's memory.
    Refused,
    Spilling,
    /// The bytes are in shared host memory.
    Spilled,
    Failed,
    Withdrawn,
}

use State::*;

const STATES: [State; 10] =
    [Drained, Logged, Ready, Claimed, Copied, Refused, Spilling, Spilled, Failed, Withdrawn];

#[derive(Clone, Copy)]
pub struct Entry<'a>(pub &'a AtomicU32);

impl Entry<'_> {
    #[inline]
    pub fn state(self) -> State {
        STATES.get(self.0.load(Acquire) as usize).copied().unwrap_or(Failed)
    }

    #[inline]
    fn set(self, to: State) {
        self.0.store(to as u32, Release);
    }

    #[inline]
    fn change(self, from: State, to: State) -> bool {
        self.0.compare_exchange(from as u32, to as u32, AcqRel, Acquire).is_ok()
    }

    /// Sender, before anyone else knows of it.
    pub fn log(self) {
        self.set(Logged);
    }

    /// Sender, if the ticket could not be posted.
    pub fn withdraw(self) {
        self.set(Withdrawn);
    }

    /// Sender, once the bytes may be read or never will be.
    pub fn ready(self, succeeded: bool) {
        // Only the sender changes a logged entry.
        if self.state() == Logged {
            self.set(if succeeded { Ready } else { Failed });
        }
    }

    /// Sender. Whether the spill is the caller's to make.
    pub fn begin_spill(self) -> bool {
        self.change(Ready, Spilling) || self.change(Refused, Spilling)
    }

    /// Sender.
    pub fn end_spill(self, succeeded: bool) {
        self.set(if succeeded { Spilled } else { Failed });
    }

    /// Sender, if there was no room to spill an entry that had not been refused.
    pub fn postpone_spill(self) {
        self.set(Ready);
    }

    /// Receiver. Whether it may read the sender's memory.
    pub fn claim(self) -> bool {
        self.change(Ready, Claimed)
    }

    /// Receiver.
    pub fn refuse(self) -> bool {
        self.change(Ready, Refused)
    }

    /// Receiver, last of all: after a claim, or once the entry is spilled, failed or withdrawn.
    pub fn release(self, claimed: bool) {
        self.set(if claimed { Copied } else { Drained });
    }
}

impl State {
    /// The sender's buffer is no longer needed.
    pub fn frees_sender(self) -> bool {
        matches!(self, Copied | Spilled | Failed | Drained)
    }

    /// Nobody will look at the entry again.
    pub fn is_over(self) -> bool {
        matches!(self, Copied | Drained)
    }
}
