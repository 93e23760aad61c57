// Back-to-back nonblocking sends, from rank 0 to rank 1, which the library may hold so that they share a
// launch.
//
// A process that is descheduled between two sends ends its burst early. So a case that needs a burst tries
// until it sees one, and checks the bytes of every attempt.
#include <unistd.h>

#include "forms.h"
#include "tempi_sim.h"
#include "together.h"

enum { RUN = 8, PART = 3, ATTEMPTS = 300, REAL_GPU_ATTEMPTS = 10 };

typedef struct {
    MPI_Datatype type;
    MPI_Comm comm;
    Data data[RUN];
    MPI_Request requests[RUN];
} Run;

static Run run_new(void) {
    Run run = {.type = strided(4, 2)};
    MPI_Comm_dup(WORLD, &run.comm);
    for (int i = 0; i < RUN; i++) {
        run.data[i] = data_new(DEVICE, 1, run.type, rank * RUN + i);
        run.requests[i] = MPI_REQUEST_NULL;
    }
    return run;
}

static void run_free(Run *run) {
    for (int i = 0; i < RUN; i++) {
        FINISH(run->data[i]);
    }
    MPI_Type_free(&run->type);
    if (run->comm != MPI_COMM_NULL) {
        MPI_Comm_free(&run->comm);
    }
}

// Returns whether they were all held, which only the simulator can tell.
static bool send_first(Run *run, int count) {
    long long launches = sim_count("launches");
    for (int i = 0; i < count; i++) {
        MPI_Isend(DATA(run->data[i]), 1, 0, run->comm, &run->requests[i]);
    }
    return simulated() && sim_count("launches") == launches;
}

static void receive_one(Run *run, int seed) {
    Data in = data_new(DEVICE, 1, run->type, 99);
    MPI_Recv(DATA(in), 0, 0, run->comm, MPI_STATUS_IGNORE);
    FINISH_RECEIVED(in, seed);
}

static void receive_first(Run *run, int count) {
    for (int i = 0; i < count; i++) {
        receive_one(run, i);
    }
}

// Also teaches the library to expect RUN sends. Returns the sender's launches.
static long long whole_run(Run *run) {
    long long before = sim_count("launches");
    if (rank == 0) {
        send_first(run, RUN);
        wait_all(RUN, run->requests);
    }
    long long launches = sim_count("launches") - before;
    MPI_Barrier(WORLD);
    if (rank == 1) {
        receive_first(run, RUN);
    }
    MPI_Barrier(WORLD);
    return launches;
}

// Repeats `attempt` until rank 0's returns true.
static void until_seen(bool (*attempt)(Run *)) {
    int seen = false;
    for (int i = 0; i < (simulated() ? ATTEMPTS : REAL_GPU_ATTEMPTS) && !seen; i++) {
        Run run = run_new();
        whole_run(&run);
        seen = attempt(&run);
        MPI_Bcast(&seen, 1, MPI_INT, 0, WORLD);
        run_free(&run);
    }
    CHECK_SIM(seen, ==, true);
}

static bool in_one_launch(Run *run) { return whole_run(run) == 1; }

CASE(run_shares_one_launch) { until_seen(in_one_launch); }

static bool with_other_calls_between(Run *run) {
    if (rank == 1) {
        return MPI_Barrier(WORLD), receive_first(run, RUN), false;
    }
    MPI_Request receives[RUN];
    long long before = sim_count("launches");
    for (int i = 0; i < RUN; i++) {
        MPI_Datatype type = strided(4, 2);
        MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, run->comm, &receives[i]);
        MPI_Isend(run->data[i].at, 1, type, 1, 0, run->comm, &run->requests[i]);
        MPI_Type_free(&type);
    }
    wait_all(RUN, run->requests);
    wait_all(RUN, receives);
    MPI_Barrier(WORLD);
    return sim_count("launches") == before + 1;
}

CASE(receives_and_type_calls_do_not_end_a_run) { until_seen(with_other_calls_between); }

CASE(nothing_is_held_without_a_timer) {
    Run run = run_new();
    for (int round = 0; round < 10; round++) {
        long long launches = whole_run(&run);
        CHECK_SIM(rank == 0 ? launches : RUN, ==, RUN);
    }
    run_free(&run);
}

static Shared received;

static bool then_stop_calling(Run *run) {
    if (rank == 1) {
        receive_first(run, PART);
        *received.counter = 1;
        return false;
    }
    bool held = send_first(run, PART);
    await(received.counter, 1);
    *received.counter = 0;
    wait_all(PART, run->requests);
    return held;
}

static bool after_a_long_silence(Run *run) {
    // Not a deadline: it only gives the timer the time to go to sleep.
    usleep(300 * 1000);
    return then_stop_calling(run) || !simulated();
}

CASE(timer_posts_what_is_held) {
    received = shared_new();
    until_seen(then_stop_calling);
    until_seen(after_a_long_silence);
    shared_free(&received);
}

static struct {
    Form form;
    bool exchange, on_another_thread;
    Kind kind;
    Data data;
    MPI_Comm comm;
    atomic_int go;
} chaser;
enum { CHASER_SEED = 50 };

static void *chase(void *unused) {
    Envelope to = {1, 0, chaser.comm}, nobody = {MPI_PROC_NULL, 0, chaser.comm};
    Transfer transfer;
    await(&chaser.go, 1);
    chaser.exchange
        ? exchange_begin(chaser.form, &chaser.data, to, &(Data){.type = MPI_INT}, nobody, &transfer)
        : send_begin(chaser.form, &chaser.data, to, &transfer);
    transfer_end(&transfer);
    return unused;
}

// The receives are posted first, for the ready mode's sake.
static bool then_chase(Run *run) {
    chaser.data = data_new(chaser.kind, 1, run->type, CHASER_SEED + rank);
    chaser.comm = run->comm, chaser.go = 0;
    for (int i = 0; i <= PART && rank == 1; i++) {
        MPI_Irecv(i < PART ? run->data[i].at : chaser.data.at, 1, run->type, 0, 0, run->comm,
                  &run->requests[i]);
        expect_message(i < PART ? &run->data[i] : &chaser.data, 1, run->type, i < PART ? i : CHASER_SEED);
    }
    MPI_Barrier(WORLD);
    bool held = false;
    if (rank == 0) {
        pthread_t thread = chaser.on_another_thread ? spawn(chase, NULL) : 0;
        held = send_first(run, PART);
        chaser.go = 1;
        chaser.on_another_thread ? join(thread) : (void)chase(NULL);
    }
    wait_all(RUN, run->requests);
    FINISH(chaser.data);
    return held;
}

static void check_chasers(bool on_another_thread) {
    need_send_buffer();
    chaser.on_another_thread = on_another_thread;
    for (int f = 0; f < SEND_FORMS + EXCHANGE_FORMS; f++) {
        chaser.exchange = f >= SEND_FORMS;
        chaser.form = chaser.exchange ? exchange_form((f - SEND_FORMS) & ~1) : send_form(f & ~1);
        chaser.kind = f % 2 ? DEVICE : HOST;
        describe("%s from %s memory", chaser.form.name, KIND_NAMES[chaser.kind]);
        if (!chaser.form.replace) {
            until_seen(then_chase);
        }
    }
}

CASE(no_send_overtakes_a_burst) { check_chasers(false); }
CASE(no_other_thread_overtakes_a_burst) { check_chasers(true); }

static bool then_free_the_communicator(Run *run) {
    if (rank == 1) {
        return receive_first(run, PART), MPI_Comm_free(&run->comm), false;
    }
    bool held = send_first(run, PART);
    MPI_Comm_free(&run->comm);
    wait_all(PART, run->requests);
    return held;
}

static bool then_free_the_requests(Run *run) {
    bool held = rank == 0 && send_first(run, PART);
    rank == 0 ? free_all(PART, run->requests) : receive_first(run, PART);
    LIBRARY(PMPI_Barrier)(WORLD);
    return held;
}

CASE(communicator_freed_while_held) { until_seen(then_free_the_communicator); }
CASE(requests_freed_while_held) { until_seen(then_free_the_requests); }

// Each send fails either as it is made or as it completes, and none arrives.
static bool with_launches_refused(Run *run) {
    int held = 0;
    MPI_Comm_set_errhandler(run->comm, MPI_ERRORS_RETURN);
    if (rank == 0) {
        sim_fail("cuLaunchKernel", 0, TEMPI_SIM_ALWAYS, 701);
        for (int i = 0; i < RUN; i++) {
            held += MPI_Isend(DATA(run->data[i]), 1, 1, run->comm, &run->requests[held]) == MPI_SUCCESS;
        }
        MPI_Status statuses[RUN];
        if (held > 0) {
            CHECK(is_other_error(MPI_Wait(&run->requests[0], statuses)));
        }
        if (held > 1) {
            CHECK_EQ(class_of(MPI_Waitall(held - 1, &run->requests[1], statuses)), MPI_ERR_IN_STATUS);
        }
        for (int i = 0; i < held; i++) {
            CHECK(i == 0 || is_other_error(statuses[i - 1].MPI_ERROR));
            CHECK(run->requests[i] == MPI_REQUEST_NULL);
        }
        sim_fail("cuLaunchKernel", 0, 0, 0);
    }
    whole_run(run);
    int stray;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, run->comm, &stray, MPI_STATUS_IGNORE);
    CHECK(!stray);
    return held > PART;
}

CASE(failure_reaches_every_held_send) {
    need_simulator();
    until_seen(with_launches_refused);
}
