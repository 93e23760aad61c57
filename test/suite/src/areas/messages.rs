//! Sends and receives, on the route that the library picks and on each one forced.

use crate::route::{Route, on_every_route};
use crate::row::{Row, case, cases};

fn on_any_route() -> [Row; 10] {
    [
        "shapes",
        "contiguous_sizes",
        "contiguous_into_strided",
        "short_receives_write_only_what_arrived",
        "short_receive_reports_its_elements",
        "sends_do_not_overtake",
        "small_sends_are_buffered",
        "posted_receive_lets_a_large_send_finish",
        "null_process_moves_nothing",
        "from_bottom_over_several_allocations",
    ]
    .map(|name| case("messages", name))
}

fn between(sender: Route, receiver: Route) -> Row {
    let name = format!("from_{}_to_{}", sender.name(), receiver.name());
    let row = cases(&name, "messages", &["random_trees", "sendrecv_round_a_ring"]).env("TEST_TREES=30");
    let row = row.env_on(0, &sender.knob()).env_on(1, &receiver.knob());
    if [sender, receiver].contains(&Route::Device) { row.cuda_aware() } else { row }
}

pub fn rows() -> Vec<Row> {
    let mut rows = vec![
        case("messages", "random_trees").everywhere(),
        case("messages", "sendrecv_round_a_ring").ranks(3),
        case("messages", "sendrecv_round_a_ring").variant("without_a_launcher").without_launcher(),
        between(Route::Oneshot, Route::Staged),
        between(Route::Staged, Route::Device),
        between(Route::Device, Route::Oneshot),
    ];
    rows.extend(on_any_route().map(Row::everywhere));
    rows.extend(on_every_route(on_any_route));
    rows.extend(Route::ALL.map(|route| route.prove(case("messages", "random_trees"))));
    rows
}
