#include "gpu.h"

#include <dlfcn.h>
#include <errno.h>
#include <semaphore.h>
#include <time.h>

#include "tempi_sim.h"

bool control_run(void) { return getenv("TEST_CONTROL"); }

void *driver_symbol(const char *name) {
    if (control_run()) {
        skip("a control run uses no GPU");
    }
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!driver) {
        FAIL("there is no CUDA driver: run on a GPU node, or use scripts/test in a checkout to simulate one");
    }
    void *symbol = dlsym(driver, name);
    if (!symbol) {
        FAIL("the CUDA driver has no %s", name);
    }
    return symbol;
}

void check_driver_status(const char *file, int line, const char *call, int status) {
    if (status != 0) {
        fail_at(file, line, "%s returned %d", call, status);
    }
}

CUcontext use_device(int device) {
    CUcontext context;
    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, device);
    CU(cuCtxSetCurrent, context);
    return context;
}

CUcontext current_context(void) {
    CUcontext context;
    return TRY_CU(cuCtxGetCurrent, &context) == 0 ? context : NULL;
}

void need_devices(int count) {
    int present;
    CU(cuInit, 0);
    CU(cuDeviceGetCount, &present);
    if (present < count) {
        skip("the node has too few GPUs");
    }
}

struct Gate {
    CUstream stream;
    int milliseconds;
    sem_t opened;
    bool timed_out;
};

static void wait_at_gate(void *argument) {
    Gate *gate = argument;
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    long long nanoseconds = limit.tv_nsec + gate->milliseconds * 1000000LL;
    limit = (struct timespec){limit.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    do {
        gate->timed_out = sem_timedwait(&gate->opened, &limit) != 0;
    } while (gate->timed_out && errno == EINTR);
}

Gate *gate_close(CUstream stream, int milliseconds) {
    Gate *gate = malloc(sizeof *gate);
    *gate = (Gate){.stream = stream, .milliseconds = milliseconds};
    sem_init(&gate->opened, 0, 0);
    CU(cuLaunchHostFunc, stream, wait_at_gate, gate);
    return gate;
}

bool gate_open(Gate *gate) {
    sem_post(&gate->opened);
    CU(cuStreamSynchronize, gate->stream);
    bool was_closed = !gate->timed_out;
    free(gate);
    return was_closed;
}

bool simulated(void) { return !control_run() && TEMPI_SIM_HOOK(tempi_sim_count); }

void need_simulator(void) {
    if (!simulated()) {
        skip("only the simulated driver can do this");
    }
}

void sim_fail(const char *call, uint64_t skip, uint64_t times, int status) {
    TEMPI_SIM_HOOK(tempi_sim_fail)(call, skip, times, status);
}

long long sim_count(const char *what) { return simulated() ? TEMPI_SIM_HOOK(tempi_sim_count)(what) : 0; }
