//! The calls of an application, made as the exports make them.

use std::cell::OnceCell;

use cuda::owned::{DeviceMemory, Gpu};
pub use fake_mpi::{self as fake, HostBytes, REMOTE, SELF, device_bytes};
use formats::report;
use mpi::message::{Envelope, Mode};
pub use mpi::request::{Manner, Progress, Quorum};
use mpi::request::{Report, Requests};
pub use mpi::{Code, Data, Request, abi};
use mpi::{Datatype, PMPI, Rank, Status, Statuses};
use tempi_engine::p2p::complete::Completion;
use tempi_engine::p2p::{self, Operation, Role, control};
use tempi_engine::route::policy;
use tempi_engine::{datatype, topology};

/// After so many rounds, an exchange replays.
pub const WARM: usize = 6;

pub fn run(knobs: &[(&str, &str)], body: impl FnOnce()) {
    fake::in_own_process(knobs, || {
        gpu();
        report::start_watching();
        assert_eq!(policy::settle(), [""; 0]);
        mpi::set_threaded(false);
        topology::discover().and_then(|_| p2p::open()).unwrap();
        body();
    });
}

fn gpu() -> &'static Gpu {
    thread_local!(static GPU: OnceCell<&'static Gpu> = const { OnceCell::new() });
    GPU.with(|gpu| *gpu.get_or_init(|| Box::leak(Box::new(Gpu::open(0).unwrap()))))
}

/// How much each of these counters of the report grows during `work`.
pub fn counting<const N: usize>(names: [&str; N], work: impl FnOnce()) -> [u64; N] {
    let before = report::counters().events;
    work();
    let after = report::counters().events;
    names.map(|name| after[name] - before[name])
}

/// The tags that the library has been given to send since it was last asked.
pub fn sent_tags() -> Vec<i32> {
    fake::take_sent().iter().map(|message| message.tag).collect()
}

/// A committed vector of bytes.
pub fn vector(count: i32, length: i32, stride: i32) -> Datatype {
    let (mut made, mut recipe) = (Datatype::default(), datatype::Recipe::new(abi().combiner_vector));
    PMPI.Type_vector(count, length, stride, abi().byte, &mut made).unwrap();
    recipe.add_numbers([count, length, stride].into_iter().map(i64::from));
    recipe.add_elements([abi().byte].into_iter());
    datatype::made(made, &mut recipe);
    PMPI.Type_commit(&mut made).map(|()| datatype::committed(made)).unwrap();
    made
}

pub fn free_type(mut freed: Datatype) {
    datatype::forget(freed).and_then(|()| PMPI.Type_free(&mut freed)).unwrap();
}

/// Device memory, of which a message is the first half of each row.
pub struct Field {
    pub memory: DeviceMemory<'static>,
    pub data: Data,
}

const ROWS: usize = 8;
const ROW: usize = 16;
const GAP: u8 = 0xee;

/// A field's message, which differs in each byte from that of any other seed.
pub fn pattern(seed: usize) -> Vec<u8> {
    (0..ROWS * ROW / 2).map(|index| (seed + 3 * index) as u8).collect()
}

impl Field {
    pub fn new(seed: usize) -> Self {
        let memory = allocate(ROWS * ROW);
        let data =
            Data::new(device_bytes(&memory).address, 1, vector(ROWS as i32, ROW as i32 / 2, ROW as i32));
        let field = Self { memory, data };
        field.fill(seed);
        field
    }

    pub fn several<const N: usize>() -> [Self; N] {
        std::array::from_fn(Self::new)
    }

    pub fn fill(&self, seed: usize) {
        let rows: Vec<_> =
            pattern(seed).chunks(ROW / 2).map(|half| [half, &[GAP; ROW / 2]].concat()).collect();
        self.memory.upload(0, &rows.concat()).unwrap();
    }

    /// It also checks the gaps.
    pub fn message(&self) -> Vec<u8> {
        let contents = self.memory.contents().unwrap();
        assert!(contents.chunks(ROW).all(|row| row[ROW / 2..] == [GAP; ROW / 2]));
        contents.chunks(ROW).flat_map(|row| &row[..ROW / 2]).copied().collect()
    }
}

pub fn start(role: Role, data: Data, peer: Rank, tag: i32) -> mpi::Result<Request> {
    let operation = Operation::new(role, data, Envelope { peer, tag, comm: abi().comm_world });
    fake::request_from(|request| p2p::nonblocking(&role.nonblocking_call(), &operation, request))
}

pub fn isend(data: Data, peer: Rank, tag: i32) -> Request {
    start(Role::Send(Mode::Standard), data, peer, tag).unwrap()
}

pub fn irecv(data: Data, peer: Rank, tag: i32) -> Request {
    start(Role::Receive, data, peer, tag).unwrap()
}

/// One run of sends to the other rank, each with its index as its tag.
pub fn send_each(fields: &[Field]) -> Vec<Request> {
    fields.iter().zip(0..).map(|(field, tag)| isend(field.data, REMOTE, tag)).collect()
}

pub fn receive_each(fields: &[Field]) -> Vec<Request> {
    fields.iter().zip(0..).map(|(field, tag)| irecv(field.data, REMOTE, tag)).collect()
}

/// Any call that may block, such as `MPI_Barrier`.
pub fn blocking_call<T>(body: impl FnOnce() -> T) -> T {
    p2p::end_run(true);
    let result = body();
    p2p::deliver_freed();
    result
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub progress: Progress,
    pub statuses: Vec<Status>,
}

impl Outcome {
    pub fn errors(&self) -> Vec<i32> {
        self.statuses.iter().map(|status| status.error().0).collect()
    }

    /// For `Any` and `Some`: the index of each request reported, with its status.
    pub fn reported(&self) -> Vec<(i32, Status)> {
        let Progress::These(indices) = &self.progress else { return Vec::new() };
        indices.iter().copied().zip(self.statuses.iter().copied()).collect()
    }
}

/// What a status's error field holds unless the call sets it.
pub const UNSET: i32 = -7;

pub fn complete(quorum: Quorum, manner: Manner, requests: &mut [Request]) -> Outcome {
    let (call, places) = (quorum.call(manner), 0..quorum.statuses(requests.len()));
    let run = |requests: Requests, statuses: Statuses| {
        places.clone().for_each(|place| statuses.set_error(place, Code(UNSET)));
        let Report { code, progress } = match p2p::is_tracking() {
            true => Completion { call, quorum, manner, requests, statuses }.run(),
            false => quorum.complete(&call, manner, requests, statuses),
        };
        Outcome {
            code: code.0,
            progress,
            statuses: places.clone().map(|place| statuses.get(place)).collect(),
        }
    };
    p2p::end_run(manner == Manner::Wait);
    let outcome =
        fake::with_statuses(places.len(), |statuses| Requests::lend(requests, |array| run(array, statuses)));
    if outcome.progress != Progress::Pending {
        p2p::deliver_freed();
    }
    outcome
}

/// Repeats a call until it finds something, since a test does not wait for the GPU.
pub fn poll(quorum: Quorum, manner: Manner, requests: &mut [Request]) -> Outcome {
    let mut outcomes = std::iter::repeat_with(|| complete(quorum, manner, requests));
    outcomes.find(|outcome| outcome.progress != Progress::Pending || outcome.code != 0).unwrap()
}

/// Asserts that many tests find nothing.
#[track_caller]
pub fn stays_pending(quorum: Quorum, requests: &mut [Request]) {
    for _ in 0..100 {
        let outcome = complete(quorum, Manner::Test, requests);
        assert_eq!((outcome.code, outcome.progress), (0, Progress::Pending));
    }
}

#[track_caller]
pub fn wait_all(mut requests: impl AsMut<[Request]>) -> Vec<Status> {
    let outcome = complete(Quorum::All, Manner::Wait, requests.as_mut());
    assert_eq!((outcome.code, outcome.progress), (0, Progress::All));
    assert!(requests.as_mut().iter().all(|request| request.is_null()));
    outcome.statuses
}

pub fn free(mut request: Request) {
    p2p::end_run(false);
    control::free(&PMPI.Request_free.call(), &mut request).unwrap();
    assert!(request.is_null());
}

pub fn cancel(request: Request) {
    p2p::end_run(false);
    control::cancel(&PMPI.Cancel.call(), request).unwrap();
}

/// Repeats a run of sends until it replays.
pub fn warm_up(fields: &[Field]) {
    (0..WARM).for_each(|_| _ = wait_all(send_each(fields)));
    fake::take_sent();
}

/// Asserts that the engine and the library have no operation left, and that no error is unaccounted for.
#[track_caller]
pub fn assert_idle() {
    assert_eq!((p2p::is_tracking(), fake::live_requests().0, fake::take_raised()), (false, 0, vec![]));
}

pub fn allocate(bytes: usize) -> DeviceMemory<'static> {
    gpu().allocate(bytes).unwrap()
}
