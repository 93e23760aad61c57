//! Calls that are wholly the library's, but can block, test or communicate (MPI 4.1, section 2.9). Passing the
//! boundary posts our held sends before them, and delivers freed receives after them.

use super::boundary::{Entered, world};
use super::export;
use mpi::abi::{File, Win};
use mpi::{Address, Comm, Entry, Error, Info, Out, PMPI, Request, Result};

/// Each row has calls that take the same arguments, and the handle whose handler is told if the library lacks one.
/// An argument with no type is passed on unseen.
macro_rules! forward {
    ($($kind:ident: $names:tt $(as $prefix:tt)? ($($argument:ident $(: $type:ty)?),*) on $handle:expr;)*) => {$(
        export!($names $(as $prefix)? ($($argument: forward!(@type $($type)?)),*) on $handle, $kind => |call| call.forward());
    )*};
    (@type) => { Address };
    (@type $type:ty) => { $type };
}

// Buffered sends and generalised requests (sections 3.6 and 13.2).
forward! {
    Waits: [Buffer_flush] () on world();
    Ordinary: [Buffer_iflush] (request) on world();
    Waits: [Comm_flush_buffer] (comm: Comm) on comm;
    Ordinary: [Comm_iflush_buffer] (comm: Comm, request) on comm;
    // The library's own callbacks make this call, from inside its tests.
    Local: [Grequest_complete] (request) on world();
}

export!([Session_flush_buffer] (session: Address) on world(), Waits => |call| on_session(call, session));

export!([Session_iflush_buffer] (session: Address, request: Address) on world(), Ordinary => |call| on_session(call, session));

/// A program with sessions may have no world to be told that the library lacks the call.
fn on_session(call: &Entered, session: Address) -> Result<()> {
    static CALL_HANDLER: Entry = Entry::new("PMPI_Session_call_errhandler\0");
    call.forward().map_err(|error| {
        if matches!(error, Error::Raised(_)) || !CALL_HANDLER.exists() {
            return error;
        }
        let code = error.code(call.name());
        // SAFETY: the call takes a session, which is the application's, and a code.
        unsafe { CALL_HANDLER.call().bypass([session.addr() as usize, code.0 as usize]) };
        Error::Raised(code)
    })
}

// Barriers, and communicators that get no identity (chapters 6, 7 and 9).
forward! {
    Waits: [Barrier] (comm: Comm) on comm;
    Ordinary: [Ibarrier] (comm: Comm, request) on comm;
    Waits: [Barrier_init] (comm: Comm, info, request) on comm;
    Waits: [Barrier_init] as "MPIX_" (comm: Comm, info, request) on comm;
    Ordinary: [Comm_idup] (comm: Comm, made, request) on comm;
    Waits: [Comm_create_from_group] (group, tag, info, handler, made) on world();
    Waits: [Intercomm_create] (comm: Comm, leader, bridge, remote_leader, tag, made) on comm;
    Waits: [Intercomm_create_from_groups] (group, leader, remote, remote_leader, tag, info, handler, made) on world();
    Waits: [Intercomm_merge] (comm: Comm, high, made) on comm;
    // Sends are held only where the handler is a predefined one.
    Ordinary: [Comm_set_errhandler, Errhandler_set] (comm: Comm, handler) on comm;
}

// Hints may be ignored.
export!([Comm_idup_with_info] (
    comm: Comm, info: Info, made: Out<Comm>, request: Out<Request>
) on comm, Ordinary => |call| if call.exists() { call.forward() } else { PMPI.Comm_idup(comm, made, request) });

// Spawning and connecting (chapter 11).
forward! {
    Waits: [Comm_spawn] (command, arguments, most, info, root, comm: Comm, made, codes) on comm;
    Waits: [Comm_spawn_multiple] (count, commands, arguments, most, infos, root, comm: Comm, made, codes) on comm;
    Waits: [Comm_accept, Comm_connect] (port, info, root, comm: Comm, made) on comm;
    Waits: [Comm_join] (socket, made) on world();
    Ordinary: [Open_port] (info, port) on world();
    Ordinary: [Close_port] (port) on world();
    Waits: [Publish_name, Unpublish_name, Lookup_name] (service, info, port) on world();
}

// Windows (chapter 12).
forward! {
    Waits: [Win_create_dynamic] (info, comm: Comm, made) on comm;
    Waits: [Win_free] (win) on world();
    Waits: [Win_set_info] (win: Win, info) on win;
    Waits: [Win_fence, Win_lock_all] (assertions, win: Win) on win;
    Waits: [Win_start] (group, assertions, win: Win) on win;
    Ordinary: [Win_post] (group, assertions, win: Win) on win;
    Waits: [Win_complete, Win_wait, Win_unlock_all, Win_flush_all, Win_flush_local_all] (win: Win) on win;
    Waits: [Win_test] (win: Win, flag) on win;
    Waits: [Win_lock] (kind, rank, assertions, win: Win) on win;
    Waits: [Win_unlock, Win_flush, Win_flush_local] (rank, win: Win) on win;
    Ordinary: [Win_sync] (win: Win) on win;
}

// Files (chapter 14).
forward! {
    Waits: [File_close] (file) on world();
    Ordinary: [File_delete] (name, info) on world();
    Waits: [File_set_size, File_preallocate, File_set_info, File_set_atomicity] (file: File, value) on file;
    Ordinary: [File_get_size] (file: File, size) on file;
    Waits: [File_get_position_shared] (file: File, offset) on file;
    Waits: [File_set_view] (file: File, start, element, filetype, representation, info) on file;
    Ordinary: [File_seek] (file: File, offset, whence) on file;
    Waits: [File_seek_shared] (file: File, offset, whence) on file;
    Waits: [File_sync] (file: File) on file;
}

// MPICH's streams and thread communicators. Its queued waits take only the requests of its queued
// calls, which are never ours.
forward! {
    Ordinary: [Start_progress_thread, Stop_progress_thread] as "MPIX_" (stream) on world();
    Waits: [Stream_comm_create] as "MPIX_" (comm: Comm, stream, made) on comm;
    Waits: [Stream_comm_create_multiplex] as "MPIX_" (comm: Comm, count, streams, made) on comm;
    Ordinary: [Wait_enqueue] as "MPIX_" (request, status) on world();
    Ordinary: [Waitall_enqueue] as "MPIX_" (count, requests, statuses) on world();
    Waits: [Threadcomm_start, Threadcomm_finish] as "MPIX_" (comm: Comm) on comm;
    Waits: [Threadcomm_free] as "MPIX_" (comm) on world();
}
