// Threads, and signals between ranks that make no MPI call.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "test.h"

pthread_t spawn(void *(*run)(void *), void *argument);
void join(pthread_t thread);
// Runs `run(0)` to `run(count - 1)` at once, each on a thread with no CUDA context.
void on_threads(int count, void (*run)(int index));

// Returns once the counter has reached `value`. If it never does, the job's timeout ends the wait.
void await(atomic_int *counter, int value);

// A counter in memory that all ranks share, starting at 0. Skips the case if they are on several nodes.
typedef struct {
    atomic_int *counter;
    MPI_Win window;
} Shared;
Shared shared_new(void);
void shared_free(Shared *shared);
