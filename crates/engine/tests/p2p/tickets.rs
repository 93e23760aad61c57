//! The direct route, from this rank to itself.

use mpi::message::Mode;
use tempi_engine::p2p::Role;

use crate::application::*;

/// Asserts that the library has had so many messages, and that none had any bytes.
#[track_caller]
fn assert_only_empty_ones(count: usize) {
    assert_eq!(
        fake::take_sent().iter().map(|message| message.bytes.len()).collect::<Vec<_>>(),
        vec![0; count]
    );
}

case!(tickets_with_one_tag_match_in_order_whichever_is_completed_first, {
    let (from, to) = (Field::several::<3>(), Field::several::<3>());
    for (round, order) in [[0, 1, 2], [2, 1, 0], [1, 2, 0]].repeat(3).into_iter().enumerate() {
        from.iter().zip(10 * round + 5..).for_each(|(field, seed)| field.fill(seed));
        let receives = to.each_ref().map(|field| irecv(field.data, SELF, 0));
        let sends = from.each_ref().map(|field| isend(field.data, SELF, 0));
        for index in order {
            assert_eq!(wait_all([receives[index]])[0].bytes(), 64);
            assert_eq!(to[index].message(), from[index].message());
        }
        wait_all(sends);
        assert_only_empty_ones(3);
    }
    assert_idle();
});

case!(an_empty_message_is_not_taken_for_a_ticket, {
    let (from, to) = (Field::several::<4>(), Field::several::<4>());
    for (empties, backwards) in (0..16).flat_map(|bits| [(bits, false), (bits, true)]) {
        let is_empty = |index: usize| empties >> index & 1 == 1;
        to.iter().for_each(|field| field.fill(50));
        let data = |index: usize| if is_empty(index) { Data::empty() } else { from[index].data };
        let sends = [0, 1, 2, 3].map(|index| isend(data(index), SELF, 0));
        let receives = to.each_ref().map(|field| irecv(field.data, SELF, abi().any_tag));
        for index in if backwards { [3, 2, 1, 0] } else { [0, 1, 2, 3] } {
            let expected = if is_empty(index) { (0, pattern(50)) } else { (64, pattern(index)) };
            assert_eq!(
                (wait_all([receives[index]])[0].bytes(), to[index].message()),
                expected,
                "{empties:04b}"
            );
        }
        wait_all(sends);
        assert_idle();
    }
});

case!(a_replayed_launch_reads_the_buffer_of_this_round, {
    let (from, to) = (Field::several::<2>(), Field::new(9));
    let exchange = |round: usize| {
        wait_all([irecv(to.data, SELF, 0), isend(from[round % 2].data, SELF, 0)]);
        assert_eq!(to.message(), pattern(round % 2));
    };
    (0..WARM).for_each(exchange);
    assert_eq!(counting(["kernel_launches", "replayed_launches"], || (0..4).for_each(exchange)), [4, 4]);
    assert_only_empty_ones(WARM + 4);
});

case!(a_ticket_is_received_into_host_memory, {
    let (from, to) = (Field::new(1), HostBytes::new(&[0; 70]));
    let statuses = wait_all([irecv(to.data(), SELF, 0), isend(from.data, SELF, 0)]);
    assert_eq!((statuses[0].bytes(), to.contents()), (64, [pattern(1), vec![0; 6]].concat()));
    assert_only_empty_ones(1);
    assert_idle();
});

case!(a_ticket_that_is_too_long_is_truncated, {
    let (from, to) = (Field::new(1), allocate(10));
    let mut requests = [irecv(device_bytes(&to), SELF, 0), isend(from.data, SELF, 0)];
    assert_eq!(complete(Quorum::All, Manner::Wait, &mut requests).errors(), [abi().err_truncate, 0]);
    assert_eq!(
        (to.contents().unwrap(), fake::take_raised()),
        (pattern(1)[..10].to_vec(), vec![abi().err_truncate])
    );
    assert_only_empty_ones(1);
    assert_idle();
});

case!(a_send_that_is_waited_for_before_its_receive_spills, {
    let [from, to] = Field::several();
    assert_eq!(counting(["spills"], || _ = wait_all([isend(from.data, SELF, 0)])), [1]);
    from.fill(9);
    wait_all([irecv(to.data, SELF, 0)]);
    assert_eq!(to.message(), pattern(0));
    assert_idle();
});

case!(a_synchronous_ticket_waits_for_its_receive, {
    let [from, to] = Field::several();
    let mut send = [start(Role::Send(Mode::Synchronous), from.data, SELF, 0).unwrap()];
    stays_pending(Quorum::One, &mut send);
    assert_eq!(fake::take_calls().iter().filter(|call| **call == "Issend").count(), 1);
    let receive = irecv(to.data, SELF, 0);
    wait_all(send);
    wait_all([receive]);
    assert_eq!(to.message(), pattern(0));
    assert_only_empty_ones(1);
});

case!(a_ticket_that_the_library_refuses_is_withdrawn, {
    let [refused, from, to] = Field::several();
    fake::refuse_send(0, abi().err_other);
    assert!(start(Role::Send(Mode::Standard), refused.data, SELF, 0).is_err());
    assert_eq!(fake::take_raised(), [abi().err_other]);
    wait_all([irecv(to.data, SELF, 0), isend(from.data, SELF, 0)]);
    assert_eq!(to.message(), pattern(1));
    assert_idle();
});
