/* Allocations, pointer queries, IPC and copies. Device memory is only addresses: the CPU faults on it. */
#include <pthread.h>
#include <stdlib.h>

#include "driver.h"

/* Device allocation i starts at FIRST_ADDRESS + i * SPACING, where Linux maps nothing unless it is asked to.
 */
#define FIRST_ADDRESS (1ull << 44)
#define SPACING (8ull << 30)
enum { MOST_RANGES = 6144, PAGE = 4096 };
enum { TYPE_HOST = 1, TYPE_DEVICE = 2 };

/* Unused while it has no bytes. */
typedef struct {
    _Atomic uint64_t start, bytes, id;
} Range;

/* Changed under the lock, and read without it. */
typedef struct {
    Range ranges[MOST_RANGES];
    _Atomic size_t ever_used;
} Table;

typedef struct {
    uint64_t bytes, id, unused[6];
} IpcHandle;

static Table on_device, pinned;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Takes the first unused place, so a freed device address comes back with a new ID. */
static Range *add(Table *table, void *host, uint64_t bytes) {
    static uint64_t last_id;
    pthread_mutex_lock(&lock);
    size_t index = 0;
    while (index < MOST_RANGES && table->ranges[index].bytes)
        index++;
    Range *range = index < MOST_RANGES ? &table->ranges[index] : NULL;
    if (range) {
        range->start = host ? (uintptr_t)host : FIRST_ADDRESS + index * SPACING;
        range->id = ++last_id;
        range->bytes = bytes;
        table->ever_used += index == table->ever_used;
    }
    pthread_mutex_unlock(&lock);
    return range;
}

static Status forget(Range *range) {
    if (!range)
        return INVALID_VALUE;
    range->bytes = 0;
    return SUCCESS;
}

static bool holds(Range *range, uint64_t address) { return address - range->start < range->bytes; }

static Range *find_on_device(uint64_t address) {
    uint64_t index = (address - FIRST_ADDRESS) / SPACING;
    return index < MOST_RANGES && holds(&on_device.ranges[index], address) ? &on_device.ranges[index] : NULL;
}

static Range *find_pinned(uint64_t address) {
    for (size_t index = 0; index < pinned.ever_used; index++)
        if (holds(&pinned.ranges[index], address))
            return &pinned.ranges[index];
    return NULL;
}

static Status allocate(uint64_t *address, uint64_t bytes, uint64_t cost) {
    Time start = now();
    if (!bytes)
        return INVALID_VALUE;
    Range *range = bytes <= SPACING ? add(&on_device, NULL, bytes) : NULL;
    if (!range)
        return OUT_OF_MEMORY;
    *address = range->start;
    charge(start, cost);
    return SUCCESS;
}

EXPORT Status cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    return allocate(address, bytes, DEVICE_ALLOCATION);
}
EXPORT Status cuMemFree_v2(uint64_t address) { return forget(find_on_device(address)); }

EXPORT Status cuMemGetInfo_v2(size_t *available, size_t *total) {
    *available = *total = DEVICE_BYTES;
    for (size_t index = 0; index < on_device.ever_used; index++) {
        uint64_t bytes = on_device.ranges[index].bytes;
        *available -= bytes < *available ? bytes : *available;
    }
    return SUCCESS;
}

EXPORT Status cuMemHostRegister_v2(void *host, size_t bytes, unsigned flags) {
    Time start = now();
    if (!host || !bytes)
        return INVALID_VALUE;
    if (!add(&pinned, host, bytes))
        return OUT_OF_MEMORY;
    charge(start, bytes * PINNING_A_MEBIBYTE >> 20);
    return SUCCESS;
}

EXPORT Status cuMemHostUnregister(void *host) { return forget(find_pinned((uintptr_t)host)); }

EXPORT Status cuMemHostAlloc(void **host, size_t bytes, unsigned flags) {
    if (posix_memalign(host, PAGE, bytes))
        return OUT_OF_MEMORY;
    Status status = cuMemHostRegister_v2(*host, bytes, flags);
    if (status != SUCCESS)
        free(*host);
    return status;
}

EXPORT Status cuMemFreeHost(void *host) {
    Status status = cuMemHostUnregister(host);
    if (status == SUCCESS)
        free(host);
    return status;
}

EXPORT Status cuMemHostGetDevicePointer_v2(uint64_t *address, void *host, unsigned flags) {
    *address = (uintptr_t)host;
    return find_pinned(*address) ? SUCCESS : INVALID_VALUE;
}

/* Plain host memory has no range, and every attribute of it is 0. */
static Status describe(Range *range, unsigned type, uint64_t address, unsigned attribute, void *value) {
    enum { OWNER = 1, TYPE, ON_DEVICE, ON_HOST, ID = 7, MANAGED, ORDINAL, IPC_CAPABLE, START, SIZE };
    uint64_t *word = value;
    switch (attribute) {
    case OWNER:
        return *word = range ? (uintptr_t)CONTEXT : 0, SUCCESS;
    case TYPE:
        return *(unsigned *)value = type, SUCCESS;
    case ON_DEVICE:
        return *word = range ? address : 0, SUCCESS;
    case ON_HOST:
        return *word = type == TYPE_HOST ? address : 0, SUCCESS;
    case ID:
        return *word = range ? range->id : 0, SUCCESS;
    case MANAGED:
    case ORDINAL:
        return *(unsigned *)value = 0, SUCCESS;
    case IPC_CAPABLE:
        return *(bool *)value = type == TYPE_DEVICE, SUCCESS;
    case START:
        return *word = range ? range->start : 0, SUCCESS;
    case SIZE:
        return *word = range ? range->bytes : 0, SUCCESS;
    default:
        return INVALID_VALUE;
    }
}

EXPORT Status cuPointerGetAttributes(unsigned wanted, const unsigned *attributes, void **values,
                                     uint64_t address) {
    if (!initialised)
        return NOT_INITIALIZED;
    Time start = now();
    count(POINTER_QUERIES);
    Range *device = find_on_device(address), *range = device ? device : find_pinned(address);
    unsigned type = device ? TYPE_DEVICE : range ? TYPE_HOST : 0, further = wanted > 3 ? wanted - 3 : 0;
    Status status = SUCCESS;
    for (unsigned i = 0; i < wanted && status == SUCCESS; i++)
        status = describe(range, type, address, attributes[i], values[i]);
    charge(start, device ? DEVICE_POINTER_QUERY : HOST_POINTER_QUERY + further * FURTHER_HOST_ATTRIBUTE);
    return status;
}

EXPORT Status cuIpcGetMemHandle(IpcHandle *handle, uint64_t address) {
    Time start = now();
    Range *range = find_on_device(address);
    if (!range)
        return INVALID_VALUE;
    *handle = (IpcHandle){.bytes = range->bytes, .id = range->id};
    charge(start, IPC_GET);
    return SUCCESS;
}

EXPORT Status cuIpcOpenMemHandle_v2(uint64_t *address, IpcHandle handle, unsigned flags) {
    return allocate(address, handle.bytes, IPC_OPEN);
}

EXPORT Status cuIpcCloseMemHandle(uint64_t address) {
    wait_for_every_stream();
    charge(now(), IPC_CLOSE);
    return cuMemFree_v2(address);
}

/* As with a kernel, the time that the bytes would take is the GPU's, and is left out. */
static Time copy(Stream *stream) {
    count(COPIES);
    return enqueue(stream, (Cost){.call = COPY_CALL, .delay = COPY_DELAY});
}

static Status copy_and_wait(void) { return wait_until(copy(NULL)), SUCCESS; }

EXPORT Status cuMemcpyAsync(uint64_t to, uint64_t from, size_t bytes, Stream *stream) {
    return copy(stream), SUCCESS;
}
EXPORT Status cuMemsetD8Async(uint64_t to, uint8_t value, size_t bytes, Stream *stream) {
    return copy(stream), SUCCESS;
}
EXPORT Status cuMemcpy(uint64_t to, uint64_t from, size_t bytes) { return copy_and_wait(); }
EXPORT Status cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t bytes) { return copy_and_wait(); }
EXPORT Status cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes) { return copy_and_wait(); }
