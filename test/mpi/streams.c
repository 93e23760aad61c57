// The order of our work and the application's.
#include "transfers.h"

// Rank 0 acts on `data`, and updates its mirror. Rank 1 uses host memory.
typedef void Operation(Data *data);

static void send_to(Data *data, bool blocking) {
    MPI_Request request;
    if (rank == 1) {
        MPI_Recv(DATA(*data), 0, 0, WORLD, MPI_STATUS_IGNORE);
    } else if (blocking) {
        MPI_Send(DATA(*data), 1, 0, WORLD);
    } else {
        MPI_Isend(DATA(*data), 1, 0, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void receive_from(Data *data, bool blocking) {
    MPI_Request request;
    if (rank == 1) {
        MPI_Send(DATA(*data), 0, 0, WORLD);
    } else if (blocking) {
        MPI_Recv(DATA(*data), 1, 0, WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Irecv(DATA(*data), 1, 0, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

enum { STALE, FRESH, OTHER };

// Each operation is given rank 0's buffer, which holds, or is about to hold, the FRESH bytes.
static void check_send(Data *data, bool blocking) {
    Data in = data_new(HOST, data->count, data->type, OTHER);
    send_to(rank == 0 ? data : &in, blocking);
    FINISH_RECEIVED(in, rank == 0 ? OTHER : FRESH);
}

static void check_receive(Data *data, bool blocking) {
    Data out = data_new(HOST, data->count, data->type, OTHER);
    receive_from(rank == 0 ? data : &out, blocking);
    if (rank == 0) {
        expect_copy(data, &out);
    }
    FINISH(out);
}

static void by_send(Data *data) { check_send(data, true); }
static void by_isend(Data *data) { check_send(data, false); }
static void by_recv(Data *data) { check_receive(data, true); }
static void by_irecv(Data *data) { check_receive(data, false); }

static void by_pack(Data *data) {
    Data packed = data_new(HOST, bytes_of(data->count, data->type), MPI_BYTE, OTHER);
    pack_and_check(data, &packed, 0);
    data_free(&packed);
}

static void by_unpack(Data *data) {
    Data packed = data_new(HOST, bytes_of(data->count, data->type), MPI_BYTE, OTHER);
    unpack_and_check(&packed, 0, data);
    data_free(&packed);
}

// Tries `check` on contiguous and strided data. The operation has run once before, since whatever the
// driver allocates or loads on first use may wait for every stream.
static void on_warm_buffers(void (*check)(Operation *, Data *), Operation *operation) {
    use_device(0);
    MPI_Datatype types[] = {strided(100, 3), MPI_INT};
    for (int i = 0; i < LENGTH(types); i++) {
        describe("%s data", i == 0 ? "strided" : "contiguous");
        Data warm_up = data_new(DEVICE, 5, types[i], FRESH), data = data_new(DEVICE, 5, types[i], FRESH);
        operation(&warm_up);
        check(operation, &data);
        FINISH(data);
        FINISH(warm_up);
    }
    MPI_Type_free(&types[0]);
}

// The FRESH bytes are still queued on the default stream. A call that does not wait reads STALE ones,
// or has what it wrote overwritten. The gate's time only makes that likelier to show.
static void behind_the_default_stream(Operation *operation, Data *data) {
    Data fresh = data_new(DEVICE, data->count, data->type, FRESH);
    Data stale = data_new(HOST, data->count, data->type, STALE);
    Memory *memory = &data->memory;
    memory_copy(memory, memory->start, stale.mirror, memory->bytes);
    MPI_Barrier(WORLD);
    Gate *gate = gate_close(NULL, 40);
    CU(cuMemcpyAsync, memory->start, fresh.memory.start, memory->bytes, NULL);
    operation(data);
    gate_open(gate);
    data_free(&fresh);
    data_free(&stale);
}

static void while_busy(CUstream stream, Operation *operation, Data *data) {
    Gate *gate = gate_close(stream, NEVER);
    operation(data);
    CHECK(gate_open(gate));
}

// A blocking stream, which anything that synchronised the default stream would wait for.
static void beside_another_stream(Operation *operation, Data *data) {
    CUstream stream;
    CU(cuStreamCreate, &stream, 0);
    while_busy(stream, operation, data);
    CU(cuStreamDestroy_v2, stream);
}

static void beside_the_default_stream(Operation *operation, Data *data) { while_busy(NULL, operation, data); }

static void on_every_operation(void (*check)(Operation *, Data *)) {
    Operation *operations[] = {by_send, by_isend, by_recv, by_irecv, by_pack, by_unpack};
    for (int i = 0; i < LENGTH(operations); i++) {
        on_warm_buffers(check, operations[i]);
    }
}

CASE(send_follows_the_default_stream) {
    on_warm_buffers(behind_the_default_stream, by_send);
    on_warm_buffers(behind_the_default_stream, by_isend);
}

CASE(receive_follows_the_default_stream) {
    on_warm_buffers(behind_the_default_stream, by_recv);
    on_warm_buffers(behind_the_default_stream, by_irecv);
}

CASE(packing_follows_the_default_stream) {
    on_warm_buffers(behind_the_default_stream, by_pack);
    on_warm_buffers(behind_the_default_stream, by_unpack);
}

CASE(other_streams_are_not_waited_for) { on_every_operation(beside_another_stream); }

CASE(default_stream_is_not_waited_for) { on_every_operation(beside_the_default_stream); }
