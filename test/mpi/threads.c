// MPI_THREAD_MULTIPLE.
#include "forms.h"
#include "together.h"
#include "transfers.h"

enum { THREADS = 4, ROUNDS = 60 };

static MPI_Datatype type;

static void exchange_under_own_tag(int thread) {
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Datatype own = strided(5 + round % 7, 1 + 40 * thread);
        Data out = data_new(DEVICE, 1, own, round + rank), in = data_new(DEVICE, 1, own, 999);
        Envelope with = {peer, thread, WORLD};
        Transfer sending, receiving;
        send_begin(send_form(round % 3 ? 8 : 16), &out, with, &sending);
        receive_begin(receive_form(round % RECEIVE_FORMS), &in, with, &receiving);
        transfer_end(&receiving);
        transfer_end(&sending);
        FINISH(out);
        FINISH_RECEIVED(in, round + peer);
        MPI_Type_free(&own);
    }
}

CASE(threads_exchange_at_once) { on_threads(THREADS, exchange_under_own_tag); }

static struct Relay {
    Data out, in;
    MPI_Datatype doomed;
    MPI_Request requests[2];
} relays[ROUNDS];
static atomic_int posted;

// One thread posts, one frees the types as a garbage collector would, and two complete.
static void take_part_in_relay(int thread) {
    for (int round = 0; round < ROUNDS; round++) {
        struct Relay *relay = &relays[round];
        if (thread == 0) {
            relay->out = data_new(DEVICE, 1, type, round + rank), relay->in = data_new(DEVICE, 1, type, 999);
            relay->doomed = strided(30, 10);
            (round % 2 ? MPI_Irecv : MPI_Recv_init)(relay->in.at, 1, relay->doomed, peer, 0, WORLD,
                                                    &relay->requests[0]);
            if (round % 2 == 0) {
                MPI_Start(&relay->requests[0]);
            }
            MPI_Isend(relay->out.at, 1, relay->doomed, peer, 0, WORLD, &relay->requests[1]);
            posted++;
            continue;
        }
        await(&posted, round + 1);
        if (thread == 1) {
            MPI_Type_free(&relay->doomed);
        } else if (thread == 2) {
            MPI_Wait(&relay->requests[0], MPI_STATUS_IGNORE);
            free_all(1, relay->requests);
            FINISH_RECEIVED(relay->in, round + peer);
        } else {
            MPI_Wait(&relay->requests[1], MPI_STATUS_IGNORE);
            FINISH(relay->out);
        }
    }
}

CASE(requests_and_types_are_handed_between_threads) {
    type = strided(30, 10);
    on_threads(4, take_part_in_relay);
    MPI_Type_free(&type);
}

static atomic_int arrivals;

static void race_to_first_use(int thread) {
    Data items = data_new(DEVICE, 1, type, thread), packed = data_new(HOST, bytes_of(1, type), MPI_BYTE, 9);
    arrivals++;
    await(&arrivals, THREADS);
    pack_and_check(&items, &packed, 0);
    data_free(&items);
    data_free(&packed);
}

CASE(threads_are_first_to_use_one_type_at_once) {
    for (int round = 0; round < 30; round++) {
        type = strided(20 + round, 3), arrivals = 0;
        on_threads(THREADS, race_to_first_use);
        MPI_Type_free(&type);
    }
}

// A call that a second thread is blocked in.
static struct {
    Form form;
    bool sends;
    Data data;
    Transfer transfer;
    atomic_int stage; // 1 once it is under way, and 2 once it has returned
} blocked;
enum { BLOCKED_TAG = 77 };

static void *block(void *with_rank) {
    Envelope with = {(intptr_t)with_rank, BLOCKED_TAG, WORLD};
    blocked.stage = 1;
    (blocked.sends ? send_begin : receive_begin)(blocked.form, &blocked.data, with, &blocked.transfer);
    transfer_end(&blocked.transfer);
    blocked.stage = 2;
    return NULL;
}

static pthread_t start_blocking(bool sends, Form form, Data data, int with_rank) {
    describe("beside %s", form.name);
    blocked.form = form, blocked.sends = sends, blocked.data = data, blocked.stage = 0;
    pthread_t thread = spawn(block, (void *)(intptr_t)with_rank);
    await(&blocked.stage, 1);
    return thread;
}

static void work_beside_the_blocked_thread(Kind kind) {
    for (int round = 0; round < 20; round++) {
        check_exchange(kind, 1, type);
        check_packing(kind, HOST, 1, type);
        sched_yield();
    }
    CHECK_EQ(blocked.stage, 1);
    MPI_Barrier(WORLD);
}

CASE(thread_blocked_in_mpi_holds_up_no_other) {
    type = strided(30, 10);
    for (int f = 0; f < RECEIVE_FORMS + SEND_FORMS; f += 2) {
        bool sends = f >= RECEIVE_FORMS;
        Form form = sends ? send_form(f - RECEIVE_FORMS) : receive_form(f);
        if (sends && form.mode != SYNCHRONOUS) {
            continue;
        }
        pthread_t thread = start_blocking(sends, form, data_new(DEVICE, 1, type, sends ? rank : 9), peer);
        work_beside_the_blocked_thread(DEVICE);
        Data other = data_new(DEVICE, 1, type, sends ? 9 : rank);
        sends ? MPI_Recv(DATA(other), peer, BLOCKED_TAG, WORLD, MPI_STATUS_IGNORE)
              : MPI_Send(DATA(other), peer, BLOCKED_TAG, WORLD);
        join(thread);
        FINISH_RECEIVED(other, sends ? peer : rank);
        FINISH_RECEIVED(blocked.data, sends ? rank : peer);
    }
    MPI_Type_free(&type);
}

// A send to self waits for device 0's default stream, while the main thread works with its peer elsewhere.
static void check_beside_a_busy_device(Kind kind) {
    type = strided(30, 10);
    for (int s = 0; s < SEND_FORMS; s += 8) {
        use_device(0);
        check_exchange(DEVICE, 1, type);
        use_device(kind == DEVICE);
        check_exchange(kind, 1, type);
        Data out = data_new(kind, 1, type, rank), in = data_new(kind, 1, type, 9),
             landing = data_new(HOST, 1, type, 9);
        use_device(0);
        Data stuck = data_new(DEVICE, 1, type, rank);
        MPI_Request receive;
        MPI_Irecv(DATA(landing), rank, BLOCKED_TAG, WORLD, &receive);
        Gate *gate = gate_close(NULL, NEVER / 3);
        pthread_t thread = start_blocking(true, send_form(s), stuck, rank);
        for (int round = 0; round < 200; round++) {
            MPI_Request requests[3];
            MPI_Irecv(DATA(in), peer, 0, WORLD, &requests[0]);
            MPI_Isend(DATA(out), peer, 0, WORLD, &requests[1]);
            MPI_Isend(DATA(out), peer, 1, WORLD, &requests[2]);
            wait_all(3, requests);
            MPI_Recv(DATA(in), peer, 1, WORLD, MPI_STATUS_IGNORE);
            sched_yield();
        }
        CHECK(gate_open(gate));
        join(thread);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        FINISH(blocked.data);
        FINISH(out);
        FINISH_RECEIVED(in, peer);
        FINISH_RECEIVED(landing, rank);
    }
    MPI_Type_free(&type);
}

CASE(thread_blocked_on_a_stream_holds_up_no_host_message) { check_beside_a_busy_device(HOST); }

CASE(thread_blocked_on_a_stream_holds_up_no_other_device) {
    need_devices(2);
    check_beside_a_busy_device(DEVICE);
}

static void *wait_for(void *transfer) {
    blocked.stage = 1;
    transfer_end(transfer);
    blocked.stage = 2;
    return NULL;
}

CASE(cancel_ends_another_threads_wait) {
    type = strided(30, 10);
    for (int r = 0; r < RECEIVE_FORMS; r += 2) {
        if (!posts_early(receive_form(r))) {
            continue;
        }
        describe("%s", receive_form(r).name);
        Data data = data_new(DEVICE, 1, type, 9);
        Transfer transfer;
        receive_begin(receive_form(r), &data, (Envelope){peer, BLOCKED_TAG, WORLD}, &transfer);
        MPI_Request copy = transfer.request;
        blocked.stage = 0;
        pthread_t thread = spawn(wait_for, &transfer);
        await(&blocked.stage, 1);
        work_beside_the_blocked_thread(DEVICE);
        MPI_Cancel(&copy);
        join(thread);
        int cancelled;
        MPI_Test_cancelled(&transfer.status, &cancelled);
        CHECK(cancelled);
        FINISH(data);
    }
    MPI_Type_free(&type);
}
