//! How public applications use point-to-point calls on GPU memory.

use crate::row::{Row, case};

const PATTERNS: [&str; 9] = [
    "thin_faces",
    "one_hvector_a_dimension",
    "lattice_sites_and_mesh_points",
    "pack_then_send_as_packed",
    "struct_of_fields_from_bottom",
    "contiguous_pieces_by_waitany",
    "transposes_by_startall_and_waitsome",
    "types_that_are_never_freed",
    "synchronous_send_with_errors_returned",
];

pub fn rows() -> Vec<Row> {
    let pattern = |name| case("applications", name);
    let mut rows = Vec::from(PATTERNS.map(pattern));
    rows.extend(PATTERNS.map(|name| pattern(name).variant("threaded").threaded()));
    let alone = pattern("synchronous_send_with_errors_returned").variant("without_a_launcher");
    rows.push(alone.threaded().without_launcher().everywhere());
    rows
}
