//! Requests, and the twelve calls that complete them as one (MPI 4.1, section 3.7).

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;

use smallvec::SmallVec;

use crate::abi::abi;
use crate::argument::{Argument, List, Out, length};
use crate::entry::Call;
use crate::error::{Code, Result};
use crate::handle::Request;
use crate::handles::Handles;
use crate::prototype::Prototype;
use crate::status::{Status, Statuses};
use crate::table::PMPI;
use crate::{quirks, world_handler};

/// An array of requests in the library's layout.
#[derive(Clone, Copy)]
pub struct Requests<'a> {
    array: *mut c_void,
    length: usize,
    memory: PhantomData<&'a ()>,
}

impl<'a> From<&'a mut Handles<Request>> for Requests<'a> {
    fn from(handles: &'a mut Handles<Request>) -> Self {
        Self { array: handles.as_mut_ptr().cast(), length: handles.len(), memory: PhantomData }
    }
}

/// Spreads narrow handles out to a word each again, also when an error handler throws.
struct Spread<'a>(Requests<'a>);

impl Drop for Spread<'_> {
    #[inline]
    fn drop(&mut self) {
        for index in (0..self.0.length).rev().filter(|_| abi().is_narrow::<Request>()) {
            // SAFETY: only `lend` makes a `Spread`, whose array has a word for each request.
            unsafe { self.0.array.cast::<Request>().add(index).write(self.0.get(index)) }
        }
    }
}

impl<'a> Requests<'a> {
    /// `None` for arguments that the library will refuse.
    ///
    /// # Safety
    /// `count` must be the length that the application gave for the array.
    #[inline]
    pub unsafe fn new(array: Out<'a, Request>, count: c_int) -> Option<Self> {
        let length = usize::try_from(count).ok()?;
        let requests = Self { array: array.word() as *mut c_void, length, memory: PhantomData };
        (!array.is_null() || length == 0).then_some(requests)
    }

    /// `None` for a null pointer, which the library will refuse.
    #[inline]
    pub fn one(request: Out<'a, Request>) -> Option<Self> {
        // SAFETY: an `Out` points to one value.
        unsafe { Self::new(request, 1) }
    }

    /// Lends `body` these requests as an array.
    #[inline]
    pub fn lend<T>(requests: &mut [Request], body: impl FnOnce(Requests) -> T) -> T {
        let array =
            Requests { array: requests.as_mut_ptr().cast(), length: requests.len(), memory: PhantomData };
        // Narrow handles are closed up in place.
        for index in (0..array.length).filter(|_| abi().is_narrow::<Request>()) {
            // SAFETY: the array has a word for each request, and this one has not been overwritten.
            array.set(index, unsafe { array.array.cast::<Request>().add(index).read() });
        }
        let _spread = Spread(array);
        body(array)
    }

    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    pub fn len(self) -> usize {
        self.length
    }

    #[inline]
    pub fn get(self, index: usize) -> Request {
        assert!(index < self.length);
        // SAFETY: the array has `length` handles.
        unsafe { abi().read(self.array, index) }
    }

    #[inline]
    pub fn set(self, index: usize, request: Request) {
        assert!(index < self.length);
        // SAFETY: the array has `length` handles.
        unsafe { abi().write(self.array, index, request) }
    }

    pub fn copy_from(self, others: &Handles<Request>) {
        assert_eq!(self.length, others.len());
        // SAFETY: both arrays have that many bytes.
        unsafe { self.array.copy_from(others.as_ptr().cast(), self.length * Self::width()) }
    }

    #[inline]
    fn width() -> usize {
        if abi().is_narrow::<Request>() { 4 } else { 8 }
    }

    /// All but the first `count`.
    pub fn skipping(self, count: usize) -> Self {
        let (count, width) = (count.min(self.length), Self::width());
        Self { array: self.array.wrapping_byte_add(count * width), length: self.length - count, ..self }
    }

    pub fn equals(self, others: &Handles<Request>) -> bool {
        let bytes = self.length * Self::width();
        // SAFETY: both arrays have that many bytes.
        self.length == others.len() && unsafe { libc::memcmp(self.array, others.as_ptr().cast(), bytes) } == 0
    }

    /// The index of the first that is not null, or else the length. A loop of `MPI_Waitany` leaves many behind.
    #[inline]
    pub fn first_active(self) -> usize {
        fn find<T: Copy + PartialEq>(handles: &[T], null: T) -> usize {
            // Whole chunks are compared without a branch, which the compiler turns into vector instructions.
            let are_null = |chunk: &&[T]| chunk.iter().fold(true, |all, handle| all & (*handle == null));
            let skipped = 16 * handles.chunks_exact(16).take_while(are_null).count();
            skipped + handles[skipped..].iter().take_while(|handle| **handle == null).count()
        }
        let null = abi().request_null.0;
        // SAFETY: the array has `length` handles of that width, and nothing writes to it meanwhile.
        unsafe {
            match abi().is_narrow::<Request>() {
                _ if self.length == 0 => 0,
                true => find(std::slice::from_raw_parts(self.array.cast::<u32>(), self.length), null as u32),
                false => find(std::slice::from_raw_parts(self.array.cast::<usize>(), self.length), null),
            }
        }
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = Request> {
        (0..self.length).map(move |index| self.get(index))
    }
}

/// How many requests of an array a call completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quorum {
    /// The only one.
    One,
    Any,
    Some,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Wait,
    Test,
    /// As `Test`, but the requests stay as they are: the `MPI_Request_get_status` family.
    Peek,
}

/// What a completion call did.
#[derive(Debug)]
pub struct Report {
    pub code: Code,
    pub progress: Progress,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// Requests are active, but not enough are complete.
    Pending,
    /// `Any` or `Some` found no active request.
    Idle,
    /// Every request of the array, each with the status of the same index.
    All,
    /// These requests, with statuses in this order.
    These(SmallVec<[c_int; 2]>),
}

impl Progress {
    /// Adds a request to those of `Any` or `Some`, and returns the place of its status.
    pub fn push(&mut self, index: c_int) -> usize {
        match self {
            Self::These(indices) => {
                indices.push(index);
                indices.len() - 1
            }
            _ => {
                *self = Self::These(smallvec::smallvec![index]);
                0
            }
        }
    }
}

impl Quorum {
    /// How many statuses go with `requests` requests.
    pub fn statuses(self, requests: usize) -> usize {
        if matches!(self, Self::One | Self::Any) { 1 } else { requests }
    }

    /// Our own call for this quorum.
    pub fn call(self, manner: Manner) -> Call {
        match (manner, self) {
            (Manner::Wait, Self::One) => PMPI.Wait.call(),
            (Manner::Wait, Self::Any) => PMPI.Waitany.call(),
            (Manner::Wait, Self::Some) => PMPI.Waitsome.call(),
            (Manner::Wait, Self::All) => PMPI.Waitall.call(),
            (Manner::Test, Self::One) => PMPI.Test.call(),
            (Manner::Test, Self::Any) => PMPI.Testany.call(),
            (Manner::Test, Self::Some) => PMPI.Testsome.call(),
            (Manner::Test, Self::All) => PMPI.Testall.call(),
            (Manner::Peek, Self::One) => PMPI.Request_get_status.call(),
            (Manner::Peek, Self::Any) => PMPI.Request_get_status_any.call(),
            (Manner::Peek, Self::Some) => PMPI.Request_get_status_some.call(),
            (Manner::Peek, Self::All) => PMPI.Request_get_status_all.call(),
        }
    }

    /// Makes `call`. It panics unless that is the one for this quorum and manner, with enough statuses.
    pub fn complete(self, call: &Call, manner: Manner, requests: Requests, statuses: Statuses) -> Report {
        if manner == Manner::Peek && self != Self::One && !call.exists() {
            return self.peek_singly(requests, statuses);
        }
        assert!(
            statuses.has_room_for(self.statuses(requests.length))
                && (self != Self::One || requests.length == 1)
        );
        let (count, array, statuses) =
            (length(requests.length) as usize, requests.array.word(), statuses.word());
        let (mut flag, mut number) = (c_int::from(manner == Manner::Wait), -1 as c_int);
        let mut indices: SmallVec<[c_int; 2]> =
            smallvec::smallvec![0; if self == Self::Some { count } else { 0 }];
        let (flag_at, number_at) = ((&mut flag).word(), (&mut number).word());
        let (prototype, words) = match (self, manner) {
            (Self::One, Manner::Wait) => (Prototype::Wait, [array, statuses, 0, 0, 0]),
            (Self::One, Manner::Test) => (Prototype::Test, [array, flag_at, statuses, 0, 0]),
            (Self::One, Manner::Peek) => {
                (Prototype::GetStatus, [requests.get(0).word(), flag_at, statuses, 0, 0])
            }
            (Self::Any, Manner::Wait) => (Prototype::WaitAny, [count, array, number_at, statuses, 0]),
            (Self::Any, _) => (Prototype::TestAny, [count, array, number_at, flag_at, statuses]),
            (Self::Some, _) => {
                (Prototype::TestSome, [count, array, number_at, indices.as_mut_ptr().word(), statuses])
            }
            (Self::All, Manner::Wait) => (Prototype::WaitAll, [count, array, statuses, 0, 0]),
            (Self::All, _) => (Prototype::TestAll, [count, array, flag_at, statuses, 0]),
        };
        call.expect(prototype);
        // SAFETY: the prototype has been checked, and each array has room for `count` items.
        let result = unsafe { call.invoke(words) };
        let progress = match self {
            Self::Any | Self::Some if number == abi().undefined && (flag != 0 || self == Self::Some) => {
                Progress::Idle
            }
            Self::Any if number >= 0 => Progress::These(smallvec::smallvec![number]),
            Self::Some if number > 0 => {
                indices.truncate(number as usize);
                Progress::These(indices)
            }
            Self::One | Self::All if flag != 0 => Progress::All,
            _ => Progress::Pending,
        };
        Report { code: result.err().map_or(Code::SUCCESS, |error| error.code(call.name())), progress }
    }

    /// The array forms of `MPI_Request_get_status`, for a library older than MPI 4.1.
    fn peek_singly(self, requests: Requests, statuses: Statuses) -> Report {
        let (mut complete, mut pending) = (Vec::new(), false);
        for (index, request) in requests.iter().enumerate() {
            let (mut flag, mut status) = (0 as c_int, Status::default());
            match PMPI.Request_get_status(request, &mut flag, (&mut status).into()) {
                Err(error) => {
                    return Report {
                        code: error.code("MPI_Request_get_status"),
                        progress: Progress::Pending,
                    };
                }
                Ok(()) if flag == 0 => pending = true,
                // An empty status is the only sign of an inactive request.
                Ok(()) if self != Self::All && status.is_empty() => {}
                Ok(()) => complete.push((index as c_int, status)),
            }
        }
        complete.truncate(if self == Self::All && pending { 0 } else { self.statuses(requests.length) });
        for (place, (_, status)) in complete.iter().enumerate() {
            statuses.set(place, *status);
            statuses.set_error(place, Code::SUCCESS);
        }
        let progress = match self {
            _ if pending && complete.is_empty() => Progress::Pending,
            Self::All => Progress::All,
            _ if complete.is_empty() => Progress::Idle,
            _ => Progress::These(complete.iter().map(|(index, _)| *index).collect()),
        };
        if progress == Progress::Idle && self == Self::Any {
            statuses.set(0, Status::empty());
            statuses.set_error(0, Code::SUCCESS);
        }
        Report { code: Code::SUCCESS, progress }
    }
}

/// Where a completion call's results go. Each form has only some of these.
#[derive(Clone, Copy, Default)]
pub struct Answers<'a> {
    pub flag: Option<Out<'a, c_int>>,
    /// The index for `Any`, and the count for `Some`.
    pub number: Option<Out<'a, c_int>>,
    pub indices: Option<List<'a, c_int>>,
}

impl<'a> Answers<'a> {
    pub fn flag(flag: Out<'a, c_int>) -> Self {
        Self { flag: Some(flag), ..Self::default() }
    }

    pub fn are_valid(&self) -> bool {
        ![self.flag, self.number].into_iter().flatten().any(Out::is_null)
            && !self.indices.is_some_and(List::is_null)
    }

    pub fn write(&self, progress: &Progress) {
        if let Some(flag) = self.flag {
            flag.set((*progress != Progress::Pending).into());
        }
        let Some(number) = self.number else { return };
        match (progress, self.indices) {
            (Progress::These(done), Some(indices)) => {
                number.set(done.len() as c_int);
                done.iter().enumerate().for_each(|(place, index)| indices.set(place, *index));
            }
            (Progress::These(done), None) => number.set(done[0]),
            (Progress::Pending, Some(_)) => number.set(0),
            _ => number.set(abi().undefined),
        }
    }
}

impl Request {
    #[inline]
    pub fn is_null(self) -> bool {
        self == abi().request_null
    }

    /// A generalised request that stays incomplete until [`Self::end_incomplete`].
    pub fn incomplete() -> Result<Self> {
        extern "C" fn nothing() -> c_int {
            0
        }
        let (callback, mut request) = (nothing as *const (), Self::default());
        // SAFETY: a callback may ignore its arguments.
        unsafe { PMPI.Grequest_start(callback, callback, callback, std::ptr::null_mut(), &mut request) }?;
        Ok(request)
    }

    pub fn end_incomplete(self) -> Result<()> {
        PMPI.Grequest_complete(self).and_then(|()| self.free())
    }

    /// A request that only ever serves as a name.
    pub fn generalised() -> Result<Self> {
        let request = Self::incomplete()?;
        if quirks::overruns_incomplete_generalised_requests() {
            PMPI.Grequest_complete(request)?;
        }
        Ok(request)
    }

    pub fn retire(self) -> Result<()> {
        if quirks::overruns_incomplete_generalised_requests() { self.free() } else { self.end_incomplete() }
    }

    pub fn free(mut self) -> Result<()> {
        PMPI.Request_free(&mut self)
    }

    /// `call` is an `MPI_Request_free`.
    #[inline]
    pub fn free_by(&mut self, call: &Call) -> Result<()> {
        call.expect(Prototype::Free);
        // SAFETY: the prototype has been checked.
        unsafe { call.invoke([std::ptr::from_mut(self).word()]) }
    }

    /// `call` is an `MPI_Cancel`.
    pub fn cancel(mut self, call: &Call) -> Result<()> {
        call.expect(Prototype::Cancel);
        // SAFETY: the prototype has been checked.
        unsafe { call.invoke([(&mut self).word()]) }
    }

    /// Open MPI may give a persistent send or receive a new handle.
    pub fn start(&mut self) -> Result<()> {
        PMPI.Start(self)
    }

    /// As [`Self::test`], but the request stays as it is.
    pub fn peek(self) -> Option<(Status, Result<()>)> {
        let (mut flag, mut status) = (0 as c_int, Status::default());
        let result = PMPI.Request_get_status(self, &mut flag, (&mut status).into());
        (flag != 0 || result.is_err()).then_some((status, result))
    }

    /// The status and code, if the request is complete. The library then frees or deactivates it.
    #[inline]
    pub fn test(&mut self) -> Option<(Status, Result<()>)> {
        let (mut flag, mut status) = (0 as c_int, Status::default());
        let result = PMPI.Test(&mut *self, &mut flag, (&mut status).into()).map_err(world_handler::reclaim);
        (flag != 0 || result.is_err()).then_some((status, result))
    }
}
