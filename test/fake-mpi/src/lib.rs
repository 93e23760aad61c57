//! An MPI library inside the test's process, with MPICH's ABI and only the calls that the engine makes.
//!
//! The process is rank 0, alone on its node. The test plays rank 1, on another node: it decides when that rank's
//! messages arrive, and reads what it was sent. Any misuse of the library aborts, and so does a wait that can't end.

mod arguments;
mod completion;
mod driver;
mod messages;
mod objects;
mod process;
mod word;

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int};
use std::sync::{Arc, LazyLock};

use mpi::Rank;
use parking_lot::Mutex;

pub use arguments::{HostBytes, device_bytes, request_from, with_statuses};
pub use driver::BusyDefaultStream;
pub use messages::Message;
pub use process::in_own_process;
use word::Word;

pub const SELF: Rank = Rank(0);
pub const REMOTE: Rank = Rank(1);

type Action = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Library {
    messages: messages::Messages,
    objects: objects::Objects,
    calls: Vec<&'static str>,
    /// `None` for `MPI_ERRORS_RETURN`.
    handler: Option<Arc<dyn Fn() + Send + Sync>>,
    raised: Vec<c_int>,
    /// Each with the number of polls that it lets pass.
    planned: VecDeque<(usize, Action)>,
}

/// It is never locked over a callback.
static LIBRARY: LazyLock<Mutex<Library>> = LazyLock::new(Mutex::default);

fn load() {
    let path = concat!(env!("OUT_DIR"), "/libmpi_fake.so");
    mpi::program::load(path.as_ref()).unwrap();
    // SAFETY: the object has no constructors, stays loaded, and declares the variable with this type.
    unsafe {
        let object = libloading::Library::new(path).unwrap();
        **object.get::<*mut *const ()>(b"fake_mpi_call").unwrap() = call as *const ();
    }
    mpi::detect().unwrap();
}

unsafe extern "C" fn call(name: *const c_char, words: &[Word; 8]) -> c_int {
    // SAFETY: `symbols.c` passes a literal.
    let name = unsafe { CStr::from_ptr(name) }.to_str().unwrap();
    LIBRARY.lock().calls.push(name);
    // SAFETY: the caller has passed the arguments of the call of that name.
    let code = unsafe {
        match name {
            "Comm_call_errhandler" => {
                raise(words[1].int());
                return 0;
            }
            _ => completion::call(name, words)
                .or_else(|| messages::call(name, words))
                .unwrap_or_else(|| objects::call(name, words)),
        }
    };
    if code != 0 {
        raise(code);
    }
    code
}

fn raise(code: c_int) {
    let mut library = LIBRARY.lock();
    library.raised.push(code);
    let handler = library.handler.clone();
    drop(library);
    handler.inspect(|handler| handler());
}

/// Counts a poll towards the next planned action. Returns whether there was one.
fn poll() -> bool {
    let mut library = LIBRARY.lock();
    let Some((polls, action)) = library.planned.pop_front() else { return false };
    if polls > 0 {
        library.planned.push_front((polls - 1, action));
    } else {
        drop(library);
        action();
    }
    true
}

/// Runs `action` inside a completion call, once the library has been polled so many times since the last such action.
pub fn after_polls(polls: usize, action: impl FnOnce() + Send + 'static) {
    LIBRARY.lock().planned.push_back((polls, Box::new(action)));
}

/// A message from [`REMOTE`] arrives.
pub fn arrive(tag: c_int, bytes: &[u8]) {
    LIBRARY.lock().messages.arrive(REMOTE, Message { tag, bytes: bytes.to_vec() }, None);
}

/// The receive that a message from [`REMOTE`] would match fails.
pub fn fail_receive(tag: c_int, code: c_int) {
    LIBRARY.lock().messages.fail_receive(tag, code);
}

/// The next send with this tag fails in its call.
pub fn refuse_send(tag: c_int, code: c_int) {
    LIBRARY.lock().messages.refusal = Some((tag, code));
}

/// While set, sends to [`REMOTE`] stay pending, and their bytes must stay as they are.
pub fn stall_sends(stall: bool) {
    LIBRARY.lock().messages.stall_sends(stall);
}

/// What the library has been given to send, to either rank, since this was last called.
pub fn take_sent() -> Vec<Message> {
    std::mem::take(&mut LIBRARY.lock().messages.sent)
}

/// The names of the calls since this was last called, without `MPI_`.
pub fn take_calls() -> Vec<&'static str> {
    std::mem::take(&mut LIBRARY.lock().calls)
}

/// The codes that the error handler has had since this was last called.
pub fn take_raised() -> Vec<c_int> {
    std::mem::take(&mut LIBRARY.lock().raised)
}

pub fn set_error_handler(handler: impl Fn() + Send + Sync + 'static) {
    LIBRARY.lock().handler = Some(Arc::new(handler));
}

/// How many requests have not been freed: those of sends and receives, and generalised ones.
pub fn live_requests() -> (usize, usize) {
    LIBRARY.lock().messages.live_requests()
}
