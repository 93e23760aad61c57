/* Small programs that each show one rule of the simulator. rules.rs runs each in a process of its own. */
#ifndef RULE_H
#define RULE_H

#include "../tempi_sim.h"

#include <cuda.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* With `faulty` set, the body must fail and print each |-separated part of `symptom`. */
#define RULE(name, symptom)                                                                                  \
    static void name(bool faulty);                                                                           \
    __attribute__((constructor)) static void add_##name(void) { add_rule(#name, symptom, name); }            \
    static void name(__attribute__((unused)) bool faulty)

/* Behaviour that no faulty program shows. */
#define FACT(name) RULE(name, "")

#define EXPECT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, "expected " #condition))
#define OK(call) expect_success(__FILE__, __LINE__, call)
#define EXPECT_BYTE(actual, wanted) ((actual) == (wanted) ? (void)0 : fail(__FILE__, __LINE__, "wrong bytes"))

#define MIB ((size_t)1 << 20)

void add_rule(const char *name, const char *symptom, void (*body)(bool));
_Noreturn void fail(const char *file, int line, const char *why);
void expect_success(const char *file, int line, CUresult status);

/* Initialises the driver, and makes the device's primary context current. */
CUcontext use_device(int device);
CUstream new_stream(unsigned flags);
CUdeviceptr device_memory(size_t bytes);
CUdeviceptr pool_memory(size_t bytes);
CUdeviceptr managed_memory(size_t bytes);
/* Two adjacent mappings of 2 MiB on device 0, in a reservation of 8. */
CUdeviceptr vmm_memory(CUmemAccess_flags access);
/* Zeroed. */
unsigned char *pinned_memory(size_t bytes);
/* Waits for the legacy stream. */
unsigned char byte_at(CUdeviceptr address);
unsigned long long attribute(CUpointer_attribute which, CUdeviceptr address);

/* From kernels.cu, loaded into the current context. */
CUfunction kernel(const char *name);
/* Runs the kernel that copies bytes, and waits for it. */
CUresult copy_by_kernel(CUdeviceptr to, CUdeviceptr from, unsigned bytes);

#endif
