// Many pending operations cost other calls nothing, and take no more of the MPI's requests than without us.
//
// Costs are counted by count_tests.c, in a job of one rank that sends to itself, so that no wait spins for
// long.
#include "completions.h"
#include "tickets.h"

enum { IDLE = 1500, STEPS = 30, WINDOW = 16 };

// Operations that nothing matches yet. Number i is of int i.
typedef struct {
    Kind kind;
    bool sends, persistent, freed;
    int count;
    Data data;
    MPI_Request *requests;
} Idle;

static void post_idle(Idle *idle) {
    idle->data = data_new(idle->kind, idle->count, MPI_INT, idle->sends);
    idle->requests = malloc((idle->count + 1) * sizeof *idle->requests);
    for (int i = 0; i < idle->count; i++) {
        char *at = idle->data.at + i * sizeof(int);
        MPI_Request *request = &idle->requests[i];
        idle->sends
            ? (idle->persistent ? MPI_Ssend_init : MPI_Issend)(at, 1, MPI_INT, peer, 1, WORLD, request)
            : (idle->persistent ? MPI_Recv_init : MPI_Irecv)(at, 1, MPI_INT, peer, 1, WORLD, request);
        idle->persistent ? MPI_Start(request) : 0;
        free_all(idle->freed, request);
    }
}

// Makes the other half of each, in host memory.
static void match_idle(const Idle *idle) {
    Data data = data_new(HOST, idle->count, MPI_INT, !idle->sends);
    for (int i = 0; i < idle->count; i++) {
        char *at = data.at + i * sizeof(int);
        idle->sends ? MPI_Recv(at, 1, MPI_INT, peer, 1, WORLD, MPI_STATUS_IGNORE)
                    : (idle->freed ? MPI_Ssend : MPI_Send)(at, 1, MPI_INT, peer, 1, WORLD);
    }
    FINISH_RECEIVED(data, 1);
}

static void finish_idle(Idle *idle) {
    wait_all(idle->count, idle->requests);
    free_all(idle->count, idle->requests);
    FINISH_RECEIVED(idle->data, 1);
    free(idle->requests);
}

typedef struct {
    long long calls, requests;
} Cost;

static Cost cost_since(Cost before) {
    long long (*calls)(void) = exported("tests_made"), (*requests)(void) = exported("requests_tested");
    return (Cost){calls() - before.calls, requests() - before.requests};
}

static MPI_Comm solo;

// With one tag, so that the tickets of the direct route can be told apart only by their order.
static void exchange_a_window(Completion *completion, Data *out, Data *in, int step) {
    MPI_Request requests[2 * WINDOW];
    refill(out, step);
    for (int i = 0; i < 2 * WINDOW; i++) {
        size_t offset = i % WINDOW * sizeof(int);
        i < WINDOW ? MPI_Irecv(in->at + offset, 1, MPI_INT, 0, 2, solo, &requests[i])
                   : MPI_Isend(out->at + offset, 1, MPI_INT, 0, 2, solo, &requests[i]);
    }
    complete_all(completion, 2 * WINDOW, requests);
    expect_copy(in, out);
    CHECK_DATA(*in);
}

// Calls of many kinds, of which none concerns the idle operations.
static Cost cost_of_other_calls(void) {
    Data out[] = {data_new(HOST, WINDOW, MPI_INT, 0), data_new(DEVICE, WINDOW, MPI_INT, 0)};
    Data in[] = {data_new(HOST, WINDOW, MPI_INT, 1), data_new(DEVICE, WINDOW, MPI_INT, 1)};
    Cost start = cost_since((Cost){0});
    for (int step = 0, word = 0; step < STEPS; step++) {
        exchange_a_window(COMPLETIONS[step % LENGTH(COMPLETIONS)].call, &out[step % 2], &in[step / 2 % 2],
                          step);
        MPI_Barrier(solo);
        MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, solo);
        MPI_Iprobe(0, 3, solo, &word, MPI_STATUS_IGNORE);
        MPI_Sendrecv(DATA(out[1]), 0, 2, DATA(in[0]), 0, 2, solo, MPI_STATUS_IGNORE);
        expect_copy(&in[0], &out[1]);
    }
    Cost cost = cost_since(start);
    for (int i = 0; i < 2; i++) {
        FINISH(out[i]);
        FINISH(in[i]);
    }
    return cost;
}

static void check_other_calls(Idle *idle) {
    static Cost alone;
    alone = alone.calls ? alone : cost_of_other_calls();
    post_idle(idle);
    Cost cost = cost_of_other_calls();
    // Each may be looked at a few times in all, and each call may look at a few. One sweep a step is far
    // more.
    enum { ALLOWANCE = 4 * IDLE + 300 * STEPS };
    CHECK(cost.calls > 0);
    CHECK_LE(cost.calls, 2 * alone.calls + ALLOWANCE);
    // Any call may be the one that must deliver a freed receive that is staged, and only a test can tell.
    if (!idle->freed || idle->sends || idle->kind == HOST) {
        CHECK_LE(cost.requests, 2 * alone.requests + ALLOWANCE);
    }
}

// A call may look through its own array, but not by a call for each request.
static void check_own_array(Idle *idle) {
    post_idle(idle);
    int *indices = malloc((IDLE + 1) * sizeof *indices);
    Data out = data_new(HOST, 1, MPI_INT, 0), in = data_new(idle->kind, 1, MPI_INT, 1);
    Cost start = cost_since((Cost){0});
    for (int step = 0; step < STEPS; step++) {
        Completion *completions[] = {by_waitany, by_waitsome, by_testany, by_testsome};
        MPI_Irecv(DATA(in), 0, 2, solo, &idle->requests[IDLE]);
        MPI_Send(DATA(out), 0, 2, solo);
        while (completions[step % 4](IDLE + 1, idle->requests, indices, MPI_STATUSES_IGNORE) == 0) {
        }
        CHECK_EQ(indices[0], IDLE);
        CHECK_EQ(by_testsome(IDLE, idle->requests, indices, MPI_STATUSES_IGNORE), 0);
        CHECK_EQ(by_testall(IDLE, idle->requests, indices, MPI_STATUSES_IGNORE), 0);
    }
    Cost cost = cost_since(start);
    CHECK(cost.calls > 0);
    CHECK_LE(cost.calls, 4 * IDLE + 100 * STEPS);
    CHECK_LE(cost.requests, 20 * STEPS * IDLE);
    FINISH(out);
    FINISH_RECEIVED(in, 0);
    free(indices);
}

static void with_each_kind_of_idle(void (*check)(Idle *), bool sends, bool freed) {
    control_run() ? NULL : use_device(0);
    MPI_Comm_split(WORLD, rank, 0, &solo);
    for (int turn = 0; turn < 4; turn++) {
        Idle idle = {turn % 2 ? DEVICE : HOST, sends, turn / 2, freed, .count = IDLE};
        describe("%s memory%s", KIND_NAMES[idle.kind], idle.persistent ? ", persistent" : "");
        rank == 0 ? check(&idle) : (void)0;
        meet();
        rank == 0 ? (void)wait_all(IDLE, idle.requests) : match_idle(&idle);
        MPI_Barrier(WORLD);
        rank == 0 ? finish_idle(&idle) : (void)0;
    }
    MPI_Comm_free(&solo);
}

CASE(receives_cost_other_calls_nothing) { with_each_kind_of_idle(check_other_calls, false, false); }
CASE(sends_cost_other_calls_nothing) { with_each_kind_of_idle(check_other_calls, true, false); }
CASE(freed_receives_cost_other_calls_little) { with_each_kind_of_idle(check_other_calls, false, true); }
CASE(freed_sends_cost_other_calls_nothing) { with_each_kind_of_idle(check_other_calls, true, true); }
CASE(array_of_receives_takes_few_calls) { with_each_kind_of_idle(check_own_array, false, false); }
CASE(array_of_sends_takes_few_calls) { with_each_kind_of_idle(check_own_array, true, false); }

// Rank 1 has many freed receives, and hears of each one's message only by a barrier.
CASE(barrier_delivers_one_of_many_freed_receives) {
    enum { FREED = 300, STRIDE = 7 };
    for (int turn = 0; turn < 4; turn++) {
        Data data = data_new((rank == 0 ? turn / 2 : turn % 2) ? DEVICE : HOST, FREED, MPI_INT, rank);
        Data sent = data_new(HOST, FREED, MPI_INT, 0);
        for (int i = 0; i < FREED && rank == 1; i++) {
            MPI_Request request;
            MPI_Irecv(data.at + i * sizeof(int), 1, MPI_INT, i % 3 ? 0 : MPI_ANY_SOURCE, i, WORLD, &request);
            MPI_Request_free(&request);
        }
        for (int step = 0; step < FREED; step++) {
            int i = step * STRIDE % FREED;
            describe("turn %d, receive %d", turn, i);
            if (rank == 0) {
                MPI_Ssend(data.at + i * sizeof(int), 1, MPI_INT, 1, i, WORLD);
            }
            MPI_Barrier(WORLD);
            memcpy(data.mirror_at + i * sizeof(int), sent.mirror_at + i * sizeof(int), sizeof(int));
            CHECK_DATA(data);
            meet();
        }
        data_free(&data);
        data_free(&sent);
    }
}

// MPICH 4.0 has room for about 260,000 requests, and an active persistent one takes two.
static void check_most_requests(Kind kind, bool sends, bool persistent) {
    Idle idle = {kind, sends, persistent, .count = persistent ? 100 * 1000 : 150 * 1000};
    control_run() ? NULL : use_device(0);
    if (rank == 0) {
        post_idle(&idle);
    }
    MPI_Barrier(WORLD);
    rank == 0 ? finish_idle(&idle) : match_idle(&idle);
}

CASE(most_host_receives) { check_most_requests(HOST, false, false); }
CASE(most_persistent_host_receives) { check_most_requests(HOST, false, true); }
CASE(most_host_sends) { check_most_requests(HOST, true, false); }
CASE(most_device_receives) { check_most_requests(DEVICE, false, false); }
CASE(most_persistent_device_receives) { check_most_requests(DEVICE, false, true); }
CASE(most_device_sends) { check_most_requests(DEVICE, true, false); }
CASE(most_persistent_device_sends) { check_most_requests(DEVICE, true, true); }
