//! Requests, and the twelve calls that complete them as one (MPI 4.1, section 3.7).

use std::ffi::{c_int, c_void};

use smallvec::SmallVec;

use super::abi::Family;
use super::{Argument, Call, Code, Out, Request, Result, Status, Statuses, abi, pmpi, shield};

/// An array of requests in the library's layout.
#[derive(Clone, Copy)]
pub struct Requests {
    array: *mut c_void,
    length: usize,
}

impl Requests {
    /// `None` for arguments that the library will refuse.
    pub fn new(array: Out<Request>, count: c_int) -> Option<Self> {
        let length = usize::try_from(count).ok()?;
        (!array.is_null() || length == 0).then_some(Self { array: array.word() as *mut c_void, length })
    }

    /// Lends `body` these requests as an array.
    pub fn lend<T>(requests: &mut [Request], body: impl FnOnce(Self) -> T) -> T {
        let array = Self { array: requests.as_mut_ptr().cast(), length: requests.len() };
        // Narrow handles are closed up in place, and spread again from the back.
        (0..array.length).for_each(|index| array.set(index, array.word(index)));
        let result = body(array);
        (0..array.length).rev().for_each(|index| array.set_word(index, array.get(index)));
        result
    }

    fn word(self, index: usize) -> Request {
        // SAFETY: only `lend` calls this, whose array has a word for each request.
        unsafe { self.array.cast::<Request>().add(index).read() }
    }

    fn set_word(self, index: usize, request: Request) {
        // SAFETY: as in `word`.
        unsafe { self.array.cast::<Request>().add(index).write(request) }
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

    /// As `MPI_Waitall` or `MPI_Testall`, but errors go to the requests' own communicator. In those calls
    /// MPICH raises them on another.
    pub fn complete_singly(self, manner: Manner, statuses: Statuses) -> Report {
        if manner != Manner::Wait && !self.iter().all(Request::has_ended) {
            return Report { code: Code::SUCCESS, progress: Progress::Pending };
        }
        let mut code = Code::SUCCESS;
        for (index, mut request) in self.iter().enumerate() {
            let mut status = Status::unset();
            let failure =
                (!request.is_null()).then(|| pmpi!(Wait(&mut request, &mut status)).err()).flatten();
            self.set(index, request);
            statuses.set(index, status);
            statuses.set_error(index, failure.as_ref().map_or(Code::SUCCESS, |error| error.code("MPI_Wait")));
            code = failure.map_or(code, |_| Code(abi().err_in_status));
        }
        Report { code, progress: Progress::All }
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

impl Quorum {
    /// How many statuses go with `requests` requests.
    pub fn statuses(self, requests: usize) -> usize {
        if matches!(self, Self::One | Self::Any) { 1 } else { requests }
    }

    /// Our own call for this quorum.
    pub fn call(self, manner: Manner) -> Call {
        match (manner, self) {
            (Manner::Wait, Self::One) => pmpi!(Wait),
            (Manner::Wait, Self::Any) => pmpi!(Waitany),
            (Manner::Wait, Self::Some) => pmpi!(Waitsome),
            (Manner::Wait, Self::All) => pmpi!(Waitall),
            (Manner::Test, Self::One) => pmpi!(Test),
            (Manner::Test, Self::Any) => pmpi!(Testany),
            (Manner::Test, Self::Some) => pmpi!(Testsome),
            (Manner::Test, Self::All) => pmpi!(Testall),
            (Manner::Peek, Self::One) => pmpi!(Request_get_status),
            (Manner::Peek, Self::Any) => pmpi!(Request_get_status_any),
            (Manner::Peek, Self::Some) => pmpi!(Request_get_status_some),
            (Manner::Peek, Self::All) => pmpi!(Request_get_status_all),
        }
    }

    /// Makes `call`, which is the one for this quorum and manner.
    pub fn complete(self, call: &Call, manner: Manner, requests: Requests, statuses: Statuses) -> Report {
        if manner == Manner::Peek && self != Self::One && !call.exists() {
            return self.peek_singly(requests, statuses);
        }
        let (count, array, statuses) = (requests.length, requests.array as usize, statuses.word());
        let (mut flag, mut number) = (c_int::from(manner == Manner::Wait), -1 as c_int);
        let mut indices: SmallVec<[c_int; 2]> =
            smallvec::smallvec![0; if self == Self::Some { count } else { 0 }];
        let (flag_at, number_at) = ((&mut flag).word(), (&mut number).word());
        let result = match (self, manner) {
            (Self::One, Manner::Wait) => call.invoke([array, statuses]),
            (Self::One, Manner::Test) => call.invoke([array, flag_at, statuses]),
            (Self::One, Manner::Peek) => call.invoke([requests.get(0).word(), flag_at, statuses]),
            (Self::Any, Manner::Wait) => call.invoke([count, array, number_at, statuses]),
            (Self::Any, _) => call.invoke([count, array, number_at, flag_at, statuses]),
            (Self::Some, _) => call.invoke([count, array, number_at, (&mut indices[..]).word(), statuses]),
            (Self::All, Manner::Wait) => call.invoke([count, array, statuses]),
            (Self::All, _) => call.invoke([count, array, flag_at, statuses]),
        };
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
            match pmpi!(Request_get_status(request, &mut flag, &mut status)) {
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
pub struct Answers {
    pub flag: Option<Out<c_int>>,
    /// The index for `Any`, and the count for `Some`.
    pub number: Option<Out<c_int>>,
    pub indices: Option<Out<c_int>>,
}

impl Answers {
    pub fn flag(flag: Out<c_int>) -> Self {
        Self { flag: Some(flag), ..Self::default() }
    }

    pub fn are_valid(&self) -> bool {
        [self.flag, self.number, self.indices].into_iter().flatten().all(|out| !out.is_null())
    }

    pub fn write(&self, progress: &Progress) {
        if let Some(flag) = self.flag {
            flag.set((*progress != Progress::Pending).into());
        }
        let Some(number) = self.number else { return };
        match (progress, self.indices) {
            (Progress::These(done), Some(indices)) => {
                number.set(done.len() as c_int);
                done.iter().enumerate().for_each(|(place, index)| indices.set_at(place, *index));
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

    /// A request that only ever serves as a name.
    ///
    /// Open MPI's is complete from the start, because its Fortran bindings write past the end of one that
    /// a collective returns incomplete.
    pub fn generalised() -> Result<Self> {
        extern "C" fn nothing() -> c_int {
            0
        }
        let (callback, mut request) = (nothing as *const () as usize, Self::default());
        pmpi!(Grequest_start(callback, callback, callback, 0, &mut request))?;
        if abi().family == Family::OpenMpi {
            pmpi!(Grequest_complete(request))?;
        }
        Ok(request)
    }

    pub fn retire(self) -> Result<()> {
        if abi().family != Family::OpenMpi {
            pmpi!(Grequest_complete(self))?;
        }
        self.free()
    }

    pub fn free(mut self) -> Result<()> {
        pmpi!(Request_free(&mut self))
    }

    pub fn cancel(mut self, call: &Call) -> Result<()> {
        call.invoke([(&mut self).word()])
    }

    /// Open MPI may give a persistent send or receive a new handle.
    pub fn start(&mut self) -> Result<()> {
        pmpi!(Start(self))
    }

    /// The request stays as it is.
    fn has_ended(self) -> bool {
        let mut flag: c_int = 0;
        pmpi!(Request_get_status(self, &mut flag, Statuses::ignored())).is_err() || flag != 0
    }

    /// As [`Self::test`], by `MPI_Testall`.
    pub fn test_as_array(&mut self) -> Option<(Status, Result<()>)> {
        let (mut flag, mut status) = (0 as c_int, Status::default());
        let result = pmpi!(Testall(1, &mut *self, &mut flag, &mut status));
        (flag != 0 || result.is_err()).then(|| (status, status.error().check().and(result)))
    }

    /// The status and code, if the request is complete. The library then frees or deactivates it.
    #[inline]
    pub fn test(&mut self) -> Option<(Status, Result<()>)> {
        let (mut flag, mut status) = (0 as c_int, Status::default());
        let result = pmpi!(Test(&mut *self, &mut flag, &mut status)).map_err(shield::reclaim);
        (flag != 0 || result.is_err()).then_some((status, result))
    }
}
