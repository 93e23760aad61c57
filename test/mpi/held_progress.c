// Every kind of call that blocks or tests posts the sends that are held.
#include <unistd.h>

#include "completions.h"
#include "run.h"
#include "together.h"

static MPI_Comm other, line;
static MPI_Group everyone, only_peer;
static MPI_Win window;
static MPI_File file;
static char path[256];
static int word, words[2];

static void send_word(void) { MPI_Send(&word, 1, MPI_INT, peer, 0, other); }
static void receive_word(void) { MPI_Recv(&word, 1, MPI_INT, peer, 0, other, MPI_STATUS_IGNORE); }

// Rank 0 can't leave any of these until rank 1 has made it too.
static void by_recv(void) { rank == 0 ? receive_word() : send_word(); }
static void by_ssend(void) { rank == 0 ? (void)MPI_Ssend(&word, 1, MPI_INT, 1, 0, other) : receive_word(); }

static void by_probe(void) {
    rank == 0 ? (MPI_Probe(1, 0, other, MPI_STATUS_IGNORE), receive_word()) : send_word();
}

static void by_mprobe(void) {
    MPI_Message message;
    if (rank == 1) {
        return send_word();
    }
    MPI_Mprobe(1, 0, other, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(&word, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
}

static void by_sendrecv(void) {
    MPI_Sendrecv(words, 1, MPI_INT, peer, 0, &word, 1, MPI_INT, peer, 0, other, MPI_STATUS_IGNORE);
}

static void by_sendrecv_replace(void) {
    MPI_Sendrecv_replace(&word, 1, MPI_INT, peer, 0, peer, 0, other, MPI_STATUS_IGNORE);
}

static void by_barrier(void) { MPI_Barrier(other); }
static void by_bcast(void) { MPI_Bcast(&word, 1, MPI_INT, 1, other); }
static void by_allreduce(void) { MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_MAX, other); }
static void by_allgather(void) { MPI_Allgather(&word, 1, MPI_INT, words, 1, MPI_INT, other); }
static void by_neighbor_allgather(void) {
    MPI_Neighbor_allgather(&word, 1, MPI_INT, words, 1, MPI_INT, line);
}

static MPI_Comm made;
static void by_comm_dup(void) { MPI_Comm_dup(other, &made), MPI_Comm_free(&made); }
static void by_comm_split(void) { MPI_Comm_split(other, 0, 0, &made), MPI_Comm_free(&made); }
static void by_comm_create_group(void) {
    MPI_Comm_create_group(other, everyone, 0, &made), MPI_Comm_free(&made);
}
static void by_cart_create(void) {
    MPI_Cart_create(other, 1, &ranks, (int[]){0}, 0, &made), MPI_Comm_free(&made);
}

static void by_intercomm_create(void) {
    MPI_Intercomm_create(MPI_COMM_SELF, 0, other, peer, 1, &made);
    MPI_Comm_free(&made);
}

static void open_window(MPI_Win *opened) {
    int *base;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, other, &base, opened);
}

static void by_win_allocate(void) {
    MPI_Win another;
    open_window(&another);
    MPI_Win_free(&another);
}

static void by_win_free(void) { MPI_Win_free(&window), open_window(&window); }
static void by_win_fence(void) { MPI_Win_fence(0, window), MPI_Win_fence(MPI_MODE_NOSUCCEED, window); }

static void expose_or_access(bool exposes, bool tests) {
    if (exposes) {
        MPI_Win_post(only_peer, 0, window);
        for (int done = false; tests && !done; sched_yield()) {
            MPI_Win_test(window, &done);
        }
        tests ? 0 : MPI_Win_wait(window);
    } else {
        MPI_Win_start(only_peer, 0, window);
        MPI_Put(&word, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
        MPI_Win_complete(window);
    }
}

static void by_win_wait(void) { expose_or_access(rank == 0, false); }
static void by_win_test(void) { expose_or_access(rank == 0, true); }
static void by_win_start(void) { expose_or_access(rank == 1, false); }

static void open_file(MPI_File *opened) { MPI_File_open(other, path, MPI_MODE_RDWR, MPI_INFO_NULL, opened); }

static void by_file_open(void) {
    MPI_File another;
    open_file(&another);
    MPI_File_close(&another);
}

static void by_file_close(void) { MPI_File_close(&file), open_file(&file); }
static void by_file_set_size(void) { MPI_File_set_size(file, 64); }
static void by_file_write_ordered(void) {
    MPI_File_write_ordered(file, &word, 1, MPI_INT, MPI_STATUS_IGNORE);
}

static void by_iprobe(void) {
    for (int found = rank == 1; !found; sched_yield()) {
        MPI_Iprobe(1, 0, other, &found, MPI_STATUS_IGNORE);
    }
    by_recv();
}

static void by_improbe(void) {
    MPI_Message message;
    for (int found = rank == 1; !found; sched_yield()) {
        MPI_Improbe(1, 0, other, &found, &message, MPI_STATUS_IGNORE);
    }
    rank == 0 ? (void)MPI_Mrecv(&word, 1, MPI_INT, &message, MPI_STATUS_IGNORE) : send_word();
}

static void (*chosen)(void);

// Rank 1 makes the call only once it has the messages.
static bool then_make_the_call(Run *run) {
    bool held = rank == 0 && send_range(run, 0, PART);
    if (rank == 1) {
        receive_range(run, 0, PART);
    }
    chosen();
    wait_all(PART, run->requests);
    return held;
}

#define CHECK_CALL(call) (describe(#call), chosen = call, until_seen(then_make_the_call))

CASE(messages_and_probes) {
    other = new_comm();
    CHECK_CALL(by_recv), CHECK_CALL(by_ssend), CHECK_CALL(by_sendrecv), CHECK_CALL(by_sendrecv_replace);
    CHECK_CALL(by_probe), CHECK_CALL(by_mprobe), CHECK_CALL(by_iprobe), CHECK_CALL(by_improbe);
    MPI_Comm_free(&other);
}

CASE(collectives_and_constructors) {
    other = new_comm();
    MPI_Comm_group(other, &everyone);
    MPI_Cart_create(other, 1, &ranks, (int[]){0}, 0, &line);
    CHECK_CALL(by_barrier), CHECK_CALL(by_bcast), CHECK_CALL(by_allreduce), CHECK_CALL(by_allgather);
    CHECK_CALL(by_neighbor_allgather), CHECK_CALL(by_comm_dup), CHECK_CALL(by_comm_split);
    CHECK_CALL(by_comm_create_group), CHECK_CALL(by_cart_create), CHECK_CALL(by_intercomm_create);
    MPI_Comm_free(&line);
    MPI_Group_free(&everyone);
    MPI_Comm_free(&other);
}

CASE(windows) {
    other = new_comm();
    MPI_Comm_group(other, &everyone);
    MPI_Group_incl(everyone, 1, &peer, &only_peer);
    open_window(&window);
    CHECK_CALL(by_win_allocate), CHECK_CALL(by_win_free), CHECK_CALL(by_win_fence);
    CHECK_CALL(by_win_wait), CHECK_CALL(by_win_test), CHECK_CALL(by_win_start);
    MPI_Win_free(&window);
    MPI_Group_free(&only_peer);
    MPI_Group_free(&everyone);
    MPI_Comm_free(&other);
}

CASE(files) {
    other = new_comm();
    temporary_file(path);
    open_file(&file);
    CHECK_CALL(by_file_open), CHECK_CALL(by_file_close), CHECK_CALL(by_file_set_size);
    CHECK_CALL(by_file_write_ordered);
    MPI_File_close(&file);
    CHECK(rank != 0 || unlink(path) == 0);
    MPI_Comm_free(&other);
}

static Completion *completion;

// Of a request that is the library's own.
static void by_completing_a_barrier(void) {
    MPI_Request request;
    MPI_Ibarrier(other, &request);
    complete_all(completion, 1, &request);
}

static void by_completing_a_receive(void) {
    MPI_Request request;
    if (rank == 1) {
        return send_word();
    }
    MPI_Irecv(&word, 1, MPI_INT, 1, 0, other, &request);
    complete_all(completion, 1, &request);
}

static bool then_complete_them(Run *run) {
    bool held = rank == 0 && send_range(run, 0, PART);
    rank == 0 ? complete_all(completion, PART, run->requests) : receive_range(run, 0, PART);
    return held;
}

CASE(completions) {
    other = new_comm();
    for (int i = 0; i < LENGTH(COMPLETIONS); i++) {
        describe("%s", COMPLETIONS[i].name);
        completion = COMPLETIONS[i].call;
        until_seen(then_complete_them);
        chosen = by_completing_a_barrier, until_seen(then_make_the_call);
        chosen = by_completing_a_receive, until_seen(then_make_the_call);
    }
    MPI_Comm_free(&other);
}
