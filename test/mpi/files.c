// File I/O on device memory, against the same calls that the MPI makes on a second file from host memory.
#include <unistd.h>

#include "collectives.h"

typedef enum { OWN_POINTER, OFFSET, SHARED_POINTER, ORDERED } Position;
typedef struct {
    const char *suffix; // after "read" or "write"
    Position position;
    enum { AT_ONCE, BY_REQUEST, SPLIT } completion;
} Access;

static const Access ACCESSES[] = {
    {"", OWN_POINTER, AT_ONCE},
    {"_all", OWN_POINTER, AT_ONCE},
    {"_at", OFFSET, AT_ONCE},
    {"_at_all", OFFSET, AT_ONCE},
    {"_shared", SHARED_POINTER, AT_ONCE},
    {"_ordered", ORDERED, AT_ONCE},
    {"", OWN_POINTER, BY_REQUEST},
    {"_all", OWN_POINTER, BY_REQUEST},
    {"_at", OFFSET, BY_REQUEST},
    {"_at_all", OFFSET, BY_REQUEST},
    {"_shared", SHARED_POINTER, BY_REQUEST},
    {"_all", OWN_POINTER, SPLIT},
    {"_at_all", OFFSET, SPLIT},
    {"_ordered", ORDERED, SPLIT},
};
#define EACH_ACCESS(access)                                                                                  \
    const Access *access = ACCESSES;                                                                         \
    access < ACCESSES + LENGTH(ACCESSES);                                                                    \
    access++
#define PLAIN (&ACCESSES[0])
#define AT_OFFSET (&ACCESSES[2])

// The first file is ours, and the second the MPI's alone.
enum { OURS, REFERENCE };
typedef struct {
    MPI_File handles[2];
    char paths[2][256];
} Files;

static Files files_open(int mode) {
    Files files;
    for (int i = OURS; i <= REFERENCE; i++) {
        temporary_file(files.paths[i]);
        CHECK_EQ(MPI_File_open(WORLD, files.paths[i], mode, MPI_INFO_NULL, &files.handles[i]), MPI_SUCCESS);
    }
    return files;
}

// Closes and removes them, and requires that they hold the same bytes.
static void files_finish(Files *files) {
    MPI_File_close(&files->handles[OURS]);
    MPI_File_close(&files->handles[REFERENCE]);
    MPI_Barrier(WORLD);
    if (rank > 0) {
        return;
    }
    FILE *streams[] = {fopen(files->paths[OURS], "r"), fopen(files->paths[REFERENCE], "r")};
    unlink(files->paths[OURS]);
    unlink(files->paths[REFERENCE]);
    static char chunks[2][64 * KiB];
    for (size_t bytes = 1; bytes > 0;) {
        bytes = fread(chunks[OURS], 1, sizeof *chunks, streams[OURS]);
        CHECK_EQ(bytes, fread(chunks[REFERENCE], 1, sizeof *chunks, streams[REFERENCE]));
        CHECK_EQ(memcmp(chunks[OURS], chunks[REFERENCE], bytes), 0);
    }
    fclose(streams[OURS]);
    fclose(streams[REFERENCE]);
}

// Also puts the file pointers back to the start.
static void files_view(Files *files, MPI_Offset start, MPI_Datatype pattern, const char *representation) {
    for (int i = OURS; i <= REFERENCE; i++) {
        CHECK_EQ(MPI_File_set_view(files->handles[i], start, MPI_INT, pattern, representation, MPI_INFO_NULL),
                 MPI_SUCCESS);
    }
    MPI_Barrier(WORLD);
}

typedef struct {
    const Access *access;
    bool reads, large;
    MPI_Offset offset;
} Operation;

static void *function(int side, const char *call, const char *ending) {
    char name[64];
    snprintf(name, sizeof name, "%sMPI_File_%s%s", side == OURS ? "" : "P", call, ending);
    return side == OURS ? exported(name) : library_symbol(name);
}

static int perform(Files *files, int side, Operation operation, const Data *data, MPI_Status *status) {
    const Access *access = operation.access;
    char call[32], *at = side == OURS ? data->at : data->mirror_at;
    bool large = operation.large && side == OURS && !control_run(), split = access->completion == SPLIT;
    snprintf(call, sizeof call, "%s%s%s", access->completion == BY_REQUEST ? "i" : "",
             operation.reads ? "read" : "write", access->suffix);
    describe("MPI_File_%s, %s%s%s", call, side == OURS ? "ours" : "the reference", split ? ", split" : "",
             large ? ", large" : "");
    void *begin = function(side, call, split ? (large ? "_begin_c" : "_begin") : large ? "_c" : "");
    MPI_File file = files->handles[side];
    MPI_Request request;
    void *last = access->completion == BY_REQUEST ? (void *)&request : status;
    // An int is passed as an MPI_Count is.
    int error = access->position == OFFSET
                    ? ((int (*)(MPI_File, MPI_Offset, void *, MPI_Count, MPI_Datatype, void *))begin)(
                          file, operation.offset, at, data->count, data->type, last)
                    : ((int (*)(MPI_File, void *, MPI_Count, MPI_Datatype, void *))begin)(
                          file, at, data->count, data->type, last);
    if (error || access->completion == AT_ONCE) {
        return error;
    }
    return split ? ((__typeof__(&MPI_File_read_all_end))function(side, call, "_end"))(file, at, status)
                 : (side == OURS ? MPI_Wait : LIBRARY(PMPI_Wait))(&request, status);
}

// Requires the same error class, status, file pointer and memory. Returns the class.
static int compare(Files *files, Operation operation, Data *data) {
    int errors[2];
    MPI_Count elements[2] = {0};
    MPI_Offset positions[2];
    // The order of ranks at the shared pointer is ours to fix.
    int turns = operation.access->position == SHARED_POINTER ? ranks : 1;
    for (int side = REFERENCE; side >= OURS; side--) {
        MPI_Status status = {0};
        for (int turn = 0; turn < turns; turn++) {
            if (turn == rank % turns) {
                errors[side] = class_of(perform(files, side, operation, data, &status));
            }
            MPI_Barrier(WORLD);
        }
        if (errors[side] == MPI_SUCCESS) {
            MPI_Get_elements_x(&status, MPI_BYTE, &elements[side]);
        }
        MPI_File_get_position(files->handles[side], &positions[side]);
    }
    CHECK_EQ(errors[OURS], errors[REFERENCE]);
    CHECK_EQ(elements[OURS], elements[REFERENCE]);
    CHECK_EQ(positions[OURS], positions[REFERENCE]);
    CHECK_DATA(*data);
    return errors[OURS];
}

static bool shares_a_pointer(const Access *access) { return access->position >= SHARED_POINTER; }

typedef struct {
    Kind kind;
    int count;
    MPI_Datatype type;
    const char *representation;
    bool interleaved, large;
    int missing; // items fewer are written than are read
} Trip;

// Each rank writes its part of the files, and reads it into another buffer.
static void round_trip(const Access *access, Trip trip) {
    Files files = files_open(MPI_MODE_RDWR);
    MPI_Datatype pair, comb;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_create_resized(pair, 0, 2 * ranks * sizeof(int), &comb);
    MPI_Type_commit(&comb);
    bool own_view = !shares_a_pointer(access), interleaved = own_view && trip.interleaved;
    MPI_Offset start =
        12 + own_view * rank * (interleaved ? 2 * (int)sizeof(int) : bytes_of(trip.count, trip.type));
    // Past the end of a file, MPICH fills the holes of a view with whatever is in its buffer.
    for (int side = OURS; side <= REFERENCE && interleaved; side++) {
        MPI_File_set_size(files.handles[side], 2 * ranks * bytes_of(trip.count, trip.type));
    }
    for (int reads = false; reads <= true; reads++) {
        Data data = data_new(trip.kind, trip.count - (reads ? 0 : trip.missing), trip.type, 2 * rank + reads);
        files_view(&files, start, interleaved ? comb : MPI_INT, trip.representation ?: "native");
        CHECK_EQ(compare(&files, (Operation){access, reads, trip.large, 3}, &data), MPI_SUCCESS);
        data_free(&data);
    }
    files_finish(&files);
    MPI_Type_free(&pair);
    MPI_Type_free(&comb);
}

CASE(every_form) {
    MPI_Datatype column = strided(30, 3);
    for (EACH_ACCESS(access)) {
        Kind kinds[] = {DEVICE, rank % 2 ? HOST : POOL, HOST, DEVICE};
        for (int i = 0; i < LENGTH(kinds); i++) {
            round_trip(access, (Trip){.kind = kinds[i],
                                      .count = i % 3 ? 100 : 2,
                                      .type = i % 3 ? MPI_INT : column,
                                      .large = i >= 2});
        }
    }
    MPI_Type_free(&column);
}

CASE(views) {
    MPI_Datatype column = strided(30, 3);
    for (EACH_ACCESS(access)) {
        round_trip(access, (Trip){.kind = DEVICE, .count = 2, .type = column, .interleaved = true});
    }
    MPI_Type_free(&column);
}

CASE(external32) {
    MPI_Datatype column = strided(30, 3);
    for (EACH_ACCESS(access)) {
        // MPICH frees the converted bytes before a nonblocking call has finished with them.
        if (access->completion != BY_REQUEST || mpich_version() == 0) {
            round_trip(access,
                       (Trip){.kind = DEVICE, .count = 2, .type = column, .representation = "external32"});
        }
    }
    MPI_Type_free(&column);
}

// The file ends inside a block. The MPI is no reference here: with gaps, MPICH writes bytes that it never
// read.
static void read_past_the_end(const Access *access, int count, MPI_Datatype type) {
    enum { PRESENT = 100 };
    Files files = files_open(MPI_MODE_RDWR);
    Data contents = data_new(HOST, PRESENT, MPI_INT, 1), data = data_new(DEVICE, count, type, 2);
    MPI_Status status;
    CHECK_EQ(compare(&files, (Operation){AT_OFFSET}, &contents), MPI_SUCCESS);
    CHECK_EQ(perform(&files, OURS, (Operation){access, true}, &data, &status), MPI_SUCCESS);
    if (access == PLAIN || access == AT_OFFSET) {
        CHECK_EQ(count_of(&status, MPI_INT), PRESENT);
    }
    expect_copy(&data, &contents);
    FINISH(data);
    FINISH(contents);
    files_finish(&files);
}

// One rank.
CASE(short_reads) {
    MPI_Datatype column = strided(30, 3);
    for (EACH_ACCESS(access)) {
        // Open MPI never completes a read in the background that meets the end of the file.
        if (access->completion == AT_ONCE || mpich_version() > 0) {
            read_past_the_end(access, 150, MPI_INT);
            read_past_the_end(access, 3, column);
        }
    }
    MPI_Type_free(&column);
}

CASE(errors) {
    MPI_Datatype column = strided(30, 3);
    for (int i = 0; i < 3; i++) {
        // A write to a file that is open for reading, the reverse, and a negative count.
        Files files = files_open(i == 0 ? MPI_MODE_RDONLY : MPI_MODE_WRONLY);
        for (EACH_ACCESS(access)) {
            if (access->completion != SPLIT && !shares_a_pointer(access)) {
                Data data = data_new(DEVICE, 2, column, rank);
                data.count = i == 2 ? -1 : data.count;
                CHECK(compare(&files, (Operation){access, i == 1, false, 0}, &data) != MPI_SUCCESS);
                data_free(&data);
            }
        }
        files_finish(&files);
    }
    MPI_Type_free(&column);
}

// Three pieces, which end inside blocks. The read meets the end of the file in the second. One rank.
CASE(large_transfers_use_bounded_staging) {
    enum { ITEMS = 70, BLOCKS = 25, INTS = 10007 };
    MPI_Datatype type = strided(BLOCKS, INTS);
    long long before = sim_count("live_pinned_bytes");
    round_trip(AT_OFFSET, (Trip){.kind = DEVICE, .count = ITEMS, .type = type});
    round_trip(PLAIN,
               (Trip){.kind = DEVICE, .count = ITEMS * BLOCKS * INTS, .type = MPI_INT, .missing = 8 * MiB});
    CHECK_SIM(sim_count("live_pinned_bytes") - before, <, bytes_of(ITEMS, type));
    MPI_Type_free(&type);
}

// MPICH advances a file's request only when it is tested, and rank 1 sends only once its own has ended.
CASE(request_advances_beside_a_pending_receive) {
    MPI_Datatype pattern = strided(1000, 1);
    for (int i = 0; i < 4; i++) {
        bool by_testall = i % 2;
        Files files = files_open(MPI_MODE_RDWR);
        Data data = data_new(i / 2 ? DEVICE : HOST, 1000, MPI_INT, rank);
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        int word = 0;
        files_view(&files, rank * sizeof(int), pattern, "native");
        perform(&files, REFERENCE, (Operation){&ACCESSES[1]}, &data, &(MPI_Status){0});
        describe("%s memory, by MPI_Testall %d", KIND_NAMES[data.memory.kind], by_testall);
        MPI_File_iwrite_all(files.handles[OURS], DATA(data), &requests[0]);
        if (rank == 0) {
            MPI_Irecv(&word, 1, MPI_INT, 1, 0, WORLD, &requests[1]);
        }
        for (int done = !by_testall; !done;) {
            MPI_Testall(2, requests, &done, (MPI_Status[2]){0});
        }
        wait_all(2, requests);
        if (rank == 1) {
            MPI_Send(&word, 1, MPI_INT, 0, 0, WORLD);
        }
        files_finish(&files);
        FINISH(data);
    }
    MPI_Type_free(&pattern);
}
