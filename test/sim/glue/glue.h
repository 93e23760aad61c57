// What the compiled kernels and src/kernel/grid.rs share. The structs are declared there too.
#pragma once

struct uint3 {
    unsigned x, y, z;
};

struct SimgpuThread {
    uint3 thread, block, block_size, grid_size;
};

struct SimgpuKernel {
    const char *name;
    unsigned long parameter_count;
    const unsigned long *sizes, *alignments;
    void (*run_thread)(const SimgpuThread *, void *const *parameters);
    const SimgpuKernel *next;
};

struct SimgpuRange {
    unsigned long start, bytes;
};

// Neither `check` nor `misaligned` returns from a fault.
struct SimgpuRuntime {
    SimgpuRange (*check)(unsigned long address, unsigned long bytes, bool store);
    void (*misaligned)(unsigned long address, unsigned long alignment);
    void (*barrier)();
};

extern "C" {
void simgpu_add_kernel(SimgpuKernel *);
void simgpu_barrier();
}
