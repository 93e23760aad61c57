//! Which calls count as the same step, and the caps on what is kept.

use std::collections::HashSet;

use crate::application::*;

/// Sends it, and returns the bytes and whether the call was a replay.
fn send(data: Data) -> (Vec<u8>, bool) {
    let [replayed] = counting(["replayed_calls"], || _ = wait_all([isend(data, REMOTE, 0)]));
    (fake::take_sent().pop().unwrap().bytes, replayed == 1)
}

case!(identical_sends_are_pending_at_once, {
    let field = Field::new(0);
    for round in 0..WARM {
        field.fill(round);
        fake::stall_sends(true);
        let mut requests = Vec::new();
        let start = || requests.extend((0..3).map(|_| isend(field.data, REMOTE, 0)));
        assert_eq!(counting(["replayed_calls"], start), [if round == 0 { 0 } else { 3 }]);
        assert_eq!(HashSet::<&Request>::from_iter(&requests).len(), 3);
        stays_pending(Quorum::Any, &mut requests);
        fake::stall_sends(false);
        wait_all(requests);
        assert_eq!(fake::take_sent(), vec![fake::Message { tag: 0, bytes: pattern(round) }; 3]);
    }
    assert_eq!(fake::live_requests().1, 3, "each step keeps its request");
    assert_idle();
});

case!(a_step_takes_each_calls_tag_and_each_messages_length, {
    let field = Field::new(0);
    for (tag, length) in (0..).zip([64, 64, 64, 64, 5, 64, 0, 33, 33, 33, 64]) {
        field.fill(100);
        let request = irecv(field.data, REMOTE, tag);
        fake::arrive(tag, &pattern(tag as usize)[..length]);
        let status = wait_all([request])[0];
        assert_eq!((status.source(), status.tag(), status.bytes()), (REMOTE, tag, length as u64));
        assert_eq!(field.message(), [&pattern(tag as usize)[..length], &pattern(100)[length..]].concat());
    }
    assert_idle();
});

case!(a_remade_type_is_the_same_step_only_with_the_same_layout, {
    let field = Field::new(0);
    let (handle, contents) = (field.data.datatype, field.memory.contents().unwrap());
    warm_up(std::slice::from_ref(&field));
    let remade = |count, length, stride| {
        free_type(handle);
        assert_eq!(vector(count, length, stride), handle);
        send(field.data)
    };
    assert_eq!(remade(8, 8, 16), (pattern(0), true));
    let other: Vec<_> = contents.chunks(32).flat_map(|row| &row[..16]).copied().collect();
    assert_eq!(remade(4, 16, 32), (other.clone(), false));
    assert_eq!(remade(8, 8, 16), (pattern(0), true));
    assert_eq!(remade(4, 16, 32), (other, true));
});

case!(a_type_may_be_freed_while_its_send_is_held, {
    let fields = Field::several::<2>();
    warm_up(&fields);
    let first = isend(fields[0].data, REMOTE, 0);
    assert_eq!(sent_tags(), [0; 0]);
    free_type(fields[0].data.datatype);
    vector(2, 1, 5);
    wait_all([first, isend(fields[1].data, REMOTE, 1)]);
    assert_eq!(fake::take_sent()[0].bytes, pattern(0));
});

case!(a_reallocated_buffer_is_looked_at_again, {
    let old = Field::new(1);
    warm_up(std::slice::from_ref(&old));
    let data = old.data;
    assert_eq!(send(data), (pattern(1), true));
    drop(old);
    let new = Field::new(2);
    assert_eq!(new.data.address, data.address);
    assert_eq!([send(data), send(data)], [(pattern(2), false), (pattern(2), true)]);
    assert_eq!(fake::live_requests().1, 1, "it is still one step");
});

case!(an_unused_step_is_forgotten, {
    let [rare, common] = Field::several();
    assert_eq!([send(rare.data).1, send(rare.data).1], [false, true]);
    (0..8400).for_each(|_| _ = wait_all([isend(common.data, REMOTE, 0)]));
    assert_eq!(send(rare.data), (pattern(0), false));
});

case!(steps_and_names_have_caps, {
    const MESSAGES: usize = 9000;
    let memory = allocate(MESSAGES);
    let byte = |index: usize| Data::new(device_bytes(&memory).address.offset(index as i64), 1, abi().byte);
    for (round, steps) in [0, 7 << 10, 7 << 10].into_iter().enumerate() {
        let bytes: Vec<_> = (0..MESSAGES).map(|index| (index % 251 + round) as u8).collect();
        let mut requests = Vec::new();
        let start = || requests.extend((0..MESSAGES).map(|index| irecv(byte(index), REMOTE, 0)));
        assert_eq!(counting(["replayed_calls"], start), [steps]);
        assert_eq!(fake::live_requests(), (MESSAGES, 8192), "the rest go by the library's own requests");
        bytes.chunks(1).for_each(|byte| fake::arrive(0, byte));
        assert!(wait_all(requests).iter().all(|status| status.bytes() == 1));
        assert!(memory.contents().unwrap() == bytes);
        assert_idle();
    }
});

case!(requests_past_the_cap_on_names_work_like_the_others, {
    let (filler, [sent, received, freed, cancelled]) = (allocate(1), Field::several());
    (0..8192).for_each(|_| _ = irecv(device_bytes(&filler), REMOTE, 99));
    let mut requests = vec![isend(sent.data, REMOTE, 0)];
    fake::stall_sends(true);
    requests.extend([isend(sent.data, REMOTE, 1), irecv(received.data, REMOTE, 2)]);
    free(irecv(freed.data, REMOTE, 3));
    stays_pending(Quorum::Any, &mut requests[1..]);
    requests.push(irecv(cancelled.data, REMOTE, 4));
    cancel(requests[3]);
    fake::stall_sends(false);
    [2, 3].into_iter().for_each(|tag| fake::arrive(tag, &pattern(10 * tag as usize)));
    assert!(wait_all(requests)[3].is_cancelled());
    assert_eq!([received, freed, cancelled].map(|field| field.message()), [20, 30, 3].map(pattern));
    assert_eq!(fake::live_requests().0, 8192);
});
