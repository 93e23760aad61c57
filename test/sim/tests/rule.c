/* With no arguments, lists the rules. With `NAME correct` or `NAME faulty`, runs one. */
#include "rule.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

static struct Rule {
    const char *name, *symptom;
    void (*body)(bool);
} rules[256];
static int rule_count;

void add_rule(const char *name, const char *symptom, void (*body)(bool)) {
    rules[rule_count++] = (struct Rule){name, symptom, body};
}

void fail(const char *file, int line, const char *why) {
    fprintf(stderr, "%s:%d: %s\n", file, line, why);
    _exit(1);
}

void expect_success(const char *file, int line, CUresult status) {
    const char *name = "an unknown error";
    if (status != CUDA_SUCCESS) {
        cuGetErrorName(status, &name);
        fail(file, line, name);
    }
}

CUcontext use_device(int device) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

CUstream new_stream(unsigned flags) {
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

CUdeviceptr device_memory(size_t bytes) {
    CUdeviceptr start;
    OK(cuMemAlloc(&start, bytes));
    return start;
}

CUdeviceptr pool_memory(size_t bytes) {
    CUdeviceptr start;
    OK(cuMemAllocAsync(&start, bytes, NULL));
    return start;
}

CUdeviceptr managed_memory(size_t bytes) {
    CUdeviceptr start;
    OK(cuMemAllocManaged(&start, bytes, CU_MEM_ATTACH_GLOBAL));
    return start;
}

CUdeviceptr vmm_memory(CUmemAccess_flags access) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
    size_t granule;
    CUdeviceptr start;
    OK(cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    OK(cuMemAddressReserve(&start, 4 * granule, 0, 0, 0));
    for (int i = 0; i < 2; i++) {
        CUmemGenericAllocationHandle memory;
        OK(cuMemCreate(&memory, granule, &properties, 0));
        OK(cuMemMap(start + i * granule, granule, 0, memory, 0));
        OK(cuMemRelease(memory));
    }
    OK(cuMemSetAccess(start, 2 * granule, &(CUmemAccessDesc){properties.location, access}, 1));
    return start;
}

unsigned char *pinned_memory(size_t bytes) {
    void *start;
    OK(cuMemHostAlloc(&start, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
    return memset(start, 0, bytes);
}

unsigned char byte_at(CUdeviceptr address) {
    unsigned char byte;
    OK(cuMemcpyDtoH(&byte, address, 1));
    return byte;
}

unsigned long long attribute(CUpointer_attribute which, CUdeviceptr address) {
    unsigned long long value = 0;
    OK(cuPointerGetAttributes(1, &which, (void *[]){&value}, address));
    return value;
}

CUfunction kernel(const char *name) {
    char ptx[4096] = "";
    FILE *file = fopen("test/sim/tests/kernels.ptx", "r");
    EXPECT(file && fread(ptx, 1, sizeof ptx - 1, file) > 0);
    fclose(file);
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, ptx));
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

CUresult copy_by_kernel(CUdeviceptr to, CUdeviceptr from, unsigned bytes) {
    void *arguments[] = {&to, &from, &bytes};
    OK(cuLaunchKernel(kernel("rule_copy_bytes"), bytes / 64 + 1, 1, 1, 64, 1, 1, 0, NULL, arguments, NULL));
    return cuCtxSynchronize();
}

static void on_segfault(int signal) { fail("signal", signal, "SIGSEGV"); }

int main(int argc, char **argv) {
    signal(SIGSEGV, on_segfault);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    for (const struct Rule *rule = rules; rule < rules + rule_count; rule++) {
        if (argc == 1) {
            printf("%s\t%s\n", rule->name, rule->symptom);
        } else if (argc == 3 && !strcmp(argv[1], rule->name)) {
            rule->body(!strcmp(argv[2], "faulty"));
            return 0;
        }
    }
    return argc != 1;
}
