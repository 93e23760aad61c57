//! What can be wrong with a profile.

use std::io;

/// Why a file that exists is not used. Each reads as the rest of a sentence that starts with its path.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is damaged: {0:.300}")]
    Damaged(String),
    #[error("holds an impossible time: {0}")]
    Impossible(String),
    #[error("has format version {0}, which needs a later release")]
    TooNew(u32),
    #[error("was measured on another kind of machine: {0:.300}")]
    OtherMachine(String),
}
