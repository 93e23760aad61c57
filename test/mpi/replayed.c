// A repeated exchange comes to be replayed as a whole, by either name of its calls. Only then does the
// library see MPI_Testall, which count_tests.c counts.
#include "tickets.h"

enum { MESSAGES = 4, MOST_STEPS = 2000 };

static void repeat(__typeof__(MPI_Irecv) *receive, __typeof__(MPI_Isend) *send,
                   __typeof__(MPI_Waitall) *wait) {
    long long (*whole_tests)(void) = exported("tests_of_all");
    Data out = data_new(DEVICE, MESSAGES, MPI_INT, 0), in = data_new(DEVICE, MESSAGES, MPI_INT, 1);
    int replays = 0;
    for (int step = 0; step < MOST_STEPS && replays < 10; step++) {
        MPI_Request requests[2 * MESSAGES];
        long long before = whole_tests();
        refill(&out, step);
        for (int i = 0; i < MESSAGES; i++) {
            receive(in.at + i * sizeof(int), 1, MPI_INT, rank, i, WORLD, &requests[i]);
        }
        for (int i = 0; i < MESSAGES; i++) {
            send(out.at + i * sizeof(int), 1, MPI_INT, rank, i, WORLD, &requests[MESSAGES + i]);
        }
        wait(2 * MESSAGES, requests, (MPI_Status[2 * MESSAGES]){0});
        replays += whole_tests() > before;
        expect_copy(&in, &out);
        CHECK_DATA(in);
    }
    CHECK(replays == 10 || control_run());
    FINISH(out);
    FINISH(in);
}

CASE(by_mpi_names) { repeat(MPI_Irecv, MPI_Isend, MPI_Waitall); }

// As Fortran's bindings call them.
CASE(by_pmpi_names) { repeat(PMPI_Irecv, PMPI_Isend, PMPI_Waitall); }
