#include "completions.h"

#include <sched.h>

int first_active(int count, const MPI_Request *requests) {
    int index = 0;
    while (index < count && requests[index] == MPI_REQUEST_NULL) {
        index++;
    }
    return index;
}

static int every_index(int count, int *indices) {
    for (int i = 0; i < count; i++) {
        indices[i] = i;
    }
    return count;
}

static MPI_Status *single(MPI_Status *statuses) {
    return statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : statuses;
}

int by_wait(int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    SUCCEED(MPI_Wait(&requests[ *indices = first_active(count, requests)], single(statuses)));
    return 1;
}

int by_test(int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int done;
    SUCCEED(MPI_Test(&requests[ *indices = first_active(count, requests)], &done, single(statuses)));
    return done;
}

int by_waitany(int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    SUCCEED(MPI_Waitany(count, requests, indices, single(statuses)));
    return 1;
}

int by_testany(int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int done;
    SUCCEED(MPI_Testany(count, requests, indices, &done, single(statuses)));
    CHECK(done || *indices == MPI_UNDEFINED);
    return done;
}

int by_waitall(int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    SUCCEED(MPI_Waitall(count, requests, statuses));
    return every_index(count, indices);
}

int by_testall(int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int done;
    SUCCEED(MPI_Testall(count, requests, &done, statuses));
    return done ? every_index(count, indices) : 0;
}

int by_waitsome(int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int done;
    SUCCEED(MPI_Waitsome(count, requests, &done, indices, statuses));
    CHECK(done != 0);
    return done;
}

int by_testsome(int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int done;
    SUCCEED(MPI_Testsome(count, requests, &done, indices, statuses));
    return done;
}

int by_get_status(int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int done;
    SUCCEED(MPI_Request_get_status(requests[first_active(count, requests)], &done, single(statuses)));
    // MPICH 5's own MPI_Wait then has no status left for a persistent request.
    return done ? by_wait(count, requests, indices, MPI_STATUSES_IGNORE) : 0;
}

const NamedCompletion COMPLETIONS[9] = {
    {"MPI_Waitall", by_waitall, .blocks = true},
    {"MPI_Wait", by_wait, .blocks = true},
    {"MPI_Waitany", by_waitany, .blocks = true, .takes_any = true},
    {"MPI_Waitsome", by_waitsome, .blocks = true, .takes_any = true},
    {"MPI_Testall", by_testall, .blocks = false},
    {"MPI_Test", by_test, .blocks = false},
    {"MPI_Testany", by_testany, .takes_any = true},
    {"MPI_Testsome", by_testsome, .takes_any = true},
    {"MPI_Request_get_status", by_get_status, .blocks = false},
};

void complete_all(Completion *completion, int count, MPI_Request *requests) {
    MPI_Request *left = malloc(count * sizeof *left);
    MPI_Status *statuses = malloc(count * sizeof *statuses);
    int *indices = malloc(count * sizeof *indices);
    memcpy(left, requests, count * sizeof *left);
    while (first_active(count, left) < count) {
        int done = completion(count, left, indices, statuses);
        for (int k = 0; k < done; k++) {
            requests[indices[k]] = left[indices[k]];
            left[indices[k]] = MPI_REQUEST_NULL;
        }
        if (done == 0) {
            sched_yield();
        }
    }
    free(indices);
    free(statuses);
    free(left);
}
