//! Unusual envelopes, handles that are freed early, types over several kinds of memory, and progress.

use crate::route::Route;
use crate::row::{Row, case};

const CORNERS: [&str; 13] = [
    "wildcards",
    "empty_messages",
    "sends_to_self",
    "intercommunicator",
    "type_freed_before_start",
    "communicator_freed_while_pending",
    "communicator_freed_before_start",
    "communicator_freed_before_a_matched_receive",
    "array_with_the_librarys_own_requests",
    "one_type_over_host_and_device_memory",
    "one_type_over_two_devices",
    "receiver_in_a_barrier_does_not_stall_its_sender",
    "sender_that_stops_calling_does_not_stall_its_receiver",
];

pub fn rows() -> Vec<Row> {
    let corner = |name| case("corners", name);
    let mut rows = Vec::from(CORNERS.map(|name| corner(name).everywhere()));
    rows.extend(CORNERS.map(|name| Route::Device.force(corner(name))));
    rows.extend(CORNERS.map(|name| corner(name).variant("threaded").threaded()));
    rows.extend([
        corner("one_stride_over_two_devices").ranks(1).alone(),
        corner("receive_count_is_larger_than_its_allocation"),
        corner("undistributed_axis_over_several_processes").everywhere(),
    ]);
    rows.push(corner("null_process_in_every_form").everywhere());
    rows.push(Route::Device.force(corner("intercommunicator").variant("uneven").ranks(3)));
    rows.push(corner("sends_to_self").variant("without_a_launcher").without_launcher());
    rows
}
