//! When sends are held, and when and in what order they reach the library.

use std::time::Duration;

use mpi::message::Mode;
use tempi_engine::p2p::{self, Role};

use crate::application::*;

/// One round of sends. Returns how many the library had after each call.
fn round(fields: &[Field], between: impl Fn(usize)) -> Vec<usize> {
    let (mut requests, mut sent, mut totals) = (Vec::new(), Vec::new(), Vec::new());
    for (index, field) in fields.iter().enumerate() {
        requests.push(isend(field.data, REMOTE, index as i32));
        sent.extend(fake::take_sent());
        totals.push(sent.len());
        between(index);
    }
    wait_all(requests);
    sent.extend(fake::take_sent());
    let expected = fields.iter().zip(0..).map(|(field, tag)| fake::Message { tag, bytes: field.message() });
    assert_eq!(sent, expected.collect::<Vec<_>>());
    totals
}

fn plain_round(fields: &[Field]) -> Vec<usize> {
    round(fields, |_| {})
}

case!(a_run_is_held_from_its_fourth_round, {
    let fields = Field::several::<4>();
    for number in 1..=8 {
        fields.iter().enumerate().for_each(|(index, field)| field.fill(10 * number + index));
        let (expected, launches) = if number < 4 { ([1, 2, 3, 4], 4) } else { ([0, 0, 0, 4], 1) };
        let counts = counting(["kernel_launches"], || assert_eq!(plain_round(&fields), expected));
        assert_eq!(counts, [launches], "round {number}");
    }
    let names = ["replayed_calls", "replayed_launches", "slab_leases"];
    assert_eq!(counting(names, || _ = plain_round(&fields)), [4, 1, 0]);
    assert_idle();
});

case!(the_knob_stops_all_holding with "TEMPI_NO_DEFER" = "1", {
    let fields = Field::several::<3>();
    warm_up(&fields);
    assert_eq!(plain_round(&fields), [1, 2, 3]);
});

case!(where_a_run_stopped_short_it_ends_for_256_rounds, {
    let fields = Field::several::<4>();
    warm_up(&fields);
    assert_eq!(plain_round(&fields[..2]), [0, 0], "the wait posts them");
    (0..256).for_each(|_| assert_eq!(plain_round(&fields), [0, 2, 2, 4]));
    assert_eq!(plain_round(&fields), [0, 0, 0, 4]);
});

case!(tests_alone_post_a_run_that_stopped_short, {
    let fields = Field::several::<3>();
    warm_up(&fields);
    let mut requests = send_each(&fields[..2]);
    assert_eq!(sent_tags(), [0; 0]);
    assert_eq!(poll(Quorum::All, Manner::Test, &mut requests).progress, Progress::All);
    assert_eq!(sent_tags(), [0, 1]);
    assert_idle();
});

fn stop_short_until_the_timer_posts() {
    mpi::set_threaded(true);
    p2p::allow_posting();
    let (fields, mut tags) = (Field::several::<3>(), Vec::new());
    warm_up(&fields);
    let mut requests = Vec::new();
    assert_eq!(counting(["held_sends"], || requests = send_each(&fields[..2])), [2]);
    while tags.len() < 2 {
        std::thread::sleep(Duration::from_millis(1));
        tags.extend(sent_tags());
    }
    assert_eq!(tags, [0, 1]);
    wait_all(requests);
    assert_idle();
}

case!(the_timer_posts_a_run_that_stopped_short, { stop_short_until_the_timer_posts() });

case!(the_timer_posts_device_memory_in_its_context with "TEMPI_CUDA_AWARE" = "1", "TEMPI_DATATYPE_DEVICE" = "1", {
    stop_short_until_the_timer_posts();
    assert_eq!(formats::report::counters().routes.device, 3 * WARM as u64 + 2);
});

case!(nothing_is_held_over_a_pause, {
    let fields = Field::several::<4>();
    let compute = |index| std::thread::sleep(Duration::from_millis(u64::from(index == 1)));
    let totals: Vec<_> = (0..WARM).map(|_| round(&fields, compute)).collect();
    // The one pause that has been timed by the fourth round may have been a late wake-up.
    assert_eq!(totals[4..], [[0, 2, 2, 4]; WARM - 4]);
    (0..3).for_each(|_| _ = plain_round(&fields));
    assert_eq!(plain_round(&fields), [0, 0, 0, 4], "the program no longer pauses");
});

case!(a_deviating_send_follows_those_that_are_held, {
    let (fields, other) = (Field::several::<4>(), Field::new(50));
    warm_up(&fields);
    let mut requests = send_each(&fields[..2]);
    assert_eq!(sent_tags(), [0; 0]);
    requests.push(isend(other.data, REMOTE, 0));
    let sent: Vec<_> = fake::take_sent().into_iter().map(|message| message.bytes).collect();
    assert_eq!(sent, [0, 1, 50].map(pattern));
    wait_all(requests);
    assert_eq!(plain_round(&fields), [0, 0, 0, 4], "it is no miss");
});

case!(a_host_send_keeps_its_place_among_held_ones, {
    let (fields, data) = (Field::several::<2>(), HostBytes::new(&[7; 4]).data());
    // Until the engine has seen the type, it can't tell that the application won't free it.
    wait_all([isend(device_bytes(&fields[0].memory), REMOTE, 0)]);
    warm_up(&fields);
    let (first, second) = (isend(fields[0].data, REMOTE, 0), isend(data, REMOTE, 5));
    let to_self = isend(data, SELF, 6);
    assert_eq!(sent_tags(), [6], "only one that overtakes none goes at once");
    let last = isend(fields[1].data, REMOTE, 1);
    assert_eq!(sent_tags(), [0, 5, 1]);
    wait_all([first, second, to_self, last]);
    assert_idle();
});

case!(a_held_send_fails_at_its_completion, {
    let (fields, code) = (Field::several::<3>(), abi().err_other);
    warm_up(&fields);
    fake::refuse_send(1, code);
    let mut requests = send_each(&fields);
    assert_eq!(sent_tags(), [0, 2]);
    let outcome = complete(Quorum::All, Manner::Wait, &mut requests);
    assert_eq!((outcome.code, outcome.errors()), (abi().err_in_status, vec![0, code, 0]));
    assert_eq!(fake::take_raised(), [code]);
    assert_eq!(plain_round(&fields), [0, 0, 3], "the error does not stay with the step");
    assert_idle();
});

case!(no_reply_to_a_send_that_failed_is_waited_for, {
    let (fields, reply, code) = (Field::several::<2>(), Field::new(0), abi().err_other);
    warm_up(&fields);
    fake::refuse_send(0, code);
    let mut requests = [vec![irecv(reply.data, REMOTE, 0)], send_each(&fields)].concat();
    let outcome = complete(Quorum::All, Manner::Wait, &mut requests);
    assert_eq!((outcome.code, outcome.errors()), (abi().err_in_status, vec![abi().err_pending, code, 0]));
    fake::arrive(0, &pattern(9));
    wait_all(requests);
    assert_eq!(reply.message(), pattern(9));
});

case!(with_a_handler_of_the_applications_a_send_fails_in_its_call, {
    let fields = Field::several::<2>();
    warm_up(&fields);
    blocking_call(|| fake::set_error_handler(|| {}));
    fake::refuse_send(0, abi().err_other);
    assert!(start(Role::Send(Mode::Standard), fields[0].data, REMOTE, 0).is_err());
    assert_eq!(fake::take_raised(), [abi().err_other]);
    assert_eq!(plain_round(&fields), [1, 2]);
    assert_idle();
});

case!(a_held_send_is_posted_before_it_is_cancelled, {
    let fields = Field::several::<2>();
    warm_up(&fields);
    let requests = send_each(&fields[..1]);
    fake::take_calls();
    cancel(requests[0]);
    assert_eq!(fake::take_calls(), ["Isend", "Cancel"]);
    wait_all(requests);
    assert_idle();
});
