//! Very many requests, and very many rounds.

use crate::host;
use crate::row::{Row, case};

pub fn rows() -> Vec<Row> {
    let mut rounds = case("scale", "rounds_of_new_types_leave_memory_flat").ranks(1);
    if host::flag("TEST_ALL") {
        rounds = rounds.env("TEST_ALL=1");
    }
    vec![
        case("scale", "many_receives_complete_together"),
        case("scale", "many_receives_complete_last_first"),
        case("scale", "many_sends"),
        case("scale", "rounds_of_new_communicators_leave_memory_flat").ranks(1),
        rounds,
    ]
}
