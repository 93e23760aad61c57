//! Operations whose requests the application has freed.

use crate::application::*;

case!(a_freed_receive_is_delivered_by_the_next_call_that_may_tell_of_it, {
    let fields = Field::several::<3>();
    for round in 0..WARM {
        receive_each(&fields).into_iter().for_each(free);
        for tag in [2, 0, 1] {
            blocking_call(|| fake::arrive(tag as i32, &pattern(10 * round + tag + 50)));
            assert_eq!(fields[tag].message(), pattern(10 * round + tag + 50));
        }
        assert_idle();
    }
    assert_eq!(fake::live_requests().1, 3, "the steps are used again");
});

case!(a_test_that_finds_something_delivers_them_too, {
    let field = Field::new(0);
    free(irecv(field.data, REMOTE, 0));
    let mut news = [irecv(Data::empty(), REMOTE, 1)];
    fake::arrive(0, &pattern(9));
    fake::arrive(1, &[]);
    assert_eq!(complete(Quorum::One, Manner::Test, &mut news).progress, Progress::All);
    assert_eq!(field.message(), pattern(9));
    assert_idle();
});

case!(many_freed_receives_with_one_envelope_are_all_delivered, {
    let fields = Field::several::<10>();
    fields.iter().for_each(|field| free(irecv(field.data, REMOTE, 0)));
    blocking_call(|| (50..60).for_each(|seed| fake::arrive(0, &pattern(seed))));
    fields.iter().zip(50..).for_each(|(field, seed)| assert_eq!(field.message(), pattern(seed)));
    assert_idle();
});

case!(a_freed_send_keeps_its_staging_until_the_library_is_done, {
    let fields = Field::several::<8>();
    fake::stall_sends(true);
    fields.iter().for_each(|field| free(isend(field.data, REMOTE, 0)));
    blocking_call(|| {});
    assert_eq!(fake::live_requests().0, 8);
    blocking_call(|| fake::stall_sends(false));
    assert_idle();
});

case!(freed_sends_do_not_pile_up, {
    let field = Field::new(0);
    (0..100).for_each(|_| free(isend(field.data, REMOTE, 0)));
    assert_eq!((sent_tags().len(), fake::live_requests()), (100, (0, 1)));
});

case!(a_send_that_is_freed_while_held_is_still_sent, {
    let fields = Field::several::<2>();
    warm_up(&fields);
    let request = isend(fields[0].data, REMOTE, 0);
    assert_eq!(sent_tags(), [0; 0]);
    free(request);
    blocking_call(|| assert_eq!(fake::take_sent(), [fake::Message { tag: 0, bytes: pattern(0) }]));
    assert_idle();
});

case!(the_failure_of_a_freed_receive_does_not_stay_with_its_step, {
    let field = Field::new(0);
    free(irecv(field.data, REMOTE, 0));
    blocking_call(|| fake::fail_receive(0, abi().err_other));
    fake::take_raised();
    fake::arrive(0, &pattern(9));
    wait_all([irecv(field.data, REMOTE, 0)]);
    assert_eq!(field.message(), pattern(9));
    assert_idle();
});
