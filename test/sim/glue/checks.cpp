// The callbacks that GCC's sanitizers put before each access of a kernel. They pass accesses to the stack,
// to static arrays and to ranges already approved during this launch, and ask the Rust side about the rest.
// One kernel runs at a time, under the driver's lock.
#include "glue.h"

typedef unsigned long Address;

namespace {

// GCC's description of a static variable.
struct Static {
    SimgpuRange range;
    Address padded_bytes;
    const char *name;
    Address unused[4];
};

enum { CACHE_SLOTS = 512, BYTES_PER_SLOT = 1 << 16 };

const SimgpuKernel *kernels;
SimgpuRange *statics;
unsigned static_count;

SimgpuRuntime runtime;
SimgpuRange stack, approved[2][CACHE_SLOTS];

inline bool holds(SimgpuRange range, Address address, Address bytes) {
    Address offset = address - range.start;
    return offset < range.bytes && bytes <= range.bytes - offset;
}

__attribute__((noinline)) void approve(SimgpuRange &slot, Address address, Address bytes, bool store) {
    for (unsigned i = 0; i < static_count; i++)
        if (holds(statics[i], address, bytes)) {
            slot = statics[i];
            return;
        }
    slot = runtime.check(address, bytes, store);
}

inline void check(Address address, Address bytes, bool store) {
    SimgpuRange &slot = approved[store][address / BYTES_PER_SLOT % CACHE_SLOTS];
    if (address - stack.start >= stack.bytes && !holds(slot, address, bytes))
        approve(slot, address, bytes, store);
}

} // namespace

extern "C" {

void simgpu_add_kernel(SimgpuKernel *kernel) {
    kernel->next = kernels;
    kernels = kernel;
}

const SimgpuKernel *simgpu_first_kernel() { return kernels; }

void simgpu_begin_launch(const SimgpuRuntime *callbacks) {
    runtime = *callbacks;
    __builtin_memset(approved, 0, sizeof approved);
}

void simgpu_use_stack(SimgpuRange range) { stack = range; }

void simgpu_barrier() { runtime.barrier(); }

#define CHECKS(bytes)                                                                                        \
    void __asan_load##bytes##_noabort(Address address) { check(address, bytes, false); }                     \
    void __asan_store##bytes##_noabort(Address address) { check(address, bytes, true); }
CHECKS(1)
CHECKS(2)
CHECKS(4)
CHECKS(8)
CHECKS(16)
void __asan_loadN_noabort(Address address, Address bytes) { check(address, bytes, false); }
void __asan_storeN_noabort(Address address, Address bytes) { check(address, bytes, true); }

void __asan_register_globals(const Static *found, Address count) {
    statics =
        static_cast<SimgpuRange *>(__builtin_realloc(statics, (static_count + count) * sizeof *statics));
    for (Address i = 0; i < count; i++)
        if (!__builtin_strstr(found[i].name, ".Lubsan")) // the alignment checks' own records are thousands
            statics[static_count++] = found[i].range;
}
void __asan_unregister_globals(const Static *, Address) {}
void __asan_before_dynamic_init(const char *) {}
void __asan_after_dynamic_init() {}
void __asan_handle_no_return() {}

struct TypeMismatch {
    const char *file;
    unsigned line, column;
    const void *type;
    unsigned char log_alignment;
};

void __ubsan_handle_type_mismatch_v1(const TypeMismatch *what, Address address) {
    runtime.misaligned(address, 1ul << what->log_alignment);
}
}
