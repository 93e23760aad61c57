//! Error handlers, which call back into the engine while it is inside the library.

use std::sync::Mutex;

use crate::application::*;

/// Has the next error run `body`, and returns a check that it did.
fn on_error(body: impl FnOnce() + Send + 'static) -> impl Fn() {
    static BODY: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);
    *BODY.lock().unwrap() = Some(Box::new(body));
    fake::set_error_handler(|| {
        let body = BODY.lock().unwrap().take();
        body.into_iter().for_each(|body| body());
    });
    || assert!(BODY.lock().unwrap().is_none() && !fake::take_raised().is_empty())
}

case!(a_handler_exchanges_messages_from_inside_each_call, {
    let [failing, beside, outgoing, incoming] = Field::several();
    let (from, to, code) = (outgoing.data, incoming.data, abi().err_other);
    for (quorum, seed) in [Quorum::One, Quorum::Any, Quorum::Some, Quorum::All].into_iter().zip(10..) {
        let mut requests = [irecv(failing.data, REMOTE, 0), irecv(beside.data, REMOTE, 1)];
        let assert_it_ran = on_error(move || {
            fake::arrive(3, &pattern(seed));
            wait_all([isend(from, REMOTE, 2), irecv(to, REMOTE, 3)]);
        });
        fake::fail_receive(0, code);
        fake::arrive(1, &pattern(seed + 10));
        let outcome = poll(quorum, Manner::Test, &mut requests[..if quorum == Quorum::One { 1 } else { 2 }]);
        assert!(outcome.code == code || outcome.errors()[0] == code, "{outcome:?}");
        assert_it_ran();
        wait_all(requests);
        assert_eq!([&beside, &incoming].map(Field::message), [seed + 10, seed].map(pattern));
        assert_eq!(fake::take_sent(), [fake::Message { tag: 2, bytes: pattern(2) }]);
        assert_idle();
    }
});

case!(a_handler_cannot_complete_a_request_of_the_call_that_it_is_in, {
    let fields = Field::several::<2>();
    let mut requests = receive_each(&fields);
    let second = requests[1];
    let assert_it_ran = on_error(move || {
        assert_eq!(complete(Quorum::One, Manner::Wait, &mut [second]).code, abi().err_request)
    });
    fake::fail_receive(0, abi().err_other);
    fake::arrive(1, &pattern(9));
    assert_eq!(complete(Quorum::All, Manner::Wait, &mut requests).errors(), [abi().err_other, 0]);
    assert_it_ran();
    assert_eq!(fields[1].message(), pattern(9));
    assert_idle();
});

case!(a_handler_runs_only_in_the_call_that_completes_its_request, {
    let fields = Field::several::<2>();
    fake::set_error_handler(|| {});
    let mut requests = receive_each(&fields);
    fake::arrive(0, &pattern(9));
    fake::fail_receive(1, abi().err_other);
    wait_all(&mut requests[..1]);
    assert_eq!(fake::take_raised(), [0; 0]);
    assert_eq!(complete(Quorum::One, Manner::Wait, &mut requests[1..]).code, abi().err_other);
    assert_eq!(fake::take_raised(), [abi().err_other]);
});

case!(a_handler_leaves_alone_the_freed_receives_that_are_being_tested, {
    let fields = Field::several::<3>();
    let requests = receive_each(&fields);
    requests[1..].iter().copied().for_each(free);
    let assert_it_ran = on_error(move || _ = wait_all([requests[0]]));
    blocking_call(|| {
        fake::arrive(0, &pattern(8));
        fake::fail_receive(1, abi().err_other);
        fake::arrive(2, &pattern(9));
    });
    assert_it_ran();
    assert_eq!(fields.each_ref().map(Field::message), [8, 1, 9].map(pattern));
    assert_idle();
});

case!(two_tickets_that_a_handler_may_have_swapped_both_fail, {
    let [failing, first, second, to_first, to_second] = Field::several();
    let mut requests = [irecv(failing.data, REMOTE, 0), irecv(to_first.data, SELF, 0)];
    let later = irecv(to_second.data, SELF, 0);
    let sends = [isend(first.data, SELF, 0), isend(second.data, SELF, 0)];
    let assert_it_ran =
        on_error(move || assert_ne!(complete(Quorum::One, Manner::Wait, &mut [later]).code, 0));
    fake::fail_receive(0, abi().err_other);
    assert!(!complete(Quorum::All, Manner::Wait, &mut requests).errors().contains(&0));
    assert_it_ran();
    wait_all(sends);
    assert_idle();
});
