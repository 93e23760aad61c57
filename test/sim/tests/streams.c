/* When queued work runs, and in what order. */
#include "rule.h"

#include <pthread.h>
#include <semaphore.h>

static void set_byte(unsigned char *pinned, CUstream stream) {
    OK(cuMemsetD8Async((CUdeviceptr)pinned, 1, 1, stream));
}

static CUevent event_on(CUstream stream) {
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(event, stream));
    return event;
}

RULE(missing_synchronisation, "wrong bytes") {
    use_device(0);
    unsigned char *byte = pinned_memory(1);
    CUstream used = new_stream(CU_STREAM_DEFAULT), other = new_stream(CU_STREAM_DEFAULT);
    set_byte(byte, used);
    OK(cuStreamSynchronize(faulty ? other : used));
    EXPECT_BYTE(*byte, 1);
}

/* Sets a byte on one stream, then copies it on another and waits for that. */
static void expect_order(CUstream first, CUstream second, bool with_an_event) {
    unsigned char *result = pinned_memory(1);
    CUdeviceptr byte = device_memory(1);
    OK(cuMemsetD8Async(byte, 1, 1, first));
    if (with_an_event)
        OK(cuStreamWaitEvent(second, event_on(first), 0));
    OK(cuMemcpyDtoHAsync(result, byte, 1, second));
    OK(cuCtxSynchronize());
    EXPECT_BYTE(*result, 1);
}

RULE(non_blocking_stream_after_the_legacy_one, "wrong bytes") {
    use_device(0);
    expect_order(NULL, new_stream(faulty ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT), false);
}

RULE(legacy_stream_after_a_non_blocking_one, "wrong bytes") {
    use_device(0);
    expect_order(faulty ? new_stream(CU_STREAM_NON_BLOCKING) : CU_STREAM_PER_THREAD, CU_STREAM_LEGACY, false);
}

RULE(two_blocking_streams, "wrong bytes") {
    use_device(0);
    expect_order(new_stream(CU_STREAM_DEFAULT), new_stream(CU_STREAM_DEFAULT), !faulty);
}

RULE(synchronising_an_empty_stream, "wrong bytes") {
    use_device(0);
    unsigned char *byte = pinned_memory(1);
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    set_byte(byte, NULL);
    if (!faulty)
        event_on(stream);
    OK(cuStreamSynchronize(stream));
    EXPECT_BYTE(*byte, 1);
}

RULE(synchronising_the_legacy_stream, "wrong bytes") {
    use_device(0);
    unsigned char *byte = pinned_memory(1);
    CUstream stream = new_stream(faulty ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT);
    set_byte(byte, stream);
    OK(cuStreamDestroy(stream));
    OK(cuStreamSynchronize(NULL));
    EXPECT_BYTE(*byte, 1);
}

RULE(event_recorded_too_early, "wrong bytes") {
    use_device(0);
    unsigned char *byte = pinned_memory(1);
    CUevent early = event_on(NULL);
    set_byte(byte, NULL);
    CUevent late = event_on(NULL);
    OK(cuEventSynchronize(faulty ? early : late));
    EXPECT_BYTE(*byte, 1);
}

RULE(ignoring_a_query, "wrong bytes") {
    use_device(0);
    unsigned char *byte = pinned_memory(1);
    set_byte(byte, NULL);
    while (cuStreamQuery(NULL) == CUDA_ERROR_NOT_READY && !faulty) {
    }
    EXPECT_BYTE(*byte, 1);
}

RULE(reusing_the_source_of_a_queued_copy, "wrong bytes") {
    use_device(0);
    unsigned char pageable, *source = faulty ? pinned_memory(1) : &pageable;
    CUdeviceptr byte = device_memory(1);
    *source = 1;
    OK(cuMemcpyAsync(byte, (CUdeviceptr)source, 1, NULL));
    *source = 2;
    EXPECT_BYTE(byte_at(byte), 1);
}

RULE(reading_the_target_of_a_queued_copy, "wrong bytes") {
    use_device(0);
    unsigned char pageable = 0, *target = faulty ? pinned_memory(1) : &pageable;
    CUdeviceptr byte = device_memory(1);
    OK(cuMemsetD8(byte, 1, 1));
    OK(cuMemcpyAsync((CUdeviceptr)target, byte, 1, NULL));
    EXPECT_BYTE(*target, 1);
}

RULE(overtaking_a_synchronous_upload, "wrong bytes") {
    use_device(0);
    unsigned char *copy = pinned_memory(MIB);
    CUdeviceptr memory = device_memory(MIB);
    CUstream stream = new_stream(faulty ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT);
    OK(cuMemcpyHtoD(memory, memset(malloc(MIB), 1, MIB), MIB));
    OK(cuMemcpyDtoHAsync(copy, memory, MIB, stream));
    OK(cuStreamSynchronize(stream));
    for (size_t i = 0; i < MIB; i++)
        EXPECT_BYTE(copy[i], 1);
}

static sem_t entered, released;

static void hold(__attribute__((unused)) void *nothing) {
    sem_post(&entered);
    sem_wait(&released);
}

static void *synchronise(void *stream) {
    OK(cuStreamSynchronize(stream));
    return NULL;
}

FACT(a_held_stream_holds_nothing_else) {
    use_device(0);
    unsigned char *bytes = pinned_memory(2);
    CUstream held = new_stream(CU_STREAM_DEFAULT), other = new_stream(CU_STREAM_DEFAULT);
    sem_init(&entered, 0, 0);
    sem_init(&released, 0, 0);
    OK(cuLaunchHostFunc(held, hold, NULL));
    set_byte(bytes, held);
    sem_wait(&entered);
    pthread_t waiter;
    pthread_create(&waiter, NULL, synchronise, held);
    while (tempi_sim_count("cuStreamSynchronize") == 0)
        sched_yield();

    set_byte(bytes + 1, other);
    OK(cuStreamSynchronize(other));
    for (int i = 0; i < 3; i++)
        EXPECT(cuStreamQuery(held) == CUDA_ERROR_NOT_READY && cuStreamQuery(NULL) == CUDA_ERROR_NOT_READY);
    EXPECT(bytes[0] == 0 && bytes[1] == 1);
    sem_post(&released);
    pthread_join(waiter, NULL);
    EXPECT_BYTE(bytes[0], 1);
}

static void call_the_driver_if(void *condition) {
    if (*(bool *)condition)
        OK(cuDeviceGetCount(&(int){0}));
}

RULE(driver_call_in_a_host_function, "NOT_PERMITTED") {
    use_device(0);
    OK(cuLaunchHostFunc(NULL, call_the_driver_if, &faulty));
    OK(cuCtxSynchronize());
}

static void *churn(void *context) {
    OK(cuCtxSetCurrent(context));
    for (int i = 0; i < 100; i++) {
        CUdeviceptr from = device_memory(64), to = device_memory(64);
        OK(cuMemsetD8(from, i, 64));
        OK(copy_by_kernel(to, from, 64));
        EXPECT_BYTE(byte_at(to + 63), i);
        OK(cuMemFree(from));
        OK(cuMemFree(to));
    }
    return NULL;
}

FACT(threads_share_a_context) {
    CUcontext context = use_device(0);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, churn, context);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    EXPECT(tempi_sim_count("launches") == 400 && tempi_sim_count("live_allocations") == 0);
}
