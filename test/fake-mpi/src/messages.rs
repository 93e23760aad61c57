//! Requests, and the matching of sends and receives. There is one communicator, and all messages are of `MPI_BYTE`.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;

use mpi::{Rank, abi};

use crate::word::{Word, handle};
use crate::{LIBRARY, REMOTE, SELF, completion, driver};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub tag: c_int,
    pub bytes: Vec<u8>,
}

/// MPICH's.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Status {
    pub count: u32,
    /// The count's upper half, above a bit for cancellation.
    pub high: u32,
    pub source: c_int,
    pub tag: c_int,
    pub error: c_int,
}

impl Status {
    pub fn empty() -> Self {
        Self { source: abi().any_source, tag: abi().any_tag, ..Self::default() }
    }
}

#[derive(Clone, Copy)]
pub enum State {
    /// A persistent request, which is never started.
    Inactive,
    Generalised,
    Pending,
    Complete(Status),
}

struct Receive {
    request: c_int,
    source: c_int,
    tag: c_int,
    buffer: (Word, usize),
}

impl Receive {
    fn matches(&self, source: Rank, tag: c_int) -> bool {
        [source.0, abi().any_source].contains(&self.source) && [tag, abi().any_tag].contains(&self.tag)
    }
}

#[derive(Default)]
pub struct Messages {
    /// No handle is given out twice, so that a stale one is caught.
    requests: HashMap<c_int, State>,
    made: c_int,
    posted: VecDeque<Receive>,
    /// Each with the synchronous send that is waiting for it to be matched.
    unexpected: VecDeque<(Rank, Message, Option<c_int>)>,
    stalled: Option<Vec<(c_int, Word, Vec<u8>)>>,
    pub refusal: Option<(c_int, c_int)>,
    pub sent: Vec<Message>,
}

impl Messages {
    fn make(&mut self, state: State) -> c_int {
        self.made += 1;
        let request = 0x6c00_0000 + self.made;
        self.requests.insert(request, state);
        request
    }

    pub fn state(&self, request: c_int) -> State {
        match self.requests.get(&request) {
            Some(state) => *state,
            None if request == handle(abi().request_null) => State::Inactive,
            None => panic!("request {request:#x} has been freed, or never was one"),
        }
    }

    pub fn free(&mut self, request: &mut c_int) {
        self.requests.remove(request).expect("a request is freed once");
        *request = handle(abi().request_null);
    }

    /// Its request may have been freed.
    fn complete(&mut self, request: c_int, status: Status) {
        self.requests.entry(request).and_modify(|state| *state = State::Complete(status));
    }

    pub fn live_requests(&self) -> (usize, usize) {
        let generalised = self.requests.values().filter(|state| matches!(state, State::Generalised)).count();
        (self.requests.len() - generalised, generalised)
    }

    fn take_posted(&mut self, condition: impl Fn(&Receive) -> bool) -> Option<Receive> {
        self.posted.remove(self.posted.iter().position(condition)?)
    }

    pub fn arrive(&mut self, source: Rank, message: Message, sender: Option<c_int>) {
        match self.take_posted(|receive| receive.matches(source, message.tag)) {
            Some(receive) => self.deliver(receive, (source, message, sender)),
            None => self.unexpected.push_back((source, message, sender)),
        }
    }

    fn deliver(&mut self, receive: Receive, (source, message, sender): (Rank, Message, Option<c_int>)) {
        let Message { tag, bytes } = message;
        let count = bytes.len().min(receive.buffer.1);
        // SAFETY: the buffer is the library's until the receive is complete.
        unsafe { receive.buffer.0.array(count) }.copy_from_slice(&bytes[..count]);
        let error = if count < bytes.len() { abi().err_truncate } else { 0 };
        self.complete(receive.request, Status { count: count as u32, high: 0, source: source.0, tag, error });
        sender.inspect(|sender| self.complete(*sender, Status::empty()));
    }

    pub fn fail_receive(&mut self, tag: c_int, error: c_int) {
        let receive = self.take_posted(|receive| receive.matches(REMOTE, tag)).expect("it is posted");
        self.complete(receive.request, Status { source: REMOTE.0, tag, error, ..Status::default() });
    }

    pub fn stall_sends(&mut self, stall: bool) {
        let stalled = std::mem::replace(&mut self.stalled, stall.then(Vec::new));
        for (request, buffer, bytes) in stalled.into_iter().flatten() {
            // SAFETY: the buffer is the library's until the send is complete.
            assert!(unsafe { driver::read(buffer, bytes.len()) } == bytes, "a pending send's bytes changed");
            self.complete(request, Status::empty());
        }
    }

    /// # Safety
    /// The words must be the arguments of a send or receive.
    unsafe fn start(&mut self, name: &str, words: &[Word; 8]) -> Result<c_int, c_int> {
        let [buffer, count, datatype, peer, tag, ..] = *words;
        let (count, peer, tag) = (count.int() as usize, Rank(peer.int()), tag.int());
        if peer.0 == abi().proc_null {
            return Ok(self.make(State::Complete(Status::empty())));
        }
        assert_eq!(datatype.int(), handle(abi().byte));
        if matches!(name, "Recv" | "Irecv") {
            let request = self.make(State::Pending);
            let receive = Receive { request, source: peer.0, tag, buffer: (buffer, count) };
            let found =
                self.unexpected.iter().position(|(from, message, _)| receive.matches(*from, message.tag));
            match found.and_then(|index| self.unexpected.remove(index)) {
                Some(message) => self.deliver(receive, message),
                None => self.posted.push_back(receive),
            }
            return Ok(request);
        }
        if let Some((_, code)) = self.refusal.take_if(|(refused, _)| *refused == tag) {
            return Err(code);
        }
        // SAFETY: passed on to the caller.
        let message = Message { tag, bytes: unsafe { driver::read(buffer, count) } };
        self.sent.push(message.clone());
        let request = self.make(State::Pending);
        match &mut self.stalled {
            _ if peer == SELF && name == "Issend" => self.arrive(SELF, message, Some(request)),
            _ if peer == SELF => {
                self.arrive(SELF, message, None);
                self.complete(request, Status::empty());
            }
            Some(stalled) => stalled.push((request, buffer, message.bytes)),
            None => self.complete(request, Status::empty()),
        }
        Ok(request)
    }
}

/// `None` if it is another file's call.
///
/// # Safety
/// The words must be its arguments.
pub unsafe fn call(name: &str, words: &[Word; 8]) -> Option<c_int> {
    let mut library = LIBRARY.lock();
    let messages = &mut library.messages;
    // SAFETY: passed on to the caller.
    unsafe {
        match name {
            "Isend" | "Issend" | "Irecv" => match messages.start(name, words) {
                Ok(request) => *words[6].place() = request,
                Err(code) => return Some(code),
            },
            "Send" | "Recv" => {
                let started = messages.start(name, words);
                drop(library);
                let status = if name == "Recv" { words[6] } else { Word(abi().status_ignore) };
                return Some(started.map_or_else(|code| code, |request| completion::wait(request, status)));
            }
            "Recv_init" => *words[6].place() = messages.make(State::Inactive),
            "Grequest_start" => *words[4].place() = messages.make(State::Generalised),
            "Grequest_complete" => messages.complete(words[0].int(), Status::empty()),
            "Request_free" => messages.free(words[0].place()),
            "Cancel" => {
                let request = *words[0].place();
                assert!(matches!(messages.state(request), State::Pending | State::Complete(_)));
                if messages.take_posted(|receive| receive.request == request).is_some() {
                    messages.complete(request, Status { high: 1, ..Status::empty() });
                }
            }
            "Status_set_elements_x" => {
                let (status, count) = (words[0].place::<Status>(), words[2].0);
                (status.count, status.high) = (count as u32, ((count >> 32) << 1) as u32);
            }
            "Status_set_cancelled" => words[0].place::<Status>().high |= u32::from(words[1].int() != 0),
            _ => return None,
        }
    }
    Some(0)
}
