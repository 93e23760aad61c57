/* Spends time by spinning on the processor's counter, which is cheap enough to charge tens of nanoseconds. */
#include <stdlib.h>
#include <time.h>

#include "driver.h"

/* Stays 0 while calls are free. */
static double ticks_per_nanosecond;
/* What a charge takes beyond its deadline: the first reading, and on average half of the last. */
static Time overshoot;

static uint64_t system_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static Time ticks(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    Time value;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(value));
    return value;
#else
    return system_nanoseconds();
#endif
}

typedef struct {
    Time ticks;
    uint64_t nanoseconds;
} Readings;

/* The closest pair of several, since the process may be descheduled between two readings. */
static Readings read_both_clocks(void) {
    Readings best = {0};
    Time least = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        Readings pair = {.ticks = ticks()};
        pair.nanoseconds = system_nanoseconds();
        Time gap = ticks() - pair.ticks;
        if (gap < least)
            least = gap, best = pair;
    }
    return best;
}

static Time ticks_per_reading(void) {
    enum { READINGS = 64 };
    Time least = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        Time first = ticks(), last = first;
        for (int j = 0; j < READINGS; j++)
            last = ticks();
        least = last - first < least ? last - first : least;
    }
    return least / READINGS;
}

void start_clock(void) {
    if (getenv("PACEDGPU_FREE"))
        return;
    Readings first = read_both_clocks();
    while (system_nanoseconds() < first.nanoseconds + 2000000)
        continue;
    Readings last = read_both_clocks();
    overshoot = ticks_per_reading() * 3 / 2;
    ticks_per_nanosecond = (double)(last.ticks - first.ticks) / (last.nanoseconds - first.nanoseconds);
}

Time now(void) { return ticks_per_nanosecond ? ticks() : 0; }

Time later(Time time, uint64_t nanoseconds) { return time + (Time)(nanoseconds * ticks_per_nanosecond); }

void wait_until(Time time) {
    while (now() < time)
        continue;
}

void charge(Time start, uint64_t nanoseconds) { wait_until(later(start, nanoseconds) - overshoot); }
