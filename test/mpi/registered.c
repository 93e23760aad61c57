// Host memory of which only parts are registered with CUDA, as a library's registration cache can leave it.
#include "data.h"

int cuMemHostRegister_v2(void *start, size_t bytes, unsigned flags);
int cuMemHostUnregister(void *start);

enum { PAGE = 4096, BYTES = 512 * PAGE };
// In pages: the start, two that touch, and the end.
static const int PARTS[][2] = {{0, 100}, {201, 50}, {251, 3}, {500, 12}};

static Data partly_registered(uint64_t seed, char **pages) {
    Data data = data_new(HOST, BYTES + PAGE, MPI_BYTE, seed);
    *pages = data.at + -(uintptr_t)data.at % PAGE;
    for (int i = 0; i < LENGTH(PARTS); i++) {
        CU(cuMemHostRegister_v2, *pages + PARTS[i][0] * PAGE, PARTS[i][1] * PAGE, 0);
    }
    return data;
}

static void finish_registered(Data *data, char *pages) {
    for (int i = 0; i < LENGTH(PARTS); i++) {
        CU(cuMemHostUnregister, pages + PARTS[i][0] * PAGE);
    }
    FINISH(*data);
}

static void move_both_ways(int count, MPI_Datatype type) {
    char *pages;
    Data from = data_new(DEVICE, count, type, rank), to = data_new(DEVICE, count, type, 8);
    Data host = partly_registered(9, &pages);
    char *expected = host.mirror_at + (pages - host.at);
    SUCCEED(MPI_Pack(DATA(from), pages, BYTES, &(int){0}, WORLD));
    pack_mirror(&from, expected, 0);
    CHECK_DATA(host);
    SUCCEED(MPI_Unpack(pages, BYTES, &(int){0}, DATA(to), WORLD));
    FINISH_RECEIVED(to, rank);

    Data peers = data_new(HOST, count, type, peer);
    for (int round = 0; round < 3; round++) {
        memset(pages, round, BYTES);
        MPI_Sendrecv(DATA(from), peer, 0, pages, BYTES, MPI_PACKED, peer, 0, WORLD, MPI_STATUS_IGNORE);
        pack_mirror(&peers, expected, 0);
        CHECK_DATA(host);
    }
    data_free(&peers);
    finish_registered(&host, pages);
    FINISH(from);
}

CASE(partly_registered_host_memory) {
    MPI_Datatype rows = strided(BYTES / 1024, 256);
    move_both_ways(BYTES, MPI_BYTE);
    move_both_ways(1, rows);
    MPI_Type_free(&rows);
}
