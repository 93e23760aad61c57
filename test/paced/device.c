/* Start-up, the one device, and its one context. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"

atomic_bool initialised;
static atomic_int retained;
/* How many contexts are on this thread's stack. They are all the same one. */
static _Thread_local int depth;
static _Thread_local unsigned capture_mode;

EXPORT Status cuInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_clock);
    initialised = true;
    return SUCCESS;
}

EXPORT Status cuDriverGetVersion(int *version) { return *version = 13000, SUCCESS; }

EXPORT Status cuGetErrorName(Status status, const char **name) {
#define NAME(error)                                                                                          \
    case error:                                                                                              \
        return *name = "CUDA_ERROR_" #error, SUCCESS
    switch (status) {
    case SUCCESS:
        return *name = "CUDA_SUCCESS", SUCCESS;
        NAME(INVALID_VALUE);
        NAME(OUT_OF_MEMORY);
        NAME(NOT_INITIALIZED);
        NAME(INVALID_DEVICE);
        NAME(INVALID_CONTEXT);
        NAME(INVALID_PTX);
        NAME(NOT_FOUND);
        NAME(NOT_READY);
    }
    return *name = NULL, INVALID_VALUE;
}

static Status check(int device) { return !initialised ? NOT_INITIALIZED : device ? INVALID_DEVICE : SUCCESS; }

EXPORT Status cuDeviceGetCount(int *devices) { return *devices = 1, check(0); }
EXPORT Status cuDeviceGet(int *device, int ordinal) { return *device = 0, check(ordinal); }
EXPORT Status cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = DEVICE_BYTES, check(device); }
EXPORT Status cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, 0x9a, 16), check(device); }
EXPORT Status cuDeviceCanAccessPeer(int *can, int device, int peer) { return *can = 0, check(device | peer); }

EXPORT Status cuDeviceGetName(char *name, int room, int device) {
    snprintf(name, room, "Paced H100 (host time only)");
    return check(device);
}

EXPORT Status cuDeviceGetPCIBusId(char *address, int room, int device) {
    snprintf(address, room, "0000:9A:00.0");
    return check(device);
}

/* Ranks share the device as under MPS, with no context switches. */
EXPORT Status cuDeviceGetAttribute(int *value, unsigned attribute, int device) {
    enum { WARP_SIZE = 10, MULTIPROCESSORS = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR, MPS_ENABLED = 133 };
    switch (attribute) {
    case WARP_SIZE:
        return *value = 32, check(device);
    case MULTIPROCESSORS:
        return *value = 132, check(device);
    case CAPABILITY_MAJOR:
        return *value = 9, check(device);
    case CAPABILITY_MINOR:
        return *value = 0, check(device);
    case MPS_ENABLED:
        return *value = 1, check(device);
    default:
        return INVALID_VALUE;
    }
}

EXPORT Status cuDevicePrimaryCtxRetain(void **context, int device) {
    retained += check(device) == SUCCESS;
    return *context = CONTEXT, check(device);
}

EXPORT Status cuDevicePrimaryCtxRelease_v2(int device) {
    retained -= check(device) == SUCCESS;
    return check(device);
}

EXPORT Status cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    return *flags = 0, *active = retained > 0, check(device);
}

EXPORT Status cuCtxGetCurrent(void **context) { return *context = depth ? CONTEXT : NULL, check(0); }
EXPORT Status cuCtxGetDevice(int *device) { return *device = 0, depth ? SUCCESS : INVALID_CONTEXT; }
EXPORT Status cuCtxPushCurrent_v2(void *context) {
    return context == CONTEXT ? depth++, SUCCESS : INVALID_CONTEXT;
}

EXPORT Status cuCtxPopCurrent_v2(void **context) {
    if (context)
        cuCtxGetCurrent(context);
    return depth ? depth--, SUCCESS : INVALID_CONTEXT;
}

/* Replaces the top of the stack. */
EXPORT Status cuCtxSetCurrent(void *context) {
    cuCtxPopCurrent_v2(NULL);
    return context ? cuCtxPushCurrent_v2(context) : SUCCESS;
}

EXPORT Status cuThreadExchangeStreamCaptureMode(unsigned *mode) {
    unsigned previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return SUCCESS;
}
