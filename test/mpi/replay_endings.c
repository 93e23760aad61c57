// How a halo that is being replayed comes to an end: by an error, by frees, or with other threads at work.
#include <signal.h>
#include <unistd.h>

#include "run.h"
#include "together.h"

enum { LANES = 3, BLOCKS = 24, ROOM = 4 * BLOCKS, ROUNDS = 40, UNTOUCHED = -1, HOST_TAG = 50 };
enum { OUT, IN };

typedef struct {
    MPI_Comm comm;
    MPI_Datatype type;
    Memory memory[2];
    int other, round;
    // How many items each lane sends. There is room for two.
    int sent[LANES];
    MPI_Request requests[2 * LANES];
    MPI_Status statuses[2 * LANES];
} Halo;

static int value(int sender, int round, int index) { return (round * 4 + sender) * 1000 + index; }

static void allocate(Halo *halo, size_t bytes) {
    halo->memory[OUT] = memory_new(DEVICE, bytes), halo->memory[IN] = memory_new(DEVICE, bytes);
}

static Halo halo_new(int other) {
    Halo halo = {.other = other, .sent = {1, 1, 1}};
    MPI_Datatype vector;
    MPI_Comm_dup(WORLD, &halo.comm);
    MPI_Type_vector(BLOCKS, 1, 2, MPI_INT, &vector);
    MPI_Type_create_resized(vector, 0, 2 * BLOCKS * sizeof(int), &halo.type);
    MPI_Type_commit(&halo.type);
    MPI_Type_free(&vector);
    allocate(&halo, 64 * KiB);
    return halo;
}

static void halo_free(Halo *halo) {
    memory_free(&halo->memory[OUT]), memory_free(&halo->memory[IN]);
    if (halo->comm != MPI_COMM_NULL) {
        MPI_Type_free(&halo->type), MPI_Comm_free(&halo->comm);
    }
}

static void post(Halo *halo) {
    int ints[LANES * ROOM], *out = (int *)halo->memory[OUT].start, *in = (int *)halo->memory[IN].start;
    halo->round++;
    for (int i = 0; i < LENGTH(ints); i++) {
        ints[i] = value(rank, halo->round, i);
    }
    memory_copy(&halo->memory[OUT], out, ints, sizeof ints);
    memset(ints, UNTOUCHED, sizeof ints);
    memory_copy(&halo->memory[IN], in, ints, sizeof ints);
    LIBRARY(PMPI_Barrier)(halo->comm);
    for (int lane = 0; lane < LANES; lane++) {
        MPI_Irecv(in + lane * ROOM, 1, halo->type, halo->other, lane, halo->comm, &halo->requests[lane]);
    }
    for (int lane = 0; lane < LANES; lane++) {
        MPI_Isend(out + lane * ROOM, halo->sent[lane], halo->type, halo->other, lane, halo->comm,
                  &halo->requests[LANES + lane]);
    }
}

static void check_lanes(Halo *halo, int lanes) {
    int ints[LANES * ROOM];
    memory_copy(&halo->memory[IN], ints, halo->memory[IN].start, sizeof ints);
    for (int i = 0; i < lanes * ROOM; i++) {
        bool arrives = i % 2 == 0 && i % ROOM < 2 * BLOCKS;
        CHECK_EQ(ints[i], arrives ? value(halo->other, halo->round, i) : UNTOUCHED);
    }
}

static void finish(Halo *halo) {
    SUCCEED(MPI_Waitall(2 * LANES, halo->requests, halo->statuses));
    for (int lane = 0; lane < LANES; lane++) {
        CHECK_STATUS(halo->statuses[lane], halo->other, lane, BLOCKS, MPI_INT);
    }
    check_lanes(halo, LANES);
}

static void repeat(Halo *halo, int rounds) {
    for (int i = 0; i < rounds; i++) {
        describe("round %d", halo->round + 1);
        post(halo), finish(halo);
    }
}

CASE(freed_memory_is_unmapped) {
    need_simulator();
    Halo halo = halo_new(peer);
    repeat(&halo, ROUNDS);
    for (int turn = 0; turn < 3; turn++) {
        long long before = sim_count("live_device_bytes");
        Halo large = halo_new(peer);
        memory_free(&large.memory[OUT]), memory_free(&large.memory[IN]);
        allocate(&large, 512 * MiB);
        repeat(&large, ROUNDS);
        memory_free(&large.memory[OUT]), memory_free(&large.memory[IN]);
        for (int polls = 0; polls < 3000 && sim_count("live_device_bytes") > before + (long long)(256 * MiB);
             polls++) {
            usleep(1000);
        }
        CHECK_LE(sim_count("live_device_bytes"), before + 256 * MiB);
        MPI_Type_free(&large.type), MPI_Comm_free(&large.comm);
    }
    halo_free(&halo);
}

CASE(long_message_is_truncated) {
    Halo halo = halo_new(peer);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(halo.comm, MPI_ERRORS_RETURN);
    for (int turn = 0; turn < 3; turn++) {
        repeat(&halo, ROUNDS);
        halo.sent[LANES - 1] = rank == 0 ? 2 : 1;
        // In the end the long message is itself part of a replay.
        for (int i = 0; i < (turn < 2 ? 1 : ROUNDS); i++) {
            post(&halo);
            if (rank == 0) {
                finish(&halo);
                continue;
            }
            CHECK_EQ(class_of(MPI_Waitall(2 * LANES, halo.requests, halo.statuses)), MPI_ERR_IN_STATUS);
            CHECK_EQ(class_of(halo.statuses[LANES - 1].MPI_ERROR), MPI_ERR_TRUNCATE);
            halo.requests[LANES - 1] = MPI_REQUEST_NULL;
            SUCCEED(MPI_Waitall(2 * LANES, halo.requests, halo.statuses));
            check_lanes(&halo, LANES - 1);
        }
        halo.sent[LANES - 1] = 1;
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    halo_free(&halo);
}

// MPICH gives the errors of an array call to another communicator's handler, which here would end the job.
CASE(truncation_waits_for_its_own_call) {
    Halo halo = halo_new(peer);
    MPI_Comm_set_errhandler(halo.comm, MPI_ERRORS_RETURN);
    for (int turn = 0; turn < 5; turn++) {
        repeat(&halo, ROUNDS / 2);
        halo.sent[LANES - 1] = rank == 0 ? 2 : 1;
        post(&halo);
        halo.sent[LANES - 1] = 1;
        LIBRARY(PMPI_Barrier)(halo.comm);
        if (rank == 0) {
            finish(&halo);
            continue;
        }
        SUCCEED(MPI_Waitall(LANES, halo.requests + LANES, halo.statuses));
        for (int lane = 0; lane < LANES; lane++) {
            int error = MPI_Wait(&halo.requests[lane], halo.statuses);
            CHECK_EQ(class_of(error), lane == LANES - 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        }
        check_lanes(&halo, LANES - 1);
    }
    halo_free(&halo);
}

// Rank 0 only sends, and may be any number of rounds ahead.
CASE(sender_runs_ahead) {
    Halo halo = halo_new(peer);
    Memory *memory = &halo.memory[rank == 0 ? OUT : IN];
    int ints[LANES * ROOM];
    uint64_t state = rank;
    for (halo.round = 0; halo.round < 400 && rank < 2; halo.round++) {
        for (int i = 0; i < LENGTH(ints); i++) {
            ints[i] = rank == 0 ? value(rank, halo.round, i) : UNTOUCHED;
        }
        memory_copy(memory, memory->start, ints, sizeof ints);
        if (random_between(&state, 0, 50) == 0) {
            usleep(random_between(&state, 0, 12000));
        }
        for (int lane = 0; lane < LANES; lane++) {
            int *at = (int *)memory->start + lane * ROOM;
            rank == 0 ? MPI_Isend(at, 1, halo.type, peer, 0, halo.comm, &halo.requests[lane])
                      : MPI_Irecv(at, 1, halo.type, peer, 0, halo.comm, &halo.requests[lane]);
        }
        SUCCEED(MPI_Waitall(LANES, halo.requests, halo.statuses));
        check_lanes(&halo, rank == 0 ? 0 : LANES);
    }
    halo_free(&halo);
}

CASE(later_work_is_not_waited_for) {
    Halo halo = halo_new(peer);
    for (int turn = 0; turn < 3; turn++) {
        repeat(&halo, ROUNDS / 2);
        post(&halo);
        Gate *gate = gate_close(NULL, 5000);
        finish(&halo);
        CHECK(gate_open(gate));
    }
    halo_free(&halo);
}

CASE(communicator_and_type_freed_while_pending) {
    for (int turn = 0; turn < 4; turn++) {
        Halo halo = halo_new(peer);
        repeat(&halo, ROUNDS);
        post(&halo);
        MPI_Type_free(&halo.type), MPI_Comm_free(&halo.comm);
        finish(&halo);
        halo_free(&halo);
    }
}

CASE(messages_to_oneself) {
    Halo halo = halo_new(rank);
    repeat(&halo, 300);
    halo_free(&halo);
}

CASE(receives_freed) {
    Halo halo = halo_new(peer);
    for (int turn = 0; turn < 3; turn++) {
        repeat(&halo, ROUNDS);
        post(&halo);
        MPI_Request_free(&halo.requests[turn]);
        MPI_Waitall(2 * LANES, halo.requests, halo.statuses);
        MPI_Barrier(halo.comm);
        check_lanes(&halo, LANES);
    }
    halo_free(&halo);
}

// Rank 0 tests a few times, and then is in the library's barrier, which rank 1 joins only once it has
// finished.
CASE(peer_finishes_while_we_are_elsewhere) {
    Halo halo = halo_new(peer);
    for (int tests = 0; tests < 6; tests++) {
        int done = false;
        repeat(&halo, ROUNDS / 2);
        post(&halo);
        for (int i = 0; i < tests && rank == 0 && !done; i++) {
            MPI_Testall(2 * LANES, halo.requests, &done, halo.statuses);
            usleep(200);
        }
        if (rank != 0) {
            finish(&halo);
        }
        LIBRARY(PMPI_Barrier)(WORLD);
        if (rank == 0) {
            done ? check_lanes(&halo, LANES) : finish(&halo);
        }
    }
    halo_free(&halo);
}

// Another call has just seen the old buffers, whose addresses the new ones take.
CASE(reallocated_after_another_call) {
    Halo halo = halo_new(peer);
    for (int call = 0; call < 7; call++) {
        repeat(&halo, ROUNDS / 2);
        char *out = halo.memory[OUT].start, *in = halo.memory[IN].start;
        MPI_Request request;
        if (call == 0) {
            MPI_Sendrecv(out, 1, halo.type, peer, 0, in, 1, halo.type, peer, 0, halo.comm, halo.statuses);
        } else if (call <= 2 && rank % 2 == call % 2) {
            MPI_Send(out, 1, halo.type, peer, 0, halo.comm);
        } else if (call <= 2) {
            MPI_Recv(in, 1, halo.type, peer, 0, halo.comm, halo.statuses);
        } else if (call == 3) {
            MPI_Pack(out, 1, halo.type, in, ROOM * sizeof(int), &(int){0}, halo.comm);
        } else if (call == 4) {
            MPI_Send_init(out, 1, halo.type, peer, 0, halo.comm, &request), MPI_Request_free(&request);
        } else if (call == 5) {
            MPI_Alltoall(out, 1, halo.type, in, 1, halo.type, halo.comm);
        } else {
            MPI_Irecv(in, 1, halo.type, peer, 0, halo.comm, &request), MPI_Cancel(&request);
            MPI_Wait(&request, halo.statuses);
        }
        memory_free(&halo.memory[OUT]), memory_free(&halo.memory[IN]);
        allocate(&halo, 64 * KiB);
    }
    repeat(&halo, ROUNDS / 2);
    halo_free(&halo);
}

CASE(context_is_reset) {
    for (int turn = 0; turn < 3; turn++) {
        use_device(0);
        static Halo halo;
        turn == 0 ? (void)(halo = halo_new(peer)) : allocate(&halo, 64 * KiB);
        repeat(&halo, ROUNDS);
        MPI_Barrier(WORLD);
        if (turn == 2) {
            halo_free(&halo);
        } else if (rank == turn) {
            CU(cuDevicePrimaryCtxReset_v2, 0);
        }
    }
}

static Halo halos[3];
static CUcontext context;

static void repeat_on_thread(int index) {
    if (index > 0) {
        CU(cuCtxSetCurrent, context);
    }
    repeat(&halos[index], 50 + 100 * index);
}

CASE(threads_with_a_halo_each) {
    context = use_device(0);
    for (int i = 0; i < LENGTH(halos); i++) {
        halos[i] = halo_new(peer);
        repeat(&halos[i], ROUNDS);
    }
    on_threads(LENGTH(halos), repeat_on_thread);
    for (int i = 0; i < LENGTH(halos); i++) {
        halo_free(&halos[i]);
    }
}

static atomic_int halo_is_over, naps;

static void nap(int signal) {
    (void)signal, naps++;
    usleep(500);
}

static void *exchange_nothing(void *argument) {
    Halo *halo = argument;
    int counts[1] = {0};
    while (!halo_is_over) {
        MPI_Alltoallv(halo->memory[OUT].start, counts, counts, halo->type, halo->memory[IN].start, counts,
                      counts, halo->type, halo->comm);
    }
    return NULL;
}

// That thread is descheduled, somewhere in its call, while the halo is posted.
CASE(another_thread_makes_empty_collectives) {
    Halo halo = halo_new(peer), own = halo_new(rank);
    MPI_Comm_free(&own.comm), MPI_Comm_dup(MPI_COMM_SELF, &own.comm);
    repeat(&halo, ROUNDS);
    halo_is_over = false;
    naps = 0;
    void (*usual)(int) = signal(SIGUSR1, nap);
    pthread_t other = spawn(exchange_nothing, &own);
    for (int i = 1; i <= 100; i++) {
        pthread_kill(other, SIGUSR1);
        await(&naps, i);
        post(&halo);
        usleep(1000);
        finish(&halo);
    }
    halo_is_over = true;
    join(other);
    signal(SIGUSR1, usual);
    halo_free(&halo), halo_free(&own);
}

static void exchange_on_thread(int index) {
    Halo *halo = &halos[index];
    int ints[2 * BLOCKS];
    CU(cuCtxSetCurrent, context);
    for (int round = 0; round < 1000; round++) {
        for (int i = 0; i < LENGTH(ints); i++) {
            ints[i] = value(index, round, i);
        }
        memory_copy(&halo->memory[OUT], halo->memory[OUT].start, ints, sizeof ints);
        MPI_Neighbor_alltoall(halo->memory[OUT].start, 1, halo->type, halo->memory[IN].start, 1, halo->type,
                              halo->comm);
        memory_copy(&halo->memory[IN], ints, halo->memory[IN].start, sizeof ints);
        for (int i = 0; i < LENGTH(ints); i += 2) {
            CHECK_EQ(ints[i], value(index, round, i));
        }
    }
}

CASE(threads_with_a_collective_each) {
    context = use_device(0);
    for (int i = 0; i < LENGTH(halos); i++) {
        int weight = 1;
        halos[i] = halo_new(peer);
        MPI_Comm_free(&halos[i].comm);
        MPI_Dist_graph_create_adjacent(WORLD, 1, &peer, &weight, 1, &peer, &weight, MPI_INFO_NULL, false,
                                       &halos[i].comm);
    }
    on_threads(LENGTH(halos), exchange_on_thread);
    for (int i = 0; i < LENGTH(halos); i++) {
        halo_free(&halos[i]);
    }
}

static void *listen_on_host(void *argument) {
    Halo *halo = argument;
    for (int i = 0, word; i < 10; i++) {
        MPI_Recv(&word, 1, MPI_INT, peer, HOST_TAG, halo->comm, MPI_STATUS_IGNORE);
        CHECK_EQ(word, i);
    }
    return NULL;
}

CASE(another_thread_listens) {
    Halo halo = halo_new(peer);
    Memory word = memory_new(DEVICE, sizeof(int));
    repeat(&halo, ROUNDS);
    pthread_t listener = spawn(listen_on_host, &halo);
    for (int i = 0; i < 10; i++) {
        repeat(&halo, ROUNDS / 2);
        memory_copy(&word, word.start, &i, sizeof i);
        MPI_Send(i % 2 ? word.start : (char *)&i, 1, MPI_INT, peer, HOST_TAG, halo.comm);
    }
    join(listener);
    memory_free(&word);
    halo_free(&halo);
}

// The timer takes over a held send after a millisecond or two, and a send from the host may come just then.
CASE(host_send_stays_behind_a_held_one) {
    enum { RECEIVES = 300, LAST_TAG = RECEIVES + 1 };
    static MPI_Request requests[RECEIVES + 4];
    static MPI_Status statuses[RECEIVES + 4];
    Memory memory = memory_new(DEVICE, sizeof(int) * (RECEIVES + 4));
    int *device = (int *)memory.start, host[RECEIVES] = {0};
    uint64_t state = 1;
    for (int round = 0; round < 600; round++) {
        bool sends_from_host = round > 20 && round % 4 == 0;
        int count = 0;
        describe("round %d", round);
        for (int i = 0; i < RECEIVES && rank == 1; i++) {
            MPI_Send(host, 0, MPI_INT, peer, i, WORLD);
        }
        MPI_Barrier(WORLD);
        if (rank == 0) {
            for (int i = 0; i < RECEIVES; i++) {
                MPI_Irecv(device + 4 + i, 1, MPI_INT, peer, i, WORLD, &requests[count++]);
            }
            MPI_Isend(device, 2, MPI_INT, peer, HOST_TAG, WORLD, &requests[count++]);
            if (sends_from_host) {
                for (double end = MPI_Wtime() + 1e-6 * random_between(&state, 1000, 2200);
                     MPI_Wtime() < end;) {
                }
                MPI_Isend(host, 1, MPI_INT, peer, HOST_TAG, WORLD, &requests[count++]);
            }
            MPI_Isend(device + 2, 2, MPI_INT, peer, LAST_TAG, WORLD, &requests[count++]);
            MPI_Waitall(count, requests, statuses);
            continue;
        }
        for (int ints = 2; ints > !sends_from_host; ints--) {
            MPI_Recv(host, 2, MPI_INT, peer, HOST_TAG, WORLD, statuses);
            CHECK_EQ(count_of(statuses, MPI_INT), ints);
        }
        MPI_Recv(host, 2, MPI_INT, peer, LAST_TAG, WORLD, statuses);
    }
    memory_free(&memory);
}

// Its threads may block on a reply, and no thread of ours may post what is held.
WHOLE_PROGRAM(session_ends_holding) {
    start_mpi();
#ifdef MPI_SESSION_NULL
    MPI_Session session;
    Run run = run_new(new_comm());
    for (int i = 0; i < 3; i++) {
        warm_up(&run);
    }
    SUCCEED(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    if (rank == 0) {
        CHECK(!send_range(&run, 0, PART));
        send_range(&run, PART, RUN);
    } else {
        receive_range(&run, 0, RUN);
    }
    SUCCEED(wait_all(RUN, run.requests));
    run_free(&run);
    MPI_Session_finalize(&session);
#else
    note("sessions, which this MPI lacks");
#endif
    MPI_Finalize();
}

WHOLE_PROGRAM(finalize_with_freed_sends) {
    start_mpi();
    Halo halo = halo_new(peer);
    repeat(&halo, ROUNDS);
    post(&halo);
    if (rank == 0) {
        for (int i = LANES; i < 2 * LANES; i++) {
            MPI_Request_free(&halo.requests[i]);
        }
    } else {
        usleep(20 * 1000);
    }
    finish(&halo);
    MPI_Type_free(&halo.type);
    MPI_Finalize();
}
