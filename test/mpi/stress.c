// A seeded mixture of calls, modes, kinds of memory and threads, between two ranks.
//
// Both ranks draw the same plan for a round. All of a thread's messages can match all of its receives, so a
// message that overtakes another lands in the wrong buffer. TEST_SEED is the first round's seed.
#include "forms.h"
#include "shapes.h"
#include "together.h"
#include "trees.h"

enum { THREADS = 3, MOST = 12 };

// One rank's part in a message.
typedef struct {
    Form form;
    Kind kind;
    int blocks, length, shape; // an item has blocks * length ints
    int count;
    bool free_type_early;
} Half;

typedef struct {
    Half halves[2]; // the sender's and the receiver's
    bool exchange;  // the halves are then alike, and both ranks send
    int source, tag;
    uint64_t seed;
} Message;

typedef struct {
    int sender, count, completion;
    int early; // so many receives are posted before anything is sent
    bool handed_over;
    Message messages[MOST];
    Data data[MOST], reply[MOST];
    MPI_Request requests[MOST];
    MPI_Status statuses[MOST];
} Round;

#define PICK(low, high) random_between(random, low, high)

static Half draw_half(uint64_t *random, Form form, int ints) {
    Half half = {.form = form, .kind = PICK(0, 1) ? DEVICE : PICK(0, KIND_COUNT - 1)};
    half.blocks = PICK(1, 9);
    half.length = PICK(1, 3) + ints / 200;
    half.shape = PICK(0, 3);
    half.count = (ints + half.blocks * half.length - 1) / (half.blocks * half.length);
    half.free_type_early = PICK(0, 1);
    return half;
}

static int ints_in(Half half) { return half.count * half.blocks * half.length; }

static Message draw_message(uint64_t *random, bool early) {
    Message message = {.seed = random_next(random)};
    message.source = PICK(0, 1) ? MPI_ANY_SOURCE : peer;
    message.tag = PICK(0, 99);
    message.exchange = !early && PICK(0, 5) == 0;
    Form send, receive;
    do {
        send = send_form(PICK(0, 1) ? 8 : PICK(0, SEND_FORMS - 1)); // Mostly MPI_Isend, as in programs.
        receive = receive_form(PICK(0, RECEIVE_FORMS - 1));
    } while (early ? !posts_early(receive) : send.mode == READY);
    const int sizes[] = {0, 3, 50, 50, 900, 900, 30000};
    int ints = sizes[PICK(0, LENGTH(sizes) - 1)];
    Half *halves = message.halves;
    halves[0] = draw_half(random, send, PICK(ints / 2, ints));
    halves[1] = draw_half(random, receive, ints_in(halves[0]) + PICK(0, 20));
    if (message.exchange) {
        halves[0].form = exchange_form(PICK(0, control_run() ? 3 : EXCHANGE_FORMS - 1));
        // MPICH's own MPI_Isendrecv, which host memory gets, leaves the status unset.
        if (halves[0].form.timing == NONBLOCKING) {
            halves[0].kind = DEVICE, halves[0].count += halves[0].count == 0;
        }
        halves[1] = halves[0];
    }
    return message;
}

static Round draw_round(uint64_t *random) {
    Round round = {.sender = PICK(0, 1)};
    round.count = PICK(1, MOST);
    round.early = PICK(0, round.count);
    round.completion = PICK(0, 7);
    round.handed_over = PICK(0, 3) == 0 && getenv("TEST_THREAD_MULTIPLE");
    for (int i = 0; i < round.count; i++) {
        round.messages[i] = draw_message(random, i < round.early);
    }
    return round;
}

static MPI_Datatype type_of(Half half) {
    MPI_Datatype type;
    if (half.shape == 0) {
        MPI_Type_contiguous(half.blocks * half.length, MPI_INT, &type);
    } else if (half.shape == 1) {
        type = transpose(half.blocks, half.length, MPI_INT);
    } else {
        MPI_Type_vector(half.blocks, half.length, (half.shape == 2 ? 2 : -3) * half.length, MPI_INT, &type);
    }
    return committed(type);
}

static void begin(Round *round, int i, Envelope to, bool any_tag) {
    Message *message = &round->messages[i];
    Half half = message->halves[rank != round->sender];
    to.tag = any_tag ? message->tag : to.tag;
    Envelope from = {message->source, any_tag ? MPI_ANY_TAG : to.tag, to.comm};
    message->tag = to.tag;
    Data data = round->data[i], reply = round->reply[i];
    if (half.free_type_early) {
        data.type = reply.type = type_of(half);
    }
    Transfer transfer;
    message->exchange
        ? exchange_begin(half.form, &data, to, half.form.replace ? &data : &reply, from, &transfer)
    : rank == round->sender ? send_begin(half.form, &data, to, &transfer)
                            : receive_begin(half.form, &data, from, &transfer);
    round->requests[i] = transfer.request, round->statuses[i] = transfer.status;
    if (half.free_type_early) {
        MPI_Type_free(&data.type);
    }
}

static void check_message(Round *round, int i) {
    Message *message = &round->messages[i];
    Half sent = message->halves[0];
    if (message->exchange || rank != round->sender) {
        CHECK_STATUS(round->statuses[i], peer, message->tag, ints_in(sent), MPI_INT);
        MPI_Datatype type = type_of(sent);
        Data *in = message->exchange && !sent.form.replace ? &round->reply[i] : &round->data[i];
        expect_message(in, sent.count, type, message->seed + peer);
        MPI_Type_free(&type);
    }
    if (message->exchange) {
        FINISH(round->reply[i]);
    }
    FINISH(round->data[i]);
    MPI_Type_free(&round->data[i].type);
}

// Makes one completion call, and returns how many of `indices` it filled.
static int complete_some(Round *round, const bool *pending, int *indices, MPI_Status *statuses) {
    int count = round->count, found = 1, flag = 1, way = round->completion / 2;
    bool wait = round->completion % 2;
    MPI_Request *requests = round->requests;
    if (way == 0) {
        for (*indices = count - 1; !pending[*indices]; --*indices) {
        }
        wait ? MPI_Wait(&requests[*indices], statuses) : MPI_Test(&requests[*indices], &flag, statuses);
    } else if (way == 1) {
        wait ? MPI_Waitany(count, requests, indices, statuses)
             : MPI_Testany(count, requests, indices, &flag, statuses);
    } else if (way == 2) {
        (wait ? MPI_Waitsome : MPI_Testsome)(count, requests, &found, indices, statuses);
    } else {
        wait ? MPI_Waitall(count, requests, statuses) : MPI_Testall(count, requests, &flag, statuses);
        for (int i = found = 0; i < count && flag; i++) {
            if (pending[i]) {
                statuses[found] = statuses[i], indices[found++] = i;
            }
        }
    }
    CHECK(found != MPI_UNDEFINED);
    return flag ? found : 0;
}

// Each message is checked as soon as it is reported.
static void *complete(void *argument) {
    Round *round = argument;
    bool pending[MOST];
    int left = 0, indices[MOST];
    MPI_Status statuses[MOST];
    for (int i = 0; i < round->count; i++) {
        left += pending[i] = round->requests[i] != MPI_REQUEST_NULL;
        if (!pending[i]) {
            check_message(round, i);
        }
    }
    while (left > 0) {
        int found = complete_some(round, pending, indices, statuses);
        for (int i = 0; i < found; i++, left--) {
            CHECK(indices[i] >= 0 && pending[indices[i]]);
            pending[indices[i]] = false, round->statuses[indices[i]] = statuses[i];
            check_message(round, indices[i]);
        }
        sched_yield();
    }
    free_all(round->count, round->requests);
    return NULL;
}

static void play(Round *round, Envelope to, bool any_tag) {
    for (int i = 0; i < round->count; i++) {
        Message *message = &round->messages[i];
        Half half = message->halves[rank != round->sender];
        round->data[i] = data_new(half.kind, half.count, type_of(half), message->seed + rank);
        if (message->exchange) {
            round->reply[i] = data_new(half.kind, half.count, round->data[i].type, 0);
        }
    }
    int next = 0;
    for (; rank != round->sender && next < round->early; next++) {
        begin(round, next, to, any_tag);
    }
    int go = THREADS + to.tag;
    rank == round->sender ? MPI_Recv(NULL, 0, MPI_INT, peer, go, WORLD, MPI_STATUS_IGNORE)
                          : MPI_Send(NULL, 0, MPI_INT, peer, go, WORLD);
    for (; next < round->count; next++) {
        begin(round, next, to, any_tag);
    }
    round->handed_over ? join(spawn(complete, round)) : (void)complete(round);
}

static MPI_Comm private_comm;

// Thread 0 has a communicator to itself and takes any tag. The others share one, with a tag each.
static void run_thread(int thread) {
    for (uint64_t seed = first_seed(); seed < end_seed(getenv("TEST_ALL") ? 400 : 40); seed++) {
        describe("TEST_SEED=%lu, thread %d", seed, thread);
        uint64_t random = seed * THREADS + thread;
        random = random_next(&random);
        Round round = draw_round(&random);
        play(&round, (Envelope){peer, thread, thread == 0 ? private_comm : WORLD}, thread == 0);
    }
}

CASE(mixture) {
    need_send_buffer();
    MPI_Comm_dup(WORLD, &private_comm);
    getenv("TEST_THREAD_MULTIPLE") ? on_threads(THREADS, run_thread) : run_thread(0);
    MPI_Comm_free(&private_comm);
}
