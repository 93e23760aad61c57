//! Counts the application's calls while somebody is watching: their time, their peers, and why they were left
//! to the library. It works from their arguments, so the calls' own code has no part in it.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use engine::collective;
use engine::route::left::{self, Purpose};
use engine::topology::Communicator;
use formats::report;
use formats::report::format::Reason;
use mpi::collective::{Arguments, Form};
use mpi::message::Envelope;
use mpi::request::Requests;
use mpi::{Call, Code, Comm, Data, Out, Rank, Request, Result};

/// What a call's arguments say.
pub enum Seen<'a> {
    Nothing,
    Buffer(Data, Purpose),
    /// A send, a receive or both, and where its request goes if that is persistent.
    Messages {
        send: Option<(Data, Envelope)>,
        receive: Option<(Data, Envelope)>,
        persistent: Option<Out<'a, Request>>,
    },
    Collective(Box<Arguments<'a>>),
    Start(Option<Requests<'a>>),
    Free(Request),
}

/// World ranks and bytes.
type Sent = Vec<(u32, u64)>;

/// What each start of a persistent request sends.
static PERSISTENT: LazyLock<Mutex<FxHashMap<Request, Sent>>> = LazyLock::new(Mutex::default);

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Also when an error handler throws.
struct Leave;

impl Drop for Leave {
    fn drop(&mut self) {
        INSIDE.set(false);
    }
}

/// Calls from inside another, such as the library's own and a profiler's, belong to that one.
pub fn watch<'a>(call: &Call, see: &dyn Fn() -> Seen<'a>, run: &dyn Fn() -> Code) -> Code {
    if !mpi::is_running() || INSIDE.replace(true) {
        return run();
    }
    // Beforehand, since another thread may free a datatype or communicator that the call is using.
    let (_leave, bill) =
        (Leave, super::boundary::shelter(|| see().bill().ok()).flatten().unwrap_or_default());
    report::take_handled();
    let start = Instant::now();
    let code = run();
    let (time, handled) = (start.elapsed(), report::take_handled());
    let succeeded = code == Code::SUCCESS;
    report::count_call(call.name(), time, handled, bill.reason.filter(|_| succeeded && !handled));
    if succeeded {
        bill.charge.apply();
    }
    code
}

/// What to count if a call succeeds.
#[derive(Default)]
struct Bill<'a> {
    /// Why its buffers were left to the library, if they are.
    reason: Option<Reason>,
    charge: Charge<'a>,
}

#[derive(Default)]
enum Charge<'a> {
    #[default]
    Nothing,
    Now(Sent),
    AtEachStart(Out<'a, Request>, Sent),
    /// The array, and its handles before the library could change them.
    Start(Requests<'a>, Vec<Request>),
    Free(Request),
}

impl<'a> Seen<'a> {
    pub fn message(
        sends: bool,
        data: Data,
        envelope: Envelope,
        persistent: Option<Out<'a, Request>>,
    ) -> Self {
        let side = Some((data, envelope));
        Self::Messages { send: side.filter(|_| sends), receive: side.filter(|_| !sends), persistent }
    }

    fn bill(self) -> Result<Bill<'a>> {
        let (buffers, purpose, charge) = match self {
            Self::Nothing | Self::Start(None) => return Ok(Bill::default()),
            Self::Start(Some(requests)) => {
                return Ok(Bill { reason: None, charge: Charge::Start(requests, requests.iter().collect()) });
            }
            Self::Free(request) => return Ok(Bill { reason: None, charge: Charge::Free(request) }),
            Self::Buffer(data, purpose) => (vec![data], purpose, Charge::Nothing),
            Self::Messages { send, receive, persistent } => {
                let charge =
                    send.map(|(data, to)| Charge::new(to.comm, [(to.peer, data)], persistent)).transpose()?;
                let sides = send.into_iter().chain(receive).filter(|(_, envelope)| !envelope.is_void());
                (sides.map(|(data, _)| data).collect(), Purpose::Message, charge.unwrap_or_default())
            }
            Self::Collective(arguments) => {
                let persistent = (arguments.signature.form == Form::Persistent).then(|| arguments.request());
                let collective::Contents { buffers, pairs } = collective::contents(&arguments)?;
                let purpose =
                    if arguments.signature.pattern.reduces() { Purpose::Other } else { Purpose::Message };
                (buffers, purpose, Charge::new(arguments.comm, pairs, persistent)?)
            }
        };
        Ok(Bill { reason: Some(left::reason(&buffers, purpose)?), charge })
    }
}

impl<'a> Charge<'a> {
    /// Asks the library nothing about arguments that it will refuse.
    fn new(
        comm: Comm,
        pairs: impl IntoIterator<Item = (Rank, Data)>,
        persistent: Option<Out<'a, Request>>,
    ) -> Result<Self> {
        let mut sent = Sent::new();
        for (peer, data) in pairs.into_iter().filter(|_| !comm.is_null()) {
            let bytes = data.size()? as u64;
            sent.extend(Communicator::of(comm)?.world_rank(peer)?.map(|rank| (rank.0 as u32, bytes)));
        }
        Ok(match persistent {
            Some(request) => Self::AtEachStart(request, sent),
            None => Self::Now(sent),
        })
    }

    fn apply(self) {
        match self {
            Self::Nothing => {}
            Self::Now(sent) => report::count_sent(&sent),
            Self::AtEachStart(request, sent) => {
                PERSISTENT.lock().extend(request.load().map(|handle| (handle, sent)))
            }
            Self::Start(requests, before) => {
                let mut known = PERSISTENT.lock();
                let started: Vec<_> = before.iter().map(|handle| known.remove(handle)).collect();
                for (handle, sent) in
                    requests.iter().zip(started).filter_map(|(handle, sent)| Some((handle, sent?)))
                {
                    report::count_sent(&sent);
                    known.insert(handle, sent);
                }
            }
            Self::Free(request) => drop(PERSISTENT.lock().remove(&request)),
        }
    }
}
