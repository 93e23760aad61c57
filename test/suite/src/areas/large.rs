//! Offsets, sizes and numbers of blocks that don't fit in 32 bits.

use crate::row::{Row, case};

pub fn rows() -> Vec<Row> {
    vec![
        case("large", "offsets_past_4_gib").ranks(1).everywhere(),
        case("large", "vector_of_a_billion_blocks").ranks(1).everywhere(),
        case("large", "message_past_4_gib").needs_memory(14),
        case("large", "pack_past_4_gib").ranks(1).needs_memory(5),
    ]
}
