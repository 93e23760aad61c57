// MPICH spins in UCX without ever yielding, so ranks that share a core take a time slice per message.
#include <dlfcn.h>
#include <sched.h>

unsigned ucp_worker_progress(void *worker) {
    static unsigned (*next)(void *);
    if (!next) {
        // The MPI may have loaded UCX privately, where RTLD_NEXT does not look.
        next = dlsym(dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD), "ucp_worker_progress");
    }
    unsigned events = next(worker);
    if (events == 0) {
        sched_yield();
    }
    return events;
}
