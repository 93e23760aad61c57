//! The order of our work and the application's.

use crate::route::on_every_route;
use crate::row::{Row, case};

pub fn rows() -> Vec<Row> {
    let rows = on_every_route(|| {
        [
            case("streams", "send_follows_the_default_stream"),
            case("streams", "receive_follows_the_default_stream"),
            case("streams", "packing_follows_the_default_stream"),
            case("streams", "other_streams_are_not_waited_for"),
            case("streams", "default_stream_is_not_waited_for").env("TEMPI_STREAM_ORDER=none"),
        ]
    });
    rows.collect()
}
