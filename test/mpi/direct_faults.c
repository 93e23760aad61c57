// The direct route when a rank is elsewhere, gives up its buffer, or runs out of something.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tickets.h"
#include "together.h"
#include "transfers.h"

enum { TAG = 7, SMALL = 1, LARGE = 300, SPOILT = 77 };

// An item is 4,000 bytes, so LARGE of them are more than the library promises to buffer.
static MPI_Datatype item(void) {
    static MPI_Datatype type;
    static bool made;
    if (!made) {
        type = strided(10, 100), made = true;
    }
    return type;
}

typedef enum { IN_A_BARRIER, IN_AN_UNWRAPPED_CALL, ASLEEP } Absence;

// Collective. The `absent` rank returns only once the other has called it too.
static void be_absent(Absence absence, int absent, Shared *signal) {
    if (absence == IN_A_BARRIER) {
        MPI_Barrier(WORLD);
    } else if (absence == IN_AN_UNWRAPPED_CALL) {
        meet();
    } else if (rank != absent) {
        ++*signal->counter;
    } else {
        while (*signal->counter == 0) {
            usleep(1000);
        }
        --*signal->counter;
    }
}

// The send completes while rank 1 is absent, and the buffer is overwritten before that looks.
static void check_absent_receiver(Absence absence, int count, bool synchronous, bool posted) {
    describe("%d items, synchronous %d, posted %d", count, synchronous, posted);
    Shared signal = shared_new();
    Data data = data_new(DEVICE, count, item(), SPOILT);
    for (int round = 0; round < BOTH_WAYS; round++) {
        MPI_Request request;
        clear_the_way();
        if (rank == 0) {
            refill(&data, round);
            (synchronous ? MPI_Ssend : MPI_Send)(DATA(data), 1, TAG, WORLD);
            CHECK_TICKETS(1);
            refill(&data, SPOILT);
        } else if (posted) {
            MPI_Irecv(DATA(data), 0, TAG, WORLD, &request);
        }
        be_absent(absence, 1, &signal);
        if (rank == 1) {
            posted ? MPI_Wait(&request, MPI_STATUS_IGNORE)
                   : MPI_Recv(DATA(data), 0, TAG, WORLD, MPI_STATUS_IGNORE);
            expect_message(&data, count, item(), round);
        }
        CHECK_DATA(data);
    }
    data_free(&data);
    shared_free(&signal);
}

static void without_the_receiver(Absence absence) {
    use_device(0);
    check_absent_receiver(absence, SMALL, false, false);
    check_absent_receiver(absence, SMALL, false, true);
    // These have to be matched, which takes a call of the MPI's.
    if (absence != ASLEEP) {
        check_absent_receiver(absence, SMALL, true, true);
        check_absent_receiver(absence, LARGE, false, true);
    }
}

CASE(receiver_in_a_barrier) { without_the_receiver(IN_A_BARRIER); }
CASE(receiver_in_an_unwrapped_call) { without_the_receiver(IN_AN_UNWRAPPED_CALL); }
CASE(receiver_asleep) { without_the_receiver(ASLEEP); }

// The receive completes while rank 0 is absent.
static void check_absent_sender(Absence absence, Shared *signal, Data *data, uint64_t seed) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) {
        refill(data, seed);
        MPI_Isend(DATA(*data), 1, TAG, WORLD, &request);
        CHECK_TICKETS(1);
    } else {
        MPI_Recv(DATA(*data), 0, TAG, WORLD, MPI_STATUS_IGNORE);
        expect_message(data, data->count, data->type, seed);
    }
    be_absent(absence, 0, signal);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_DATA(*data);
}

static void without_the_sender(Absence absence) {
    use_device(0);
    Shared signal = shared_new();
    for (int i = 0; i < 3; i++) {
        Data data = data_new(i == 2 ? POOL : DEVICE, i == 1 ? LARGE : SMALL, item(), SPOILT);
        for (int round = 0; round < BOTH_WAYS; round++) {
            clear_the_way();
            check_absent_sender(absence, &signal, &data, round);
        }
        data_free(&data);
    }
    shared_free(&signal);
}

CASE(sender_in_a_barrier) { without_the_sender(IN_A_BARRIER); }
CASE(sender_in_an_unwrapped_call) { without_the_sender(IN_AN_UNWRAPPED_CALL); }
CASE(sender_asleep) { without_the_sender(ASLEEP); }

CASE(mapping_is_refused_while_the_sender_sleeps) {
    need_simulator();
    Shared signal = shared_new();
    Data data = data_new(DEVICE, LARGE, item(), SPOILT);
    clear_the_way();
    check_absent_sender(ASLEEP, &signal, &data, 0);
    long long failures = sim_count("injected_failures");
    sim_fail("cuIpcOpenMemHandle", 0, UINT64_MAX, CUDA_ERROR_OUT_OF_MEMORY);
    check_absent_sender(ASLEEP, &signal, &data, 1);
    sim_fail("cuIpcOpenMemHandle", 0, 0, 0);
    CHECK(rank == 0 || sim_count("injected_failures") > failures);
    data_free(&data);
    shared_free(&signal);
}

typedef struct {
    int rank, earlier_messages, skip;
    bool calm; // The sender is elsewhere, so its service thread does the work.
} Fault;

static long long ipc_calls(void) { return sim_count("cuIpcGetMemHandle") + sim_count("cuIpcOpenMemHandle"); }

// Sends from rank 0 to rank 1. Returns this rank's error.
static int send_under(Fault fault, Data *data, uint64_t seed) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    refill(data, rank == 0 ? seed : SPOILT);
    sim_fail("*", fault.skip, rank == fault.rank, CUDA_ERROR_UNKNOWN);
    int error = rank == 0 ? MPI_Isend(DATA(*data), 1, TAG, WORLD, &request) : MPI_SUCCESS, unsent = error;
    LIBRARY(PMPI_Bcast)(&unsent, 1, MPI_INT, 0, WORLD);
    if (rank == 1 && !unsent) {
        // A receive that was never posted leaves the message to the next.
        if (MPI_Irecv(DATA(*data), 0, TAG, WORLD, &request) != MPI_SUCCESS) {
            CHECK_EQ(MPI_Irecv(DATA(*data), 0, TAG, WORLD, &request), MPI_SUCCESS);
        }
        error = MPI_Wait(&request, &status);
    }
    fault.calm ? meet() : (void)0;
    if (rank == 0 && !unsent) {
        error = MPI_Wait(&request, &status);
    }
    meet();
    sim_fail("*", 0, 0, 0);
    if (rank == 1 && !unsent && !error) {
        CHECK_STATUS(status, 0, TAG, data->count, data->type);
        expect_message(data, data->count, data->type, seed);
    }
    if (rank == 0 || !error) {
        CHECK_DATA(*data);
    }
    return error;
}

// Returns how many of the faults became errors.
static int fail_each_call_in_turn(Fault fault) {
    const Fault none = {.rank = -1, .calm = true};
    int errors = 0;
    for (int struck = true; struck; fault.skip++) {
        describe("rank %d fails after %d calls, %d messages in, calm %d", fault.rank, fault.skip,
                 fault.earlier_messages, fault.calm);
        Data data = data_new(DEVICE, SMALL, item(), SPOILT);
        clear_the_way();
        for (int i = 0; i < fault.earlier_messages; i++) {
            CHECK_EQ(send_under(none, &data, i), MPI_SUCCESS);
        }
        long long failures = sim_count("injected_failures"), ipc = ipc_calls();
        errors += send_under(fault, &data, 10) != MPI_SUCCESS;
        struck = sim_count("injected_failures") > failures;
        LIBRARY(PMPI_Bcast)(&struck, 1, MPI_INT, fault.rank, WORLD);
        if (!struck) {
            // The sweep has gone through the direct route's calls, and those that map the buffer.
            CHECK_TICKETS(rank == 0 ? fault.earlier_messages + 1 : 0);
            CHECK(ipc_calls() > ipc || !fault.calm || fault.earlier_messages != 1);
        }
        CHECK_EQ(send_under(none, &data, 11), MPI_SUCCESS);
        data_free(&data);
    }
    return errors;
}

CASE(each_driver_call_fails_in_turn) {
    need_simulator();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int errors = 0;
    for (int i = 0; i < 4 * (BOTH_WAYS + 1); i++) {
        errors +=
            fail_each_call_in_turn((Fault){.rank = i % 2, .calm = i / 2 % 2, .earlier_messages = i / 4});
    }
    CHECK(errors > 0);
}

CASE(both_send_before_either_receives) {
    enum { MESSAGES = 8, INTS = 20 };
    Data out = data_new(DEVICE, INTS, MPI_INT, 0), in = data_new(DEVICE, INTS, MPI_INT, SPOILT);
    for (int other = 0; other < ranks; other++) {
        int with = rank ^ other;
        clear_the_way();
        for (int i = 0; i < MESSAGES; i++) {
            refill(&out, 2 * i + rank);
            MPI_Send(DATA(out), with, TAG, WORLD);
        }
        CHECK(new_tickets() > 0 || control_run());
        for (int i = 0; i < MESSAGES; i++) {
            MPI_Recv(DATA(in), with, TAG, WORLD, MPI_STATUS_IGNORE);
            expect_message(&in, INTS, MPI_INT, 2 * i + with);
            CHECK_DATA(in);
        }
    }
    data_free(&in);
    FINISH(out);
}

CASE(synchronous_send_waits_for_its_receive) {
    Data data = data_new(DEVICE, SMALL, item(), rank);
    MPI_Request request = MPI_REQUEST_NULL;
    clear_the_way();
    if (rank == 0) {
        MPI_Issend(DATA(data), 1, TAG, WORLD, &request);
        // Long enough for a standard send to spill.
        for (int i = 0, done; i < 50; i++, usleep(1000)) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done);
        }
    }
    MPI_Barrier(WORLD);
    rank == 0 ? MPI_Wait(&request, MPI_STATUS_IGNORE)
              : MPI_Recv(DATA(data), 0, TAG, WORLD, MPI_STATUS_IGNORE);
    CHECK_TICKETS(rank == 0);
    FINISH_RECEIVED(data, 0);
}

// Rank 0 sends from a new buffer until that is mapped, and then at once gives it up and calls `then`.
// A `late` receiver looks at the last message only after that.
static void send_and_give_up(int seed, bool late, void (*then)(void)) {
    Data data = data_new(DEVICE, SMALL, item(), SPOILT);
    for (int round = 0; round <= BOTH_WAYS; round++) {
        bool last = round == BOTH_WAYS;
        clear_the_way();
        if (rank == 0) {
            refill(&data, 3 * seed + round);
            MPI_Send(DATA(data), 1, TAG, WORLD);
            CHECK_TICKETS(1);
        }
        if (rank == 0 && last) {
            data_free(&data);
            then();
        }
        if (late && last) {
            meet();
        }
        if (rank == 1) {
            MPI_Recv(DATA(data), 0, TAG, WORLD, MPI_STATUS_IGNORE);
            expect_message(&data, SMALL, item(), 3 * seed + round);
            CHECK_DATA(data);
        }
    }
    if (rank == 1) {
        data_free(&data);
    }
}

static void reuse_the_address(void) {
    Data other = data_new(DEVICE, SMALL, item(), SPOILT);
    data_free(&other);
}

static void reset_the_device(void) {
    CU(cuDevicePrimaryCtxReset_v2, 0);
    use_device(0);
}

CASE(buffer_is_freed_as_the_send_completes) {
    use_device(0);
    for (int i = 0; i < 10; i++) {
        send_and_give_up(i, i % 2, reuse_the_address);
    }
}

CASE(device_is_reset_as_the_send_completes) {
    use_device(0);
    for (int i = 0; i < 4; i++) {
        send_and_give_up(i, i % 2, reset_the_device);
    }
}

CASE(receiver_resets_its_device) {
    use_device(0);
    for (int i = 0; i < 3; i++) {
        send_and_give_up(i, false, reuse_the_address);
        if (rank == 1) {
            reset_the_device();
        }
    }
}

// A receiver that does not wait reads SPOILT bytes. The gate's time only makes that likelier to show.
CASE(default_stream_is_still_filling_the_buffer) {
    use_device(0);
    Data data = data_new(DEVICE, SMALL, item(), SPOILT);
    for (int round = 0; round < 2 * BOTH_WAYS; round++) {
        Data fresh = data_new(DEVICE, SMALL, item(), round);
        refill(&data, SPOILT);
        clear_the_way();
        if (rank == 0) {
            MPI_Request request;
            Gate *gate = gate_close(NULL, 30);
            CU(cuMemcpyAsync, data.memory.start, fresh.memory.start, data.memory.bytes, NULL);
            MPI_Isend(DATA(data), 1, TAG, WORLD, &request);
            // In odd rounds it is the service thread that has to wait for the stream.
            round % 2 ? meet() : (void)0;
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            gate_open(gate);
            CHECK_TICKETS(1);
        } else {
            MPI_Recv(DATA(data), 0, TAG, WORLD, MPI_STATUS_IGNORE);
            expect_copy(&data, &fresh);
            CHECK_DATA(data);
            round % 2 ? meet() : (void)0;
        }
        data_free(&fresh);
    }
    data_free(&data);
}

CASE(mailbox_is_full) {
    enum { ENTRIES = 1024, MESSAGES = ENTRIES + 200 };
    Data data = data_new(DEVICE, MESSAGES, MPI_INT, rank);
    static MPI_Request requests[MESSAGES];
    // The second time the entries are spilled, and stay in use after their sends are over.
    for (int spilled = 0; spilled < 2; spilled++) {
        refill(&data, rank);
        clear_the_way();
        for (int i = 0; i < MESSAGES && rank == 0; i++) {
            MPI_Isend(data.at + i * sizeof(int), 1, MPI_INT, 1, TAG, WORLD, &requests[i]);
        }
        CHECK_TICKETS(rank == 0 ? ENTRIES : 0);
        wait_all(rank == 0 && spilled ? ENTRIES : 0, requests);
        meet();
        for (int i = 0; i < MESSAGES && rank == 1; i++) {
            MPI_Irecv(data.at + i * sizeof(int), 1, MPI_INT, 0, TAG, WORLD, &requests[i]);
        }
        wait_all(MESSAGES, requests);
        expect_message(&data, MESSAGES, MPI_INT, 0);
        CHECK_DATA(data);
    }
    data_free(&data);
}

CASE(spill_budget_is_spent) {
    enum { BYTES = MiB - 4096, WITHIN = 256 * MiB / BYTES, MESSAGES = WITHIN + 3 };
    use_device(0);
    Data data = data_new(DEVICE, BYTES, MPI_CHAR, rank), large = data_new(DEVICE, LARGE, item(), rank);
    MPI_Request requests[MESSAGES];
    clear_the_way();
    if (rank == 0) {
        for (int i = 0; i < MESSAGES; i++) {
            MPI_Isend(DATA(data), 1, TAG, WORLD, &requests[i]);
        }
        CHECK_TICKETS(WITHIN);
        // This one needs no budget, since it spills only once it is matched.
        MPI_Send(DATA(large), 1, TAG + 1, WORLD);
        CHECK_TICKETS(1);
        wait_all(WITHIN, requests);
        CHECK_LE(WITHIN * BYTES, segment_bytes());
        meet();
        wait_all(MESSAGES, requests);
    } else {
        MPI_Irecv(DATA(large), 0, TAG + 1, WORLD, &requests[0]);
        meet();
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        expect_message(&data, BYTES, MPI_CHAR, 0);
        for (int i = 0; i < MESSAGES; i++) {
            memory_copy(&data.memory, data.at + i, &(char){~data.mirror_at[i]}, 1);
            MPI_Recv(DATA(data), 0, TAG, WORLD, MPI_STATUS_IGNORE);
            CHECK_DATA(data);
        }
        CHECK_LE(segment_bytes(), ranks * MiB);
    }
    FINISH_RECEIVED(large, 0);
    FINISH(data);
    clear_the_way();
}

// Makes a system call of this thread fail from now on, as a container's policy does.
static void deny(int call, int error) {
    struct sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(steps), steps})) {
        skip("this kernel can't filter system calls");
    }
}

static void check_without_a_segment(void) {
    start_mpi();
    for (int round = 0; round < 3; round++) {
        check_exchange(DEVICE, SMALL, item());
    }
    CHECK_EQ(new_tickets(), 0);
    CHECK(!find_segment(&(struct stat){0}));
    MPI_Finalize();
}

// The driver may make files of its own on first use.
WHOLE_PROGRAM(shared_memory_is_missing) {
    memory_new(DEVICE, 1);
    deny(SYS_memfd_create, ENOSYS);
    check_without_a_segment();
}

// A spill's offset would be past the limit, and writing there kills a process.
WHOLE_PROGRAM(file_size_is_limited) {
    memory_new(DEVICE, 1);
    if (getenv("TEST_LIMITED")) {
        CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){512 * GiB, 512 * GiB}), 0);
    }
    check_without_a_segment();
}

// The receiver comes only when the send has had time to try a spill.
CASE(shared_memory_has_no_room_for_a_spill) {
    Data data = data_new(DEVICE, SMALL, item(), rank);
    MPI_Request request = MPI_REQUEST_NULL;
    clear_the_way();
    deny(SYS_pwrite64, ENOSPC);
    if (rank == 0) {
        MPI_Isend(DATA(data), 1, TAG, WORLD, &request);
        for (int i = 0; i < 50; i++, usleep(1000)) {
            MPI_Test(&request, &(int){0}, MPI_STATUS_IGNORE);
        }
    }
    meet();
    rank == 0 ? MPI_Wait(&request, MPI_STATUS_IGNORE)
              : MPI_Recv(DATA(data), 0, TAG, WORLD, MPI_STATUS_IGNORE);
    CHECK_TICKETS(rank == 0);
    FINISH_RECEIVED(data, 0);
}
