//! The twelve calls that complete requests.

use std::ffi::c_int;

use mpi::abi;
use mpi::request::{Manner, Quorum};

use crate::LIBRARY;
use crate::messages::{State, Status};
use crate::word::Word;

/// The index and status of each request that a call reports.
type Reported = Vec<(usize, Status)>;

/// `None` if too few are complete. Like Open MPI, a call for all gives up at a failure.
fn test(quorum: Quorum, frees: bool, requests: &mut [c_int]) -> Option<Reported> {
    let messages = &mut LIBRARY.lock().messages;
    let (mut complete, mut pending) = (Reported::new(), Reported::new());
    for (index, request) in requests.iter().enumerate() {
        match messages.state(*request) {
            State::Complete(status) => complete.push((index, status)),
            State::Inactive => {}
            _ => pending.push((index, Status { error: abi().err_pending, ..Status::empty() })),
        }
    }
    let failed = complete.iter().any(|(_, status)| status.error != 0);
    if !pending.is_empty() && (complete.is_empty() || (quorum == Quorum::All && !failed)) {
        return None;
    }
    complete.truncate(quorum.statuses(requests.len()));
    complete.iter().filter(|_| frees).for_each(|(index, _)| messages.free(&mut requests[*index]));
    if matches!(quorum, Quorum::Any | Quorum::Some) {
        return Some(complete);
    }
    let mut all: Reported = (0..requests.len()).map(|index| (index, Status::empty())).collect();
    complete.into_iter().chain(pending).for_each(|(index, status)| all[index].1 = status);
    Some(all)
}

/// Returns the call's code too.
///
/// # Safety
/// `statuses` must be the call's argument for these requests.
unsafe fn complete(
    (quorum, manner): (Quorum, Manner),
    requests: &mut [c_int],
    statuses: Word,
) -> (Option<Reported>, c_int) {
    let reported = loop {
        let planned = crate::poll();
        match test(quorum, manner != Manner::Peek, requests) {
            Some(reported) => break reported,
            None if manner == Manner::Wait => assert!(planned, "the wait would never end"),
            None => return (None, 0),
        }
    };
    let code = reported.iter().map(|(_, status)| status.error).find(|code| *code != 0);
    let in_status = code.is_some() && matches!(quorum, Quorum::Some | Quorum::All);
    if statuses.0 != abi().status_ignore {
        // SAFETY: passed on to the caller.
        let places = unsafe { statuses.array::<Status>(reported.len()) };
        for (place, (_, status)) in places.iter_mut().zip(&reported) {
            *place = Status { error: if in_status { status.error } else { place.error }, ..*status };
        }
    }
    (Some(reported), if in_status { abi().err_in_status } else { code.unwrap_or(0) })
}

/// # Safety
/// `status` must be a status argument.
pub unsafe fn wait(request: c_int, status: Word) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe { complete((Quorum::One, Manner::Wait), &mut [request], status) }.1
}

fn parse(name: &str) -> Option<(Quorum, Manner)> {
    let manners = [("Wait", Manner::Wait), ("Test", Manner::Test), ("Request_get_status", Manner::Peek)];
    let (rest, manner) =
        manners.iter().find_map(|(start, manner)| Some((name.strip_prefix(start)?, *manner)))?;
    let quorums = [("", Quorum::One), ("any", Quorum::Any), ("some", Quorum::Some), ("all", Quorum::All)];
    quorums.iter().find(|(end, _)| *end == rest.trim_start_matches('_')).map(|(_, quorum)| (*quorum, manner))
}

/// `None` if it is another file's call.
///
/// # Safety
/// The words must be its arguments.
pub unsafe fn call(name: &str, words: &[Word; 8]) -> Option<c_int> {
    let (quorum, manner) = parse(name)?;
    // All take their arguments in this order, less those that they don't have.
    let mut words = words.iter().copied();
    let mut next_if = |has: bool| has.then(|| words.next()).flatten();
    let count = next_if(quorum != Quorum::One).map_or(1, |count| count.int() as usize);
    let array = next_if(true)?;
    let number = next_if(matches!(quorum, Quorum::Any | Quorum::Some));
    let indices = next_if(quorum == Quorum::Some);
    let flag = next_if(quorum != Quorum::Some && manner != Manner::Wait);
    let (statuses, by_value) = (next_if(true)?, &mut [array.int()]);
    // SAFETY: passed on to the caller.
    unsafe {
        let requests =
            if (quorum, manner) == (Quorum::One, Manner::Peek) { by_value } else { array.array(count) };
        let (reported, code) = complete((quorum, manner), requests, statuses);
        flag.inspect(|flag| *flag.place() = c_int::from(reported.is_some()));
        let found = match (reported.as_deref(), indices) {
            (None, Some(_)) => 0,
            (None | Some([]), _) => abi().undefined,
            (Some([(index, _), ..]), None) => *index as c_int,
            (Some(reported), Some(indices)) => {
                let places = indices.array::<c_int>(count).iter_mut();
                places.zip(reported).map(|(place, (index, _))| *place = *index as c_int).count() as c_int
            }
        };
        number.inspect(|number| *number.place() = found);
        Some(code)
    }
}
