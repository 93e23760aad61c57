/* Streams and events. Each is just the time at which its work will be done, so nothing takes a lock. */
#include <stdlib.h>

#include "driver.h"

enum { LEGACY_HANDLE = 1, PER_THREAD_HANDLE = 2, NON_BLOCKING_FLAG = 1 };

struct Stream {
    _Atomic Time done;
    bool non_blocking;
};

typedef struct {
    _Atomic Time done;
} Event;

static Stream legacy;
static _Thread_local Stream per_thread;
/* The latest over the blocking streams, the legacy one included, and over all. */
static _Atomic Time blocking_done, all_done;

static Stream *resolve(Stream *handle) {
    uintptr_t number = (uintptr_t)handle;
    return number <= LEGACY_HANDLE ? &legacy : number == PER_THREAD_HANDLE ? &per_thread : handle;
}

static Time latest(Time a, Time b) { return a > b ? a : b; }

static void postpone(_Atomic Time *time, Time until) {
    Time seen = *time;
    while (seen < until && !atomic_compare_exchange_weak(time, &seen, until))
        continue;
}

/* Waiting for the legacy stream waits for every blocking one. */
static Time idle_at(Stream *stream) { return stream == &legacy ? blocking_done : stream->done; }

/* Puts work on a stream that can start at `ready`, and returns when it ends. */
static Time append(Stream *stream, Time ready, uint64_t running) {
    Time earlier = latest(idle_at(stream), stream->non_blocking ? 0 : legacy.done);
    Time done = later(latest(ready, earlier), running);
    postpone(&stream->done, done);
    if (!stream->non_blocking)
        postpone(&blocking_done, done);
    postpone(&all_done, done);
    return done;
}

Time enqueue(Stream *stream, Cost cost) {
    Time start = now(), done = append(resolve(stream), later(start, cost.call + cost.delay), cost.running);
    charge(start, cost.call);
    return done;
}

void wait_for_every_stream(void) { wait_until(all_done); }

static Status query(Time done) { return now() < done ? NOT_READY : SUCCESS; }

EXPORT Status cuStreamCreate(Stream **stream, unsigned flags) {
    if (!(*stream = calloc(1, sizeof **stream)))
        return OUT_OF_MEMORY;
    (*stream)->non_blocking = flags & NON_BLOCKING_FLAG;
    return SUCCESS;
}

/* Kernels never compete here, so a priority changes nothing. */
EXPORT Status cuStreamCreateWithPriority(Stream **stream, unsigned flags, int priority) {
    return cuStreamCreate(stream, flags);
}

EXPORT Status cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return SUCCESS;
}

EXPORT Status cuStreamDestroy_v2(Stream *stream) { return free(stream), SUCCESS; }
EXPORT Status cuStreamGetCtx(Stream *stream, void **context) { return *context = CONTEXT, SUCCESS; }
EXPORT Status cuStreamIsCapturing(Stream *stream, int *capture) { return *capture = 0, SUCCESS; }
EXPORT Status cuStreamQuery(Stream *stream) { return query(idle_at(resolve(stream))); }
EXPORT Status cuStreamSynchronize(Stream *stream) { return wait_until(idle_at(resolve(stream))), SUCCESS; }
EXPORT Status cuCtxSynchronize(void) { return wait_for_every_stream(), SUCCESS; }

EXPORT Status cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags) {
    Time start = now();
    append(resolve(stream), event->done, 0);
    charge(start, WAIT_EVENT_CALL);
    return SUCCESS;
}

EXPORT Status cuEventCreate(Event **event, unsigned flags) {
    return (*event = calloc(1, sizeof **event)) ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT Status cuEventRecord(Event *event, Stream *stream) {
    count(EVENTS);
    event->done = enqueue(stream, (Cost){.call = EVENT_CALL, .delay = EVENT_DELAY});
    return SUCCESS;
}

EXPORT Status cuEventDestroy_v2(Event *event) { return free(event), SUCCESS; }
EXPORT Status cuEventQuery(Event *event) { return query(event->done); }
EXPORT Status cuEventSynchronize(Event *event) { return wait_until(event->done), SUCCESS; }
