#include "tickets.h"

#include <dlfcn.h>
#include <glob.h>
#include <unistd.h>

int new_tickets(void) {
    static int seen;
    int before = seen;
    seen = ((int (*)(void))exported("tickets_posted"))();
    return seen - before;
}

void meet(void) { LIBRARY(PMPI_Barrier)(WORLD); }

void finish_calmly(int receive_count, MPI_Request *receives, int send_count, MPI_Request *sends) {
    wait_all(receive_count, receives);
    meet();
    wait_all(send_count, sends);
}

void exchange_calmly(const Data *out, const Data *in, MPI_Comm comm, int other) {
    MPI_Request receive, send;
    MPI_Irecv(DATA(*in), other, 0, comm, &receive);
    MPI_Isend(DATA(*out), other, 0, comm, &send);
    finish_calmly(1, &receive, 1, &send);
}

void clear_the_way(void) {
    // Each message that is read in time halves the next detour, and the longest is 2^16 messages.
    enum { EACH = 17, MOST_ROUNDS = (1 << 16) / EACH + 3, TAG = 999 };
    int count = EACH * ranks;
    Memory memory = memory_new(DEVICE, count + 1);
    MPI_Request receives[count], sends[count];
    for (int round = 0, clear = false; !clear; round++) {
        CHECK_LE(round, MOST_ROUNDS);
        new_tickets();
        for (int i = 0; i < count; i++) {
            MPI_Irecv(memory.start + i, 1, MPI_CHAR, i % ranks, TAG, WORLD, &receives[i]);
            MPI_Isend(memory.start + count, 1, MPI_CHAR, i % ranks, TAG, WORLD, &sends[i]);
        }
        finish_calmly(count, receives, count, sends);
        clear = new_tickets() == count || control_run();
        LIBRARY(PMPI_Allreduce)(MPI_IN_PLACE, &clear, 1, MPI_INT, MPI_LAND, WORLD);
    }
    memory_free(&memory);
}

void stay_direct(void) {
    if (dlsym(RTLD_DEFAULT, "tickets_posted")) {
        clear_the_way();
    }
}

void refill(Data *data, uint64_t seed) {
    Data fresh = data_new(HOST, data->count, data->type, seed);
    memcpy(data->mirror, fresh.mirror, data->memory.bytes);
    memory_copy(&data->memory, data->memory.start, data->mirror, data->memory.bytes);
    data_free(&fresh);
}

bool find_segment(struct stat *found) {
    glob_t files;
    bool any = false;
    CHECK_EQ(glob("/proc/self/fd/*", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc && !any; i++) {
        char name[256] = "";
        any = readlink(files.gl_pathv[i], name, sizeof name - 1) > 0 && strstr(name, "memfd:tempi-") &&
              stat(files.gl_pathv[i], found) == 0;
    }
    globfree(&files);
    return any;
}

long long segment_bytes(void) {
    struct stat segment;
    CHECK(find_segment(&segment));
    return 512LL * segment.st_blocks;
}
