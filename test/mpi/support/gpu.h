// The CUDA driver as an application uses it, with no toolkit: the real one or the simulator.
#pragma once

#include "test.h"

typedef struct Context *CUcontext;
typedef struct Stream *CUstream;
enum { CU_STREAM_NON_BLOCKING = 1, CUDA_ERROR_OUT_OF_MEMORY = 2, CUDA_ERROR_NOT_INITIALIZED = 3 };
enum { CUDA_ERROR_UNKNOWN = 999 };

// A CUdeviceptr is declared as a pointer, which is passed in the same way.
int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDevicePrimaryCtxRetain(CUcontext *context, int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active);
int cuCtxCreate_v2(CUcontext *context, unsigned flags, int device);
int cuCtxDestroy_v2(CUcontext context);
int cuCtxGetCurrent(CUcontext *context);
int cuCtxSetCurrent(CUcontext context);
int cuCtxPushCurrent_v2(CUcontext context);
int cuCtxPopCurrent_v2(CUcontext *context);
int cuCtxGetDevice(int *device);
int cuCtxSynchronize(void);
int cuStreamCreate(CUstream *stream, unsigned flags);
int cuStreamDestroy_v2(CUstream stream);
int cuStreamSynchronize(CUstream stream);
int cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument);
int cuMemAlloc_v2(void **pointer, size_t bytes);
int cuMemAllocPitch_v2(void **pointer, size_t *pitch, size_t width, size_t height, unsigned element);
int cuMemFree_v2(void *pointer);
int cuMemcpyAsync(void *to, const void *from, size_t bytes, CUstream stream);
int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, CUstream stream);

// Makes a driver call: CU(cuInit, 0). TRY_CU returns its status, and CU requires success.
#define TRY_CU(call, ...) ((__typeof__(&call))driver_symbol(#call))(__VA_ARGS__)
#define CU(call, ...) check_driver_status(__FILE__, __LINE__, #call, TRY_CU(call, __VA_ARGS__))
void *driver_symbol(const char *name);
void check_driver_status(const char *file, int line, const char *call, int status);

// In a control run (TEST_CONTROL) all memory is host memory, and any driver call skips the case.
bool control_run(void);

// Initialises the driver, and makes the device's primary context current.
CUcontext use_device(int device);
CUcontext current_context(void);
// Skips the case on a node with fewer.
void need_devices(int count);

// The kinds from DEVICE on are GPU memory.
typedef enum { HOST, PINNED, DEVICE, POOL, VMM, MANAGED, KIND_COUNT } Kind;
extern const char *const KIND_NAMES[KIND_COUNT];

typedef struct {
    Kind kind;
    char *start;
    size_t bytes;
    CUcontext context;
} Memory;

// Allocates in the current context. With none, it uses device 0 and leaves that current.
Memory memory_new(Kind kind, size_t bytes);
void memory_free(Memory *memory);
// Copies to or from `memory` on a stream that waits for no other, so it can't hide a missing
// synchronisation. It is complete on return, and needs no current context.
void memory_copy(const Memory *memory, void *to, const void *from, size_t bytes);

// Work on a stream that lasts until gate_open(), or until `milliseconds` have passed.
typedef struct Gate Gate;
Gate *gate_close(CUstream stream, int milliseconds);
// Lets the work end, and waits for its stream. Returns whether the gate was still closed.
bool gate_open(Gate *gate);
// A gate's time limit when nothing should be waiting for it.
enum { NEVER = 30 * 1000 };

// The simulator's hooks: see tempi_sim.h. On a real GPU, need_simulator() skips the case.
bool simulated(void);
void need_simulator(void);
void sim_fail(const char *call, uint64_t skip, uint64_t times, int status);
// Always 0 on a real GPU, where CHECK_SIM only notes that it made no assertion.
long long sim_count(const char *what);
#define CHECK_SIM(left, relation, right)                                                                     \
    do {                                                                                                     \
        if (simulated()) {                                                                                   \
            COMPARE(left, relation, right);                                                                  \
        } else {                                                                                             \
            note("the driver's counters, which only the simulator has");                                     \
        }                                                                                                    \
    } while (0)
