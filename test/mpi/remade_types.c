// Types that are made anew for each call, and handles that come to name other types.
#include "forms.h"
#include "together.h"
#include "transfers.h"

enum { ROUNDS = 5, CONSTRUCTORS = 13, ARGUMENTS = 5 };

// Each is different for each `changed` that it has an argument for, and for the last, which changes its
// element.
static MPI_Datatype construct(int constructor, int changed) {
    int a = changed == 1, b = changed == 2, c = changed == 3;
    MPI_Datatype type, inner, old = changed == 4 ? MPI_SHORT : MPI_INT;
    int lengths[] = {1, 2 + b, 1}, starts[] = {0, 5, 11 + c};
    MPI_Aint offsets[] = {0, 24, 64 + 8 * c};
    switch (constructor) {
    case 0:
        MPI_Type_contiguous(3 + a, old, &type);
        break;
    case 1:
        MPI_Type_vector(3 + a, 2 + b, 5 + c, old, &type);
        break;
    case 2:
        MPI_Type_create_hvector(3 + a, 2 + b, 20 + 4 * c, old, &type);
        break;
    case 3:
        MPI_Type_create_resized(old, -4 * a, 12 + 4 * b, &type);
        break;
    case 4:
        MPI_Type_indexed(3 - a, lengths, starts, old, &type);
        break;
    case 5:
        MPI_Type_create_hindexed(3 - a, lengths, offsets, old, &type);
        break;
    case 6:
        MPI_Type_create_indexed_block(3 - a, 1 + b, starts, old, &type);
        break;
    case 7:
        MPI_Type_create_hindexed_block(3 - a, 1 + b, offsets, old, &type);
        break;
    case 8:
        MPI_Type_create_struct(3 - a, lengths, offsets, (MPI_Datatype[]){MPI_INT, MPI_INT, old}, &type);
        break;
    case 9:
    case 10:
        MPI_Type_create_subarray(2, (int[]){7, 9 + a}, (int[]){2, 3 + b}, (int[]){1, c},
                                 constructor == 9 ? MPI_ORDER_C : MPI_ORDER_FORTRAN, old, &type);
        break;
    case 11:
        MPI_Type_create_darray(2, a, 1, (int[]){24 + 4 * b}, (int[]){MPI_DISTRIBUTE_CYCLIC}, (int[]){2 + c},
                               (int[]){2}, MPI_ORDER_C, old, &type);
        break;
    default:
        // Only the innermost of four differs, and each is freed before the whole is used.
        inner = construct(1, changed);
        MPI_Type_create_resized(inner, 0, 200, &type), MPI_Type_free(&inner);
        MPI_Type_dup(type, &inner), MPI_Type_free(&type);
        MPI_Type_create_hvector(2, 2, 800, inner, &type), MPI_Type_free(&inner);
    }
    return type;
}

static void use(MPI_Datatype type) { check_packing(DEVICE, DEVICE, 2, type); }

static void use_and_free(MPI_Datatype type) {
    use(type);
    MPI_Type_free(&type);
}

static void remake_all(int first) {
    for (int i = first; i < first + ROUNDS * CONSTRUCTORS * ARGUMENTS; i++) {
        describe("constructor %d, argument %d", i / ARGUMENTS % CONSTRUCTORS, i % ARGUMENTS);
        use_and_free(committed(construct(i / ARGUMENTS % CONSTRUCTORS, i % ARGUMENTS)));
    }
}

// Its row counts the types that are decoded.
CASE(every_argument_tells_types_apart) { remake_all(0); }

static void remake_on_thread(int index) { remake_all(7 * index); }
CASE(threads_remake_types) { on_threads(3, remake_on_thread); }

CASE(more_types_than_are_remembered) {
    MPI_Datatype kept[2];
    use_and_free(strided(9, 1));
    kept[0] = strided(9, 1), kept[1] = strided(9, 1);
    use(kept[0]);
    for (int i = 0; i < 30 * 1000; i++) {
        MPI_Datatype type;
        MPI_Type_vector(2, 1, 2 + i, MPI_INT, &type);
        i % 500 ? (void)MPI_Type_free(&type) : use_and_free(committed(type));
    }
    use_and_free(kept[0]);
    use_and_free(kept[1]);
}

static void pack_uncommitted(MPI_Datatype type,
                             int (*pack)(const void *, int, MPI_Datatype, void *, int, int *, MPI_Comm),
                             Kind kind, MPI_Comm comm) {
    Memory memory = memory_new(kind, 2 * KiB);
    pack(memory.start, 1, type, memory.start + KiB, KiB, &(int){0}, comm);
    CHECK_EQ(handler_calls(), 1);
    CHECK_EQ(class_of(last_handled_error), MPI_ERR_TYPE);
    memory_free(&memory);
}

CASE(uncommitted_twin_is_refused) {
    MPI_Comm comm = recording_comm();
    use_and_free(committed(construct(1, 0)));
    MPI_Datatype twin = construct(1, 0);
    pack_uncommitted(twin, LIBRARY(PMPI_Pack), HOST, comm);
    pack_uncommitted(twin, MPI_Pack, DEVICE, comm);
    use(committed(twin));
    use_and_free(committed(twin));
    MPI_Comm_free(&comm);
}

// MPICH hands out the part's own handle, so one free doesn't end it. Open MPI makes a copy.
CASE(parts_are_handed_out) {
    for (int round = 0; round < 2 * ROUNDS; round++) {
        MPI_Datatype part = strided(5 + round % 2, 1), whole, again;
        MPI_Type_contiguous(2, part, &whole);
        use(part);
        MPI_Type_get_contents(whole, 1, 0, 1, &(int){0}, NULL, &again);
        use_and_free(committed(again));
        use_and_free(part);
        use_and_free(committed(whole));
    }
}

static MPI_Datatype made_unseen(int blocks) {
    MPI_Datatype type;
    LIBRARY(PMPI_Type_vector)(blocks, 1, 3, MPI_INT, &type);
    return type;
}

// A handle that we know only from its constructor is freed behind our back. The next type is likely to get
// it.
static void free_unseen(void) {
    use_and_free(strided(6, 1));
    MPI_Datatype type = strided(6, 1);
    use(type);
    LIBRARY(PMPI_Type_free)(&type);
}

CASE(unseen_free_then_commit) {
    free_unseen();
    use_and_free(committed(made_unseen(11)));
}

CASE(unseen_free_then_contents) {
    MPI_Datatype part = strided(12, 2), whole, again;
    MPI_Type_contiguous(2, part, &whole);
    free_unseen();
    MPI_Type_get_contents(whole, 1, 0, 1, &(int){0}, NULL, &again);
    MPI_Type_free(&whole);
    MPI_Type_create_resized(again, 0, 400, &whole);
    use_and_free(committed(whole));
    MPI_Type_free(&again);
    MPI_Type_free(&part);
}

// The duplicate needs no commit. Once it has shown that we miss frees, we may miss all of a type's calls.
CASE(unseen_free_then_duplicate) {
    MPI_Datatype original = strided(13, 2), type;
    free_unseen();
    MPI_Type_dup(original, &type);
    use_and_free(type);
    for (int round = 0; round < ROUNDS; round++) {
        free_unseen();
        type = made_unseen(20 + round);
        LIBRARY(PMPI_Type_commit)(&type);
        use(type);
        LIBRARY(PMPI_Type_free)(&type);
    }
    MPI_Type_free(&original);
}

CASE(elements_that_we_never_see) {
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Datatype element = made_unseen(3 + round), type;
        MPI_Type_create_hvector(2, 1, 400, element, &type);
        LIBRARY(PMPI_Type_free)(&element);
        use_and_free(committed(type));
    }
}

// mpi4py makes these wherever it finds their symbols.
CASE(large_count_constructors) {
    typedef MPI_Count Counts[2];
    int (*subarray)(int, Counts, Counts, Counts, int, MPI_Datatype, MPI_Datatype *) =
        exported("MPI_Type_create_subarray_c");
    int (*structure)(MPI_Count, Counts, Counts, MPI_Datatype *, MPI_Datatype *) =
        exported("MPI_Type_create_struct_c");
    for (int round = 0; round < 4; round++) {
        MPI_Datatype type;
        subarray(2, (Counts){7, 9}, (Counts){2, 3 + round % 2}, (Counts){1, 2}, MPI_ORDER_C, MPI_INT, &type);
        CHECK_EQ(bytes_of(1, type), 8 * (3 + round % 2));
        use_and_free(committed(type));
        structure(2, (Counts){1, 2 + round % 2}, (Counts){0, 16}, (MPI_Datatype[]){MPI_INT, MPI_FLOAT},
                  &type);
        CHECK_EQ(bytes_of(1, type), 4 * (3 + round % 2));
        use_and_free(committed(type));
    }
}
