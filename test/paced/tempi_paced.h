/* What the paced driver exports beyond CUDA's calls. A program that finds these symbols is running on it. */
#pragma once
#include <stdint.h>

/* This process's "launches", "copies", "events" recorded or "pointer_queries" so far. Any other name aborts.
 */
uint64_t tempi_paced_count(const char *name);

/* The calling thread's next kernel keeps its stream busy for this long, as an application's would. */
void tempi_paced_next_kernel_takes(uint64_t nanoseconds);

/* Does nothing. A profiler can cut its counts where this is called. */
void tempi_paced_mark(void);
