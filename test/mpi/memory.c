// Kinds of memory, devices and contexts.
#include <pthread.h>

#include "shapes.h"
#include "transfers.h"

// The ragged type makes the library keep a table on the device.
static void pack_and_exchange(void) {
    MPI_Datatype types[] = {strided(200, 3), ragged(2000, 60, 1)};
    for (int i = 0; i < LENGTH(types); i++) {
        check_packing(DEVICE, DEVICE, 1, types[i]);
        check_exchange(DEVICE, 1, types[i]);
        MPI_Type_free(&types[i]);
    }
    check_exchange(DEVICE, 1000, MPI_INT);
}

CASE(packs_between_every_two_kinds) {
    MPI_Datatype type = strided(100, 3);
    for (Kind items = 0; items < KIND_COUNT; items++) {
        for (Kind packed = 0; packed < KIND_COUNT; packed++) {
            describe("items in %s memory, packed in %s", KIND_NAMES[items], KIND_NAMES[packed]);
            check_packing(items, packed, 2, type);
            check_packing(items, packed, 100, MPI_INT);
        }
    }
    MPI_Type_free(&type);
}

CASE(sends_between_every_two_kinds) {
    MPI_Datatype type = strided(3000, 3);
    for (Kind first = 0; first < KIND_COUNT; first++) {
        for (Kind second = first; second < KIND_COUNT; second++) {
            describe("%s memory on rank 0, %s on rank 1", KIND_NAMES[first], KIND_NAMES[second]);
            check_exchange(rank == 0 ? first : second, 1, type);
            check_exchange(rank == 0 ? first : second, 9000, MPI_INT);
        }
    }
    MPI_Type_free(&type);
}

// A Data over the whole of another's memory, so that all of that is checked.
static Data view(Data whole, size_t offset, MPI_Datatype type) {
    whole.at += offset;
    whole.mirror_at += offset;
    whole.count = 1;
    whole.type = type;
    return whole;
}

CASE(interior_of_a_pitched_allocation) {
    enum { WIDTH = 1000, HEIGHT = 50 };
    void *start;
    size_t pitch;
    CUcontext context = use_device(0);
    CU(cuMemAllocPitch_v2, &start, &pitch, WIDTH, HEIGHT, 4);
    char *mirror = malloc(pitch * HEIGHT);
    for (size_t i = 0; i < pitch * HEIGHT; i++) {
        mirror[i] = (char)(i % 251);
    }
    Memory memory = {DEVICE, start, pitch * HEIGHT, context};
    Data whole = {.at = start, .mirror_at = mirror, .mirror = mirror, .memory = memory};
    memory_copy(&memory, start, mirror, memory.bytes);

    // The second window ends on the allocation's last byte.
    MPI_Datatype window;
    MPI_Type_create_hvector(20, 101, pitch, MPI_BYTE, &window);
    Data out = view(whole, 3 * pitch + 5, committed(window)), in = view(whole, 31 * pitch - 101, window);
    MPI_Sendrecv(DATA(out), peer, 0, DATA(in), peer, 0, WORLD, MPI_STATUS_IGNORE);
    expect_copy(&in, &out);
    FINISH(whole);
    MPI_Type_free(&window);
}

// The driver hands a freed address out again, for a buffer of another size or kind.
CASE(addresses_are_reused) {
    for (int round = 0; round < 12; round++) {
        MPI_Datatype type = strided(10 << (round % 4 * 3), 2);
        check_exchange(DEVICE + round % 3, 1, type);
        MPI_Type_free(&type);
    }
}

CASE(two_devices_in_one_call) {
    need_devices(2);
    MPI_Datatype type = ragged(2000, 60, 1);
    Data out[2], in[2];
    MPI_Request requests[4];
    for (int device = 0; device < 2; device++) {
        use_device(device);
        out[device] = data_new(DEVICE, 1, type, 2 * rank + device);
        in[device] = data_new(device ? POOL : DEVICE, 1, type, 9);
    }
    CUcontext current = use_device(0);
    for (int device = 0; device < 2; device++) {
        MPI_Irecv(DATA(in[device]), peer, 1 - device, WORLD, &requests[device]);
        MPI_Isend(DATA(out[device]), peer, device, WORLD, &requests[2 + device]);
    }
    MPI_Waitall(4, requests, (MPI_Status[4]){0});
    CHECK(current_context() == current);
    for (int device = 0; device < 2; device++) {
        FINISH(out[device]);
        FINISH_RECEIVED(in[device], 2 * peer + 1 - device);
    }
    MPI_Type_free(&type);
}

CASE(packs_from_one_device_to_another) {
    need_devices(2);
    MPI_Datatype type = strided(100, 3);
    use_device(1);
    Data packed = data_new(DEVICE, bytes_of(1, type), MPI_BYTE, 1);
    use_device(0);
    Data source = data_new(DEVICE, 1, type, 2), target = data_new(DEVICE, 1, type, 3);
    pack_and_check(&source, &packed, 0);
    unpack_and_check(&packed, 0, &target);
    data_free(&packed);
    data_free(&source);
    data_free(&target);
    MPI_Type_free(&type);
}

CASE(contexts_that_the_application_creates_and_destroys) {
    use_device(0);
    for (int round = 0; round < 2; round++) {
        CUcontext own;
        CU(cuCtxCreate_v2, &own, 0, 0);
        pack_and_exchange();
        CU(cuCtxDestroy_v2, own);
        pack_and_exchange();
    }
}

static void *exchange_with_no_context(void *buffers) {
    Data *data = buffers;
    exchange(&data[0], &data[1]);
    pack_and_check(&data[1], &data[2], 0);
    CHECK(control_run() || current_context() == NULL);
    return NULL;
}

CASE(thread_with_no_context) {
    MPI_Datatype types[] = {strided(200, 3), MPI_INT};
    for (int i = 0; i < LENGTH(types); i++) {
        for (Kind kind = DEVICE; kind < KIND_COUNT; kind++) {
            Data data[] = {data_new(kind, 5, types[i], rank), data_new(kind, 5, types[i], 8),
                           data_new(kind, bytes_of(5, types[i]), MPI_BYTE, 9)};
            pthread_t thread;
            CHECK_EQ(pthread_create(&thread, NULL, exchange_with_no_context, data), 0);
            pthread_join(thread, NULL);
            for (int k = 0; k < LENGTH(data); k++) {
                FINISH(data[k]);
            }
        }
    }
    MPI_Type_free(&types[0]);
}

static int last_device(void) {
    int count;
    CU(cuInit, 0);
    CU(cuDeviceGetCount, &count);
    return count - 1;
}

WHOLE_PROGRAM(memory_allocated_before_init) {
    use_device(last_device());
    Memory early = memory_new(DEVICE, 8 * sizeof(int));
    int values[8] = {0, 1, 2, 3, 4, 5, 6, 7};
    memory_copy(&early, early.start, values, sizeof values);
    start_mpi();
    MPI_Datatype type = strided(4, 1);
    MPI_Sendrecv(early.start, 1, type, peer, 0, values, 4, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(memcmp(values, (int[]){0, 2, 4, 6}, 4 * sizeof(int)) == 0);
    MPI_Type_free(&type);
    pack_and_exchange();
    MPI_Finalize();
}

WHOLE_PROGRAM(device_chosen_after_init) {
    start_mpi();
    check_exchange(HOST, 10, MPI_INT); // The library first finds the driver uninitialised.
    use_device(rank == 0 ? last_device() : 0);
    pack_and_exchange();
    CHECK_SIM(sim_count("contexts"), ==, 1);
    MPI_Finalize();
}

// cudaDeviceReset takes the library's streams, kernels and staging along with the application's memory.
CASE(device_reset) {
    MPI_Datatype survivor = ragged(2000, 60, 2);
    for (int round = 0; round < 3; round++) {
        use_device(0);
        pack_and_exchange();
        check_exchange(DEVICE, 1, survivor);
        CU(cuDevicePrimaryCtxReset_v2, 0);
    }
    MPI_Type_free(&survivor); // The device is still reset here, and at MPI_Finalize.
}
