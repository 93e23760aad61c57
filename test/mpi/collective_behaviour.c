// What collectives cost and leave alone, beyond their bytes.
#include "collectives.h"
#include "tempi_sim.h"

// Calls `check` with each collective in each timing, on strided device memory.
static void for_each_form(MPI_Comm comm, void (*check)(Plan plan)) {
    for (EACH_COLLECTIVE(what)) {
        for (Timing timing = BLOCKING; timing <= (what->pattern == REDUCE_LOCAL ? BLOCKING : PERSISTENT);
             timing++) {
            describe("%s, timing %d", what->name, timing);
            check((Plan){what, comm, timing, ON_DEVICE(STRIDED), .full = true});
        }
    }
    MPI_Comm_free(&comm);
}

static void count_launches(Plan plan) {
    Call *call = call_new(plan);
    long long before = sim_count("launches");
    CHECK_EQ(call_post(call), MPI_SUCCESS);
    if (plan.timing == PERSISTENT) {
        before = sim_count("launches");
        MPI_Start(&call->request);
    }
    CHECK_SIM(sim_count("launches") - before, <=, plan.timing == BLOCKING ? 2 : 1);
    MPI_Wait(&call->request, MPI_STATUS_IGNORE);
    CHECK_SIM(sim_count("launches") - before, <=, 2);
    call_expect(call);
    call_check(call);
    call_free(call);
}

CASE(one_launch_each_way) { for_each_form(line_of_ranks(true), count_launches); }

// The buffers are filled by work that is still queued when the call is made.
static void fill_on_the_default_stream(Plan plan) {
    if (plan.timing == PERSISTENT && starts_only_once(plan)) {
        return;
    }
    for (Layout layout = INTS; layout <= STRIDED; layout += STRIDED) {
        plan.layouts[SEND] = plan.layouts[RECEIVE] = layout;
        Call *call = call_new(plan);
        if (plan.timing == PERSISTENT) {
            CHECK_EQ(call_post(call), MPI_SUCCESS);
        }
        for (int side = SEND; side <= RECEIVE; side++) {
            Data *data = &call->sides[side].data;
            CU(cuMemsetD8Async, data->at, 1 + 2 * rank + side, data->count, NULL);
            memset(data->mirror_at, 1 + 2 * rank + side, data->count);
        }
        CHECK_EQ((plan.timing == PERSISTENT ? MPI_SUCCESS : call_post(call)) ?: call_complete(call),
                 MPI_SUCCESS);
        CU(cuStreamSynchronize, NULL);
        call_expect(call);
        call_check(call);
        call_free(call);
    }
}

CASE(ordered_after_the_default_stream) { for_each_form(line_of_ranks(true), fill_on_the_default_stream); }

static long long device_work(void) { return sim_count("launches") + sim_count("copies"); }

static void pass_contiguous_buffers(Plan plan) {
    Pattern pattern = plan.what->pattern;
    bool supported = !reduces(plan.what) || (plan.timing == BLOCKING && pattern <= SCAN);
    plan.layouts[SEND] = plan.layouts[RECEIVE] = INTS;
    Call *call = call_new(plan);
    __typeof__(tempi_shim_device_buffers) *taken = TEMPI_SIM_HOOK(tempi_shim_device_buffers);
    long long work = device_work(), buffers = taken ? taken() : 0;
    CHECK_EQ(call_post(call) ?: call_complete(call), MPI_SUCCESS);
    CHECK_SIM(device_work() == work, ==, supported);
    CHECK_SIM((long long)taken() > buffers, ==, supported);
    call_expect(call);
    call_check(call);
    call_free(call);
}

// On a communicator from MPI_Comm_idup, every call is the library's own.
CASE(cuda_aware_library_keeps_contiguous_buffers) {
    MPI_Comm line = line_of_ranks(true), comm;
    MPI_Request request;
    MPI_Comm_idup(line, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&line);
    for_each_form(comm, pass_contiguous_buffers);
}

// Each nonblocking and each persistent collective, all under way at once. The references are made first.
enum { FORMS = 2 * (COLLECTIVE_COUNT - 1) };
static void post_all(MPI_Comm comm, Call *calls[FORMS], MPI_Request requests[FORMS]) {
    for (int i = 0; i < FORMS; i++) {
        Layout layout = STRIDED + (reduces(&COLLECTIVES[i / 2]) ? 0 : rank % 2);
        calls[i] = call_new((Plan){&COLLECTIVES[i / 2], comm, NONBLOCKING + i % 2, ON_DEVICE(layout)});
        call_expect(calls[i]);
    }
    for (int i = 0; i < FORMS; i++) {
        CHECK_EQ(call_post(calls[i]), MPI_SUCCESS);
    }
    for (int i = 0; i < FORMS; i++) {
        if (calls[i]->plan.timing == PERSISTENT) {
            MPI_Start(&calls[i]->request);
        }
        requests[i] = calls[i]->request;
    }
}

static void finish_one(Call *call, MPI_Request request) {
    describe("%s", call->name);
    call->request = request;
    call_check(call);
    call_free(call);
}

CASE(many_outstanding_complete_in_any_order) {
    MPI_Comm comm = line_of_ranks(true);
    Call *calls[FORMS];
    MPI_Request requests[FORMS];
    post_all(comm, calls, requests);
    check_collective((Plan){collective("Alltoallw"), comm, ON_DEVICE(SHUFFLED)});
    for (int i = 0; i < FORMS; i++) {
        int index = rank == 0 ? i : FORMS - 1 - i;
        if (rank == 2) {
            MPI_Waitany(FORMS, requests, &index, MPI_STATUS_IGNORE);
        } else {
            MPI_Wait(&requests[index], MPI_STATUS_IGNORE);
        }
        finish_one(calls[index], requests[index]);
        requests[index] = MPI_REQUEST_NULL;
    }
    MPI_Comm_free(&comm);
}

CASE(types_freed_while_pending) {
    MPI_Comm comm = line_of_ranks(true);
    Call *calls[FORMS];
    MPI_Request requests[FORMS];
    post_all(comm, calls, requests);
    for (int i = 0; i < FORMS; i++) {
        // A user operator is given the handle, which it could no longer ask about.
        if (!reduces(calls[i]->plan.what)) {
            call_free_types(calls[i]);
        }
    }
    CHECK_EQ(wait_all(FORMS, requests), MPI_SUCCESS);
    for (int i = 0; i < FORMS; i++) {
        finish_one(calls[i], requests[i]);
    }
    MPI_Comm_free(&comm);
}

CASE(communicator_freed_while_pending) {
    const char *names[] = {"Alltoallw", "Neighbor_alltoallv", "Neighbor_allgather"};
    for (int i = 0; i < 2 * LENGTH(names); i++) {
        MPI_Comm comm = line_of_ranks(true);
        Call *call =
            call_new((Plan){collective(names[i / 2]), comm, NONBLOCKING + i % 2, ON_DEVICE(STRIDED)});
        call_expect(call);
        CHECK_EQ(call_post(call), MPI_SUCCESS);
        MPI_Comm_free(&comm);
        call_free_types(call);
        CHECK_EQ(call_complete(call), MPI_SUCCESS);
        finish_one(call, call->request);
    }
}

// MPICH has about 2,000 communicators to give, so we can't keep a second for each.
CASE(thousands_of_topologies) {
    enum { KEPT = 1500, CHURNED = 2100, EVERY = 300 };
    static MPI_Comm kept[KEPT];
    for (int i = 0; i < KEPT + CHURNED; i++) {
        MPI_Comm comm = one_way_ring();
        if (i % EVERY == 0) {
            check_collective(
                (Plan){collective("Neighbor_alltoallw"), comm, i / EVERY % 3, ON_DEVICE(STRIDED)});
        }
        if (i < CHURNED) {
            MPI_Comm_free(&comm);
        } else {
            kept[i - CHURNED] = comm;
        }
    }
    for (int i = 0; i < KEPT; i++) {
        MPI_Comm_free(&kept[i]);
    }
}

// Rank 0 alone has made too many for us to give it another private communicator.
CASE(one_rank_holds_many_topologies) {
    MPI_Comm own[100];
    for (int i = 0; i < LENGTH(own) && rank == 0; i++) {
        MPI_Cart_create(MPI_COMM_SELF, 1, &(int){1}, &(int){false}, false, &own[i]);
    }
    for_each_form(line_of_ranks(true), check_collective);
    for (int i = 0; i < LENGTH(own) && rank == 0; i++) {
        MPI_Comm_free(&own[i]);
    }
}

static int copies, deletions;

static int on_copy(MPI_Comm comm, int key, void *state, void *value, void *copy, int *copied) {
    (void)comm, (void)key, (void)state;
    copies++;
    *(void **)copy = value;
    *copied = true;
    return MPI_SUCCESS;
}

static int on_delete(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)value, (void)state;
    deletions++;
    return MPI_SUCCESS;
}

CASE(attribute_callbacks_are_not_run) {
    MPI_Comm line = line_of_ranks(true), comm;
    int key;
    MPI_Comm_create_keyval(on_copy, on_delete, &key, NULL);
    MPI_Comm_set_attr(line, key, NULL);
    MPI_Comm_dup(line, &comm);
    MPI_Comm_free(&line);
    for_each_form(comm, check_collective);
    CHECK_EQ(copies, 1);
    CHECK_EQ(deletions, 2);
    MPI_Comm_free_keyval(&key);
}

static void beside_a_wildcard(Plan plan) {
    Data in = data_new(DEVICE, 100, MPI_INT, 0), out = data_new(HOST, 100, MPI_INT, 1);
    MPI_Request request;
    MPI_Status status;
    int matched;
    MPI_Irecv(DATA(in), MPI_ANY_SOURCE, MPI_ANY_TAG, plan.comm, &request);
    check_collective(plan);
    MPI_Test(&request, &matched, MPI_STATUS_IGNORE);
    CHECK(!matched);
    MPI_Send(DATA(out), rank, 7, plan.comm);
    MPI_Wait(&request, &status);
    CHECK_STATUS(status, rank, 7, 100, MPI_INT);
    FINISH_RECEIVED(in, 1);
    FINISH(out);
}

CASE(wildcard_receives_match_nothing_of_ours) { for_each_form(line_of_ranks(true), beside_a_wildcard); }

// Persistent collectives on one communicator are told apart, whatever MPI_Startall's order on each rank.
CASE(persistent_calls_start_in_any_order) {
    MPI_Comm comm = one_way_ring();
    Call *calls[2];
    MPI_Request requests[2];
    for (int i = 0; i < 2; i++) {
        calls[i] = call_new((Plan){collective("Neighbor_alltoallw"), comm, PERSISTENT, ON_DEVICE(STRIDED)});
        CHECK_EQ(call_expect(calls[i]) ?: call_post(calls[i]), MPI_SUCCESS);
        requests[(i + rank) % 2] = calls[i]->request;
    }
    MPI_Startall(2, requests);
    CHECK_EQ(wait_all(2, requests), MPI_SUCCESS);
    for (int i = 0; i < 2; i++) {
        finish_one(calls[i], requests[(i + rank) % 2]);
    }
    MPI_Comm_free(&comm);
}

// The pointer is moved far back, and the offsets as far on. An MPI with only int offsets can't take those of
// a `V` buffer in host memory, since they count elements.
CASE(large_offsets_are_narrowed) {
    const MPI_Count far = 16 * GiB;
    MPI_Comm line = line_of_ranks(false);
    for (EACH_COLLECTIVE(what)) {
        Pattern pattern = what->pattern;
        for (int i = 0; i < 4 && what->spacing != EVEN && !reduces(what); i++) {
            Kind kind = what->spacing == W && rank == 1 ? HOST : DEVICE;
            Call *call =
                call_new((Plan){what, line, i % 2, .large = true, .kinds = {kind, kind}, .full = true});
            int index = pattern == SCATTER || (i / 2 && pattern == NEIGHBOR_ALLTOALL) ? SEND : RECEIVE;
            Side *side = &call->sides[index];
            describe("%s, turn %d", call->name, i);
            CHECK_EQ(call_expect(call), MPI_SUCCESS);
            for (int block = 0; block < MOST_BLOCKS; block++) {
                side->offsets[block] += what->spacing == W ? far : far / (int)sizeof(int);
            }
            side->data.at -= far;
            CHECK_EQ(call_post(call) ?: call_complete(call), MPI_SUCCESS);
            side->data.at += far;
            call_check(call);
            call_free(call);
        }
    }
    MPI_Comm_free(&line);
}
