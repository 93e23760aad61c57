// Very many requests, and very many rounds.
#include <malloc.h>

#include "forms.h"

enum { REQUESTS = 100 * 1000, BATCH = 1000 };

// Item i is message i. The other side keeps up in batches, because an MPI's own queues are slow when long.
static void check_outstanding(bool receives, bool one_by_one) {
    MPI_Datatype type = strided(2, 1);
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    Data data = data_new(rank == receives ? DEVICE : HOST, REQUESTS, type, rank);
    MPI_Request *requests = malloc(REQUESTS * sizeof *requests);
    for (int i = 0; i < REQUESTS; i++) {
        char *item = data.at + i * extent;
        if (rank == 1) {
            MPI_Irecv(item, 1, type, 0, 0, WORLD, &requests[i]);
        }
        if (i % BATCH == 0) {
            LIBRARY(PMPI_Barrier)(WORLD);
        }
        if (rank == 0) {
            MPI_Isend(item, 1, type, 1, 0, WORLD, &requests[i]);
        }
    }
    for (int i = REQUESTS - 1; i >= 0 && one_by_one; i--) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    wait_all(REQUESTS, requests);
    FINISH_RECEIVED(data, 0);
    free(requests);
    MPI_Type_free(&type);
}

CASE(many_receives_complete_together) { check_outstanding(true, false); }
CASE(many_receives_complete_last_first) { check_outstanding(true, true); }
CASE(many_sends) { check_outstanding(false, false); }

static long long bytes_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd + sim_count("live_bytes");
}

// MPICH 4.0 over UCX leaks for each type that it commits, or doesn't, depending on where its heap is.
static long long leaked_by_the_mpi_for_a_type(void) {
    enum { TYPES = 1000 };
    long long before = bytes_in_use();
    for (int i = 0; i < TYPES; i++) {
        MPI_Datatype type;
        LIBRARY(PMPI_Type_vector)(2, 1, 2, MPI_INT, &type);
        LIBRARY(PMPI_Type_commit)(&type);
        LIBRARY(PMPI_Type_free)(&type);
    }
    return (bytes_in_use() - before + TYPES / 2) / TYPES;
}

// To itself, by each way of making a request in turn. A leak of one small allocation a round would show.
static void check_rounds(int rounds, bool new_communicators) {
    Data out = data_new(DEVICE, 64, MPI_INT, 0), in = data_new(DEVICE, 64, MPI_INT, 0);
    const Form sends[] = {send_form(8), send_form(16), send_form(12)};
    long long warm = 0;
    for (int round = 0; round < rounds; round++) {
        Envelope self = {0, 0, MPI_COMM_SELF};
        if (new_communicators) {
            MPI_Comm_dup(MPI_COMM_SELF, &self.comm);
        }
        out.type = in.type = strided(2 + round % 7, 1 + round % 4), out.count = in.count = 1;
        Transfer sending, receiving;
        send_begin(sends[round % 3], &out, self, &sending);
        receive_begin(receive_form(round % 5 * 2), &in, self, &receiving);
        MPI_Type_free(&out.type);
        transfer_end(&receiving);
        round % 11 ? (void)transfer_end(&sending) : free_all(1, &sending.request);
        if (new_communicators) {
            MPI_Comm_free(&self.comm);
        }
        if (round == rounds / 4) {
            warm = bytes_in_use();
        }
    }
    long long growth = bytes_in_use() - warm, measured_rounds = rounds - rounds / 4;
    CHECK_LE(growth - measured_rounds * leaked_by_the_mpi_for_a_type(), 32 * KiB);
    FINISH(out);
    FINISH(in);
}

CASE(rounds_of_new_types_leave_memory_flat) { check_rounds(getenv("TEST_ALL") ? 1000 * 1000 : 8000, false); }
CASE(rounds_of_new_communicators_leave_memory_flat) { check_rounds(3000, true); }

// To itself. No two exchanges are alike, and some repeat until they replay.
CASE(recordings_leave_memory_flat) {
    enum { EXCHANGES = 6000, PAIRS = 3, REPEATS = 6, SAMPLE_EVERY = 50 };
    MPI_Datatype type = strided(2, 1);
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    Data out = data_new(DEVICE, EXCHANGES * PAIRS, type, 0), in = data_new(DEVICE, out.count, type, 1);
    long long peaks[2] = {0};
    for (int exchange = 0; exchange < EXCHANGES; exchange++) {
        for (int repeat = 0; repeat < (exchange % 10 ? 1 : REPEATS); repeat++) {
            MPI_Request requests[2 * PAIRS];
            for (int i = 0; i < PAIRS; i++) {
                MPI_Aint offset = (exchange * PAIRS + i) * extent;
                MPI_Irecv(in.at + offset, 1, type, rank, i, WORLD, &requests[i]);
                MPI_Isend(out.at + offset, 1, type, rank, i, WORLD, &requests[PAIRS + i]);
            }
            wait_all(2 * PAIRS, requests);
        }
        // An event stands for the driver's memory behind it.
        long long bytes = exchange % SAMPLE_EVERY ? 0 : bytes_in_use() + KiB * sim_count("live_events");
        long long *peak = &peaks[exchange >= EXCHANGES / 2];
        *peak = bytes > *peak ? bytes : *peak;
    }
    CHECK_LE(peaks[1] - peaks[0], 256 * KiB);
    FINISH(out);
    FINISH_RECEIVED(in, 0);
    MPI_Type_free(&type);
}

// Each exchange has its own sizes, so that staging which recordings kept would add up.
CASE(recordings_leave_slabs_flat) {
    enum { EXCHANGES = 60, PAIRS = 2, REPEATS = 6, ITEMS = 128 };
    MPI_Datatype type = strided(2, 128);
    Data out = data_new(DEVICE, ITEMS + EXCHANGES, type, 0), in[PAIRS];
    for (int i = 0; i < PAIRS; i++) {
        in[i] = data_new(DEVICE, out.count, type, 1);
    }
    long long warm = 0;
    for (int round = 0; round < EXCHANGES * REPEATS; round++) {
        MPI_Request requests[2 * PAIRS];
        int count = out.count - round / REPEATS;
        for (int i = 0; i < PAIRS; i++) {
            MPI_Irecv(in[i].at, count, type, rank, i, WORLD, &requests[i]);
            MPI_Isend(out.at, count, type, rank, i, WORLD, &requests[PAIRS + i]);
        }
        wait_all(2 * PAIRS, requests);
        warm = round == EXCHANGES * REPEATS / 4 ? sim_count("live_bytes") : warm;
    }
    CHECK_SIM(sim_count("live_bytes"), <=, warm);
    FINISH_RECEIVED(in[0], 0);
    FINISH_RECEIVED(in[1], 0);
    FINISH(out);
    MPI_Type_free(&type);
}

typedef enum { FREE, TESTALL, WAITANY } Ending;

// Each test runs the MPI's progress engine, so one for every pending receive in every call is quadratic.
static void check_few_tests(Ending ending) {
    enum { RECEIVES = 500 };
    long long (*tests_made)(void) = exported("tests_made"), before = tests_made();
    static int words[RECEIVES];
    static MPI_Request requests[RECEIVES];
    static MPI_Status statuses[RECEIVES];
    for (int i = 0; i < RECEIVES; i++) {
        words[i] = -1;
        MPI_Irecv(&words[i], 1, MPI_INT, rank, 0, WORLD, &requests[i]);
        free_all(ending == FREE, &requests[i]);
    }
    for (int i = 0; i < RECEIVES; i++) {
        MPI_Send(&i, 1, MPI_INT, rank, 0, WORLD);
        int index;
        if (ending == TESTALL) {
            MPI_Testall(RECEIVES, requests, &(int){0}, statuses);
        } else if (ending == WAITANY) {
            MPI_Waitany(RECEIVES, requests, &index, statuses);
            CHECK(index == i && words[i] == i);
        }
    }
    wait_all(RECEIVES, requests);
    MPI_Barrier(WORLD);
    CHECK_LE(tests_made() - before, 20 * RECEIVES);
    CHECK(tests_made() > before && words[RECEIVES - 1] == RECEIVES - 1);
}

CASE(freed_receives_are_seldom_tested) { check_few_tests(FREE); }
CASE(testall_stops_at_a_pending_receive) { check_few_tests(TESTALL); }
CASE(waitany_stops_at_an_early_receive) { check_few_tests(WAITANY); }
