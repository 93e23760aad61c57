// An exchange round a ring that repeats until it is replayed, and then now and again does something else.
//
// Every rank draws every rank's changes from the same seed. Each round has new data, which reaches the
// buffers by copies that are still queued when the calls are made, and every int and status is checked.
#include <unistd.h>

#include "completions.h"
#include "gpu.h"
#include "together.h"

enum { MOST_LANES = 5, MOST_RANKS = 4, CALM_ROUNDS = 14, EXTRA_TAG = 77, UNUSED_TAG = 78, EXTRA_INTS = 6 };
enum { MOST_REQUESTS = 2 * MOST_LANES + 4, WIDEST_GAP = 3, UNTOUCHED = -1 };
enum { OUT, IN };

typedef enum {
    NOTHING,
    // A collective can have these.
    REALLOCATES,
    CHANGES_TYPE,
    REMAKES_TYPE,
    USES_HOST_MEMORY,
    USES_OTHER_MEMORY,
    IS_LATE,
    SKIPS_A_SEND,
    SETS_HANDLER,
    ALL_REPLACE_COMM,
    // Only sends and receives have these.
    SENDS_LESS,
    SENDS_NOTHING,
    SENDS_SYNCHRONOUSLY,
    SENDS_AN_EXTRA,
    SENDS_AN_EXTRA_WITH_ITS_TAG,
    SENDS_AN_EXTRA_FOR_LATER,
    HAS_A_RECEIVE_CANCELLED,
    CANCELS_AN_EXTRA,
    TAKES_ANY_TAG,
    TAKES_ANY_SOURCE,
    BLOCKS,
    PROBES,
    POLLS,
    FREES_A_SEND,
    COMPLETES_OTHERWISE,
    COMPLETES_ON_A_THREAD,
    STOPS_TESTING,
    ADDS_A_NULL,
    REVERSES_THE_ARRAY,
    ALL_MEET,
    KINDS_OF_CHANGE
} What;

typedef struct {
    What what;
    int lane, side, choice;
} Change;

typedef enum { NEW_REQUESTS, START, STARTALL, COLLECTIVE, NONBLOCKING_COLLECTIVE } Style;
typedef enum { RECEIVES_FIRST, SENDS_FIRST, IN_TURN } Order;

typedef struct {
    int *at;
    int count;
    MPI_Datatype type;
    int peer, tag;
} Arguments;

typedef struct {
    bool is_checked;
    int tag, ints;
} Expected;

typedef struct {
    Style style;
    Order order;
    int lanes, grids, blocks, length, room, left, right;
    bool has_one_tag;
    Completion *completion;
    MPI_Comm comm;
    // For each side: two that may alternate, then one on the host and a spare.
    Memory memory[2][4], source, extras[2][2];
    int gaps[MOST_RANKS][2][MOST_LANES];
    MPI_Datatype types[2][MOST_LANES];
    MPI_Request persistent[2][2][MOST_LANES];
    Arguments persistent_arguments[2][2][MOST_LANES];
    int *scratch, *wanted;

    int round, count, started;
    Change own, lefts;
    bool ends_with_a_barrier;
    MPI_Request requests[MOST_REQUESTS], *homes[MOST_REQUESTS], later;
    Expected expected[MOST_REQUESTS];
} Ring;
enum { ON_HOST = 2, SPARE };

static int value(int sender, int round, int index) { return (round * MOST_RANKS + sender) * 100003 + index; }
static int tag_of(const Ring *ring, int lane) { return ring->has_one_tag ? 0 : lane; }
static size_t grid_bytes(const Ring *ring) { return sizeof(int) * ring->lanes * ring->room; }
static bool is(Change change, What what, int lane) { return change.what == what && change.lane == lane; }

static bool is_absent(Change senders, int lane) {
    return is(senders, SKIPS_A_SEND, lane) || is(senders, HAS_A_RECEIVE_CANCELLED, lane);
}

// A full message is two items.
static int items_sent(Change senders, int lane) {
    return is_absent(senders, lane) || is(senders, SENDS_NOTHING, lane) ? 0
                                                                        : 2 - is(senders, SENDS_LESS, lane);
}

static int place(const Ring *ring, int owner, int side, int lane, int nth) {
    int stride = ring->length + ring->gaps[owner][side][lane];
    return lane * ring->room + nth / ring->length * stride + nth % ring->length;
}

static void make_type(Ring *ring, int side, int lane) {
    MPI_Datatype vector, *type = &ring->types[side][lane];
    int stride = ring->length + ring->gaps[rank][side][lane];
    MPI_Type_vector(ring->blocks, ring->length, stride, MPI_INT, &vector);
    MPI_Type_create_resized(vector, 0, sizeof(int) * ring->blocks * stride, type);
    MPI_Type_commit(type);
    MPI_Type_free(&vector);
}

static void make_comm(Ring *ring) {
    int weight = 1;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &ring->left, &weight, 1, &ring->right, &weight, MPI_INFO_NULL,
                                   false, &ring->comm);
}

static void free_persistent(Ring *ring, int side) {
    for (int i = 0; i < 2 * MOST_LANES; i++) {
        MPI_Request *request = &ring->persistent[side][i % 2][i / 2];
        if (*request != MPI_REQUEST_NULL) {
            MPI_Request_free(request);
        }
    }
}

static Memory *memory_of(Ring *ring, int side, int lane) {
    Change own = ring->own;
    bool on_host = is(own, USES_HOST_MEMORY, lane), spare = is(own, USES_OTHER_MEMORY, lane);
    int usual = ring->round % ring->grids;
    return &ring->memory[side][own.side != side ? usual : on_host ? ON_HOST : spare ? SPARE : usual];
}

// Fills a lane, on the default stream.
static int *fill(Ring *ring, int side, int lane) {
    Memory *memory = memory_of(ring, side, lane);
    size_t bytes = sizeof(int) * ring->room;
    char *at = memory->start + lane * bytes, *from = ring->source.start + lane * bytes;
    if (memory->kind < DEVICE || control_run()) {
        side == IN ? memset(at, UNTOUCHED, bytes) : memcpy(at, ring->scratch + lane * ring->room, bytes);
    } else {
        side == IN ? CU(cuMemsetD8Async, at, UNTOUCHED, bytes, NULL)
                   : CU(cuMemcpyAsync, at, from, bytes, NULL);
    }
    return (int *)at;
}

static MPI_Request *add_request(Ring *ring, Expected expected, MPI_Request *home) {
    ring->expected[ring->count] = expected;
    ring->homes[ring->count] = home;
    ring->requests[ring->count] = home ? *home : MPI_REQUEST_NULL;
    return &ring->requests[ring->count++];
}

static void start_the_rest(Ring *ring) {
    MPI_Request requests[MOST_REQUESTS];
    int count = 0;
    for (; ring->started < ring->count; ring->started++) {
        if (ring->homes[ring->started]) {
            requests[count++] = ring->requests[ring->started];
        }
    }
    if (count > 0) {
        ring->style == START ? MPI_Start(requests) : MPI_Startall(count, requests);
    }
}

static void cancel(MPI_Request *request) {
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

static void post_extra(Ring *ring, int side, int lane) {
    Change senders = side == OUT ? ring->own : ring->lefts;
    bool later = is(senders, SENDS_AN_EXTRA_FOR_LATER, lane);
    if (!is(senders, SENDS_AN_EXTRA, lane) && !is(senders, SENDS_AN_EXTRA_WITH_ITS_TAG, lane) &&
        !(later && side == OUT)) {
        return;
    }
    int tag = senders.what == SENDS_AN_EXTRA_WITH_ITS_TAG ? tag_of(ring, lane) : EXTRA_TAG;
    int ints = senders.choice & 4 ? EXTRA_INTS : 0;
    char *at = ring->extras[side][senders.choice >> side & 1].start;
    start_the_rest(ring);
    MPI_Request *request = later ? &ring->later : add_request(ring, (Expected){side == IN, tag, ints}, NULL);
    side == OUT ? MPI_Isend(at, ints, MPI_INT, ring->right, tag, ring->comm, request)
                : MPI_Irecv(at, EXTRA_INTS, MPI_INT, ring->left, tag, ring->comm, request);
}

static void interrupt(Ring *ring) {
    MPI_Request request;
    int found;
    if (ring->own.what == IS_LATE) {
        usleep(ring->own.choice & 1 ? 300 : 3000);
    } else if (ring->own.what == POLLS) {
        MPI_Iprobe(ring->own.choice & 1 ? MPI_ANY_SOURCE : ring->left, UNUSED_TAG, ring->comm, &found,
                   MPI_STATUS_IGNORE);
        CHECK(!found);
    } else if (ring->own.what == CANCELS_AN_EXTRA) {
        char *at = ring->extras[IN][ring->own.choice & 1].start + sizeof(int) * EXTRA_INTS;
        MPI_Irecv(at, 1, MPI_INT, ring->left, UNUSED_TAG, ring->comm, &request);
        cancel(&request);
    } else if (ring->own.what == SETS_HANDLER) {
        MPI_Comm_set_errhandler(ring->comm, ring->own.choice & 1 ? MPI_ERRORS_RETURN : MPI_ERRORS_ARE_FATAL);
    } else if (ring->own.what == ALL_MEET) {
        MPI_Barrier(ring->comm);
    }
}

static void post_persistent(Ring *ring, int side, int lane, Arguments now, Expected expected) {
    MPI_Request *home = &ring->persistent[side][ring->round % ring->grids][lane];
    Arguments *last = &ring->persistent_arguments[side][ring->round % ring->grids][lane];
    if (*home != MPI_REQUEST_NULL &&
        (last->at != now.at || last->count != now.count || last->peer != now.peer || last->tag != now.tag)) {
        MPI_Request_free(home);
    }
    if (*home == MPI_REQUEST_NULL) {
        *last = now;
        side == OUT ? MPI_Send_init(now.at, now.count, now.type, now.peer, now.tag, ring->comm, home)
                    : MPI_Recv_init(now.at, now.count, now.type, now.peer, now.tag, ring->comm, home);
    }
    add_request(ring, expected, home);
    if (ring->style == START) {
        start_the_rest(ring);
    }
}

static Expected expected_in(const Ring *ring, int lane) {
    return (Expected){true, tag_of(ring, lane), items_sent(ring->lefts, lane) * ring->blocks * ring->length};
}

static void post(Ring *ring, int side, int lane) {
    Change own = ring->own;
    post_extra(ring, side, lane);
    if (own.lane == lane && own.side == side) {
        interrupt(ring);
    }
    Arguments now = {fill(ring, side, lane), 2, ring->types[side][lane], ring->left, tag_of(ring, lane)};
    bool blocks = own.side == side && (is(own, BLOCKS, lane) || is(own, PROBES, lane));
    if (blocks || (side == OUT ? is_absent(own, lane) : is(ring->lefts, SKIPS_A_SEND, lane))) {
        return;
    }
    Expected expected = {0};
    if (side == OUT) {
        now.count = items_sent(own, lane), now.peer = ring->right;
    } else {
        expected = expected_in(ring, lane);
        now.peer = is(own, TAKES_ANY_SOURCE, lane) ? MPI_ANY_SOURCE : now.peer;
        now.tag = is(own, TAKES_ANY_TAG, lane) ? MPI_ANY_TAG : now.tag;
    }
    bool synchronous = side == OUT && is(own, SENDS_SYNCHRONOUSLY, lane);
    if (ring->style != NEW_REQUESTS && !synchronous) {
        post_persistent(ring, side, lane, now, expected);
    } else if (side == IN) {
        MPI_Irecv(now.at, 2, now.type, now.peer, now.tag, ring->comm, add_request(ring, expected, NULL));
    } else {
        start_the_rest(ring);
        (synchronous ? MPI_Issend : MPI_Isend)(now.at, now.count, now.type, now.peer, now.tag, ring->comm,
                                               add_request(ring, expected, NULL));
    }
}

static void check_status(const Ring *ring, const MPI_Status *status, Expected expected) {
    if (expected.is_checked) {
        CHECK_STATUS(*status, ring->left, expected.tag, expected.ints, MPI_INT);
    }
}

// The last lane's call, if it blocks.
static void block(Ring *ring) {
    int lane = ring->own.lane, side = ring->own.side, tag = tag_of(ring, lane);
    int *at = (int *)memory_of(ring, side, lane)->start + lane * ring->room;
    MPI_Datatype type = ring->types[side][lane];
    MPI_Message message;
    MPI_Status status;
    if (side == OUT) {
        MPI_Send(at, 2, type, ring->right, tag, ring->comm);
        return;
    }
    if (ring->own.what == BLOCKS) {
        MPI_Recv(at, 2, type, ring->left, tag, ring->comm, &status);
    } else {
        MPI_Mprobe(ring->left, tag, ring->comm, &message, &status);
        check_status(ring, &status, expected_in(ring, lane));
        MPI_Mrecv(at, 2, type, &message, &status);
    }
    check_status(ring, &status, expected_in(ring, lane));
}

static void drop_request(Ring *ring, int index) {
    if (ring->homes[index]) {
        *ring->homes[index] = ring->requests[index];
    }
    ring->requests[index] = MPI_REQUEST_NULL, ring->homes[index] = NULL,
    ring->expected[index].is_checked = false;
}

static void *complete(void *argument) {
    Ring *ring = argument;
    Change own = ring->own;
    Completion *completion =
        own.what == COMPLETES_OTHERWISE ? COMPLETIONS[own.choice % 9].call : ring->completion;
    MPI_Request array[MOST_REQUESTS];
    MPI_Status statuses[MOST_REQUESTS];
    int indices[MOST_REQUESTS], count = ring->count, last = own.what == REVERSES_THE_ARRAY ? count - 1 : 0;
    for (int i = 0; i < count; i++) {
        array[abs(last - i)] = ring->requests[i];
    }
    for (int calls = 0; first_active(count, array) < count; calls++) {
        int tests = own.what == STOPS_TESTING ? 1 + own.choice % 5 : 0;
        if (tests > 0 && calls == tests) {
            usleep(own.choice & 8 ? 2000 : 0);
            completion = COMPLETIONS[own.choice / 8].call;
        }
        memset(statuses, 0x55, sizeof statuses);
        int done = (calls < tests ? by_testall : completion)(count, array, indices, statuses);
        for (int k = 0; k < done; k++) {
            int index = abs(last - indices[k]);
            check_status(ring, &statuses[k], ring->expected[index]);
            CHECK(array[indices[k]] == (ring->homes[index] ? *ring->homes[index] : MPI_REQUEST_NULL));
            array[indices[k]] = MPI_REQUEST_NULL;
        }
        if (done == 0) {
            sched_yield();
        }
    }
    return NULL;
}

static void exchange(Ring *ring) {
    Change own = ring->own;
    int last[2] = {0}, lanes = ring->lanes;
    ring->count = ring->started = 0, ring->later = MPI_REQUEST_NULL;
    for (int i = 0; i < 2 * lanes; i++) {
        int side = ring->order == IN_TURN ? i % 2 : (i < lanes) == (ring->order == RECEIVES_FIRST);
        int lane = ring->order == IN_TURN ? i / 2 : i % lanes;
        post(ring, side, lane);
        last[side] = ring->count - 1;
    }
    start_the_rest(ring);
    if (ring->lefts.what == HAS_A_RECEIVE_CANCELLED) {
        cancel(&ring->requests[last[IN]]);
        drop_request(ring, last[IN]);
    }
    if (own.what == FREES_A_SEND) {
        MPI_Request_free(&ring->requests[last[OUT]]);
        drop_request(ring, last[OUT]);
    } else if (own.what == BLOCKS || own.what == PROBES) {
        block(ring);
    } else if (own.what == ADDS_A_NULL) {
        add_request(ring, (Expected){0}, NULL);
    }
    own.what == COMPLETES_ON_A_THREAD &&getenv("TEST_THREAD_MULTIPLE") ? join(spawn(complete, ring))
                                                                       : (void)complete(ring);
    if (ring->lefts.what == SENDS_AN_EXTRA_FOR_LATER) {
        MPI_Status status;
        MPI_Recv(ring->extras[IN][ring->lefts.choice >> IN & 1].start, EXTRA_INTS, MPI_INT, ring->left,
                 EXTRA_TAG, ring->comm, &status);
        check_status(ring, &status, (Expected){true, EXTRA_TAG, ring->lefts.choice & 4 ? EXTRA_INTS : 0});
    }
    if (ring->later != MPI_REQUEST_NULL) {
        MPI_Wait(&ring->later, MPI_STATUS_IGNORE);
    }
}

static void exchange_collectively(Ring *ring) {
    int sent = items_sent(ring->own, 0), received = items_sent(ring->lefts, 0);
    int *out = fill(ring, OUT, 0), *in = fill(ring, IN, 0);
    MPI_Aint start = 0;
    MPI_Request request;
    interrupt(ring);
    if (ring->style == COLLECTIVE) {
        MPI_Neighbor_alltoallw(out, &sent, &start, ring->types[OUT], in, &received, &start, ring->types[IN],
                               ring->comm);
    } else {
        MPI_Ineighbor_alltoallw(out, &sent, &start, ring->types[OUT], in, &received, &start, ring->types[IN],
                                ring->comm, &request);
        complete_all(ring->completion, 1, &request);
    }
}

static void check_arrivals(Ring *ring) {
    size_t bytes = sizeof(int) * ring->room;
    for (int lane = 0; lane < ring->lanes; lane++) {
        Memory *memory = memory_of(ring, IN, lane);
        int *wanted = ring->wanted - lane * ring->room, ints = expected_in(ring, lane).ints;
        memset(ring->wanted, UNTOUCHED, bytes);
        for (int nth = 0; nth < ints; nth++) {
            wanted[place(ring, rank, IN, lane, nth)] =
                value(ring->left, ring->round, place(ring, ring->left, OUT, lane, nth));
        }
        // With no message, nothing need have waited for the lane to be filled.
        if (ints == 0 && !control_run()) {
            CU(cuStreamSynchronize, NULL);
        }
        memory_copy(memory, ring->scratch, memory->start + lane * bytes, bytes);
        for (int i = 0; i < ring->room; i++) {
            if (ring->scratch[i] != ring->wanted[i]) {
                FAIL("int %d of lane %d is %d, not %d", i, lane, ring->scratch[i], ring->wanted[i]);
            }
        }
    }
    Change lefts = ring->lefts;
    if (lefts.what >= SENDS_AN_EXTRA && lefts.what <= SENDS_AN_EXTRA_FOR_LATER && lefts.choice & 4) {
        Memory *memory = &ring->extras[IN][lefts.choice >> IN & 1];
        int extra[EXTRA_INTS];
        memory_copy(memory, extra, memory->start, sizeof extra);
        for (int i = 0; i < EXTRA_INTS; i++) {
            CHECK_EQ(extra[i], value(ring->left, ring->round, i));
        }
    }
}

// Draws what each rank does in this round, and keeps the ranks' changes from contradicting each other.
static void draw_changes(Ring *ring, uint64_t *state) {
    Change changes[MOST_RANKS] = {0};
    int last = (ring->style >= COLLECTIVE ? SENDS_LESS : KINDS_OF_CHANGE) - 1;
    bool calm = ring->round < CALM_ROUNDS * ring->grids || random_between(state, 0, 7) > 0;
    for (int i = 0; i < (calm ? 0 : 2); i++) {
        Change *change = &changes[random_between(state, 0, ranks - 1)];
        change->what = random_between(state, NOTHING, last);
        change->lane = random_between(state, 0, ring->lanes - 1);
        change->side = change->what == PROBES ? IN : random_between(state, OUT, IN);
        change->choice = random_between(state, 0, 71);
        if (change->what == BLOCKS || change->what == PROBES || change->what == HAS_A_RECEIVE_CANCELLED) {
            change->lane = ring->lanes - 1;
        }
        for (int other = 0; other < ranks && (change->what == ALL_MEET || change->what == ALL_REPLACE_COMM);
             other++) {
            changes[other] = *change, i = 2;
        }
    }
    ring->ends_with_a_barrier = false;
    for (int i = 0; i < ranks; i++) {
        Change *change = &changes[i];
        What lefts = changes[(i + ranks - 1) % ranks].what;
        bool unsure =
            lefts == SKIPS_A_SEND || lefts == HAS_A_RECEIVE_CANCELLED || lefts == SENDS_AN_EXTRA_FOR_LATER;
        if (unsure && (change->what == TAKES_ANY_TAG || change->what == BLOCKS || change->what == PROBES)) {
            change->what = NOTHING;
        } else if (change->what == CHANGES_TYPE) {
            int *gap = &ring->gaps[i][change->side][change->lane];
            *gap = (*gap + 1 + change->choice % WIDEST_GAP) % (WIDEST_GAP + 1);
        }
        ring->ends_with_a_barrier |= change->what == FREES_A_SEND || change->what == HAS_A_RECEIVE_CANCELLED;
    }
    ring->own = changes[rank], ring->lefts = changes[ring->left];
}

static void prepare_round(Ring *ring) {
    Change own = ring->own;
    if (own.what == REALLOCATES) {
        Memory *memory = &ring->memory[own.side][ring->round % ring->grids];
        free_persistent(ring, own.side);
        memory_free(memory);
        *memory = memory_new(own.choice < 48 ? DEVICE : own.choice % KIND_COUNT, grid_bytes(ring));
    } else if (own.what == CHANGES_TYPE || own.what == REMAKES_TYPE) {
        free_persistent(ring, own.side);
        MPI_Type_free(&ring->types[own.side][own.lane]);
        make_type(ring, own.side, own.lane);
    } else if (own.what == ALL_REPLACE_COMM) {
        free_persistent(ring, OUT), free_persistent(ring, IN);
        MPI_Comm_free(&ring->comm);
        make_comm(ring);
    }
    for (int i = 0; i < ring->lanes * ring->room; i++) {
        ring->scratch[i] = value(rank, ring->round, i);
    }
    memory_copy(&ring->source, ring->source.start, ring->scratch, grid_bytes(ring));
    if (own.what >= SENDS_AN_EXTRA && own.what <= SENDS_AN_EXTRA_FOR_LATER) {
        Memory *memory = &ring->extras[OUT][own.choice & 1];
        memory_copy(memory, memory->start, ring->scratch, sizeof(int) * EXTRA_INTS);
    }
}

static void play(Style style, int seed, int rounds) {
    static const int BLOCKS_AND_LENGTHS[][2] = {{2, 1}, {16, 2}, {16, 2}, {40, 3}, {3, 700}};
    uint64_t state = seed;
    Ring ring = {.style = style, .left = (rank + ranks - 1) % ranks, .right = (rank + 1) % ranks};
    const int *shape = BLOCKS_AND_LENGTHS[random_between(&state, 0, LENGTH(BLOCKS_AND_LENGTHS) - 1)];
    ring.blocks = shape[0], ring.length = shape[1], ring.room = 2 * ring.blocks * (ring.length + WIDEST_GAP);
    ring.lanes = style >= COLLECTIVE ? 1 : random_between(&state, 1, MOST_LANES);
    ring.order = random_between(&state, RECEIVES_FIRST, IN_TURN);
    ring.grids = random_between(&state, 0, 2) ? 1 : 2;
    ring.has_one_tag = random_between(&state, 0, 1);
    ring.completion = COMPLETIONS[random_between(&state, 0, 1) ? 0 : random_between(&state, 0, 8)].call;
    ring.scratch = malloc(grid_bytes(&ring)), ring.wanted = malloc(grid_bytes(&ring));
    ring.source = memory_new(DEVICE, grid_bytes(&ring));
    make_comm(&ring);
    for (int side = OUT; side <= IN; side++) {
        for (int i = 0; i <= SPARE; i++) {
            ring.memory[side][i] = memory_new(i == ON_HOST ? HOST : DEVICE, grid_bytes(&ring));
        }
        for (int i = 0; i < 2; i++) {
            ring.extras[side][i] = memory_new(i ? DEVICE : HOST, sizeof(int) * (EXTRA_INTS + 1));
        }
        for (int lane = 0; lane < MOST_LANES; lane++) {
            for (int owner = 0; owner < ranks; owner++) {
                ring.gaps[owner][side][lane] = random_between(&state, 0, WIDEST_GAP);
            }
            ring.persistent[side][0][lane] = ring.persistent[side][1][lane] = MPI_REQUEST_NULL;
            make_type(&ring, side, lane);
        }
    }
    for (; ring.round < rounds; ring.round++) {
        draw_changes(&ring, &state);
        describe("TEST_SEED=%d, round %d: change %d at lane %d, and on the left %d at lane %d", seed,
                 ring.round, ring.own.what, ring.own.lane, ring.lefts.what, ring.lefts.lane);
        prepare_round(&ring);
        // A replay gives up on a peer that is late.
        if (seed % 4 != 0) {
            LIBRARY(PMPI_Barrier)(WORLD);
        }
        style >= COLLECTIVE ? exchange_collectively(&ring) : exchange(&ring);
        check_arrivals(&ring);
        if (ring.ends_with_a_barrier) {
            MPI_Barrier(WORLD);
        }
        // A lane that was not sent may still be waiting for `source`.
        if (items_sent(ring.own, ring.own.lane) == 0 && !control_run()) {
            CU(cuStreamSynchronize, NULL);
        }
    }
    for (int side = OUT; side <= IN; side++) {
        free_persistent(&ring, side);
        for (int i = 0; i <= SPARE; i++) {
            memory_free(&ring.memory[side][i]);
        }
        memory_free(&ring.extras[side][0]), memory_free(&ring.extras[side][1]);
        for (int lane = 0; lane < MOST_LANES; lane++) {
            MPI_Type_free(&ring.types[side][lane]);
        }
    }
    MPI_Comm_free(&ring.comm);
    memory_free(&ring.source);
    free(ring.scratch), free(ring.wanted);
}

static void play_seeds(Style style) {
    int first = atoi(getenv("TEST_SEED") ?: "1"), count = atoi(getenv("TEST_TREES") ?: "3");
    CHECK_LE(ranks, MOST_RANKS);
    for (int seed = first; seed < first + count; seed++) {
        play(style, seed, 280);
    }
}

CASE(new_requests) { play_seeds(NEW_REQUESTS); }
CASE(single_starts) { play_seeds(START); }
CASE(startall) { play_seeds(STARTALL); }
CASE(collective) { play_seeds(COLLECTIVE); }
CASE(nonblocking_collective) { play_seeds(NONBLOCKING_COLLECTIVE); }
