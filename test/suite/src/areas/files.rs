//! File I/O.

use crate::row::{Row, case};

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::from(
        ["every_form", "views", "external32", "errors"].map(|name| case("files", name).everywhere()),
    );
    rows.extend([
        case("files", "every_form").variant("cuda_aware").cuda_aware(),
        case("files", "request_advances_beside_a_pending_receive").everywhere(),
        case("files", "short_reads").ranks(1),
        case("files", "large_transfers_use_bounded_staging").ranks(1),
    ]);
    rows
}
