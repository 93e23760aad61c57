//! Every point-to-point and packing call, in each of its forms.

use crate::route::Route;
use crate::row::{Row, case};

fn on_device() -> Vec<Row> {
    let modes = [
        "every_send_meets_every_receive",
        "modes_keep_their_meaning",
        "exchanges",
        "exchanges_between_host_and_device",
        "exchanges_along_a_line",
        "probes_report_the_size",
        "matched_messages_are_received_in_any_order",
    ];
    let persistent = [
        "each_start_sends_what_the_buffer_holds_in_array_order",
        "inactive_requests_count_as_null",
        "cancelled_receive_can_be_started_again",
        "send_freed_while_active_still_arrives",
        "get_status_of_arrays",
        "type_freed_before_the_start",
    ];
    let modes = modes.into_iter().map(|name| case("modes", name));
    modes.chain(persistent.map(|name| case("persistent", name))).collect()
}

const PARTITIONED: [&str; 4] = [
    "partitions_are_read_when_ready",
    "sides_partition_differently",
    "one_side_is_on_the_host",
    "unsupported_where_the_mpi_has_none",
];

const PACKING: [&str; 5] = [
    "external",
    "external_with_large_counts",
    "native_with_large_counts",
    "types_from_large_count_constructors",
    "count_past_32_bits_is_not_narrowed",
];

pub fn rows() -> Vec<Row> {
    let mut rows = on_device();
    rows.extend([
        case("modes", "every_send_meets_every_receive_in_host_memory"),
        case("modes", "exchanges_in_host_memory"),
        case("persistent", "get_status_of_arrays_in_host_memory"),
        case("sessions", "without_mpi_init").variant("session").alone(),
        case("sessions", "beside_the_world").variant("session").alone(),
    ]);
    // The library may say that a call is missing, as well as return it.
    let partitioned = |name| case("partitioned", name).variant("partitioned").env("TEMPI_OUTPUT_LEVEL=FATAL");
    rows.extend(PARTITIONED.map(partitioned));
    rows.extend(PACKING.map(|name| case("packing_forms", name).variant("packing").ranks(1)));
    let mut rows: Vec<_> = rows.into_iter().map(Row::everywhere).collect();
    let one_launch = || case("persistent", "startall_packs_in_one_launch");
    rows.push(one_launch().ordinary());
    for route in [Route::Staged, Route::Device] {
        rows.extend(on_device().into_iter().chain([one_launch()]).map(|row| route.force(row)));
    }
    rows.push(case("modes", "exchanges").variant("three_ranks").ranks(3));
    rows.push(case("modes", "exchanges").variant("without_a_launcher").without_launcher());
    rows
}
