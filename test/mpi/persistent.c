// Persistent requests, and the calls that look at an array of requests without completing them.
#include "forms.h"
#include "shapes.h"

static void refill(Data *data, uint64_t seed) {
    Data fresh = data_new(HOST, data->count, data->type, seed);
    memcpy(data->mirror, fresh.mirror, data->memory.bytes);
    memory_copy(&data->memory, data->memory.start, data->mirror, data->memory.bytes);
    data_free(&fresh);
}

enum { SIDES = 8 };

// All use one tag, so the order of the array decides what matches what.
typedef struct {
    MPI_Datatype types[3];
    Data out[SIDES], in[SIDES];
    MPI_Request requests[2 * SIDES]; // the receives, then the sends
} Halo;

static Halo halo_new(bool some_on_host) {
    Halo halo = {.types = {strided(20, 3), ragged(50, 30, 1), committed(transpose(9, 7, MPI_INT))}};
    for (int i = 0; i < SIDES; i++) {
        halo.out[i] = data_new(some_on_host && i % 2 ? HOST : DEVICE, 1 + i, halo.types[i % 3], 0);
        halo.in[i] = data_new(some_on_host && i % 3 == 1 ? HOST : DEVICE, 1 + i, halo.types[i % 3], 1);
        MPI_Recv_init(DATA(halo.in[i]), peer, 0, WORLD, &halo.requests[i]);
        (i % 4 == 2 ? MPI_Ssend_init : MPI_Send_init)(DATA(halo.out[i]), peer, 0, WORLD,
                                                      &halo.requests[SIDES + i]);
    }
    return halo;
}

// Returns how many kernels MPI_Startall launched.
static long long halo_exchange(Halo *halo, int round) {
    for (int i = 0; i < SIDES; i++) {
        refill(&halo->out[i], 100 * round + 2 * i + rank);
    }
    long long before = sim_count("launches");
    MPI_Startall(2 * SIDES, halo->requests);
    long long launches = sim_count("launches") - before;
    MPI_Status statuses[2 * SIDES];
    MPI_Waitall(2 * SIDES, halo->requests, statuses);
    for (int i = 0; i < SIDES; i++) {
        describe("round %d, side %d", round, i);
        CHECK(halo->requests[i] != MPI_REQUEST_NULL && halo->requests[SIDES + i] != MPI_REQUEST_NULL);
        CHECK_STATUS(statuses[i], peer, 0, 1 + i, halo->in[i].type);
        expect_message(&halo->in[i], 1 + i, halo->in[i].type, 100 * round + 2 * i + peer);
        CHECK_DATA(halo->in[i]);
    }
    return launches;
}

static void halo_free(Halo *halo) {
    free_all(2 * SIDES, halo->requests);
    for (int i = 0; i < SIDES; i++) {
        CHECK(halo->requests[i] == MPI_REQUEST_NULL);
        FINISH(halo->out[i]);
        FINISH(halo->in[i]);
    }
    for (int i = 0; i < LENGTH(halo->types); i++) {
        MPI_Type_free(&halo->types[i]);
    }
}

CASE(each_start_sends_what_the_buffer_holds_in_array_order) {
    Halo halo = halo_new(true);
    for (int round = 0; round < 4; round++) {
        halo_exchange(&halo, round);
    }
    halo_free(&halo);
}

CASE(startall_packs_in_one_launch) {
    Halo halo = halo_new(false);
    for (int round = 0; round < 3; round++) {
        long long launches = halo_exchange(&halo, round);
        CHECK_SIM(launches, ==, 1);
    }
    halo_free(&halo);
}

CASE(inactive_requests_count_as_null) {
    Halo halo = halo_new(true);
    for (int round = 0; round < 2; round++) {
        int index, found, flag, indices[2 * SIDES];
        MPI_Status statuses[2 * SIDES];
        MPI_Wait(&halo.requests[0], statuses);
        CHECK_STATUS(statuses[0], MPI_ANY_SOURCE, MPI_ANY_TAG, 0, MPI_INT);
        MPI_Waitany(2 * SIDES, halo.requests, &index, statuses);
        MPI_Waitsome(2 * SIDES, halo.requests, &found, indices, statuses);
        MPI_Testall(2 * SIDES, halo.requests, &flag, statuses);
        CHECK(index == MPI_UNDEFINED && found == MPI_UNDEFINED && flag);
        halo_exchange(&halo, round);
    }
    halo_free(&halo);
}

CASE(cancelled_receive_can_be_started_again) {
    Halo halo = halo_new(false);
    for (int round = 0; round < 2; round++) {
        MPI_Status status;
        int cancelled;
        MPI_Start(&halo.requests[0]);
        MPI_Cancel(&halo.requests[0]);
        MPI_Wait(&halo.requests[0], &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled);
        CHECK_DATA(halo.in[0]);
        MPI_Barrier(WORLD);
        halo_exchange(&halo, round);
    }
    halo_free(&halo);
}

CASE(send_freed_while_active_still_arrives) {
    MPI_Datatype type = strided(50, 700);
    Data out = data_new(DEVICE, 1, type, rank), in = data_new(DEVICE, 1, type, 9);
    MPI_Request request;
    MPI_Send_init(DATA(out), peer, 0, WORLD, &request);
    MPI_Start(&request);
    MPI_Request_free(&request);
    MPI_Recv(DATA(in), peer, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    FINISH(out);
    FINISH_RECEIVED(in, peer);
    MPI_Type_free(&type);
}

enum { SLOTS = 5, NULL_SLOT = 1 }; // and the last is never started

// Checks all three calls, when only the receives in the bits of `arrived` have been sent their message.
static void check_peeks(const MPI_Request *requests, Data *in, int arrived, bool all, int first_call) {
    MPI_Status statuses[SLOTS];
    for (int call = first_call; call < first_call + 3; call++) {
        describe("call %d, after the messages in %#x", call % 3, arrived);
        int flag = 0, found = 0, indices[SLOTS], seen = 0;
        if (call % 3 == 0) {
            do {
                NEWER(Request_get_status_any)(SLOTS, requests, indices, &flag, statuses);
            } while (arrived && !flag);
            found = flag;
        } else if (call % 3 == 1) {
            do {
                NEWER(Request_get_status_some)(SLOTS, requests, &found, indices, statuses);
            } while (found < __builtin_popcount(arrived));
        } else {
            do {
                NEWER(Request_get_status_all)(SLOTS, requests, &flag, statuses);
            } while (all && !flag);
            CHECK_EQ(flag, all);
            for (int i = 0; i < SLOTS && all; i++) {
                if (arrived >> i & 1) {
                    statuses[found] = statuses[i], indices[found++] = i;
                }
            }
        }
        for (int i = 0; i < found; i++) {
            CHECK((arrived & ~seen) >> indices[i] & 1);
            seen |= 1 << indices[i];
            CHECK_STATUS(statuses[i], peer, indices[i], 1, in[indices[i]].type);
            CHECK_DATA(in[indices[i]]);
        }
    }
}

static void check_get_status_arrays(Kind kind, int first_call) {
    MPI_Datatype type = strided(20, 3);
    Data out = data_new(kind, 1, type, rank), in[SLOTS];
    MPI_Request requests[SLOTS], before[SLOTS];
    // MPICH 5's own MPI_Request_get_status_some overlooks persistent requests.
    int first_persistent = out.memory.kind == HOST && LIBRARY_HAS(Request_get_status_some) ? 4 : 3;
    for (int i = 0; i < SLOTS; i++) {
        in[i] = data_new(i == 2 ? HOST : kind, 1, type, 9);
        requests[i] = MPI_REQUEST_NULL;
        if (i != NULL_SLOT) {
            (i < first_persistent ? MPI_Irecv : MPI_Recv_init)(DATA(in[i]), peer, i, WORLD, &requests[i]);
        }
    }
    MPI_Startall(SLOTS - 1 - first_persistent, &requests[first_persistent]);
    memcpy(before, requests, sizeof before);
    const int order[] = {3, 2, 0};
    check_peeks(requests, in, 0, false, first_call);
    for (int step = 0, arrived = 0; step < LENGTH(order); step++) {
        MPI_Barrier(WORLD);
        MPI_Ssend(DATA(out), peer, order[step], WORLD);
        // MPICH 5's own calls make no progress once any request is complete.
        MPI_Barrier(WORLD);
        expect_message(&in[order[step]], 1, type, peer);
        check_peeks(requests, in, arrived |= 1 << order[step], step == LENGTH(order) - 1, first_call);
    }
    CHECK(memcmp(before, requests, sizeof before) == 0);
    // The buffer is the application's again, so completing the request must not write to it.
    refill(&in[0], 77);
    wait_all(SLOTS, requests);
    int found, flag, indices[SLOTS];
    NEWER(Request_get_status_any)(SLOTS, requests, &found, &flag, MPI_STATUS_IGNORE);
    CHECK(flag && found == MPI_UNDEFINED);
    NEWER(Request_get_status_some)(SLOTS, requests, &found, indices, MPI_STATUSES_IGNORE);
    CHECK_EQ(found, MPI_UNDEFINED);
    free_all(SLOTS, requests);
    for (int i = 0; i < SLOTS; i++) {
        FINISH(in[i]);
    }
    FINISH(out);
    MPI_Type_free(&type);
}

CASE(get_status_of_arrays) {
    for (int first_call = 0; first_call < 3; first_call++) {
        check_get_status_arrays(DEVICE, first_call);
    }
}

CASE(get_status_of_arrays_in_host_memory) { check_get_status_arrays(HOST, 0); }

typedef enum { NO_ITEMS, EMPTY_TYPE, NULL_PROCESS, SOMETHING, PAYLOADS } Payload;

static MPI_Datatype type_for(Payload payload) { return strided(payload == EMPTY_TYPE ? 0 : 8, 1); }

// The program goes on allocating, so that what was freed gets other contents.
static void reuse_freed_memory(MPI_Datatype *newcomer) {
    void *blocks[8 * 128];
    for (int i = 0; i < LENGTH(blocks); i++) {
        size_t bytes = 16 + i / 8 * 16;
        explicit_bzero(blocks[i] = malloc(bytes), bytes);
    }
    for (int i = 0; i < LENGTH(blocks); i++) {
        free(blocks[i]);
    }
    *newcomer = ragged(9, 30, 1);
}

static void check_with_its_type_freed(Kind kind, Payload payload, Mode mode) {
    __typeof__(MPI_Send_init) *inits[] = {MPI_Send_init, MPI_Bsend_init, MPI_Ssend_init, MPI_Rsend_init};
    int count = payload != NO_ITEMS, other = payload == NULL_PROCESS ? MPI_PROC_NULL : peer;
    MPI_Datatype kept = type_for(payload), freed[] = {type_for(payload), type_for(payload)}, newcomers[2];
    Data out = data_new(kind, count, kept, rank), in = data_new(kind, count, kept, 9);
    MPI_Request receive, send;
    MPI_Recv_init(in.at, count, freed[0], other, 0, WORLD, &receive);
    inits[mode](out.at, count, freed[1], other, 0, WORLD, &send);
    for (int i = 0; i < 2; i++) {
        MPI_Type_free(&freed[i]);
        reuse_freed_memory(&newcomers[i]);
    }
    for (int round = 0; round < 2; round++) {
        MPI_Status status;
        round ? MPI_Startall(1, &receive) : MPI_Start(&receive);
        MPI_Barrier(WORLD);
        round ? MPI_Startall(1, &send) : MPI_Start(&send);
        MPI_Wait(&receive, &status);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        if (payload != NULL_PROCESS) {
            CHECK_STATUS(status, peer, 0, bytes_of(count, kept), MPI_BYTE);
        }
    }
    MPI_Request_free(&receive);
    MPI_Request_free(&send);
    FINISH(out);
    payload == SOMETHING ? FINISH_RECEIVED(in, peer) : FINISH(in);
    MPI_Type_free(&kept);
    MPI_Type_free(&newcomers[0]);
    MPI_Type_free(&newcomers[1]);
}

CASE(type_freed_before_the_start) {
    need_send_buffer();
    for (int turn = 0; turn < 2 * PAYLOADS * 4; turn++) {
        Kind kind = turn % 2 ? DEVICE : HOST;
        describe("%s memory, payload %d, mode %d", KIND_NAMES[kind], turn / 2 % PAYLOADS,
                 turn / 2 / PAYLOADS);
        check_with_its_type_freed(kind, turn / 2 % PAYLOADS, turn / 2 / PAYLOADS);
    }
}
