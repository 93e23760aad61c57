// What preload/profiler.c sees of a job.
#include <dlfcn.h>

#include "transfers.h"

static int seen(const char *call) {
    int (*profiler_calls)(const char *) = dlsym(RTLD_DEFAULT, "profiler_calls");
    return profiler_calls(call);
}

// Makes each profiled call once. A rank sends two messages and receives two.
static void run_job(Kind kind) {
    start_mpi();
    MPI_Datatype type = strided(4, 3);
    Data out = data_new(kind, 1, type, rank), first = data_new(kind, 1, type, 7);
    Data second = data_new(kind, 1, type, 8), packed = data_new(kind, bytes_of(1, type), MPI_BYTE, 9);
    MPI_Request send, receive;
    MPI_Isend(DATA(out), peer, 0, WORLD, &send);
    MPI_Recv(DATA(first), peer, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Irecv(DATA(second), peer, 1, WORLD, &receive);
    MPI_Send(DATA(out), peer, 1, WORLD);
    MPI_Waitall(1, &receive, &(MPI_Status){0});
    pack_and_check(&out, &packed, 0);
    FINISH(out);
    FINISH(packed);
    FINISH_RECEIVED(first, peer);
    FINISH_RECEIVED(second, peer);
    MPI_Type_free(&type);
    MPI_Finalize();
}

static void check_seen_once(void) {
    const char *calls[] = {"Init", "Finalize", "Send", "Recv", "Isend", "Irecv", "Wait", "Waitall", "Pack"};
    for (int i = 0; i < LENGTH(calls); i++) {
        describe("MPI_%s", calls[i]);
        CHECK_EQ(seen(calls[i]), 1);
    }
}

WHOLE_PROGRAM(host_calls_are_seen_once) { run_job(HOST), check_seen_once(); }
WHOLE_PROGRAM(device_calls_are_seen_once) { run_job(DEVICE), check_seen_once(); }
