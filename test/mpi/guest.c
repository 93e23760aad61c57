// The library leaves the process as it found it.
#include <signal.h>

#include "shapes.h"
#include "transfers.h"

static void work_in(Kind kind) {
    MPI_Datatype type = ragged(2000, 60, 1);
    check_packing(kind, kind, 1, type);
    check_exchange(kind, 1, type);
    check_exchange(kind, 100, MPI_INT);
    MPI_Type_free(&type);
}

CASE(host_program) { work_in(HOST); }

// On a real GPU the MPI itself may initialise the driver.
WHOLE_PROGRAM(host_program_never_initialises_the_driver) {
    start_mpi();
    work_in(HOST);
    MPI_Finalize();
    need_simulator();
    CHECK_EQ(sim_count("initialized"), 0);
}

WHOLE_PROGRAM(host_program_gets_no_context) {
    CU(cuInit, 0);
    start_mpi();
    work_in(HOST);
    MPI_Finalize();
    need_simulator();
    CHECK_EQ(sim_count("contexts"), 0);
}

CASE(current_context_is_kept) {
    MPI_Datatype type = strided(100, 3);
    CUcontext primary = use_device(0), own, popped;
    Data out = data_new(DEVICE, 1, type, rank), in = data_new(POOL, 1, type, 8);
    Data packed = data_new(DEVICE, bytes_of(1, type), MPI_BYTE, 9);

    CU(cuCtxCreate_v2, &own, 0, 0);
    exchange(&out, &in);
    pack_and_check(&in, &packed, 0);
    CU(cuCtxPopCurrent_v2, &popped);
    CHECK(popped == own && current_context() == primary);
    CU(cuCtxDestroy_v2, own);

    CU(cuCtxPopCurrent_v2, &popped);
    CHECK(current_context() == NULL);
    exchange(&out, &in);
    pack_and_check(&in, &packed, 0);
    CHECK(current_context() == NULL);

    FINISH(out);
    FINISH(in);
    FINISH(packed);
    MPI_Type_free(&type);
}

// The seed is set after MPI_Init, in which some MPIs call rand() themselves.
WHOLE_PROGRAM(rand_and_signal_handlers_are_kept) {
    use_device(0);
    start_mpi();
    struct sigaction before[NSIG] = {0}, after[NSIG] = {0};
    for (int signal = 1; signal < SIGRTMIN; signal++) {
        sigaction(signal, NULL, &before[signal]);
    }
    check_exchange(HOST, 10000, MPI_INT); // Others do when they first connect.
    srand(7);
    int expected = rand();
    srand(7);
    work_in(DEVICE);
    CHECK_EQ(rand(), expected);
    for (int signal = 1; signal < SIGRTMIN; signal++) {
        describe("signal %d", signal);
        sigaction(signal, NULL, &after[signal]);
        CHECK(after[signal].sa_handler == before[signal].sa_handler);
    }
    MPI_Finalize();
}

// From the first call on, so that setting up is included.
CASE(device_is_never_synchronised) {
    need_simulator();
    MPI_Datatype type = ragged(2000, 60, 1);
    Data out = data_new(DEVICE, 2, type, rank), in = data_new(DEVICE, 2, type, 8);
    Data packed = data_new(HOST, bytes_of(2, type), MPI_BYTE, 9);
    long long syncs = sim_count("device_syncs");
    for (int round = 0; round < 3; round++) {
        exchange(&out, &in);
        pack_and_check(&out, &packed, 0);
        unpack_and_check(&packed, 0, &in);
    }
    MPI_Type_free(&type);
    CHECK_EQ(sim_count("device_syncs"), syncs);
    FINISH(out);
    FINISH(in);
    FINISH(packed);
}
