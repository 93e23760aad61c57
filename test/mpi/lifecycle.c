// Starting and ending in odd circumstances: what works on the library alone must still work.
#include "data.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

// Rank 0 fails before it has taken the other ranks' messages, which stay in the world.
WHOLE_PROGRAM(finalize_after_a_failed_gather) {
    int own[8] = {0}, all[64];
    start_mpi();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int error = MPI_Gather(own, LENGTH(own), MPI_INT, all, -1, MPI_INT, 0, WORLD);
    CHECK_EQ(class_of(error), rank == 0 ? MPI_ERR_COUNT : MPI_SUCCESS);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    SUCCEED(MPI_Finalize());
}

WHOLE_PROGRAM(survivors_finalise) {
    start_mpi();
#ifdef MPIX_ERR_PROC_FAILED
    MPI_Comm all;
    MPI_Comm_dup(WORLD, &all);
    MPI_Comm_set_errhandler(all, MPI_ERRORS_RETURN);
    MPI_Barrier(all);
    if (rank == ranks - 1) {
        raise(SIGKILL);
    }
    while (MPI_Barrier(all) == MPI_SUCCESS) {
    }
    SUCCEED(MPI_Finalize());
    printf("rank %d has finalised\n", rank);
#else
    skip("this MPI does not tolerate faults");
#endif
}

// Only this rank lacks the preload, so the others never leave MPI_Init. It listens in every way, and ends the
// job.
WHOLE_PROGRAM(listen_to_waiting_ranks) {
    enum { UNTOUCHED = 77 };
    long long values[2] = {UNTOUCHED, UNTOUCHED};
    MPI_Request requests[2];
    start_mpi();
    MPI_Irecv(&values[0], 1, MPI_LONG_LONG, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
    MPI_Ibcast(&values[1], 1, MPI_LONG_LONG, peer, WORLD, &requests[1]);
    for (int left = 10 * atoi(getenv("TEST_SECONDS")); left > 0; left--) {
        int index, arrived;
        usleep(100 * 1000);
        MPI_Testany(LENGTH(requests), requests, &index, &arrived, MPI_STATUS_IGNORE);
        CHECK(!arrived && values[0] == UNTOUCHED && values[1] == UNTOUCHED);
    }
    printf("nothing arrived\n");
    MPI_Abort(WORLD, 1);
}

enum { BLOCKS = 100000 };

// Every other int of BLOCKS pairs is `first` and up. The rest are `gap`.
static Data column_of(Kind kind, MPI_Datatype type, int first, int gap) {
    Data data = data_new(kind, 1, type, 0);
    int *ints = (int *)data.mirror_at;
    for (int i = 0; i < 2 * BLOCKS - 1; i++) {
        ints[i] = i % 2 ? gap : first + i;
    }
    memory_copy(&data.memory, data.at, ints, (2 * BLOCKS - 1) * sizeof(int));
    return data;
}

static void finish_column(Data *data, int first) {
    for (int i = 0; i < BLOCKS; i++) {
        ((int *)data->mirror_at)[2 * i] = first + 2 * i;
    }
    FINISH(*data);
}

static void add_columns(void *in, void *inout, int *count, MPI_Datatype *type) {
    CHECK(*count == 1 && *type != MPI_DATATYPE_NULL);
    for (int i = 0; i < BLOCKS; i++) {
        ((int *)inout)[2 * i] += ((int *)in)[2 * i] - 2 * i;
    }
}

static void with_only_a_session(void (*work)(MPI_Comm self, MPI_Datatype column)) {
#ifdef MPI_SESSION_NULL
    MPI_Session session;
    MPI_Group group;
    MPI_Comm self;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://SELF", &group);
    MPI_Comm_create_from_group(group, "tempi.test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &self);
    MPI_Group_free(&group);
    MPI_Datatype column = strided(BLOCKS, 1);
    work(self, column);
    MPI_Type_free(&column);
    MPI_Comm_free(&self);
    SUCCEED(MPI_Session_finalize(&session));
#else
    (void)work;
    skip("this MPI has no sessions");
#endif
}

static void send_to_self(MPI_Comm self, MPI_Datatype column) {
    for (int round = 0; round < 8; round++) {
        Data out = column_of(HOST, column, round, -1), in = column_of(HOST, column, 99, -2);
        MPI_Request request;
        MPI_Irecv(DATA(in), 0, 0, self, &request);
        MPI_Send(DATA(out), 0, 0, self);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        finish_column(&in, round);
        FINISH(out);
    }
}

static void reduce_locally(MPI_Comm self, MPI_Datatype column) {
    (void)self;
    MPI_Op add;
    MPI_Op_create(add_columns, 1, &add);
    Data in = column_of(DEVICE, column, 5, -1), inout = column_of(DEVICE, column, 30, -2);
    SUCCEED(MPI_Reduce_local(in.at, DATA(inout), add));
    finish_column(&inout, 35);
    FINISH(in);
    MPI_Op_free(&add);
}

static void pack_externally(MPI_Comm self, MPI_Datatype column) {
    (void)self;
    Data from = column_of(DEVICE, column, 5, -1), to = column_of(DEVICE, column, 30, -2);
    static int packed[BLOCKS];
    MPI_Aint written = 0, read = 0;
    SUCCEED(MPI_Pack_external("external32", DATA(from), packed, sizeof packed, &written));
    SUCCEED(MPI_Unpack_external("external32", packed, written, &read, DATA(to)));
    finish_column(&to, 5);
    FINISH(from);
}

WHOLE_PROGRAM(session_sends_to_self) { with_only_a_session(send_to_self); }
WHOLE_PROGRAM(session_reduces_locally) { with_only_a_session(reduce_locally); }
WHOLE_PROGRAM(session_packs_externally) { with_only_a_session(pack_externally); }

#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 40200000
#include <pthread.h>

static MPI_Comm threads;
static MPI_Datatype shared_column;

static void *be_a_rank(void *unused) {
    int own, size;
    Kind kind = getenv("TEST_HOST") ? HOST : DEVICE;
    MPIX_Threadcomm_start(threads);
    MPI_Comm_rank(threads, &own);
    MPI_Comm_size(threads, &size);
    for (int round = 0; round < 8; round++) {
        int next = (own + 1) % size, last = (own + size - 1) % size;
        Data all = column_of(kind, shared_column, round + own, -1);
        MPI_Bcast(DATA(all), 0, threads);
        finish_column(&all, round);

        Data out = column_of(kind, shared_column, own, -1), in = column_of(kind, shared_column, 99, -2);
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Irecv(DATA(in), last, 0, threads, &requests[0]);
        MPI_Isend(DATA(out), next, 0, threads, &requests[1]);
        MPI_Waitall(2, requests, statuses);
        finish_column(&in, last);
        FINISH(out);
    }
    MPIX_Threadcomm_finish(threads);
    return unused;
}

CASE(each_thread_is_a_rank) {
    pthread_t other;
    shared_column = strided(BLOCKS, 1);
    MPIX_Threadcomm_init(WORLD, 2, &threads);
    pthread_create(&other, NULL, be_a_rank, NULL);
    be_a_rank(NULL);
    pthread_join(other, NULL);
    MPIX_Threadcomm_free(&threads);
    MPI_Type_free(&shared_column);
}
#else
CASE(each_thread_is_a_rank) { skip("this MPI has no thread communicators"); }
#endif

// With preload/built_with_cuda.c. The library would crash on device memory.
CASE(device_broadcast) {
    Data data = data_new(DEVICE, 1000, MPI_INT, rank);
    MPI_Bcast(DATA(data), 0, WORLD);
    FINISH_RECEIVED(data, 0);
}

// A key that we don't know holds a million tiny objects.
WHOLE_PROGRAM(wide_profile) {
    char folder[] = "/tmp/tempi-XXXXXX", path[64];
    CHECK(mkdtemp(folder));
    setenv("TEMPI_CACHE_DIR", folder, 1);
    snprintf(path, sizeof path, "%s/perf.json", folder);
    FILE *file = fopen(path, "w");
    fputs("{\"note\": [0", file);
    for (int i = 0; i < 1000000; i++) {
        fputs(",{\"\":0}", file);
    }
    fputs("]}", file);
    fclose(file);
    start_mpi();
    MPI_Finalize();
    unlink(path);
    rmdir(folder);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    CHECK_LE(usage.ru_maxrss * KiB, 300 * MiB);
}

// For rows that judge what MPI_Init and MPI_Finalize do.
CASE(nothing) {}
