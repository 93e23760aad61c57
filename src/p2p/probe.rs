//! Remembers where a matched message came from, which `MPI_Mrecv` is not told (MPI 4.1, section 3.8).

use std::sync::LazyLock;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::gpu;
use crate::mpi::message::Target;
use crate::mpi::{Comm, Message, Out, Rank, abi};

/// The library reuses handles, so this grows only with the most messages ever matched at once.
static ORIGINS: LazyLock<Mutex<FxHashMap<Message, (Comm, Rank)>>> = LazyLock::new(Mutex::default);

pub fn note_match(message: Out<Message>, comm: Comm, source: Rank) {
    if let Some(message) = message.load().filter(|_| gpu::has_driver()) {
        ORIGINS.lock().insert(message, (comm, source));
    }
}

/// `None` for a message from `MPI_PROC_NULL`, and for a handle that the library will refuse.
pub fn origin(message: Out<Message>) -> Option<(Comm, Rank)> {
    let message = message.load().filter(|message| *message != abi().message_no_proc)?;
    ORIGINS.lock().get(&message).copied()
}

/// Whose handler gets our errors.
pub fn comm_of(target: Target) -> Comm {
    match target {
        Target::Envelope(envelope) => envelope.comm,
        Target::Matched(message) => origin(message).map_or(abi().comm_world, |(comm, _)| comm),
    }
}

pub fn forget_comm(freed: Comm) {
    ORIGINS
        .lock()
        .values_mut()
        .filter(|(comm, _)| *comm == freed)
        .for_each(|(comm, _)| *comm = abi().comm_world);
}

pub fn finalise() {
    ORIGINS.lock().clear();
}
