// Partitioned sends and receives, from rank 0 to rank 1.
#include "forms.h"

enum { ITEMS = 24 };

static void need_partitions(void) {
    if (!LIBRARY_HAS(Psend_init)) {
        skip("this MPI has no partitioned calls");
    }
}

static MPI_Request partitioned(const Data *data, int partitions) {
    MPI_Request request;
    (rank == 0 ? NEWER(Psend_init) : NEWER(Precv_init))(data->at, partitions, data->count / partitions,
                                                        data->type, peer, 3, WORLD, MPI_INFO_NULL, &request);
    return request;
}

static void store(Data *data) {
    memory_copy(&data->memory, data->memory.start, data->mirror, data->memory.bytes);
}

// The sender writes each pair of partitions only after MPI_Start, just before it marks them ready.
static void produce(Data *data, MPI_Request request, int partitions, int seed) {
    Data fresh = data_new(HOST, ITEMS, data->type, seed);
    MPI_Aint lower, extent;
    MPI_Type_get_extent(data->type, &lower, &extent);
    size_t bytes = extent * ITEMS / partitions;
    for (int p = partitions - 2; p >= 0; p -= 2) {
        memcpy(data->mirror_at + p * bytes, fresh.mirror_at + p * bytes, 2 * bytes);
        memory_copy(&data->memory, data->at + p * bytes, data->mirror_at + p * bytes, 2 * bytes);
        if (p % 3 == 0) {
            NEWER(Pready)(p + 1, request), NEWER(Pready)(p, request);
        } else if (p % 3 == 1) {
            NEWER(Pready_range)(p, p + 1, request);
        } else {
            NEWER(Pready_list)(2, (int[]){p + 1, p}, request);
        }
    }
    data_free(&fresh);
}

// What has arrived is the application's, so MPI_Wait must not write it again.
static void consume(Data *data, MPI_Request request, int partitions) {
    for (int p = 0; p < partitions; p++) {
        for (int arrived = 0; !arrived;) {
            NEWER(Parrived)(request, p, &arrived);
        }
    }
    CHECK_DATA(*data);
    memset(data->mirror, 7, data->memory.bytes);
    store(data);
}

// Open MPI 5 itself misplaces the partitions of a type with gaps.
static MPI_Datatype item_in(Kind kind) {
    return kind == HOST || control_run() ? strided(1, 600) : strided(20, 30);
}

static void check_rounds(Kind sender, Kind receiver, int sent_partitions, int received_partitions) {
    need_partitions();
    MPI_Datatype sent_type = item_in(sender), type = item_in(rank == 0 ? sender : receiver), doomed;
    MPI_Type_dup(type, &doomed);
    Data data = data_new(rank == 0 ? sender : receiver, ITEMS, doomed, 99);
    int partitions = rank == 0 ? sent_partitions : received_partitions;
    MPI_Request request = partitioned(&data, partitions);
    data.type = type;
    // MPICH 4.0 itself does not keep the type of a partitioned request alive.
    if (data.memory.kind != HOST) {
        MPI_Type_free(&doomed);
    }
    for (int round = 0; round < 4; round++) {
        describe("%s to %s, round %d", KIND_NAMES[sender], KIND_NAMES[receiver], round);
        round < 2 ? MPI_Start(&request) : MPI_Startall(1, &request);
        rank == 0 ? produce(&data, request, partitions, round)
                  : expect_message(&data, ITEMS, sent_type, round);
        if (rank == 1 && round % 2) {
            consume(&data, request, partitions);
        }
        for (int complete = 0; round == 2 && !complete;) {
            MPI_Test(&request, &complete, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_DATA(data);
    }
    MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
    FINISH(data);
    MPI_Type_free(&type);
    MPI_Type_free(&sent_type);
    if (doomed != MPI_DATATYPE_NULL) {
        MPI_Type_free(&doomed);
    }
}

CASE(partitions_are_read_when_ready) { check_rounds(DEVICE, DEVICE, 6, 6); }

CASE(sides_partition_differently) {
#ifdef OPEN_MPI
    skip("Open MPI itself hangs on this");
#endif
    check_rounds(DEVICE, DEVICE, 12, 3);
    check_rounds(DEVICE, DEVICE, 2, 8);
}

CASE(one_side_is_on_the_host) { check_rounds(HOST, DEVICE, 6, 6), check_rounds(DEVICE, HOST, 6, 6); }

CASE(unsupported_where_the_mpi_has_none) {
    if (LIBRARY_HAS(Psend_init)) {
        skip("this MPI has partitioned calls");
    }
    MPI_Comm comm = recording_comm();
    for (int i = 0; i < 4; i++) {
        Data data = data_new(i / 2 ? DEVICE : HOST, ITEMS, MPI_INT, 0);
        MPI_Request request;
        int error = (i % 2 ? NEWER(Psend_init) : NEWER(Precv_init))(data.at, 2, ITEMS / 2, MPI_INT, peer, 0,
                                                                    comm, MPI_INFO_NULL, &request);
        CHECK_EQ(class_of(error), MPI_ERR_UNSUPPORTED_OPERATION);
        CHECK_EQ(handler_calls(), 1);
        FINISH(data);
    }
    MPI_Comm_free(&comm);
}
