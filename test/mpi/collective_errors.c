// Bad arguments to collectives, and staging that the system refuses. Most cases run on one rank, since
// libraries check some arguments only at the root.
#include "collectives.h"

// Returns whether the mistake can be made in this call.
typedef bool Mistake(Call *call);

// MPICH 5 returns success once the application's handler has run.
static int handled_class(int error) {
    CHECK_EQ(handler_calls(), 1);
    CHECK(error == MPI_SUCCESS || class_of(error) == class_of(last_handled_error));
    return class_of(last_handled_error);
}

// The same class as the library gives for host memory, through the application's handler, with no byte
// changed.
static void check_mistake(Mistake *spoil) {
    MPI_Comm parent = recording_comm(), comm = one_way_ring();
    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(parent, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    for (EACH_COLLECTIVE(what)) {
        for (int form = 0; form < 6 && what->pattern != REDUCE_LOCAL; form++) {
            Call *call = call_new((Plan){what, comm, form / 2, form % 2, ON_DEVICE(STRIDED), .full = true});
            describe("%s", call->name);
            if (spoil(call)) {
                int expected = handled_class(call_expect(call));
                CHECK_EQ(handled_class(call_post(call)), expected);
                CHECK(last_handled_comm == comm);
                call->request = MPI_REQUEST_NULL;
                call_check(call);
            }
            call_free(call);
        }
    }
    MPI_Comm_free(&comm);
    MPI_Comm_free(&parent);
}

#define EACH_BLOCK(side, block)                                                                              \
    int i = 0, side = SEND, block = 0;                                                                       \
    i < 2 * MOST_BLOCKS;                                                                                     \
    i++, side = i % 2, block = i / 2

static bool negative_counts(Call *call) {
    for (EACH_BLOCK(side, block)) {
        call->sides[side].counts[block] = -1;
    }
    return !reduces(call->plan.what) || mpich_version() != 4; // It crashes.
}

static bool null_types(Call *call) {
    for (EACH_BLOCK(side, block)) {
        call->sides[side].types[block] = MPI_DATATYPE_NULL;
    }
    return true;
}

static MPI_Datatype uncommitted;

static bool uncommitted_types(Call *call) {
    for (EACH_BLOCK(side, block)) {
        call->sides[side].types[block] = uncommitted;
    }
    return call->plan.what->pattern != SCATTER; // Open MPI crashes.
}

static bool root_past_the_end(Call *call) {
    call->plan.root = ranks;
    return call->plan.what->pattern <= SCATTER || call->plan.what->pattern == REDUCE;
}

static bool null_operator(Call *call) {
    call->plan.op = MPI_OP_NULL;
    return reduces(call->plan.what);
}

static bool sum_of_a_derived_type(Call *call) {
    call->plan.op = MPI_SUM;
    return reduces(call->plan.what);
}

CASE(negative_count) { check_mistake(negative_counts); }
CASE(null_type) { check_mistake(null_types); }
CASE(bad_root) { check_mistake(root_past_the_end); }
CASE(null_op) { check_mistake(null_operator); }
CASE(op_that_does_not_fit_the_type) { check_mistake(sum_of_a_derived_type); }

CASE(uncommitted_type) {
    MPI_Type_vector(3, 2, 4, MPI_INT, &uncommitted);
    check_mistake(uncommitted_types);
    MPI_Type_free(&uncommitted);
}

// Open MPI raises this on the world.
CASE(neighbours_without_a_topology) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (EACH_COLLECTIVE(what)) {
        if (needs_topology(what)) {
            Call *call = call_new((Plan){what, WORLD, ON_DEVICE(STRIDED)});
            int expected = class_of(call_expect(call));
            CHECK(expected != MPI_SUCCESS);
            CHECK_EQ(class_of(call_post(call)), expected);
            call_free(call);
        }
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

// Rank 0 has room for less than it is sent.
CASE(truncated_pair) {
    MPI_Comm comm = recording_comm();
    Call *call = call_new((Plan){collective("Alltoallv"), comm, ON_DEVICE(STRIDED), .full = true});
    call->sides[RECEIVE].counts[1] -= rank == 0;
    int error = call_post(call);
    if (rank == 0) {
        CHECK_EQ(handled_class(error), MPI_ERR_TRUNCATE);
    } else {
        CHECK_EQ(error, MPI_SUCCESS);
    }
    call_free(call);
    check_collective((Plan){collective("Alltoallv"), comm, ON_DEVICE(STRIDED)});
    MPI_Comm_free(&comm);
}

static void check_no_memory(int error) {
    char text[MPI_MAX_ERROR_STRING];
    // MPICH 4 keeps the text of an added code only under an added class.
    CHECK(handled_class(error) == MPI_ERR_NO_MEM || mpich_version() == 4);
    MPI_Error_string(last_handled_error, text, &(int){0});
    CHECK(strstr(text, "140737488355328 bytes"));
}

// One int, sent again and again, makes 2^47 bytes: more than a process can map. One rank.
CASE(refused_staging) {
    MPI_Comm comm = recording_comm();
    MPI_Datatype row, repeated;
    MPI_Request request;
    MPI_Type_create_hvector(1 << 28, 1, 0, MPI_INT, &row);
    MPI_Type_create_resized(row, 0, 0, &repeated);
    MPI_Type_free(&row);
    MPI_Type_commit(&repeated);
    Data data = data_new(DEVICE, 1, MPI_INT, 0);
    check_no_memory(MPI_Bcast(data.at, 1 << 17, repeated, 0, comm));
    check_no_memory(MPI_Ibcast(data.at, 1 << 17, repeated, 0, comm, &request));
    FINISH(data);
    check_collective((Plan){collective("Allgather"), comm, ON_DEVICE(STRIDED)});
    MPI_Type_free(&repeated);
    MPI_Comm_free(&comm);
}
