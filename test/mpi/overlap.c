// Messages follow the default stream's earlier work, and overlap its later work.
//
// The first of a case's rounds is resolved call by call, and the last ones are replays.
#include <unistd.h>

#include "collectives.h"
#include "completions.h"
#include "run.h"
#include "tickets.h"
#include "together.h"
#include "transfers.h"

enum { ROUNDS = WARM_UP + LENGTH(COMPLETIONS), MESSAGES = 3, POLLS = 20 };

// A real driver may wait for running kernels while it loads ours.
static void load_kernels(void) {
    use_device(0);
    if (!simulated()) {
        MPI_Datatype type = strided(4, 2);
        check_exchange(DEVICE, 1, type);
        MPI_Type_free(&type);
    }
}

typedef struct {
    Kind kind;
    bool contiguous, sends_first;
    Timing timing;
    bool all_at_once; // by MPI_Startall
} Style;

static const Style STYLES[] = {
    {DEVICE, .timing = NONBLOCKING},
    {DEVICE, .timing = NONBLOCKING, .sends_first = true},
    {DEVICE, .timing = NONBLOCKING, .contiguous = true},
    {DEVICE, .timing = PERSISTENT},
    {DEVICE, .timing = PERSISTENT, .all_at_once = true},
    {POOL, .timing = NONBLOCKING},
    {MANAGED, .timing = NONBLOCKING, .sends_first = true},
};

// With the peer. Each array is in the order of the calls.
typedef struct {
    Style style;
    MPI_Comm comm;
    MPI_Datatype type;
    Data data[2 * MESSAGES];
    MPI_Request requests[2 * MESSAGES];
} Exchange;

static bool is_send(const Exchange *exchange, int i) { return (i < MESSAGES) == exchange->style.sends_first; }
static int seed_of(int round, int i, int sender) { return (round * MESSAGES + i % MESSAGES) * 2 + sender; }

static Exchange exchange_new(Style style) {
    const int counts[MESSAGES] = {1, 1000, 30}; // The second is past every eager limit.
    Exchange exchange = {style, new_comm(), style.contiguous ? strided(1, 20) : strided(5, 4)};
    for (int i = 0; i < 2 * MESSAGES; i++) {
        Data data = exchange.data[i] = data_new(style.kind, counts[i % MESSAGES], exchange.type, 0);
        MPI_Request *request = &exchange.requests[i];
        if (style.timing == PERSISTENT) {
            is_send(&exchange, i) ? MPI_Send_init(DATA(data), peer, i % MESSAGES, exchange.comm, request)
                                  : MPI_Recv_init(DATA(data), peer, i % MESSAGES, exchange.comm, request);
        }
    }
    return exchange;
}

// If `late`, each buffer's contents are still queued on the default stream when its call is made. The
// simulator runs nothing until it must, so a call that does not follow them sends old bytes or has its own
// overwritten.
static void exchange_post(Exchange *exchange, int round, Data *late) {
    for (int i = 0; i < 2 * MESSAGES; i++) {
        Data *data = &exchange->data[i];
        refill(late ? &late[i] : data, is_send(exchange, i) ? seed_of(round, i, rank) : 1000 + round);
        if (late) {
            memcpy(data->mirror, late[i].mirror, data->memory.bytes);
        }
    }
    for (int i = 0; i < 2 * MESSAGES; i++) {
        Data data = exchange->data[i];
        MPI_Request *request = &exchange->requests[i];
        if (late) {
            CU(cuMemcpyAsync, data.memory.start, late[i].memory.start, data.memory.bytes, NULL);
        }
        if (exchange->style.timing == NONBLOCKING) {
            is_send(exchange, i) ? MPI_Isend(DATA(data), peer, i % MESSAGES, exchange->comm, request)
                                 : MPI_Irecv(DATA(data), peer, i % MESSAGES, exchange->comm, request);
        } else if (!exchange->style.all_at_once) {
            MPI_Start(request);
        }
    }
    if (exchange->style.all_at_once) {
        MPI_Startall(2 * MESSAGES, exchange->requests);
    }
}

static void exchange_complete(Exchange *exchange, int round) {
    complete_all(COMPLETIONS[round % LENGTH(COMPLETIONS)].call, 2 * MESSAGES, exchange->requests);
    for (int i = 0; i < 2 * MESSAGES; i++) {
        Data *data = &exchange->data[i];
        if (!is_send(exchange, i)) {
            expect_message(data, data->count, data->type, seed_of(round, i, peer));
        }
        CHECK_DATA(*data);
    }
}

static void in_every_style(void (*check)(Exchange *, int round)) {
    load_kernels();
    for (int s = 0; s < LENGTH(STYLES); s++) {
        Exchange exchange = exchange_new(STYLES[s]);
        for (int round = 0; round < ROUNDS; round++) {
            describe("style %d, round %d, by %s", s, round, COMPLETIONS[round % LENGTH(COMPLETIONS)].name);
            stay_direct();
            check(&exchange, round);
        }
        free_all(2 * MESSAGES, exchange.requests);
        for (int i = 0; i < 2 * MESSAGES; i++) {
            FINISH(exchange.data[i]);
        }
        MPI_Type_free(&exchange.type);
        MPI_Comm_free(&exchange.comm);
    }
}

static long long work_at_priority(void) {
    return sim_count("priority_launches") + sim_count("priority_copies");
}

static void beside_later_work(Exchange *exchange, int round) {
    exchange_post(exchange, round, NULL);
    long long before = work_at_priority();
    Gate *gate = gate_close(NULL, NEVER);
    exchange_complete(exchange, round);
    CHECK(gate_open(gate));
    // A CUDA-aware library may have been given the buffers themselves.
    CHECK_SIM(work_at_priority() + exchange->style.contiguous, >, before);
}

CASE(exchange_overlaps_later_work) { in_every_style(beside_later_work); }

static void after_earlier_work(Exchange *exchange, int round) {
    Data fresh[2 * MESSAGES];
    for (int i = 0; i < 2 * MESSAGES; i++) {
        fresh[i] = data_new(DEVICE, exchange->data[i].count, exchange->type, 0);
    }
    // On a real GPU, this keeps the copies queued.
    Gate *delay = simulated() ? NULL : gate_close(NULL, 5);
    exchange_post(exchange, round, fresh);
    exchange_complete(exchange, round);
    if (delay) {
        gate_open(delay);
    }
    for (int i = 0; i < 2 * MESSAGES; i++) {
        data_free(&fresh[i]);
    }
}

CASE(exchange_follows_earlier_work) { in_every_style(after_earlier_work); }

// Rank 0's later work lasts until it has heard, in one of these ways, that rank 1 is done with the message.
enum { BY_RECV, BY_PROBE, BY_BARRIER, OUTSIDE_MPI, WAYS };

static void tell_rank_0(int way, Shared *shared, int count) {
    int word = 0;
    if (way == OUTSIDE_MPI) {
        rank == 0 ? await(shared->counter, count) : (void)(*shared->counter = count);
    } else if (way == BY_BARRIER) {
        MPI_Barrier(WORLD);
    } else if (rank == 1) {
        MPI_Send(&word, 1, MPI_INT, 0, 0, WORLD);
    } else {
        way == BY_PROBE ? MPI_Probe(1, 0, WORLD, MPI_STATUS_IGNORE) : 0;
        MPI_Recv(&word, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

static void check_work_that_waits_for_the_peer(bool rank_0_sends) {
    load_kernels();
    Shared shared = shared_new();
    MPI_Datatype type = strided(5, 4);
    // Only a send can be finished by the peer alone.
    int ways = rank_0_sends ? WAYS : OUTSIDE_MPI;
    for (int turn = 0, count = 0; turn < 4 * ways; turn++) {
        MPI_Comm comm = new_comm();
        Timing timing = turn % 2 ? PERSISTENT : NONBLOCKING;
        Data data = data_new(rank == 0 || turn / 2 % 2 ? DEVICE : HOST, 1, type, 0);
        bool sends = (rank == 0) == rank_0_sends;
        for (int round = 0; round < ROUNDS; round++) {
            describe("way %d, turn %d, round %d", turn / 4, turn % 4, round);
            Transfer transfer;
            stay_direct();
            refill(&data, 2 * round + rank);
            Mode mode = rank_0_sends ? STANDARD : SYNCHRONOUS;
            sends ? send_begin(send_form(8 * timing + 2 * mode), &data, (Envelope){peer, 0, comm}, &transfer)
                  : receive_begin(receive_form(2 * timing), &data, (Envelope){peer, 0, comm}, &transfer);
            Gate *gate = rank == 0 ? gate_close(NULL, NEVER) : (transfer_end(&transfer), NULL);
            tell_rank_0(turn / 4, &shared, ++count);
            CHECK(!gate || gate_open(gate));
            transfer_end(&transfer);
            if (!sends) {
                expect_message(&data, 1, type, 2 * round + peer);
            }
            CHECK_DATA(data);
        }
        data_free(&data);
        MPI_Comm_free(&comm);
    }
    MPI_Type_free(&type);
    shared_free(&shared);
}

CASE(work_after_a_send_may_wait_for_the_reply) { check_work_that_waits_for_the_peer(true); }
CASE(work_after_a_receive_may_wait_for_the_sender) { check_work_that_waits_for_the_peer(false); }

CASE(collectives_overlap_later_work) {
    load_kernels();
    MPI_Comm comm = line_of_ranks(false);
    // A blocking call first, after which the others may go pair by pair.
    check_collective((Plan){collective("Alltoallv"), comm, BLOCKING, ON_DEVICE(STRIDED)});
    for (EACH_COLLECTIVE(what)) {
        for (Timing timing = NONBLOCKING; timing <= PERSISTENT && what->pattern != REDUCE_LOCAL; timing++) {
            Plan plan = {what, comm, timing, ON_DEVICE(reduces(what) ? INTS : STRIDED)};
            Call *call = call_new(plan);
            bool once = timing == PERSISTENT && starts_only_once(plan);
            CHECK(timing != PERSISTENT || call_post(call) == MPI_SUCCESS);
            for (int round = 0; round < (once ? 1 : WARM_UP); round++) {
                describe("%s, round %d", call->name, round);
                stay_direct();
                once ? (void)0 : call_refill(call);
                CHECK_EQ(timing == PERSISTENT ? MPI_Start(&call->request) : call_post(call), MPI_SUCCESS);
                Gate *gate = gate_close(NULL, NEVER);
                complete_all(round % 2 ? by_test : by_wait, 1, &call->request);
                CHECK_EQ(call_expect(call), MPI_SUCCESS);
                call_check(call);
                CHECK(gate_open(gate));
            }
            call_free(call);
        }
    }
    MPI_Comm_free(&comm);
}

CASE(file_access_overlaps_later_work) {
    load_kernels();
    char path[256];
    MPI_File file;
    temporary_file(path);
    MPI_File_open(WORLD, path, MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_Datatype type = strided(5, 4);
    Data out = data_new(DEVICE, 10, type, 0), in = data_new(DEVICE, 10, type, 1);
    MPI_Offset offset = rank * bytes_of(out.count, type);
    for (int round = 0; round < 2 * WARM_UP; round++) {
        describe("round %d", round);
        refill(&out, 2 * round + rank);
        for (int reads = 0; reads < 2; reads++) {
            MPI_Request request;
            reads ? (round % 2 ? MPI_File_iread_at_all : MPI_File_iread_at)(file, offset, DATA(in), &request)
                  : MPI_File_iwrite_at(file, offset, DATA(out), &request);
            Gate *gate = gate_close(NULL, NEVER);
            complete_all(round / 2 % 2 ? by_test : by_wait, 1, &request);
            reads ? expect_copy(&in, &out) : (void)0;
            CHECK_DATA(in);
            CHECK(gate_open(gate));
            MPI_Barrier(WORLD);
        }
    }
    MPI_File_close(&file);
    FINISH(out);
    FINISH(in);
    MPI_Type_free(&type);
}

CASE(partitions_overlap_later_work) {
    enum { PARTITIONS = 4 };
    if (!LIBRARY_HAS(Psend_init)) {
        skip("this MPI has no partitioned calls");
    }
    load_kernels();
    MPI_Datatype type = strided(5, 4);
    Data data = data_new(DEVICE, PARTITIONS, type, 0);
    MPI_Request request;
    (rank == 0 ? NEWER(Psend_init) : NEWER(Precv_init))(data.at, PARTITIONS, 1, type, peer, 0, WORLD,
                                                        MPI_INFO_NULL, &request);
    for (int round = 0; round < WARM_UP; round++) {
        describe("round %d", round);
        refill(&data, 2 * round + rank);
        MPI_Start(&request);
        for (int p = 0; p < PARTITIONS && rank == 0; p++) {
            NEWER(Pready)(p, request);
        }
        Gate *gate = gate_close(NULL, NEVER);
        for (int arrived = rank == 0 || round % 2; !arrived; sched_yield()) {
            NEWER(Parrived)(request, PARTITIONS - 1, &arrived);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_message(&data, PARTITIONS, type, 2 * round);
        CHECK_DATA(data);
        CHECK(gate_open(gate));
    }
    MPI_Request_free(&request);
    FINISH(data);
    MPI_Type_free(&type);
}

// Makes every call that must not block, and returns how many requests they completed.
static int poll_in_every_way(int count, MPI_Request *requests, MPI_Comm comm) {
    int completed = 0, indices[count], found;
    MPI_Status statuses[count];
    for (int i = 0; i < POLLS * LENGTH(COMPLETIONS) && completed == 0; i++) {
        NamedCompletion form = COMPLETIONS[i % LENGTH(COMPLETIONS)];
        completed += form.blocks ? 0 : form.call(count, requests, indices, statuses);
        MPI_Iprobe(MPI_ANY_SOURCE, 1, comm, &found, MPI_STATUS_IGNORE);
    }
    return completed;
}

// The messages have arrived, and only the receiver's earlier work is in their way.
CASE(tests_do_not_wait_for_earlier_work) {
    load_kernels();
    for (Kind sender = HOST; sender <= DEVICE; sender += DEVICE) {
        Run run = run_new(new_comm());
        Data out = data_new(sender, 1, run.type, 0);
        for (int round = 0; round < WARM_UP + 2; round++) {
            describe("from %s memory, round %d", KIND_NAMES[sender], round);
            stay_direct();
            refill(&out, round);
            Gate *gate = rank == 1 ? gate_close(NULL, NEVER) : NULL;
            for (int i = 0; i < RUN; i++) {
                rank == 0 ? MPI_Isend(DATA(out), 1, 0, run.comm, &run.requests[i])
                          : MPI_Irecv(DATA(run.data[i]), 0, 0, run.comm, &run.requests[i]);
            }
            MPI_Barrier(WORLD);
            if (rank == 1) {
                CHECK_EQ(poll_in_every_way(RUN, run.requests, run.comm), 0);
                CHECK_DATA(run.data[0]);
                CHECK(gate_open(gate));
            }
            wait_all(RUN, run.requests);
            for (int i = 0; i < RUN && rank == 1; i++) {
                expect_copy(&run.data[i], &out);
                CHECK_DATA(run.data[i]);
            }
        }
        data_free(&out);
        run_free(&run);
    }
}

// A send that is not held packs in its own call, and waits there until the gate gives up.
static bool test_sends_behind_a_gate(Run *run) {
    stay_direct();
    if (rank == 1) {
        return receive_range(run, 0, PART), false;
    }
    Gate *gate = gate_close(NULL, 1000);
    send_range(run, 0, PART);
    int completed = poll_in_every_way(PART, run->requests, run->comm);
    bool returned_at_once = gate_open(gate);
    CHECK(completed == 0 || !returned_at_once);
    complete_all(by_testall, PART, run->requests);
    return returned_at_once;
}

CASE(tests_of_sends_do_not_wait_for_earlier_work) {
    load_kernels();
    until_seen(test_sends_behind_a_gate);
}

// The sender's buffer is on the host, so that no thread of the library has anything to wait for.
CASE(tests_never_synchronise) {
    load_kernels();
    Run run = run_new(new_comm());
    Data out = data_new(HOST, 1, run.type, 0);
    for (int round = 0; round < ROUNDS; round++) {
        NamedCompletion form = COMPLETIONS[round % LENGTH(COMPLETIONS)];
        describe("round %d, by %s", round, form.name);
        refill(&out, round);
        long long waits = sim_count("waits");
        for (int i = 0; i < RUN; i++) {
            rank == 0 ? MPI_Isend(DATA(out), 1, 0, run.comm, &run.requests[i])
                      : MPI_Irecv(DATA(run.data[i]), 0, 0, run.comm, &run.requests[i]);
        }
        complete_all(form.call, RUN, run.requests);
        CHECK_SIM(form.blocks || round == 0 ? waits : sim_count("waits"), ==, waits);
        for (int i = 0; i < RUN && rank == 1; i++) {
            expect_copy(&run.data[i], &out);
            CHECK_DATA(run.data[i]);
        }
    }
    data_free(&out);
    run_free(&run);
}

// A test may leave a launch running. The sender's completion then can't rest on another call of the
// receiver's.
CASE(sender_finishes_after_a_test_and_a_barrier) {
    MPI_Datatype type = strided(5, 4);
    Data data = data_new(DEVICE, 10, type, 0);
    for (int round = 0; round < 4 * WARM_UP; round++) {
        int tests = round % 8, done;
        describe("round %d, after %d tests", round, tests);
        stay_direct();
        MPI_Request request;
        refill(&data, 2 * round + rank);
        rank == 0 ? MPI_Issend(DATA(data), 1, 0, WORLD, &request)
                  : MPI_Irecv(DATA(data), 0, 0, WORLD, &request);
        meet();
        for (int i = 0; i < tests && rank == 1; i++, usleep(200)) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
        if (rank == 0) {
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        round / 8 % 2 ? meet() : (void)MPI_Barrier(WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_message(&data, data.count, type, 2 * round);
        CHECK_DATA(data);
    }
    FINISH(data);
    MPI_Type_free(&type);
}
