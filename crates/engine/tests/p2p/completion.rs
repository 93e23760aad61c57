//! Each quorum and manner, on arrays that mix our requests with the library's.

use mpi::{Address, PMPI};

use crate::application::*;

const MANNERS: [Manner; 3] = [Manner::Wait, Manner::Test, Manner::Peek];
/// The places in [`Mixed::requests`] of the active ones, which are also their tags.
const OURS: i32 = 1;
const FOREIGN: i32 = 2;
const ALSO_OURS: i32 = 4;

/// A null request, two receives of ours, one of the library's and an inactive one.
struct Mixed {
    requests: [Request; 5],
    fields: [Field; 2],
}

impl Mixed {
    fn new() -> Self {
        let (fields, mut inactive) = (Field::several(), Request::default());
        PMPI.Recv_init(Address::NULL, 0, abi().byte, REMOTE, 0, abi().comm_world, &mut inactive).unwrap();
        let requests = [
            Request::default(),
            irecv(fields[0].data, REMOTE, OURS),
            irecv(HostBytes::new(&pattern(0)).data(), REMOTE, FOREIGN),
            inactive,
            irecv(fields[1].data, REMOTE, ALSO_OURS),
        ];
        Self { requests, fields }
    }

    /// A peek must leave the requests as they were, and a wait must then agree with it.
    fn poll(&mut self, quorum: Quorum, manner: Manner) -> Outcome {
        let before = self.requests;
        let outcome = poll(quorum, manner, &mut self.requests);
        if manner == Manner::Peek {
            assert_eq!(self.requests, before);
            let again = complete(quorum, Manner::Wait, &mut self.requests);
            assert_eq!((again.code, &again.progress), (outcome.code, &outcome.progress));
        }
        outcome
    }

    fn finish(self) {
        assert_eq!(self.requests.map(Request::is_null), [true, true, true, false, true]);
        self.requests[3].free().unwrap();
        assert_idle();
    }
}

fn arrive(tag: i32) {
    fake::arrive(tag, &pattern(10 * tag as usize));
}

case!(one_request_completes_once_its_message_has_come, {
    let field = Field::new(0);
    for (manner, tag) in MANNERS.into_iter().zip(1..) {
        let mut request = [irecv(field.data, REMOTE, abi().any_tag)];
        stays_pending(Quorum::One, &mut request);
        fake::after_polls(5, move || arrive(tag));
        let outcome = poll(Quorum::One, manner, &mut request);
        assert_eq!((outcome.statuses[0].tag(), outcome.errors()), (tag, vec![UNSET]));
        assert_eq!(field.message(), pattern(10 * tag as usize));
        assert_eq!(request[0].is_null(), manner != Manner::Peek);
        wait_all(request);
    }
    assert_idle();
});

case!(any_and_some_report_each_request_once_and_then_none, {
    for (quorum, manner) in [Quorum::Any, Quorum::Some].into_iter().flat_map(|q| MANNERS.map(|m| (q, m))) {
        for order in [[ALSO_OURS, FOREIGN, OURS], [OURS, ALSO_OURS, FOREIGN], [FOREIGN, OURS, ALSO_OURS]] {
            let mut mixed = Mixed::new();
            for tag in order {
                stays_pending(quorum, &mut mixed.requests);
                fake::after_polls(3, move || arrive(tag));
                let outcome = mixed.poll(quorum, manner);
                let [(index, status)] = outcome.reported()[..] else { panic!("{outcome:?}") };
                assert_eq!((outcome.code, index, status.tag(), status.bytes()), (0, tag, tag, 64));
            }
            assert_eq!(mixed.poll(quorum, manner).progress, Progress::Idle);
            assert_eq!(mixed.fields.each_ref().map(Field::message), [10, 40].map(pattern));
            mixed.finish();
        }
    }
});

case!(some_reports_ours_and_the_librarys_together, {
    let mut mixed = Mixed::new();
    arrive(OURS);
    arrive(ALSO_OURS);
    for index in [OURS, ALSO_OURS] {
        poll(Quorum::One, Manner::Peek, &mut [mixed.requests[index as usize]]);
    }
    arrive(FOREIGN);
    let reported = mixed.poll(Quorum::Some, Manner::Wait).reported();
    let mut tags: Vec<_> = reported.iter().map(|(index, status)| (*index, status.tag())).collect();
    tags.sort();
    assert_eq!(tags, [OURS, FOREIGN, ALSO_OURS].map(|tag| (tag, tag)));
    mixed.finish();
});

case!(all_completes_none_until_it_can_complete_all, {
    for (manner, last) in MANNERS.into_iter().flat_map(|manner| [(manner, OURS), (manner, FOREIGN)]) {
        let mut mixed = Mixed::new();
        let before = mixed.requests;
        [OURS, FOREIGN, ALSO_OURS].into_iter().filter(|tag| *tag != last).for_each(arrive);
        stays_pending(Quorum::All, &mut mixed.requests);
        assert_eq!(mixed.requests, before);
        fake::after_polls(3, move || arrive(last));
        let (outcome, none) = (mixed.poll(Quorum::All, manner), abi().any_tag);
        assert_eq!((outcome.code, outcome.errors()), (0, vec![UNSET; 5]));
        let tags: Vec<_> = outcome.statuses.iter().map(|status| status.tag()).collect();
        assert_eq!(tags, [none, OURS, FOREIGN, none, ALSO_OURS]);
        assert_eq!(mixed.fields.each_ref().map(Field::message), [10, 40].map(pattern));
        mixed.finish();
    }
});

case!(a_failure_is_reported_in_its_place_and_raised_once, {
    // Only a handler of the application's can tell which call of the library's found the error.
    fake::set_error_handler(|| {});
    let (code, in_status) = (abi().err_intern, abi().err_in_status);
    for (manner, failing) in [Manner::Wait, Manner::Test].into_iter().flat_map(|m| [(m, OURS), (m, FOREIGN)])
    {
        for quorum in [Quorum::Any, Quorum::Some, Quorum::All] {
            let mut mixed = Mixed::new();
            let others = || [OURS, FOREIGN, ALSO_OURS].into_iter().filter(|tag| *tag != failing);
            fake::fail_receive(failing, code);
            others().filter(|_| quorum == Quorum::All).for_each(arrive);
            let outcome = mixed.poll(quorum, manner);
            let returned = if quorum == Quorum::Any { code } else { in_status };
            assert_eq!((outcome.code, fake::take_raised()), (returned, vec![returned]));
            assert!(mixed.requests[failing as usize].is_null());
            if quorum == Quorum::All {
                // One that is still being unpacked is reported as pending.
                let expected = |index: usize| match mixed.requests[index].is_null() || index == 3 {
                    true if index == failing as usize => code,
                    true => 0,
                    false => abi().err_pending,
                };
                assert_eq!(outcome.errors(), (0..5).map(expected).collect::<Vec<_>>());
            } else {
                let [(index, status)] = outcome.reported()[..] else { panic!("{outcome:?}") };
                assert_eq!((index, status.error().0), (failing, if returned == code { UNSET } else { code }));
                others().for_each(arrive);
            }
            assert_eq!(mixed.poll(Quorum::All, Manner::Wait).code, 0);
            mixed.finish();
        }
    }
});

case!(a_peek_leaves_a_failure_for_the_completion, {
    let (field, code) = (Field::new(0), abi().err_truncate);
    let mut request = [irecv(field.data, REMOTE, 0)];
    fake::arrive(0, &[pattern(9), vec![1; 8]].concat());
    for manner in [Manner::Peek, Manner::Peek, Manner::Wait] {
        assert_eq!(poll(Quorum::One, manner, &mut request).code, code);
    }
    assert_eq!((field.message(), fake::take_raised()), (pattern(9), vec![code]));
    assert_idle();
});

case!(a_request_that_is_in_the_array_twice_is_refused, {
    let field = Field::new(0);
    let request = irecv(field.data, REMOTE, 1);
    assert_eq!(complete(Quorum::All, Manner::Wait, &mut [request; 2]).code, abi().err_request);
    assert_eq!(fake::take_raised(), [abi().err_request]);
    arrive(1);
    wait_all([request]);
    assert_idle();
});

case!(a_cancelled_receive_writes_nothing, {
    let field = Field::new(0);
    for cancelled in [false, false, true, false] {
        field.fill(5);
        let request = irecv(field.data, REMOTE, 1);
        if cancelled {
            cancel(request)
        } else {
            arrive(1)
        }
        assert_eq!(wait_all([request])[0].is_cancelled(), cancelled);
        assert_eq!(field.message(), pattern(if cancelled { 5 } else { 10 }));
    }
    assert_idle();
});

case!(after_a_truncation_all_gives_up_on_the_rest, {
    let fields = Field::several::<2>();
    let mut requests = receive_each(&fields);
    fake::arrive(0, &[pattern(9), vec![1; 8]].concat());
    let outcome = complete(Quorum::All, Manner::Wait, &mut requests);
    assert_eq!(outcome.errors(), [abi().err_truncate, abi().err_pending]);
    assert_eq!(fields[0].message(), pattern(9));
});

case!(a_foreign_request_that_all_gives_up_on_is_pending, {
    let (fields, unrelated, code) = (Field::several::<2>(), Field::new(0), abi().err_other);
    warm_up(&fields);
    for _ in 0..2 {
        fake::refuse_send(0, code);
        let mut requests =
            [vec![irecv(Data::empty(), REMOTE, 0), Request::default()], send_each(&fields)].concat();
        let outcome = complete(Quorum::All, Manner::Wait, &mut requests);
        assert_eq!(
            (outcome.code, outcome.errors()),
            (abi().err_in_status, vec![abi().err_pending, 0, code, 0])
        );
        assert!(!requests[0].is_null());
        // From now on a peer of this node may need us, so no waiting is left to the library.
        irecv(unrelated.data, SELF, 0);
    }
});
