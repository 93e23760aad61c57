// Calls that are wholly the library's, yet may tell a rank that a message has arrived.
#include <unistd.h>

#include "forms.h"
#include "together.h"

enum { BLOCKS = 2000, ROUNDS = 3 };

static MPI_Datatype familiar_column(void) {
    MPI_Datatype type = strided(BLOCKS, 1);
    make_familiar(type);
    return type;
}

static Kind kind(void) { return getenv("TEST_IN_HOST_MEMORY") ? HOST : DEVICE; }

static void (*before_round)(void);

// Rank 1 frees a receive, and rank 0 makes a synchronous send to it. Then both call `meet`, in which rank 1
// learns that the send is over. It must have its data with no further call.
static void check_freed_receive(void (*meet)(void)) {
    MPI_Datatype type = familiar_column();
    Shared freed = shared_new();
    for (int round = 1; round <= ROUNDS; round++) {
        if (before_round) {
            before_round();
        }
        Data data = data_new(kind(), 1, type, rank ? 99 : round);
        if (rank == 1) {
            MPI_Request request;
            expect_message(&data, 1, type, round);
            MPI_Irecv(DATA(data), 0, 0, WORLD, &request);
            MPI_Request_free(&request);
            *freed.counter = round;
        } else {
            await(freed.counter, round);
            MPI_Ssend(DATA(data), 1, 0, WORLD);
        }
        meet();
        FINISH(data);
        MPI_Barrier(WORLD);
    }
    shared_free(&freed);
    MPI_Type_free(&type);
}

static MPI_Win window;
static int *cell;

static void open_window(void) {
    MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, WORLD, &cell, &window);
    *cell = 0;
    MPI_Barrier(WORLD);
}

static void check_in_window(void (*meet)(void)) {
    open_window();
    check_freed_receive(meet);
    MPI_Win_free(&window);
}

static void fence(void) { MPI_Win_fence(0, window); }
CASE(freed_receive_and_fence) { check_in_window(fence); }

// Rank 0 holds the lock on rank 1's memory during its send.
static void take_lock(void) {
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Get(cell, 1, MPI_INT, 1, 0, 1, MPI_INT, window);
        MPI_Win_flush(1, window);
    }
    MPI_Barrier(WORLD);
}

static void hand_over_lock(void) {
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    }
    MPI_Win_unlock(1, window);
}

CASE(freed_receive_and_lock) {
    before_round = take_lock;
    check_in_window(hand_over_lock);
    before_round = NULL;
}

static void post_and_start(void) {
    MPI_Group all, other;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &peer, &other);
    if (rank == 0) {
        MPI_Win_start(other, 0, window);
        MPI_Win_complete(window);
    } else {
        MPI_Win_post(other, 0, window);
        MPI_Win_wait(window);
    }
    MPI_Group_free(&other);
    MPI_Group_free(&all);
}
CASE(freed_receive_and_post) { check_in_window(post_and_start); }

static MPI_File file;

static void truncate_file(void) { MPI_File_set_size(file, 8); }

CASE(freed_receive_and_file_collective) {
    char path[4096];
    snprintf(path, sizeof path, "%s/tempi-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    CHECK(rank != 0 || close(mkstemp(path)) == 0);
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
    int mode = MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK_EQ(MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file), MPI_SUCCESS);
    check_freed_receive(truncate_file);
    MPI_File_close(&file);
}

// They are freed later, since that call would deliver too.
static MPI_Comm made[ROUNDS];
static int made_count;

static void check_constructor(void (*meet)(void)) {
    check_freed_receive(meet);
    while (made_count > 0) {
        MPI_Comm_free(&made[--made_count]);
    }
}

static MPI_Comm inter;

static void merge(void) { MPI_Intercomm_merge(inter, rank, &made[made_count++]); }

CASE(freed_receive_and_intercommunicator) {
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, peer, 5, &inter);
    check_constructor(merge);
    MPI_Comm_free(&inter);
}

// The ranks' headers may lack these calls, and so may their library.
static void duplicate_later(void) {
    int (*idup)(MPI_Comm, MPI_Info, MPI_Comm *, MPI_Request *) = exported("MPI_Comm_idup_with_info");
    MPI_Request request;
    CHECK_EQ(idup(WORLD, MPI_INFO_NULL, &made[made_count++], &request), MPI_SUCCESS);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(made[made_count - 1]);
}
CASE(freed_receive_and_duplicate) { check_constructor(duplicate_later); }

// Programs take a call to exist if its symbol does.
CASE(agreement_without_fault_tolerance) {
    if (library_symbol("PMPIX_Comm_agree")) {
        skip("this MPI has its own");
    }
    int flag = rank ? 6 : 3, alike;
    MPI_Request request;
    MPI_Comm shrunk;
    CHECK_EQ(((int (*)(MPI_Comm, int *))exported("MPIX_Comm_agree"))(WORLD, &flag), MPI_SUCCESS);
    CHECK_EQ(flag, 2);
    flag = rank ? 12 : 6;
    ((int (*)(MPI_Comm, int *, MPI_Request *))exported("MPIX_Comm_iagree"))(WORLD, &flag, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(flag, 4);
    ((int (*)(MPI_Comm, int *))exported("MPIX_Comm_is_revoked"))(WORLD, &flag);
    CHECK_EQ(flag, 0);
    ((int (*)(MPI_Comm, MPI_Comm *))exported("MPIX_Comm_shrink"))(WORLD, &shrunk);
    MPI_Comm_compare(WORLD, shrunk, &alike);
    CHECK_EQ(alike, MPI_CONGRUENT);
    MPI_Comm_free(&shrunk);
}

CASE(missing_call_fails_on_its_communicator) {
    if (LIBRARY_HAS(Comm_flush_buffer)) {
        skip("this MPI has the call");
    }
    MPI_Comm comm = recording_comm();
    int error = ((int (*)(MPI_Comm))exported("MPI_Comm_flush_buffer"))(comm);
    CHECK_EQ(class_of(error), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK(handler_calls() == 1 && last_handled_comm == comm);
    MPI_Comm_free(&comm);
}

CASE(large_count_window) {
    int (*allocate)(MPI_Aint, MPI_Aint, MPI_Info, MPI_Comm, void *, MPI_Win *) =
        exported("MPI_Win_allocate_c");
    int *unit, found;
    CHECK_EQ(allocate(64, 8, MPI_INFO_NULL, WORLD, &cell, &window), MPI_SUCCESS);
    MPI_Win_get_attr(window, MPI_WIN_DISP_UNIT, &unit, &found);
    CHECK(found && *unit == 8);
    MPI_Win_free(&window);
}

#if defined(MPIX_STREAM_NULL) && MPICH_NUMVERSION >= 40300000
CASE(request_is_complete) {
    MPI_Datatype type = familiar_column();
    for (int persistent = 0; persistent < 2; persistent++) {
        Data in = data_new(kind(), 1, type, 9), out = data_new(kind(), 1, type, 1);
        MPI_Request request;
        expect_message(&in, 1, type, 1);
        (persistent ? MPI_Recv_init : MPI_Irecv)(DATA(in), 0, 0, MPI_COMM_SELF, &request);
        MPI_Startall(persistent, &request);
        CHECK(!MPIX_Request_is_complete(request));
        MPI_Send(DATA(out), 0, 0, MPI_COMM_SELF);
        while (!MPIX_Request_is_complete(request)) {
            MPIX_Stream_progress(MPIX_STREAM_NULL);
        }
        CHECK_DATA(in);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        free_all(persistent, &request);
        FINISH(in);
        FINISH(out);
    }
    MPI_Type_free(&type);
}

static int polls, polling, arrived;

static int poll_request(MPIX_Async_thing thing) {
    CHECK_EQ(polling++, 0);
    arrived = MPIX_Request_is_complete(*(MPI_Request *)MPIX_Async_get_state(thing));
    polling--, polls++;
    return arrived ? MPIX_ASYNC_DONE : MPIX_ASYNC_NOPROGRESS;
}

CASE(poll_function_is_not_reentered) {
    int value = 0;
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    MPIX_Async_start(poll_request, &request, MPIX_STREAM_NULL);
    while (polls < 2) {
        MPIX_Stream_progress(MPIX_STREAM_NULL);
    }
    CHECK(!arrived);
    MPI_Send(&(int){7}, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    while (!arrived) {
        MPIX_Stream_progress(MPIX_STREAM_NULL);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(value, 7);
}
#else
CASE(request_is_complete) { skip("this MPI lacks MPIX_Request_is_complete"); }
CASE(poll_function_is_not_reentered) { skip("this MPI lacks MPIX_Async_start"); }
#endif
