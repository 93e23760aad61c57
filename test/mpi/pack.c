// MPI_Pack and MPI_Unpack, against the library's own on host memory.
#include "shapes.h"
#include "transfers.h"
#include "trees.h"

// Half of the buffers are aligned, since that is when the widest words are used.
static int random_shift(uint64_t *random) {
    return random_between(random, 0, 1) ? 0 : random_between(random, 1, 15);
}

static void check_tree(uint64_t seed, Kind items_kind, Kind packed_kind) {
    Tree tree = random_tree(seed);
    uint64_t random = seed;
    int shift = random_shift(&random), position = random_shift(&random);
    describe("TEST_SEED=%lu: %d of %s\nin %s memory shifted by %d, packed in %s memory at %d", seed,
             tree.count, tree.text, KIND_NAMES[items_kind], shift, KIND_NAMES[packed_kind], position);
    Data source = data_shifted(items_kind, tree.count, tree.type, seed, shift);
    Data target = data_shifted(items_kind, tree.count, tree.type, ~seed, shift);
    Data packed = data_new(packed_kind, position + bytes_of(tree.count, tree.type) + 1, MPI_BYTE, 0);
    if (items_kind == HOST) {
        make_familiar(tree.type);
    }
    pack_and_check(&source, &packed, position);
    // An empty type would reach MPICH, which divides by its size.
    if (!tree.overlaps && bytes_of(1, tree.type) > 0) {
        unpack_and_check(&packed, position, &target);
    }
    data_free(&source);
    data_free(&target);
    data_free(&packed);
    MPI_Type_free(&tree.type);
}

CASE(random_trees) {
    for (uint64_t seed = first_seed(); seed < end_seed(1000); seed++) {
        check_tree(seed, DEVICE, DEVICE);
    }
}

CASE(random_trees_in_host_memory) {
    for (uint64_t seed = first_seed(); seed < end_seed(400); seed++) {
        check_tree(seed, HOST, HOST);
    }
}

CASE(random_trees_in_host_and_device_memory) {
    const Kind kinds[] = {HOST, PINNED, DEVICE};
    for (uint64_t seed = first_seed(); seed < end_seed(360); seed++) {
        check_tree(seed, kinds[seed % 3], kinds[seed / 3 % 3]);
    }
}

static void pack_at_several_alignments(Shape shape) {
    const int alignments[][2] = {{0, 0}, {8, 4}, {1, 0}, {0, 3}, {7, 13}};
    for (int i = 0; i < LENGTH(alignments); i++) {
        int shift = alignments[i][0], position = alignments[i][1];
        describe("%s, shifted by %d and packed at %d", shape.name, shift, position);
        Data source = data_shifted(DEVICE, shape.count, shape.type, 1, shift);
        Data target = data_shifted(DEVICE, shape.count, shape.type, 2, shift);
        Data packed = data_new(DEVICE, position + bytes_of(shape.count, shape.type), MPI_BYTE, 3);
        pack_and_check(&source, &packed, position);
        unpack_and_check(&packed, position, &target);
        data_free(&source);
        data_free(&target);
        data_free(&packed);
    }
}

CASE(shapes) { for_each_shape(pack_at_several_alignments); }

static void pack_with_few_driver_calls(Shape shape) {
    Data items = data_new(DEVICE, shape.count, shape.type, 1);
    Data packed = data_new(DEVICE, bytes_of(shape.count, shape.type), MPI_BYTE, 2);
    long long launches = sim_count("launches"), copies = sim_count("copies");
    MPI_Pack(DATA(items), packed.at, packed.count, &(int){0}, WORLD);
    CHECK_LE(sim_count("launches") - launches, 1);
    CHECK_LE(sim_count("copies") - copies, 4); // Tables may be uploaded.
    data_free(&items);
    data_free(&packed);
}

CASE(no_shape_is_copied_block_by_block) {
    need_simulator();
    for_each_shape(pack_with_few_driver_calls);
}

static void check_and_free(int count, MPI_Datatype type) {
    check_packing(DEVICE, DEVICE, count, committed(type));
    MPI_Type_free(&type);
}

CASE(subarray_one_thick_keeps_its_offset) {
    for (int thin = 0; thin < 3; thin++) {
        int parts[] = {3, 3, 3};
        parts[thin] = 1;
        MPI_Datatype type;
        MPI_Type_create_subarray(3, (int[]){7, 8, 9}, parts, (int[]){2, 3, 4}, MPI_ORDER_C, MPI_INT, &type);
        check_and_free(1, type);
    }
}

CASE(transpose_keeps_its_order) { check_and_free(1, transpose(5, 7, MPI_INT)); }

CASE(count_steps_by_the_resized_extent) {
    const MPI_Aint extents[] = {4, 100, -100};
    MPI_Datatype column, type;
    MPI_Type_vector(4, 1, 5, MPI_INT, &column);
    for (int i = 0; i < LENGTH(extents); i++) {
        MPI_Type_create_resized(column, -8, extents[i], &type);
        check_and_free(5, type);
    }
    MPI_Type_free(&column);
}

CASE(offsets_may_be_negative) {
    MPI_Datatype type;
    MPI_Type_indexed(3, (int[]){2, 1, 3}, (int[]){-1000, 50, -7}, MPI_INT, &type);
    check_and_free(2, type);
}

CASE(pair_types) {
    const MPI_Datatype pairs[] = {MPI_FLOAT_INT, MPI_DOUBLE_INT, MPI_LONG_INT, MPI_2INT, MPI_SHORT_INT};
    for (int i = 0; i < LENGTH(pairs); i++) {
        describe("pair type %d", i);
        check_packing(DEVICE, DEVICE, 1, pairs[i]);
        check_packing(DEVICE, HOST, 37, pairs[i]);
    }
}

CASE(calls_append_to_one_buffer) {
    MPI_Datatype type = strided(10, 3);
    Data header = data_new(HOST, 3, MPI_BYTE, 1), body = data_new(DEVICE, 2, type, 2);
    Data packed = data_new(DEVICE, 1000, MPI_BYTE, 3);
    pack_and_check(&header, &packed, 0);
    pack_and_check(&body, &packed, 3);
    pack_and_check(&header, &packed, 3 + bytes_of(2, type));
    data_free(&header);
    data_free(&body);
    data_free(&packed);
    MPI_Type_free(&type);
}

static bool library_packs_from_bottom(void) {
    MPI_Comm comm = recording_comm();
    Data data = data_new(HOST, 1, MPI_INT, 0);
    MPI_Datatype type = absolute_type(1, &data);
    int error = LIBRARY(PMPI_Pack)(MPI_BOTTOM, 1, type, &(int){0}, sizeof(int), &(int){0}, comm);
    MPI_Type_free(&type);
    data_free(&data);
    MPI_Comm_free(&comm);
    return error == MPI_SUCCESS;
}

CASE(from_bottom_over_several_allocations) {
    if (!library_packs_from_bottom()) {
        skip("this MPI refuses MPI_BOTTOM in MPI_Pack");
    }
    MPI_Datatype vector = strided(50, 3), list = ragged(80, 40, 1);
    Data from[] = {data_new(DEVICE, 2, vector, 1), data_new(DEVICE, 1, list, 2)};
    Data to[] = {data_new(DEVICE, 2, vector, 3), data_new(DEVICE, 1, list, 4)};
    MPI_Datatype from_type = absolute_type(2, from), to_type = absolute_type(2, to);
    Data packed = data_new(DEVICE, bytes_of(1, from_type), MPI_BYTE, 5);
    MPI_Pack(MPI_BOTTOM, 1, from_type, packed.at, packed.count, &(int){0}, WORLD);
    MPI_Unpack(packed.at, packed.count, &(int){0}, MPI_BOTTOM, 1, to_type, WORLD);
    for (int i = 0, position = 0; i < 2; i++) {
        position = pack_mirror(&from[i], packed.mirror_at, position);
        expect_copy(&to[i], &from[i]);
        FINISH(from[i]);
        FINISH(to[i]);
    }
    FINISH(packed);
    MPI_Type_free(&from_type);
    MPI_Type_free(&to_type);
    MPI_Type_free(&vector);
    MPI_Type_free(&list);
}

static void check_nested(int levels, void (*wrap)(int level, MPI_Aint extent, MPI_Datatype, MPI_Datatype *)) {
    MPI_Datatype type = strided(2, 1);
    for (int level = 0; level < levels; level++) {
        MPI_Datatype inner = type;
        MPI_Aint lower, extent;
        MPI_Type_get_extent(inner, &lower, &extent);
        wrap(level, extent, inner, &type);
        MPI_Type_free(&inner);
    }
    check_and_free(2, type);
}

static void wrap_idly(int level, MPI_Aint extent, MPI_Datatype inner, MPI_Datatype *outer) {
    if (level % 3 == 0) {
        MPI_Type_contiguous(1, inner, outer);
    } else if (level % 3 == 1) {
        MPI_Type_create_resized(inner, 0, extent + 4, outer);
    } else {
        MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){4}, inner, outer);
    }
}

static void double_with_a_gap(int level, MPI_Aint extent, MPI_Datatype inner, MPI_Datatype *outer) {
    MPI_Type_create_hvector(2, 1, extent + 8 + 4 * level, inner, outer);
}

static void append_a_field(int level, MPI_Aint extent, MPI_Datatype inner, MPI_Datatype *outer) {
    MPI_Aint offsets[] = {0, extent + level % 5 * 4};
    MPI_Type_create_struct(2, (int[]){1, 1 + level % 3}, offsets, (MPI_Datatype[]){inner, MPI_INT}, outer);
}

// The inner type is shifted, and has a field before it, after it, or both.
static void surround_with_fields(int level, MPI_Aint extent, MPI_Datatype inner, MPI_Datatype *outer) {
    if (level % 4 == 3) {
        wrap_idly(level, extent, inner, outer);
        return;
    }
    MPI_Aint lower, span;
    MPI_Type_get_true_extent(inner, &lower, &span);
    MPI_Aint offsets[] = {lower - 4 - level % 7 * 4, 8, lower + span + 12 + level % 5 * 4};
    int lengths[] = {level % 4 != 0, 1, level % 4 != 1};
    MPI_Datatype made;
    MPI_Type_create_struct(3, lengths, offsets, (MPI_Datatype[]){MPI_INT, inner, MPI_INT}, &made);
    MPI_Type_get_true_extent(made, &lower, &span);
    MPI_Type_create_resized(made, lower, span, outer);
    MPI_Type_free(&made);
}

CASE(a_chain_of_structs_grows_at_both_ends) { check_nested(600, surround_with_fields); }
CASE(a_thousand_wrappers_deep) { check_nested(1000, wrap_idly); }
CASE(fourteen_strides_deep) { check_nested(13, double_with_a_gap); }
CASE(two_hundred_structs_deep) { check_nested(200, append_a_field); }
