// Allocates each kind of memory that an application may hand to MPI.
#include "gpu.h"

typedef struct {
    int type, id;
} Location;
typedef struct {
    int type, handle_types;
    Location location;
    void *windows_metadata;
    unsigned char flags[8];
} AllocationProperties;
typedef struct {
    Location location;
    int flags;
} Access;
enum { LOCATION_DEVICE = 1, ALLOCATION_PINNED = 1, ACCESS_READ_WRITE = 3, ATTACH_GLOBAL = 1 };

int cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags);
int cuMemFreeHost(void *pointer);
int cuMemAllocManaged(void **pointer, size_t bytes, unsigned flags);
int cuMemAllocAsync(void **pointer, size_t bytes, CUstream stream);
int cuMemFreeAsync(void *pointer, CUstream stream);
int cuMemAddressReserve(void **pointer, size_t bytes, size_t alignment, void *at, unsigned long long flags);
int cuMemAddressFree(void *pointer, size_t bytes);
int cuMemCreate(uint64_t *handle, size_t bytes, const AllocationProperties *how, unsigned long long flags);
int cuMemRelease(uint64_t handle);
int cuMemMap(void *pointer, size_t bytes, size_t offset, uint64_t handle, unsigned long long flags);
int cuMemUnmap(void *pointer, size_t bytes);
int cuMemSetAccess(void *pointer, size_t bytes, const Access *access, size_t count);

const char *const KIND_NAMES[KIND_COUNT] = {"host", "pinned", "device", "pool", "VMM", "managed"};

static const size_t VMM_PAGE = 2 * MiB;

static size_t whole_vmm_pages(size_t bytes) { return (bytes + VMM_PAGE - 1) / VMM_PAGE * VMM_PAGE; }

// As in a growing arena, the reservation is larger than what is mapped.
static void *map_vmm(size_t bytes) {
    Location device = {.type = LOCATION_DEVICE};
    void *start;
    uint64_t handle;
    CU(cuCtxGetDevice, &device.id);
    CU(cuMemAddressReserve, &start, bytes + VMM_PAGE, 0, NULL, 0);
    AllocationProperties properties = {.type = ALLOCATION_PINNED, .location = device};
    CU(cuMemCreate, &handle, bytes, &properties, 0);
    CU(cuMemMap, start, bytes, 0, handle, 0);
    CU(cuMemRelease, handle);
    Access access = {device, ACCESS_READ_WRITE};
    CU(cuMemSetAccess, start, bytes, &access, 1);
    return start;
}

Memory memory_new(Kind kind, size_t bytes) {
    if (kind == HOST || control_run()) {
        void *start = malloc(bytes);
        CHECK(start);
        return (Memory){HOST, start, bytes, NULL};
    }
    CUcontext context = current_context() ?: use_device(0);
    void *start;
    if (kind == PINNED) {
        CU(cuMemHostAlloc, &start, bytes, 0);
    } else if (kind == DEVICE) {
        CU(cuMemAlloc_v2, &start, bytes);
    } else if (kind == POOL) {
        CU(cuMemAllocAsync, &start, bytes, NULL);
        CU(cuStreamSynchronize, NULL);
    } else if (kind == VMM) {
        start = map_vmm(whole_vmm_pages(bytes));
    } else {
        CHECK_LE(bytes, 64 * MiB); // Too much managed memory can hang a GPU.
        CU(cuMemAllocManaged, &start, bytes, ATTACH_GLOBAL);
    }
    return (Memory){kind, start, bytes, context};
}

void memory_free(Memory *memory) {
    if (memory->kind == HOST) {
        free(memory->start);
        return;
    }
    CUcontext popped;
    CU(cuCtxPushCurrent_v2, memory->context);
    if (memory->kind == PINNED) {
        CU(cuMemFreeHost, memory->start);
    } else if (memory->kind == POOL) {
        CU(cuMemFreeAsync, memory->start, NULL);
        CU(cuStreamSynchronize, NULL);
    } else if (memory->kind == VMM) {
        CU(cuMemUnmap, memory->start, whole_vmm_pages(memory->bytes));
        CU(cuMemAddressFree, memory->start, whole_vmm_pages(memory->bytes) + VMM_PAGE);
    } else {
        CU(cuMemFree_v2, memory->start);
    }
    CU(cuCtxPopCurrent_v2, &popped);
}

void memory_copy(const Memory *memory, void *to, const void *from, size_t bytes) {
    if (memory->kind < DEVICE) {
        memcpy(to, from, bytes);
        return;
    }
    CUcontext popped;
    CUstream stream;
    CU(cuCtxPushCurrent_v2, memory->context);
    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CU(cuMemcpyAsync, to, from, bytes, stream);
    CU(cuStreamSynchronize, stream);
    CU(cuStreamDestroy_v2, stream);
    CU(cuCtxPopCurrent_v2, &popped);
}
