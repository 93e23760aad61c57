// Sends that the library holds until the last call of their run, so that they share a launch.
#include <unistd.h>

#include "run.h"
#include "tempi_sim.h"
#include "tickets.h"
#include "together.h"

static bool in_one_launch(Run *run) { return whole_run(run) == 1; }

CASE(run_shares_one_launch) { until_seen(in_one_launch); }

static Shared received;

// Rank 0 sends the first part, and waits outside MPI until that has arrived. Returns whether it was held.
static bool send_part_and_stop_calling(Run *run, void (*meanwhile)(void)) {
    if (rank == 1) {
        receive_range(run, 0, PART);
        *received.counter = 1;
        return false;
    }
    bool held = send_range(run, 0, PART);
    if (meanwhile) {
        meanwhile();
    }
    await(received.counter, 1);
    *received.counter = 0;
    return held;
}

static bool then_stop_calling(Run *run) {
    bool held = send_part_and_stop_calling(run, NULL);
    wait_all(PART, run->requests);
    MPI_Barrier(WORLD);
    return held;
}

static bool after_a_long_silence(Run *run) {
    // Not a deadline: it only gives the timer the time to go to sleep.
    usleep(300 * 1000);
    return then_stop_calling(run) || !simulated();
}

CASE(timer_posts_what_is_held) {
    int level;
    LIBRARY(PMPI_Query_thread)(&level);
    CHECK(level == MPI_THREAD_MULTIPLE || control_run());
    received = shared_new();
    until_seen(then_stop_calling);
    until_seen(after_a_long_silence);
    shared_free(&received);
}

static void check_that_nothing_is_held(Run *run) {
    warm_up(run);
    CHECK_SIM(rank == 0 ? whole_run(run) : (whole_run(run), RUN), ==, RUN);
    then_stop_calling(run);
}

static bool with_a_handler_set_later(Run *run) {
    bool held = in_one_launch(run);
    MPI_Comm recording = recording_comm();
    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(recording, &handler);
    MPI_Comm_set_errhandler(run->comm, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&recording);
    CHECK(!then_stop_calling(run));
    return held;
}

CASE(nothing_is_held_under_a_handler_of_the_applications) {
    received = shared_new();
    Run run = run_new(recording_comm());
    check_that_nothing_is_held(&run);
    run_free(&run);
    until_seen(with_a_handler_set_later);
    shared_free(&received);
}

static Gate *gate;
static void close_gate(void) { gate = gate_close(NULL, NEVER); }

// The two programs that deferral could hang, in one: it leaves a run early, queues work that waits for the
// run's own messages, and waits outside MPI.
CASE(knob_defers_nothing) {
    received = shared_new();
    Run run = run_new(new_comm());
    warm_up(&run);
    stay_direct();
    send_part_and_stop_calling(&run, control_run() ? NULL : close_gate);
    CHECK(!gate || gate_open(gate));
    wait_all(PART, run.requests);
    run_free(&run);
    shared_free(&received);
}

static bool stop_short(Run *run) {
    bool held = rank == 0 && send_range(run, 0, PART);
    rank == 0 ? (void)wait_all(PART, run->requests) : receive_range(run, 0, PART);
    MPI_Barrier(WORLD);
    return held;
}

static bool stop_short_twice(Run *run) {
    enum { LONG_UNUSED = 300 };
    int held = stop_short(run);
    MPI_Bcast(&held, 1, MPI_INT, 0, WORLD);
    if (!held && simulated()) {
        return false;
    }
    then_stop_calling(run);
    bool in_two = whole_run(run) == 2, in_one_again = false;
    then_stop_calling(run);
    for (int round = 0; round < LONG_UNUSED; round++) {
        in_one_again |= whole_run(run) == 1;
    }
    return in_two && in_one_again;
}

CASE(run_ends_where_it_stopped_short) {
    received = shared_new();
    until_seen(stop_short_twice);
    shared_free(&received);
}

static void pause_for_long(void) { usleep(1000); }

static long long finish_run(Run *run, long long launches_before) {
    rank == 0 ? (void)send_range(run, PART, RUN) : receive_range(run, PART, RUN);
    wait_all(RUN, run->requests);
    MPI_Barrier(WORLD);
    return sim_count("launches") - launches_before;
}

// A program that always waits for its peer in the middle never has the sends before that held.
CASE(pause_splits_a_run) {
    enum { ROUNDS = 100 };
    received = shared_new();
    Run run = run_new(new_comm());
    long long fewest = RUN;
    for (int round = 0; round < ROUNDS; round++) {
        long long before = sim_count("launches");
        send_part_and_stop_calling(&run, pause_for_long);
        long long launches = finish_run(&run, before);
        fewest = launches < fewest ? launches : fewest;
    }
    CHECK_SIM(rank == 0 ? fewest : 2, ==, 2);
    run_free(&run);
    shared_free(&received);
}

static bool after_one_pause(Run *run) {
    rank == 0 ? (send_range(run, 0, PART), pause_for_long()) : receive_range(run, 0, PART);
    finish_run(run, 0);
    return in_one_launch(run);
}

CASE(one_late_wake_up_splits_nothing) { until_seen(after_one_pause); }

static bool then_sleep(Run *run) {
    bool held = rank == 0 && send_range(run, 0, PART);
    if (held) {
        sleep(13);
    }
    rank == 0 ? (void)wait_all(PART, run->requests) : receive_range(run, 0, PART);
    return held;
}

CASE(long_hold_is_reported) {
    need_simulator();
    until_seen(then_sleep);
}

static struct {
    Form form;
    bool exchange, on_another_thread;
    enum { ON_THE_DEVICE, ON_THE_HOST, PREDEFINED_ON_THE_HOST, PLACES } place;
    Data data;
    MPI_Comm comm;
    atomic_int go;
} last;
enum { LAST_SEED = 50, INTS = 8 };

static void *send_last(void *unused) {
    Envelope to = {1, 0, last.comm}, nobody = {MPI_PROC_NULL, 0, last.comm};
    const Data *in = last.form.replace ? &last.data : &(Data){.type = MPI_INT};
    Transfer transfer;
    await(&last.go, 1);
    CHECK_EQ(last.exchange ? exchange_begin(last.form, &last.data, to, in, nobody, &transfer)
                           : send_begin(last.form, &last.data, to, &transfer),
             MPI_SUCCESS);
    CHECK_EQ(transfer_end(&transfer), MPI_SUCCESS);
    return unused;
}

// The receives are posted first, for the ready mode's sake.
static bool then_send_another(Run *run) {
    bool predefined = last.place == PREDEFINED_ON_THE_HOST;
    last.data = data_new(last.place == ON_THE_DEVICE ? DEVICE : HOST, predefined ? INTS : 1,
                         predefined ? MPI_INT : run->type, LAST_SEED + rank);
    last.comm = run->comm, last.go = 0;
    for (int i = 0; i <= PART && rank == 1; i++) {
        Data *in = i < PART ? &run->data[i] : &last.data;
        MPI_Irecv(DATA(*in), 0, 0, run->comm, &run->requests[i]);
        expect_message(in, in->count, in->type, i < PART ? i : LAST_SEED);
    }
    MPI_Barrier(WORLD);
    bool held = false;
    if (rank == 0) {
        pthread_t thread = last.on_another_thread ? spawn(send_last, NULL) : 0;
        held = send_range(run, 0, PART);
        last.go = 1;
        last.on_another_thread ? join(thread) : (void)send_last(NULL);
    }
    wait_all(RUN, run->requests);
    FINISH(last.data);
    return held;
}

static void check_every_form(bool on_another_thread) {
    need_send_buffer();
    last.on_another_thread = on_another_thread;
    for (int f = 0; f < SEND_FORMS + EXCHANGE_FORMS; f += 2) {
        for (last.place = 0; last.place < PLACES; last.place++) {
            int large = (f / 2 + last.place) % 2;
            last.exchange = f >= SEND_FORMS;
            last.form = last.exchange ? exchange_form(f - SEND_FORMS + large) : send_form(f + large);
            describe("%s, from place %d", last.form.name, last.place);
            // MPICH 4.0's own MPI_Isendrecv can't take MPI_PROC_NULL or a derived type.
            if (!last.exchange || last.form.timing == BLOCKING || !control_run()) {
                until_seen(then_send_another);
            }
        }
    }
}

CASE(no_send_overtakes_a_held_one) { check_every_form(false); }
CASE(no_other_thread_overtakes_a_held_send) { check_every_form(true); }

static bool then_free_the_communicator(Run *run) {
    if (rank == 1) {
        return receive_range(run, 0, PART), MPI_Comm_free(&run->comm), false;
    }
    bool held = send_range(run, 0, PART);
    MPI_Comm_free(&run->comm);
    wait_all(PART, run->requests);
    return held;
}

static bool then_free_the_requests(Run *run) {
    bool held = rank == 0 && send_range(run, 0, PART);
    rank == 0 ? free_all(PART, run->requests) : receive_range(run, 0, PART);
    MPI_Barrier(WORLD);
    return held;
}

CASE(communicator_freed_while_held) { until_seen(then_free_the_communicator); }
CASE(requests_freed_while_held) { until_seen(then_free_the_requests); }

WHOLE_PROGRAM(finalize_posts_what_is_held) {
    start_mpi();
    Run run = run_new(new_comm());
    warm_up(&run);
    rank == 0 ? (send_range(&run, 0, PART), free_all(PART, run.requests)) : receive_range(&run, 0, PART);
    MPI_Finalize();
}

static void check_that_nothing_else_came(Run *run) {
    int stray;
    whole_run(run);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, run->comm, &stray, MPI_STATUS_IGNORE);
    CHECK(!stray);
}

// Each send fails either as it is made or as it completes, and none arrives.
static bool with_launches_refused(Run *run) {
    int held = 0;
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
        for (int i = 0; i < RUN; i++) {
            run->requests[i] = MPI_REQUEST_NULL;
        }
    }
    check_that_nothing_else_came(run);
    return held >= RUN - 1;
}

CASE(failure_reaches_every_held_send) {
    need_simulator();
    until_seen(with_launches_refused);
}

// The call is otherwise that of last time. Its error is its own, whenever it is reported.
static bool with_one_bad_tag(Run *run) {
    bool held = false;
    if (rank == 0) {
        MPI_Request request;
        held = send_range(run, 0, PART);
        int error = MPI_Isend(DATA(run->data[PART]), 1, -7, run->comm, &request);
        send_range(run, PART + 1, RUN);
        CHECK_EQ(wait_all(RUN, run->requests), MPI_SUCCESS);
        CHECK_EQ(class_of(error ?: MPI_Wait(&request, MPI_STATUS_IGNORE)), MPI_ERR_TAG);
    } else {
        receive_range(run, 0, PART), receive_range(run, PART + 1, RUN);
    }
    check_that_nothing_else_came(run);
    return held;
}

CASE(bad_tag_fails_only_its_own_send) { until_seen(with_one_bad_tag); }
