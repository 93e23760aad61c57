//! Staging memory and caches are reused, and stay bounded.

use crate::route::on_every_route;
use crate::row::{Row, case};

pub fn rows() -> Vec<Row> {
    let capped = |name| case("slabs", name).env("TEMPI_SLAB_LIMIT=4MiB");
    let mut rows = vec![capped("churn_of_types_stays_bounded").ranks(1)];
    rows.extend(on_every_route(move || {
        ["steady_exchange_allocates_nothing", "message_larger_than_the_cap", "pending_receives_past_the_cap"]
            .map(capped)
    }));
    rows
}
