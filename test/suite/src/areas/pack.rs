//! `MPI_Pack` and `MPI_Unpack`.

use crate::row::{Row, case};

pub fn rows() -> Vec<Row> {
    let pack = |name| case("pack", name).ranks(1);
    vec![
        pack("random_trees").everywhere(),
        pack("random_trees_in_host_and_device_memory"),
        pack("shapes"),
        pack("no_shape_is_copied_block_by_block"),
        pack("subarray_one_thick_keeps_its_offset"),
        pack("transpose_keeps_its_order"),
        pack("count_steps_by_the_resized_extent"),
        pack("offsets_may_be_negative"),
        pack("pair_types").everywhere(),
        pack("calls_append_to_one_buffer"),
        pack("from_bottom_over_several_allocations").everywhere(),
        pack("a_thousand_wrappers_deep"),
        pack("a_chain_of_structs_grows_at_both_ends"),
        pack("fourteen_strides_deep"),
        case("registered", "partly_registered_host_memory"),
        pack("two_hundred_structs_deep"),
    ]
}
