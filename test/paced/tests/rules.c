/* What the paced driver charges, and what waits for what. Runs the rule that its argument names.
 *
 * A busy machine only makes calls slower, so times are held to lower bounds. That something does not wait is
 * shown beside a kernel that takes an hour. */
#undef NDEBUG
#include <assert.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../tempi_paced.h"

typedef void *Handle;
typedef struct {
    char bytes[64];
} IpcHandle;

int cuInit(unsigned), cuStreamCreate(Handle *, unsigned), cuStreamQuery(Handle), cuStreamSynchronize(Handle);
int cuStreamWaitEvent(Handle, Handle, unsigned), cuEventCreate(Handle *, unsigned), cuEventQuery(Handle);
int cuEventRecord(Handle, Handle), cuEventSynchronize(Handle), cuModuleLoadData(Handle *, const char *);
int cuModuleGetFunction(Handle *, Handle, const char *), cuMemAlloc_v2(uint64_t *, size_t),
    cuMemFree_v2(uint64_t);
int cuLaunchKernel(Handle, int, int, int, int, int, int, int, Handle, void **, void **);
int cuPointerGetAttributes(unsigned, const unsigned *, void **, uint64_t),
    cuMemHostAlloc(void **, size_t, unsigned);
int cuMemcpyAsync(uint64_t, uint64_t, size_t, Handle), cuIpcGetMemHandle(IpcHandle *, uint64_t);
int cuIpcOpenMemHandle_v2(uint64_t *, IpcHandle, unsigned), cuIpcCloseMemHandle(uint64_t);

enum { BLOCKING, NON_BLOCKING, NOT_READY = 600 };
enum { TYPE = 2, BUFFER_ID = 7, RANGE_START = 11, RANGE_SIZE = 12 };

static const char PTX[] =
    ".version 7.7\n"
    ".visible .entry none()\n{ ret; }\n"
    ".visible .entry small(\n\t.param .align 8 .b8 small_param_0[256]\n)\n{ ret; }\n"
    ".visible .entry several(.param .u32 a, .param .align 2048 .b8 b[1024], .param .f64 c[128])"
    "{ ret; }\n"
    ".visible .entry large(.param .align 8 .b8 large_param_0[32768])\n{ ret; }\n";

static Handle module;

static double nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

/* Of the fastest of several batches, so that a busy machine doesn't hide a missing charge. The allowance is
 * for the two clocks' rates, and for the driver's estimate of what reading its own takes. */
#define TAKES_AT_LEAST(least, calls)                                                                         \
    for (int batch = 0, repeats = 1 + 20000 / (least); batch < ((least) < 1000000 ? 20 : 1); batch++) {      \
        double start = nanoseconds();                                                                        \
        for (int i = 0; i < repeats; i++)                                                                    \
            assert(!(calls));                                                                                \
        assert((nanoseconds() - start) / repeats >= 0.99 * (least)-20);                                      \
    }

static Handle kernel(const char *name) {
    Handle function;
    assert(!cuModuleGetFunction(&function, module, name));
    return function;
}

static int launch(Handle function, Handle stream) {
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
}

static Handle new_stream(unsigned flags) {
    Handle stream;
    assert(!cuStreamCreate(&stream, flags));
    return stream;
}

static Handle recorded_on(Handle stream) {
    Handle event;
    assert(!cuEventCreate(&event, 0) && !cuEventRecord(event, stream));
    return event;
}

static void occupy(Handle stream) {
    tempi_paced_next_kernel_takes(3600e9);
    assert(!launch(kernel("none"), stream));
}

static uint64_t attribute(unsigned which, uint64_t address) {
    uint64_t value = 0;
    assert(!cuPointerGetAttributes(1, &which, (void *[]){&value}, address));
    return value;
}

static void launches_cost_more_with_more_parameters(void) {
    Handle stream = new_stream(BLOCKING), none = kernel("none"), small = kernel("small");
    Handle several = kernel("several"), large = kernel("large"), missing;
    TAKES_AT_LEAST(3200, launch(none, stream));
    TAKES_AT_LEAST(8900, launch(none, stream) || cuStreamSynchronize(stream));
    TAKES_AT_LEAST(9300, launch(small, stream) || cuStreamSynchronize(stream));
    TAKES_AT_LEAST(10200, launch(several, stream) || cuStreamSynchronize(stream));
    TAKES_AT_LEAST(17600, launch(large, stream) || cuStreamSynchronize(stream));
    assert(cuModuleGetFunction(&missing, module, "smal"));
}

static void other_calls_are_charged(void) {
    Handle stream = new_stream(BLOCKING), event = recorded_on(stream), another;
    uint64_t device, mapped;
    IpcHandle handle;
    TAKES_AT_LEAST(800, cuEventRecord(event, stream));
    TAKES_AT_LEAST(1600, cuEventRecord(event, stream) || cuEventSynchronize(event));
    TAKES_AT_LEAST(160000, cuMemAlloc_v2(&device, 1024));
    TAKES_AT_LEAST(6300, cuMemcpyAsync(device, device + 512, 512, stream) || cuStreamSynchronize(stream));
    TAKES_AT_LEAST(38, attribute(TYPE, device) != 2);
    TAKES_AT_LEAST(93, attribute(TYPE, (uintptr_t)&device));
    TAKES_AT_LEAST(100, cuIpcGetMemHandle(&handle, device));
    TAKES_AT_LEAST(145000, cuIpcOpenMemHandle_v2(&mapped, handle, 1));
    TAKES_AT_LEAST(1500000, cuIpcCloseMemHandle(mapped));
    TAKES_AT_LEAST(26000000, cuMemHostAlloc(&another, 64 << 20, 0));
    TAKES_AT_LEAST(7000000, cuModuleLoadData(&another, PTX));
}

static void only_blocking_streams_follow_the_default_stream(void) {
    Handle blocking = new_stream(BLOCKING), apart = new_stream(NON_BLOCKING), before = recorded_on(blocking);
    occupy(NULL);
    assert(!cuEventSynchronize(before) && !cuEventQuery(before) && !cuStreamQuery(blocking));
    assert(!launch(kernel("none"), apart) && !cuStreamSynchronize(apart) && !cuStreamQuery(apart));
    Handle after = recorded_on(blocking);
    assert(cuEventQuery(after) == NOT_READY && cuStreamQuery(blocking) == NOT_READY);
    assert(!cuStreamWaitEvent(apart, before, 0) && !cuStreamQuery(apart));
    assert(!cuStreamWaitEvent(apart, after, 0) && cuStreamQuery(apart) == NOT_READY);
}

static void the_default_stream_waits_for_blocking_streams(void) {
    occupy(new_stream(NON_BLOCKING));
    assert(!cuStreamQuery(NULL));
    occupy(new_stream(BLOCKING));
    assert(cuStreamQuery(NULL) == NOT_READY && !cuEventSynchronize(recorded_on(new_stream(BLOCKING))));
    assert(cuEventQuery(recorded_on(NULL)) == NOT_READY);
}

static void a_freed_address_returns_with_a_new_id(void) {
    uint64_t first, second;
    void *host;
    assert(!cuMemAlloc_v2(&first, 100) && !cuMemHostAlloc(&host, 100, 0));
    assert(attribute(RANGE_START, first + 99) == first && attribute(RANGE_SIZE, first) == 100);
    assert(attribute(TYPE, first + 100) == 0 && attribute(TYPE, (uintptr_t)host) == 1);
    uint64_t id = attribute(BUFFER_ID, first);
    assert(!cuMemFree_v2(first) && attribute(TYPE, first) == 0 && cuMemFree_v2(first));
    assert(!cuMemAlloc_v2(&second, 100) && second == first && attribute(BUFFER_ID, second) != id);
}

enum { THREADS = 4, ROUNDS = 200 };

static void *allocate_and_launch(void *stream) {
    for (size_t round = 1; round <= ROUNDS; round++) {
        uint64_t device;
        assert(!cuMemAlloc_v2(&device, round) && !launch(kernel("none"), stream));
        assert(!cuEventSynchronize(recorded_on(stream)));
        assert(attribute(RANGE_SIZE, device) == round && !cuMemFree_v2(device));
    }
    return NULL;
}

static void threads_lose_no_call(void) {
    Handle shared = new_stream(BLOCKING);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert(!pthread_create(&threads[i], NULL, allocate_and_launch, shared));
    for (int i = 0; i < THREADS; i++)
        assert(!pthread_join(threads[i], NULL));
    assert(tempi_paced_count("launches") == THREADS * ROUNDS &&
           tempi_paced_count("events") == THREADS * ROUNDS);
    assert(tempi_paced_count("pointer_queries") == THREADS * ROUNDS && tempi_paced_count("copies") == 0);
}

/* Run with PACEDGPU_FREE set. */
static void free_calls_never_wait(void) {
    occupy(NULL);
    assert(!cuStreamQuery(NULL) && !cuEventQuery(recorded_on(NULL)) && tempi_paced_count("launches") == 1);
}

int main(int count, char **arguments) {
#define RULE(name)                                                                                           \
    { #name, name }
    const struct {
        const char *name;
        void (*run)(void);
    } rules[] = {
        RULE(launches_cost_more_with_more_parameters),
        RULE(other_calls_are_charged),
        RULE(only_blocking_streams_follow_the_default_stream),
        RULE(the_default_stream_waits_for_blocking_streams),
        RULE(a_freed_address_returns_with_a_new_id),
        RULE(threads_lose_no_call),
        RULE(free_calls_never_wait),
    };
    assert(cuPointerGetAttributes(0, NULL, NULL, 0) == 3);
    assert(!cuInit(0) && !cuModuleLoadData(&module, PTX));
    for (size_t i = 0; count == 2 && i < sizeof rules / sizeof *rules; i++)
        if (!strcmp(arguments[1], rules[i].name))
            return rules[i].run(), EXIT_SUCCESS;
    fputs("expected the name of a rule\n", stderr);
    return EXIT_FAILURE;
}
