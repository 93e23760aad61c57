/* What the files of the paced driver share. docs/simulated-gpu.md describes it. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "costs.h"

#define EXPORT __attribute__((visibility("default")))

typedef enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    NOT_FOUND = 500,
    NOT_READY = 600,
} Status;

/* There is one device, and this is its primary context. */
#define CONTEXT ((void *)0xc0de0)
#define DEVICE_BYTES (80ull << 30)

extern atomic_bool initialised;

/* clock.c */

/* A reading of the processor's counter. While calls are free, every time is 0. */
typedef uint64_t Time;

void start_clock(void);
Time now(void);
Time later(Time time, uint64_t nanoseconds);
void wait_until(Time time);
/* Spins so that a call that began at `start` takes this long in all. */
void charge(Time start, uint64_t nanoseconds);

/* counters.c */

typedef enum { LAUNCHES, COPIES, EVENTS, POINTER_QUERIES, COUNTERS } Counter;

void count(Counter counter);

/* streams.c */

typedef struct Stream Stream;

typedef struct {
    uint64_t call, delay, running;
} Cost;

/* Charges the call, and returns when its work will be done. */
Time enqueue(Stream *stream, Cost cost);
void wait_for_every_stream(void);
