//! Copies follow the default stream's work up to their calls, and none that came later. No test waits for it.

use fake_mpi::BusyDefaultStream;

use crate::application::*;

fn arrive_for(fields: &[Field], seed: usize) {
    (0..fields.len()).for_each(|index| fake::arrive(index as i32, &pattern(seed + index)));
}

fn round(fields: &[Field], seed: usize) {
    let requests = receive_each(fields);
    arrive_for(fields, seed);
    wait_all(requests);
    assert_received(fields, seed);
}

fn assert_received(fields: &[Field], seed: usize) {
    fields.iter().zip(seed..).for_each(|(field, seed)| assert_eq!(field.message(), pattern(seed)));
}

fn warm<const N: usize>() -> [Field; N] {
    let fields = Field::several();
    (0..WARM).for_each(|seed| round(&fields, seed));
    fields
}

case!(a_replayed_run_has_one_marker_and_one_launch, {
    let (fields, names) = (Field::several::<5>(), ["markers", "kernel_launches", "replayed_launches"]);
    let counts: Vec<_> = (1..=5).map(|seed| counting(names, || round(&fields, 10 * seed))).collect();
    assert_eq!(counts, [[5, 1, 0], [5, 1, 0], [5, 1, 1], [1, 1, 1], [1, 1, 1]]);
    assert_idle();
});

case!(an_unpack_follows_earlier_work_which_no_test_waits_for, {
    let fields = warm::<3>();
    let kernel = BusyDefaultStream::start();
    let mut requests = receive_each(&fields);
    arrive_for(&fields, 40);
    for quorum in [Quorum::Any, Quorum::Some, Quorum::All] {
        assert_eq!(counting(["kernel_launches"], || stays_pending(quorum, &mut requests)), [0]);
    }
    drop(kernel);
    assert_eq!(poll(Quorum::All, Manner::Test, &mut requests).code, 0);
    assert_received(&fields, 40);
});

case!(a_wait_overlaps_with_later_work, {
    let fields = warm::<3>();
    let requests = receive_each(&fields);
    let kernel = BusyDefaultStream::start();
    arrive_for(&fields, 40);
    wait_all(requests);
    drop(kernel);
    assert_received(&fields, 40);
});

case!(a_run_that_stops_short_gets_its_marker_from_a_test, {
    let fields = warm::<3>();
    let mut requests = Vec::new();
    assert_eq!(counting(["markers"], || requests = receive_each(&fields[..2])), [0]);
    arrive_for(&fields[..2], 40);
    assert_eq!(counting(["markers"], || _ = poll(Quorum::All, Manner::Test, &mut requests)), [1]);
    assert_received(&fields[..2], 40);
});

case!(no_test_waits_for_the_pack_of_held_sends, {
    let fields = Field::several::<3>();
    warm_up(&fields);
    let kernel = BusyDefaultStream::start();
    let mut requests = send_each(&fields[..2]);
    stays_pending(Quorum::Some, &mut requests);
    assert_eq!(sent_tags(), [0; 0]);
    drop(kernel);
    wait_all(requests);
    assert_eq!(sent_tags(), [0, 1]);
});

case!(without_stream_order_there_are_no_markers with "TEMPI_STREAM_ORDER" = "NONE", {
    let fields = Field::several::<2>();
    assert_eq!(counting(["markers"], || round(&fields, 40)), [0]);
});
