/* Counts the calls that cost most, for tests. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static const char *const NAMES[COUNTERS] = {"launches", "copies", "events", "pointer_queries"};
static _Atomic uint64_t counts[COUNTERS];

void count(Counter counter) { atomic_fetch_add_explicit(&counts[counter], 1, memory_order_relaxed); }

EXPORT uint64_t tempi_paced_count(const char *name) {
    for (Counter counter = 0; counter < COUNTERS; counter++)
        if (!strcmp(name, NAMES[counter]))
            return counts[counter];
    fprintf(stderr, "paced driver: there is no counter %s\n", name);
    abort();
}

EXPORT void tempi_paced_mark(void) {}
