/* Hooks of the simulated CUDA driver, for tests; docs/simulated-gpu.md describes the simulator.
 *
 * A real driver has none of these. Look them up with TEMPI_SIM_HOOK, and skip the assertion when the
 * answer is NULL. None of them initialises the driver, runs queued work or needs a context. */
#ifndef TEMPI_SIM_H
#define TEMPI_SIM_H

#include <dlfcn.h>
#include <stdint.h>

/* How often this process made a driver call ("cuMemAlloc", with or without "_v2"), or a total:
 *
 *   calls              driver calls of any name
 *   initialized        1 after a successful cuInit
 *   launches, copies   kernels and copies queued
 *   priority_launches, priority_copies
 *                      those of them on a non-blocking stream of the greatest priority
 *   waits              calls that synchronise a stream, an event or a context
 *   allocations        device, pool, managed, VMM and pinned allocations, and registrations
 *   contexts           contexts created; a primary context counts each time it becomes active
 *   device_syncs       calls that wait for the whole context: cuCtxSynchronize, cuMemFree, cuMemFreeHost,
 *                      cuMemHostUnregister, cuIpcCloseMemHandle, cuModuleUnload, a reset or destruction,
 *                      and cuStreamSynchronize on the legacy stream
 *   faults             kernels and copies that faulted
 *   live_device_bytes  held now, with freed memory that another process still maps
 *   live_pinned_bytes  held now, with registrations
 *   live_bytes         the sum of those two
 *   live_allocations, live_contexts, live_streams, live_events, live_modules, live_ipc_mappings
 *
 * Any other name aborts, so that a misspelt assertion cannot pass. */
uint64_t tempi_sim_count(const char *what);

#define TEMPI_SIM_ALWAYS UINT64_MAX

/* Lets `skip` more calls of this name through, then makes the next `times` return `status` and do nothing.
 * "*" stands for every call but cuGetErrorName and cuGetErrorString. It replaces an earlier rule for the
 * same name, so times = 0 withdraws one. tempi_sim_count("injected_failures") tells how many have struck. */
void tempi_sim_fail(const char *call, uint64_t skip, uint64_t times, int status);

/* Sets the memory of each device, as this process sees it. Allocations past it get OUT_OF_MEMORY. */
void tempi_sim_set_memory_limit(uint64_t bytes);

/* What to add to a device address to reach the same memory from the CPU, as through a PCIe BAR: nothing
 * orders such an access with the streams. It is the same for all device memory, from cuInit on. */
intptr_t tempi_sim_alias_offset(void);

/* From cuda_aware_shim.c, not from the driver: how many device buffers the "CUDA-aware" MPI has taken. */
uint64_t tempi_shim_device_buffers(void);

/* The hook `name` as a typed function pointer, or NULL. It needs _GNU_SOURCE, and finds the driver however
 * that was loaded. */
#define TEMPI_SIM_HOOK(name) ((__typeof__(name) *)tempi_sim_find_hook(#name))

static inline void *tempi_sim_find_hook(const char *name) {
    void *hook = dlsym(RTLD_DEFAULT, name);
    void *driver = hook ? 0 : dlopen("libcuda.so.1", RTLD_LAZY);
    return driver ? dlsym(driver, name) : hook;
}

#endif
