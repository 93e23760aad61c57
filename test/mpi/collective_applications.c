// Collectives as applications make them.
#include "collectives.h"
#include "shapes.h"

enum { SIDE = 5, MOST_RANKS = 8 };

// An all-to-all with one item of its own type for each peer.
typedef struct {
    Data out, in;
    int counts[MOST_RANKS], sent_at[MOST_RANKS], received_at[MOST_RANKS];
    MPI_Datatype sent[MOST_RANKS], received[MOST_RANKS];
} Transposition;
#define ARGUMENTS(it, at)                                                                                    \
    (it).out.at, (it).counts, (it).sent_at, (it).sent, (it).in.at, (it).counts, (it).received_at,            \
        (it).received, WORLD

static void transposition_init(Transposition *it, MPI_Datatype element) {
    int items = SIDE * SIDE * SIDE * ranks;
    *it = (Transposition){data_new(DEVICE, items, element, rank), data_new(DEVICE, items, element, 99)};
    for (int i = 0; i < ranks; i++) {
        it->counts[i] = 1;
    }
}

static void transposition_finish(Transposition *it) {
    LIBRARY(PMPI_Alltoallw)(ARGUMENTS(*it, mirror_at));
    FINISH(it->out);
    FINISH(it->in);
    for (int i = 0; i < ranks; i++) {
        MPI_Type_free(&it->sent[i]);
        MPI_Type_free(&it->received[i]);
    }
}

static MPI_Datatype cube(int axis, int index) {
    int sizes[] = {SIDE, SIDE, SIDE}, starts[3] = {0};
    MPI_Datatype type;
    sizes[axis] *= ranks;
    starts[axis] = index * SIDE;
    MPI_Type_create_subarray(3, sizes, (int[]){SIDE, SIDE, SIDE}, starts, MPI_ORDER_C, MPI_C_DOUBLE_COMPLEX,
                             &type);
    return committed(type);
}

// As mpi4py-fft.
CASE(one_subarray_a_peer) {
    Transposition it;
    transposition_init(&it, MPI_C_DOUBLE_COMPLEX);
    for (int i = 0; i < ranks; i++) {
        it.sent[i] = cube(2, i);
        it.received[i] = cube(1, i);
    }
    MPI_Alltoallw(ARGUMENTS(it, at));
    transposition_finish(&it);
}

static MPI_Datatype five_deep(void) {
    MPI_Datatype types[5];
    MPI_Type_vector(SIDE, 1, SIDE * SIDE * ranks, MPI_DOUBLE, &types[0]);
    MPI_Type_create_resized(types[0], 0, sizeof(double), &types[1]);
    MPI_Type_contiguous(SIDE, types[1], &types[2]);
    MPI_Type_create_hvector(SIDE, 1, SIDE * ranks * sizeof(double), types[2], &types[3]);
    MPI_Type_create_resized(types[3], 0, SIDE * sizeof(double), &types[4]);
    for (int i = 0; i < 4; i++) {
        MPI_Type_free(&types[i]);
    }
    return committed(types[4]);
}

// As dtFFT.
CASE(transposes_five_constructors_deep) {
    typedef int Init(void *, int *, int *, MPI_Datatype *, void *, int *, int *, MPI_Datatype *, MPI_Comm,
                     MPI_Info, MPI_Request *);
    for (Timing timing = NONBLOCKING; timing <= PERSISTENT; timing++) {
        Transposition it;
        MPI_Request request;
        transposition_init(&it, MPI_DOUBLE);
        for (int i = 0; i < ranks; i++) {
            it.sent[i] = five_deep();
            it.received[i] = five_deep();
            it.sent_at[i] = it.received_at[i] = i * SIDE * sizeof(double);
        }
        if (timing == NONBLOCKING) {
            MPI_Ialltoallw(ARGUMENTS(it, at), &request);
        } else {
            ((Init *)exported("MPI_Alltoallw_init"))(ARGUMENTS(it, at), MPI_INFO_NULL, &request);
            MPI_Startall(1, &request);
        }
        int done, index;
        MPI_Waitsome(1, &request, &done, &index, &(MPI_Status){0});
        CHECK_EQ(done, 1);
        transposition_finish(&it);
        free_all(1, &request);
    }
}

// As WRF and LAMMPS: absolute addresses in several allocations, here with one of them on the host.
CASE(blocks_in_several_allocations) {
    Data blocks[2][MOST_RANKS];
    int counts[MOST_RANKS], zeros[MOST_RANKS] = {0};
    MPI_Datatype types[2][MOST_RANKS], column = strided(50, 3);
    for (int i = 0; i < 2 * ranks; i++) {
        int side = i / ranks, other = i % ranks;
        blocks[side][other] =
            data_new(other == side ? HOST : DEVICE, 1, column, 100 * side + 10 * rank + other);
        MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){(MPI_Aint)blocks[side][other].at}, column,
                                       &types[side][other]);
        MPI_Type_commit(&types[side][other]);
        counts[other] = 1;
    }
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Request request;
    // The first is the library's call, since nothing has yet blocked on this communicator.
    MPI_Ialltoallw(MPI_BOTTOM, counts, zeros, types[SEND], MPI_BOTTOM, counts, zeros, types[RECEIVE], comm,
                   &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int other = 0; other < ranks; other++) {
        FINISH(blocks[SEND][other]);
        FINISH_RECEIVED(blocks[RECEIVE][other], 10 * other + rank);
        MPI_Type_free(&types[SEND][other]);
        MPI_Type_free(&types[RECEIVE][other]);
    }
    MPI_Type_free(&column);
    MPI_Comm_free(&comm);
}

static void broadcast(Shape shape) {
    Data data = data_new(DEVICE, shape.count, shape.type, rank);
    MPI_Bcast(DATA(data), ranks - 1, WORLD);
    if (rank != ranks - 1) {
        expect_message(&data, shape.count, shape.type, ranks - 1);
    }
    FINISH(data);
}

CASE(broadcast_of_every_shape) { for_each_shape(broadcast); }

CASE(broadcast_of_65000_structs) {
    MPI_Datatype type, members[] = {MPI_CHAR, MPI_DOUBLE, MPI_INT};
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){0, 8, 16}, members, &type);
    broadcast((Shape){"", 65000, type = committed(type)});
    MPI_Type_free(&type);
}

// As Marian. Its row asks for MPI_THREAD_MULTIPLE.
CASE(training_step) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    Data data = data_new(DEVICE, 30000, MPI_UNSIGNED, rank);
    if (rank != peer && rank % 2 == 0) {
        CHECK_EQ(MPI_Ssend(DATA(data), peer, 0, WORLD), MPI_SUCCESS);
    } else if (rank != peer) {
        CHECK_EQ(MPI_Recv(DATA(data), peer, 0, WORLD, MPI_STATUS_IGNORE), MPI_SUCCESS);
        expect_message(&data, data.count, data.type, peer);
    }
    CHECK_DATA(data);
    CHECK_EQ(MPI_Bcast(DATA(data), ranks - 1, WORLD), MPI_SUCCESS);
    CHECK_EQ(MPI_Allreduce(MPI_IN_PLACE, DATA(data), MPI_SUM, WORLD), MPI_SUCCESS);
    LIBRARY(PMPI_Bcast)(MIRROR(data), ranks - 1, WORLD);
    LIBRARY(PMPI_Allreduce)(MPI_IN_PLACE, MIRROR(data), MPI_SUM, WORLD);
    FINISH(data);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

CASE(reductions_that_break_open_mpi) {
    check_collective((Plan){collective("Reduce_scatter"), WORLD, .in_place = true, ON_DEVICE(INTS),
                            .units = 3000, .full = true});
    check_collective((Plan){collective("Allreduce"), WORLD, NONBLOCKING, ON_DEVICE(INTS), .units = 3000});
    check_collective((Plan){collective("Reduce_local"), WORLD, ON_DEVICE(INTS), .units = 3000});
}

// As Heat: the operator reads its arguments on the CPU, though they have no gaps to be packed.
CASE(user_operator_on_contiguous_memory) {
    check_collective((Plan){collective("Allreduce"), WORLD, ON_DEVICE(ROWS), .units = 3000});
}

CASE(no_current_context) {
    MPI_Comm comm = line_of_ranks(true);
    for (EACH_COLLECTIVE(what)) {
        Call *call = call_new((Plan){what, comm, ON_DEVICE(INTS)});
        CUcontext context = current_context();
        CU(cuCtxSetCurrent, NULL);
        CHECK_EQ(call_post(call) ?: call_expect(call), MPI_SUCCESS);
        CHECK(!current_context());
        CU(cuCtxSetCurrent, context);
        call_check(call);
        call_free(call);
    }
    MPI_Comm_free(&comm);
}
