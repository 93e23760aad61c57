// Staging memory and caches are reused, and stay bounded.
#include <malloc.h>

#include "shapes.h"
#include "transfers.h"

// The suite sets TEMPI_SLAB_LIMIT to this for the cases that pass it. The slack is for tables.
static const size_t CAP = 4 * MiB, SLACK = MiB;

static void check_staging_is_within_the_cap(void) {
    CHECK_SIM(sim_count("live_pinned_bytes"), <=, CAP + SLACK);
    CHECK_SIM(sim_count("live_device_bytes"), <=, CAP + SLACK);
}

// The types are made anew for each exchange, as many programs do.
CASE(steady_exchange_allocates_nothing) {
    need_simulator();
    enum { KINDS = 3, WARM_UP = 3 };
    Data out[KINDS], in[KINDS];
    long long allocations = 0;
    for (int round = 0; round < WARM_UP + 20; round++) {
        MPI_Datatype types[KINDS] = {strided(10, 1), strided(100, 200), ragged(2000, 60, 1)};
        for (int i = 0; i < KINDS; i++) {
            if (round == 0) {
                out[i] = data_new(DEVICE, 1, types[i], rank);
                in[i] = data_new(DEVICE, 1, types[i], 9);
            }
            out[i].type = in[i].type = types[i];
            exchange(&out[i], &in[i]);
            MPI_Type_free(&types[i]);
        }
        if (round < WARM_UP) {
            allocations = sim_count("allocations");
        }
    }
    CHECK_EQ(sim_count("allocations"), allocations);
    for (int i = 0; i < KINDS; i++) {
        FINISH(out[i]);
        FINISH(in[i]);
    }
}

CASE(message_larger_than_the_cap) {
    MPI_Datatype type = strided(6, MiB / sizeof(int));
    check_exchange(DEVICE, 1, type);
    check_packing(DEVICE, HOST, 1, type);
    check_staging_is_within_the_cap();
    MPI_Type_free(&type);
}

// They are matched last first, so none can wait for an earlier one's staging.
CASE(pending_receives_past_the_cap) {
    enum { MESSAGES = 24 };
    MPI_Datatype type = strided(32, 4096);
    MPI_Request requests[MESSAGES];
    Data data[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        data[i] = data_new(DEVICE, 1, type, rank * MESSAGES + i);
        if (rank == 1) {
            MPI_Irecv(DATA(data[i]), 0, i, WORLD, &requests[i]);
        }
    }
    for (int i = MESSAGES - 1; i >= 0 && rank == 0; i--) {
        MPI_Send(DATA(data[i]), 1, i, WORLD);
    }
    MPI_Barrier(WORLD);
    if (rank == 1) {
        MPI_Waitall(MESSAGES, requests, (MPI_Status[MESSAGES]){0});
    }
    for (int i = 0; i < MESSAGES; i++) {
        FINISH_RECEIVED(data[i], i);
    }
    check_staging_is_within_the_cap();
    MPI_Type_free(&type);
}

static long long bytes_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd + sim_count("live_bytes");
}

// Keeping each type's list, on the host or on the device, would take over 30 MiB in the second half. The
// first half fills the cache of tables, whose size follows the cap.
CASE(churn_of_types_stays_bounded) {
    enum { ROUNDS = 1000, BLOCKS = 4000 };
    Data items = data_new(DEVICE, BLOCKS * 32, MPI_BYTE, 1),
         packed = data_new(DEVICE, BLOCKS * 12, MPI_BYTE, 2);
    long long halfway = 0;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Datatype type = ragged(BLOCKS, 12, round);
        MPI_Pack(items.at, 1, type, packed.at, packed.count, &(int){0}, WORLD);
        MPI_Type_free(&type);
        if (round == ROUNDS / 2) {
            halfway = bytes_in_use();
        }
    }
    CHECK_LE(bytes_in_use() - halfway, 4 * MiB);
    data_free(&items);
    data_free(&packed);
}
