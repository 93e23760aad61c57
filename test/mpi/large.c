// Offsets, sizes and numbers of blocks that don't fit in 32 bits.
#include <sys/resource.h>

#include "transfers.h"

enum { ISLANDS = 3, ISLAND_INTS = 256 };
static const MPI_Aint STRIDE = 2 * GiB + 4 * KiB;

// A small buffer inside a huge allocation, the rest of which is never touched.
static Data island(const Memory *sea, size_t offset, int count, MPI_Datatype type, uint64_t seed) {
    Data data = data_new(HOST, count, type, seed);
    size_t lead = data.at - data.memory.start;
    free(data.memory.start);
    data.memory = (Memory){sea->kind, sea->start + offset, data.memory.bytes, sea->context};
    data.at = data.memory.start + lead;
    memory_copy(sea, data.memory.start, data.mirror, data.memory.bytes);
    return data;
}

static void finish_island(Data *data) {
    CHECK_DATA(*data);
    free(data->mirror);
}

// `count` of `type`, from the island `order[0]`, visit one `inner` on each island in that order.
static void check_islands(int count, MPI_Datatype type, MPI_Datatype inner, const int order[ISLANDS]) {
    Memory sea = memory_new(DEVICE, ISLANDS * STRIDE);
    Data packed = data_new(DEVICE, bytes_of(ISLANDS, inner), MPI_BYTE, 8);
    Data message = data_new(HOST, packed.count, MPI_BYTE, 9), islands[ISLANDS];
    for (int i = 0, packed_at = 0; i < ISLANDS; i++) {
        islands[i] = island(&sea, order[i] * STRIDE, 1, inner, i);
        packed_at = pack_mirror(&islands[i], packed.mirror_at, packed_at);
    }
    MPI_Pack(islands[0].at, count, committed(type), packed.at, packed.count, &(int){0}, WORLD);
    FINISH(packed);

    MPI_Sendrecv(message.at, message.count, MPI_PACKED, 0, 0, islands[0].at, count, type, 0, 0, MPI_COMM_SELF,
                 MPI_STATUS_IGNORE);
    for (int i = 0, message_at = 0; i < ISLANDS; i++) {
        message_at = unpack_mirror(message.at, message_at, &islands[i]);
        finish_island(&islands[i]);
    }
    data_free(&message);
    memory_free(&sea);
    MPI_Type_free(&type);
}

CASE(offsets_past_4_gib) {
    MPI_Datatype inner = strided(ISLAND_INTS / 8, 4), type;
    describe("a stride");
    MPI_Type_create_hvector(ISLANDS, 1, STRIDE, inner, &type);
    check_islands(1, type, inner, (int[]){0, 1, 2});
    describe("a negative stride");
    MPI_Type_create_hvector(ISLANDS, 1, -STRIDE, inner, &type);
    check_islands(1, type, inner, (int[]){2, 1, 0});
    describe("a list");
    MPI_Type_create_hindexed_block(ISLANDS, 1, (MPI_Aint[]){0, 2 * STRIDE, STRIDE}, inner, &type);
    check_islands(1, type, inner, (int[]){0, 2, 1});
    describe("an extent");
    MPI_Type_create_resized(inner, 0, STRIDE, &type);
    check_islands(ISLANDS, type, inner, (int[]){0, 1, 2});
    MPI_Type_free(&inner);

    describe("a subarray");
    int sizes[] = {ISLANDS, STRIDE / sizeof(int)}, parts[] = {ISLANDS, ISLAND_INTS};
    MPI_Type_contiguous(ISLAND_INTS, MPI_INT, &inner);
    MPI_Type_create_subarray(2, sizes, parts, (int[]){0, 0}, MPI_ORDER_C, MPI_INT, &type);
    check_islands(1, type, committed(inner), (int[]){0, 1, 2});
    MPI_Type_free(&inner);
}

static long long peak_resident_bytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * KiB;
}

// A short message makes the library decode the type without moving a gigabyte.
CASE(vector_of_a_billion_blocks) {
    enum { BLOCKS = 1000 * 1000 * 1000, SENT = 1000 };
    MPI_Datatype whole, start;
    MPI_Type_vector(BLOCKS, 1, 2, MPI_BYTE, &whole);
    MPI_Type_vector(SENT, 1, 2, MPI_BYTE, &start);
    Memory sea = memory_new(DEVICE, 2 * GiB);
    Data in = island(&sea, 0, 1, committed(start), 1), out = data_new(HOST, SENT, MPI_BYTE, 2);
    long long resident = peak_resident_bytes();
    MPI_Sendrecv(DATA(out), 0, 0, in.at, 1, committed(whole), 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    // There is room for a gigabyte of staging, but not for a word a block.
    CHECK_LE(peak_resident_bytes() - resident, 2 * GiB);
    expect_copy(&in, &out);
    finish_island(&in);
    data_free(&out);
    memory_free(&sea);
    MPI_Type_free(&whole);
    MPI_Type_free(&start);
}

// The sender repeats one block, whose length does not divide 2^32: a wrapped offset gives other bytes.
enum { BLOCK = 1000 * 1000 + 16, BLOCKS = 4300, GAP = 48 };

static MPI_Datatype blocks(MPI_Aint stride) {
    MPI_Datatype type;
    MPI_Type_create_hvector(BLOCKS, BLOCK, stride, MPI_BYTE, &type);
    return committed(type);
}

static void check_blocks(const Memory *memory, size_t stride, const Data *block) {
    char *actual = malloc(BLOCK);
    for (int i = 0; i < BLOCKS; i++) {
        memory_copy(memory, actual, memory->start + i * stride, BLOCK);
        if (memcmp(actual, block->mirror_at, BLOCK) != 0) {
            FAIL("block %d is wrong", i);
        }
    }
    free(actual);
}

CASE(message_past_4_gib) {
    Data block = data_new(DEVICE, BLOCK, MPI_BYTE, 1);
    MPI_Datatype type = blocks(rank == 0 ? 0 : BLOCK + GAP);
    if (rank == 0) {
        MPI_Send(block.at, 1, type, 1, 0, WORLD);
    } else {
        Memory memory = memory_new(DEVICE, (size_t)BLOCKS * (BLOCK + GAP));
        MPI_Status status;
        MPI_Count bytes;
        MPI_Recv(memory.start, 1, type, 0, 0, WORLD, &status);
        MPI_Get_elements_x(&status, type, &bytes);
        CHECK_EQ(bytes, (MPI_Count)BLOCKS * BLOCK);
        check_blocks(&memory, BLOCK + GAP, &block);
        memory_free(&memory);
    }
    FINISH(block);
    MPI_Type_free(&type);
}

CASE(pack_past_4_gib) {
#if MPI_VERSION >= 4
    Data block = data_new(DEVICE, BLOCK, MPI_BYTE, 1);
    Memory packed = memory_new(DEVICE, (size_t)BLOCKS * BLOCK);
    MPI_Datatype type = blocks(0);
    MPI_Count position = 0;
    MPI_Pack_c(block.at, 1, type, packed.start, packed.bytes, &position, WORLD);
    CHECK_EQ(position, packed.bytes);
    check_blocks(&packed, BLOCK, &block);
    memory_free(&packed);
    FINISH(block);
    MPI_Type_free(&type);
#else
    skip("before MPI 4, the size of a pack buffer is an int");
#endif
}
