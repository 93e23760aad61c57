//! A wrapper that is misused panics before the library is called. None is loaded here, so one that did not would
//! return an error.

use crate::argument::FromWord;
use crate::datatype::Data;
use crate::handle::{Address, Comm, Datatype, Rank, Request};
use crate::message::{self, Envelope, Target};
use crate::{Out, PMPI, Status};

const DATA: Data = Data { address: Address::NULL, count: 1, datatype: Datatype(1) };
const TARGET: Target = Target::Envelope(Envelope { peer: Rank(0), tag: 0, comm: Comm(1) });

#[test]
fn a_call_of_the_right_prototype_is_let_through() {
    let error = message::post(&PMPI.Irecv.call(), DATA, TARGET, &mut Request(1)).unwrap_err();
    assert_eq!(error.to_string(), "this MPI library does not have the call");
}

#[test]
#[should_panic = "MPI_Waitall was given the arguments of Message(Request)"]
fn a_call_of_another_prototype_is_refused() {
    let _ = message::post(&PMPI.Waitall.call(), DATA, TARGET, &mut Request(1));
}

#[test]
#[should_panic = "MPI_Irecv was given the arguments of Message(Status)"]
fn a_status_is_no_request() {
    let _ = message::post(&PMPI.Irecv.call(), DATA, TARGET, &mut Status::default());
}

#[test]
#[should_panic = "index < self.length"]
fn a_list_ends() {
    let mut numbers = [0; 3];
    let word = numbers.as_mut_ptr().expose_provenance();
    // SAFETY: there are more than two numbers.
    unsafe { Out::<i32>::from_word(&word).list(2) }.set(2, 1);
}
