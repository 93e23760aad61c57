#include "run.h"

#include <sched.h>

enum { ATTEMPTS = 100, REAL_GPU_ATTEMPTS = 5 };

MPI_Comm new_comm(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    return comm;
}

Run run_new(MPI_Comm comm) {
    Run run = {.type = strided(4, 2), .comm = comm};
    for (int i = 0; i < RUN; i++) {
        run.data[i] = data_new(DEVICE, 1, run.type, rank * RUN + i);
        run.requests[i] = MPI_REQUEST_NULL;
    }
    return run;
}

void run_free(Run *run) {
    for (int i = 0; i < RUN; i++) {
        FINISH(run->data[i]);
    }
    MPI_Type_free(&run->type);
    if (run->comm != MPI_COMM_NULL) {
        MPI_Comm_free(&run->comm);
    }
}

bool send_range(Run *run, int first, int end) {
    long long launches = sim_count("launches");
    for (int i = first; i < end; i++) {
        CHECK_EQ(MPI_Isend(DATA(run->data[i]), 1, 0, run->comm, &run->requests[i]), MPI_SUCCESS);
    }
    return simulated() && sim_count("launches") == launches;
}

void receive_range(Run *run, int first, int end) {
    for (int i = first; i < end; i++) {
        Data in = data_new(DEVICE, 1, run->type, 99);
        MPI_Request request;
        MPI_Irecv(DATA(in), 0, 0, run->comm, &request);
        double limit = MPI_Wtime() + NEVER / 1000;
        for (int done = false; !done; sched_yield()) {
            CHECK_EQ(MPI_Test(&request, &done, MPI_STATUS_IGNORE), MPI_SUCCESS);
            if (!done && MPI_Wtime() > limit) {
                FAIL("send %d never arrived", i);
            }
        }
        FINISH_RECEIVED(in, i);
    }
}

long long whole_run(Run *run) {
    long long before = sim_count("launches");
    rank == 0 ? (void)send_range(run, 0, RUN) : receive_range(run, 0, RUN);
    CHECK_EQ(wait_all(RUN, run->requests), MPI_SUCCESS);
    MPI_Barrier(WORLD);
    return sim_count("launches") - before;
}

void warm_up(Run *run) {
    for (int round = 0; round < WARM_UP; round++) {
        whole_run(run);
    }
}

void until_seen(bool (*attempt)(Run *)) {
    int seen = false;
    for (int i = 0; i < (simulated() ? ATTEMPTS : REAL_GPU_ATTEMPTS) && !seen; i++) {
        Run run = run_new(new_comm());
        MPI_Comm_set_errhandler(run.comm, MPI_ERRORS_RETURN);
        warm_up(&run);
        seen = attempt(&run);
        MPI_Bcast(&seen, 1, MPI_INT, 0, WORLD);
        run_free(&run);
    }
    CHECK_SIM(seen, ==, true);
}
