// Seeded random traffic, whose rounds repeat until they replay and then deviate: see support/schedule.h.
//
// Every byte and status is checked as soon as a call reports it. A failure or a hang prints the seed and the
// rank's calls. TEST_SEED is the first seed, and TEST_TREES the number of them.
#include <unistd.h>

#include "schedule.h"
#include "shapes.h"
#include "tickets.h"
#include "together.h"
#include "trees.h"

enum { THREADS = 2, WARM_UP = 8, DEVIATIONS = 6, TAGS_A_ROUND = 1000, HANG_SECONDS = 45 };

// What a half keeps from round to round.
typedef struct {
    Half half;
    Mode mode;
    Envelope envelope;
    Data whole; // all of its memory, as ints
    Data view;  // the part that is sent or received
    MPI_Request request;
    MPI_Status status;
    bool in_use, pending;
} Slot;

// One thread's part in the traffic.
typedef struct {
    MPI_Comm channels[CHANNELS], others;
    Schedule schedule;
    Slot slots[MOST_MESSAGES][2][2]; // by role, and by the round's parity
    Data out, in;                    // of the blocking calls
    int round;
    atomic_int place, calls_made;
    char text[8000];
} Player;
static Player players[THREADS];

static Slot *slot_of(Player *player, int message, Role role) {
    bool odd = player->schedule.messages[message].halves[role].alternates && player->round % 2;
    return &player->slots[message][role][odd];
}

static MPI_Datatype make_type(const Half *half) {
    MPI_Datatype type;
    if (half->layout == PREDEFINED) {
        return MPI_INT;
    } else if (half->layout == CONTIGUOUS) {
        MPI_Type_contiguous(half->blocks * half->length, MPI_INT, &type);
    } else if (half->layout == TRANSPOSED) {
        type = transpose(half->blocks, half->length, MPI_INT);
    } else if (half->layout == IRREGULAR) {
        int offsets[half->blocks];
        for (int i = 0; i < half->blocks; i++) {
            offsets[half->blocks - 1 - i] = 3 * i * half->length + i * i % 3;
        }
        MPI_Type_create_indexed_block(half->blocks, half->length, offsets, MPI_INT, &type);
    } else {
        MPI_Type_vector(half->blocks, half->length, (half->layout == VECTOR ? 2 : 3) * half->length, MPI_INT,
                        &type);
    }
    return committed(type);
}

static void free_type(MPI_Datatype type) {
    if (type != MPI_INT) {
        MPI_Type_free(&type);
    }
}

static Envelope envelope_of(const Player *player, const Message *message, Role role, bool with_wildcards) {
    int tag = message->tag + player->schedule.changes_tags * (player->round % 30) * TAGS_A_ROUND;
    // A racing message of a later round must not match a receive of this one.
    tag = message->channel == RACING && !message->cancelled ? player->round : tag;
    Envelope envelope = {message->halves[!role].rank, tag, player->channels[message->channel]};
    if (role == RECEIVER && with_wildcards) {
        envelope.rank = message->any_source ? MPI_ANY_SOURCE : envelope.rank;
        envelope.tag = message->any_tag ? MPI_ANY_TAG : envelope.tag;
    }
    return envelope;
}

static Data buffer_for(const Half *half) { return data_new(half->kind, 3 * ints_in(half) + 1, MPI_INT, 0); }

// Remakes only what differs from last time. What is freed and at once remade gets its old address or handle.
static void fit(Slot *slot, const Half *half, Mode mode, Envelope envelope) {
    const Half *old = &slot->half;
    if (!slot->in_use) {
        *slot = (Slot){*half, mode, envelope, buffer_for(half), .request = MPI_REQUEST_NULL, .in_use = true};
        slot->view.type = make_type(half);
    }
    if (memcmp(old, half, sizeof *half) != 0 || mode != slot->mode || envelope.tag != slot->envelope.tag ||
        envelope.rank != slot->envelope.rank || envelope.comm != slot->envelope.comm) {
        free_all(1, &slot->request);
    }
    if (half->buffer_version != old->buffer_version) {
        Data elsewhere = buffer_for(half);
        data_free(&slot->whole);
        slot->whole = elsewhere;
    } else if (half->allocation_version != old->allocation_version || half->kind != old->kind ||
               3 * ints_in(half) >= slot->whole.count) {
        data_free(&slot->whole);
        slot->whole = buffer_for(half);
    }
    MPI_Datatype type = slot->view.type;
    if (half->type_version != old->type_version || half->layout != old->layout ||
        half->blocks != old->blocks || half->length != old->length) {
        free_type(type);
        type = make_type(half);
    }
    slot->half = *half, slot->mode = mode, slot->envelope = envelope;
    slot->view = data_view(slot->whole, type);
    slot->view.count = half->layout == PREDEFINED ? ints_in(half) : half->count;
}

static void expect_payload(const Player *player, Slot *slot, int message) {
    int ints = ints_in(&player->schedule.messages[message].halves[SENDER]);
    expect_message(&slot->view, ints, MPI_INT, player->round * MOST_MESSAGES + message);
}

// Done before the round, since it takes long enough to count as a pause.
static void prepare(Player *player, int m, Role role) {
    const Message *message = &player->schedule.messages[m];
    Slot *slot = slot_of(player, m, role);
    fit(slot, &message->halves[role], message->mode, envelope_of(player, message, role, true));
    Memory *memory = &slot->whole.memory;
    memset(slot->whole.mirror, 1 + player->round % 255, memory->bytes);
    if (role == SENDER) {
        expect_payload(player, slot, m);
    }
    if (!slot->half.filled_late) {
        memory_copy(memory, memory->start, slot->whole.mirror, memory->bytes);
    }
}

static void check_status(const Player *player, int m, const MPI_Status *status) {
    const Message *message = &player->schedule.messages[m];
    Envelope sent = envelope_of(player, message, RECEIVER, false);
    describe("%sat call %d, of message #%d", player->text, player->place, m);
    CHECK_STATUS(*status, sent.rank, sent.tag, ints_in(&message->halves[SENDER]), MPI_INT);
}

static void check_half(Player *player, int m, Role role) {
    const Message *message = &player->schedule.messages[m];
    Slot *slot = slot_of(player, m, role);
    slot->pending = false;
    describe("%sat call %d, of message #%d", player->text, player->place, m);
    if (role == RECEIVER && !slot->half.freed) {
        int cancelled = false;
        if (slot->half.timing != BLOCKING && slot->half.timing != MATCHED) {
            MPI_Test_cancelled(&slot->status, &cancelled);
        }
        CHECK_EQ(cancelled, message->cancelled);
        if (!cancelled && message->channel == RACING) {
            return;
        }
        if (!cancelled) {
            check_status(player, m, &slot->status);
        }
    }
    if (role == RECEIVER && !message->cancelled) {
        expect_payload(player, slot, m);
    }
    CHECK_DATA(slot->whole);
}

static bool is_racing_here(const Player *player, const Call *call, Verb verb) {
    const Message *message = &player->schedule.messages[call->message];
    return call->verb == verb && message->channel == RACING && !message->cancelled &&
           message->halves[RECEIVER].rank == rank;
}

// In the order of their posting, the receives that name one source hold its messages in order.
static void check_races(Player *player) {
    const Call *calls = player->schedule.calls, *end = calls + player->schedule.call_count;
    int searched[ranks];
    memset(searched, 0, sizeof searched);
    for (const Call *receive = calls; receive < end; receive++) {
        if (!is_racing_here(player, receive, RECEIVE)) {
            continue;
        }
        Slot *slot = slot_of(player, receive->message, RECEIVER);
        int source = slot->status.MPI_SOURCE;
        CHECK(source >= 0 && source < ranks);
        const Call *send;
        do {
            send = &calls[searched[source]++];
            CHECK(send < end);
        } while (send->rank != source || !is_racing_here(player, send, SEND));
        check_status(player, send->message, &slot->status);
        expect_payload(player, slot, send->message);
        CHECK_DATA(slot->whole);
    }
}

static void probe(const Player *player, int m, const Slot *slot) {
    Envelope from = slot->envelope;
    MPI_Status status;
    if (slot->half.probes == 1) {
        SUCCEED(MPI_Probe(from.rank, from.tag, from.comm, &status));
    }
    for (int found = slot->half.probes == 1; !found; sched_yield()) {
        SUCCEED(MPI_Iprobe(from.rank, from.tag, from.comm, &found, &status));
    }
    check_status(player, m, &status);
}

// Makes the call, except that a persistent request is left for the caller to start.
static void begin(Player *player, const Call *call) {
    Slot *slot = slot_of(player, call->message, (Role)call->verb);
    const Half *half = &slot->half;
    Envelope with = slot->envelope;
    if (half->probes) {
        probe(player, call->message, slot);
    }
    if (half->filled_late) {
        CU(cuMemcpyAsync, slot->whole.memory.start, slot->whole.mirror, slot->whole.memory.bytes, NULL);
    }
    slot->pending = true;
    if (slot->request != MPI_REQUEST_NULL) {
        return;
    }
    Data data = slot->view;
    data.type = half->remakes_type ? make_type(half) : data.type;
    if (half->timing == PERSISTENT && call->verb == RECEIVE) {
        SUCCEED(MPI_Recv_init(DATA(data), with.rank, with.tag, with.comm, &slot->request));
    } else if (half->timing == PERSISTENT) {
        __typeof__(MPI_Send_init) *inits[] = {MPI_Send_init, MPI_Bsend_init, MPI_Ssend_init, MPI_Rsend_init};
        SUCCEED(inits[slot->mode](DATA(data), with.rank, with.tag, with.comm, &slot->request));
    } else {
        Transfer transfer;
        SUCCEED(call->verb == SEND
                    ? send_begin(send_form(8 * half->timing + 2 * slot->mode + half->large), &data, with,
                                 &transfer)
                    : receive_begin(receive_form(2 * half->timing + half->large), &data, with, &transfer));
        slot->request = transfer.request, slot->status = transfer.status;
    }
    if (half->remakes_type) {
        free_type(data.type);
    }
}

// MPI_Startall starts its requests in any order, so it gets none whose order matters.
static bool can_start_with(const Player *player, const Call *call, const Call **others, int count) {
    const Message *messages = player->schedule.messages, *own = &messages[call->message];
    bool can = player->schedule.uses_startall && call->verb <= RECEIVE &&
               own->halves[call->verb].timing == PERSISTENT && !own->halves[call->verb].probes;
    for (int i = 0; i < count && can; i++) {
        const Message *other = &messages[others[i]->message];
        can = others[i]->verb != call->verb || other->channel != own->channel ||
              (other->tag != own->tag && !other->any_tag && !own->any_tag);
    }
    return can;
}

// Makes a send or a receive, and with a persistent one those that can share its MPI_Startall.
static void post(Player *player) {
    const Schedule *schedule = &player->schedule;
    const Call *calls[MOST_CALLS] = {&schedule->calls[player->place]};
    int count = 1;
    bool persistent = slot_of(player, calls[0]->message, (Role)calls[0]->verb)->half.timing == PERSISTENT;
    for (int next = player->place + 1; persistent && next < schedule->call_count; next++) {
        const Call *call = &schedule->calls[next];
        if (is_mine(call) && !can_start_with(player, call, calls, count)) {
            break;
        }
        if (is_mine(call)) {
            calls[count++] = call, player->place = next;
        }
    }
    Slot *slots[count];
    MPI_Request requests[count];
    for (int i = 0; i < count; i++) {
        begin(player, calls[i]);
        slots[i] = slot_of(player, calls[i]->message, (Role)calls[i]->verb);
        requests[i] = slots[i]->request;
    }
    if (persistent) {
        SUCCEED(schedule->uses_startall ? MPI_Startall(count, requests) : MPI_Start(requests));
    }
    for (int i = 0; i < count; i++) {
        slots[i]->request = requests[i];
        if (slots[i]->half.freed) {
            SUCCEED(MPI_Request_free(&slots[i]->request));
        } else if (requests[i] == MPI_REQUEST_NULL) {
            check_half(player, calls[i]->message, (Role)calls[i]->verb);
        }
    }
}

// The forms that can, also get the requests that are not due, and may complete those too.
static void *complete(void *argument) {
    enum { MOST = 2 * MOST_MESSAGES };
    Player *player = argument;
    const Call *call = &player->schedule.calls[player->place];
    NamedCompletion form = COMPLETIONS[call->completion];
    MPI_Request requests[MOST];
    bool due[MOST], given[MOST];
    int count = 2 * player->schedule.message_count, left = 0;
    for (int i = 0; i < count; i++) {
        Slot *slot = slot_of(player, i / 2, i % 2);
        bool active = slot->pending && !slot->half.freed;
        left += due[i] = active && call->verb == COMPLETE && call->due[i % 2] >> i / 2 & 1;
        if (due[i] && player->schedule.messages[i / 2].cancelled) {
            SUCCEED(MPI_Cancel(&slot->request));
        }
        given[i] = due[i] || (active && (form.takes_any || call->verb == TEST_ONCE));
        requests[i] = given[i] ? slot->request : MPI_REQUEST_NULL;
    }
    for (bool once = call->verb == TEST_ONCE && first_active(count, requests) < count; once || left > 0;
         once = false) {
        int indices[MOST];
        MPI_Status statuses[MOST];
        int done = form.call(count, requests, indices, statuses);
        CHECK(done >= 0 && done <= count);
        for (int k = 0; k < done; k++) {
            int i = indices[k];
            CHECK(i >= 0 && i < count && (given[i] || done == count));
            if (given[i]) {
                Slot *slot = slot_of(player, i / 2, i % 2);
                CHECK((requests[i] != MPI_REQUEST_NULL) == (slot->half.timing == PERSISTENT));
                slot->request = requests[i], slot->status = statuses[k];
                requests[i] = MPI_REQUEST_NULL, given[i] = false, left -= due[i];
                check_half(player, i / 2, i % 2);
            }
        }
        if (done == 0) {
            sched_yield();
        }
    }
    return NULL;
}

static void pass_round_the_ring(Player *player) {
    int left = (rank + ranks - 1) % ranks;
    MPI_Status status;
    refill(&player->out, player->round + rank);
    MPI_Sendrecv(DATA(player->out), (rank + 1) % ranks, 0, DATA(player->in), left, 0, player->others,
                 &status);
    CHECK_STATUS(status, left, 0, player->in.count, player->in.type);
    expect_message(&player->in, player->out.count, player->out.type, player->round + left);
    CHECK_DATA(player->in);
}

static void make_call(Player *player, const Call *call) {
    int number = rank;
    switch (call->verb) {
    case SEND:
    case RECEIVE:
        return post(player);
    case COMPLETE:
    case TEST_ONCE:
        return call->handed_over && getenv("TEST_THREAD_MULTIPLE") ? join(spawn(complete, player))
                                                                   : (void)complete(player);
    case IPROBE:
        SUCCEED(MPI_Iprobe(MPI_ANY_SOURCE, UNSENT_TAG, player->channels[OPEN], &number, MPI_STATUS_IGNORE));
        return CHECK(!number);
    case PAUSE:
        return (void)usleep(300);
    case BARRIER:
        return (void)MPI_Barrier(player->others);
    case ALLREDUCE:
        MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_INT, MPI_MAX, player->others);
        return CHECK(number == ranks - 1);
    case SENDRECV:
        return pass_round_the_ring(player);
    }
}

static void play(Player *player, const Schedule *wanted, int rounds, uint64_t seed, const char *deviation) {
    const Schedule *schedule = &player->schedule;
    player->schedule = schedule_settle(wanted);
    const Call *calls = schedule->calls, *end = calls + schedule->call_count;
    for (; rounds > 0; rounds--, player->round++) {
        FILE *text = fmemopen(player->text, sizeof player->text, "w");
        fprintf(text, "TEST_SEED=%lu, %d ranks, thread %d, round %d, deviation: %s\n", seed, ranks,
                (int)(player - players), player->round, deviation);
        schedule_print(schedule, text);
        fclose(text);
        describe("%s", player->text);
        for (const Call *call = calls; call < end; call++) {
            if (call->verb <= RECEIVE && is_mine(call)) {
                prepare(player, call->message, (Role)call->verb);
            }
        }
        for (player->place = 0; player->place < schedule->call_count; player->place++) {
            player->calls_made++;
            if (is_mine(&calls[player->place])) {
                describe("%sat call %d", player->text, player->place);
                make_call(player, &calls[player->place]);
            }
        }
        check_races(player);
        for (int i = 0; i < 2 * schedule->message_count; i++) {
            if (slot_of(player, i / 2, i % 2)->pending) {
                CHECK(slot_of(player, i / 2, i % 2)->half.freed);
                check_half(player, i / 2, i % 2);
            }
        }
    }
}

// A deviation lasts for one round, or for good.
static void play_seed(Player *player, uint64_t seed, bool among_threads) {
    uint64_t random = seed * THREADS + (player - players);
    random = random_next(&random);
    Schedule usual = schedule_draw(&random);
    // Another thread may still be inside the library, copying a message that it has acknowledged.
    usual.frees_receives = !among_threads;
    player->round = 0;
    play(player, &usual, WARM_UP, seed, "none yet");
    for (int i = 0; i < DEVIATIONS; i++) {
        Schedule changed = usual;
        const char *deviation = schedule_deviate(&changed, &random);
        bool lasts = random_between(&random, 0, 3) == 0;
        play(player, &changed, lasts ? WARM_UP / 2 : 1, seed, deviation);
        usual = lasts ? changed : usual;
        play(player, &usual, 1, seed, lasts ? deviation : "over");
    }
    MPI_Barrier(player->others);
    for (int i = 0; i < MOST_MESSAGES * 4; i++) {
        Slot *slot = &player->slots[i / 4][i / 2 % 2][i % 2];
        if (slot->in_use) {
            free_all(1, &slot->request);
            free_type(slot->view.type);
            data_free(&slot->whole);
            slot->in_use = false;
        }
    }
}

static int thread_count;

static void run_thread(int thread) {
    Player *player = &players[thread];
    MPI_Datatype type = strided(5, 2);
    player->out = data_new(DEVICE, 2, type, 0), player->in = data_new(DEVICE, 2, type, 0);
    for (uint64_t seed = first_seed(); seed < end_seed(getenv("TEST_ALL") ? 200 : 20); seed++) {
        play_seed(player, seed, thread_count > 1);
    }
    FINISH(player->out);
    FINISH(player->in);
    MPI_Type_free(&type);
}

// The job's own timeout would end a hang without a word.
static void *watch(void *unused) {
    for (int seen = -1;; sleep(HANG_SECONDS)) {
        int made = 0;
        for (int i = 0; i < thread_count; i++) {
            made += players[i].calls_made;
        }
        for (int i = 0; i < thread_count && made == seen; i++) {
            fprintf(stderr, "rank %d hangs at call %d of %s", rank, players[i].place, players[i].text);
        }
        if (made == seen) {
            sleep(2); // so that the other ranks get to print theirs
            FAIL("no call returned for %d seconds", HANG_SECONDS);
        }
        seen = made;
    }
    return unused;
}

static void run_threads(int count) {
    thread_count = count;
    need_send_buffer();
    for (int i = 0; i < count; i++) {
        MPI_Comm_dup(WORLD, &players[i].others);
        for (Channel channel = 0; channel < CHANNELS; channel++) {
            MPI_Comm_dup(WORLD, &players[i].channels[channel]);
            MPI_Comm_set_errhandler(players[i].channels[channel], MPI_ERRORS_RETURN);
        }
    }
    pthread_t watcher = spawn(watch, NULL);
    count > 1 ? on_threads(count, run_thread) : run_thread(0);
    pthread_cancel(watcher);
    join(watcher);
    for (int i = 0; i < count; i++) {
        MPI_Comm_free(&players[i].others);
        for (Channel channel = 0; channel < CHANNELS; channel++) {
            MPI_Comm_free(&players[i].channels[channel]);
        }
    }
}

CASE(one_thread) { run_threads(1); }
CASE(several_threads) { run_threads(THREADS); }
