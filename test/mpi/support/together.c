#include "together.h"

#include <sched.h>

pthread_t spawn(void *(*run)(void *), void *argument) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

void join(pthread_t thread) { CHECK_EQ(pthread_join(thread, NULL), 0); }

typedef struct {
    void (*run)(int index);
    int index;
    pthread_t thread;
} Worker;

static void *work(void *argument) {
    Worker *worker = argument;
    worker->run(worker->index);
    return NULL;
}

void on_threads(int count, void (*run)(int index)) {
    Worker workers[count];
    for (int i = 0; i < count; i++) {
        workers[i] = (Worker){.run = run, .index = i};
        workers[i].thread = spawn(work, &workers[i]);
    }
    for (int i = 0; i < count; i++) {
        join(workers[i].thread);
    }
}

void await(atomic_int *counter, int value) {
    while (*counter < value) {
        sched_yield();
    }
}

Shared shared_new(void) {
    MPI_Comm node;
    int neighbours;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    if (neighbours < ranks) {
        skip("the ranks share no memory");
    }
    Shared shared;
    MPI_Win_allocate_shared(sizeof(atomic_int), 1, MPI_INFO_NULL, WORLD, &shared.counter, &shared.window);
    *shared.counter = 0;
    MPI_Win_shared_query(shared.window, 0, &(MPI_Aint){0}, &(int){0}, &shared.counter);
    MPI_Barrier(WORLD);
    return shared;
}

void shared_free(Shared *shared) { MPI_Win_free(&shared->window); }
