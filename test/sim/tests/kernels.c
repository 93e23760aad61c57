/* What a kernel may touch, and which launches are refused. */
#include "rule.h"

#include <stdio.h>
#include <unistd.h>

static CUresult launch(const char *name, unsigned blocks, unsigned threads, void **arguments) {
    CUresult status = cuLaunchKernel(kernel(name), blocks, 1, 1, threads, 1, 1, 0, NULL, arguments, NULL);
    return status ? status : cuCtxSynchronize();
}

RULE(store_past_the_end, "ILLEGAL_ADDRESS|rule_copy_bytes|store of 1 bytes|past the end of the 1001 bytes") {
    use_device(0);
    OK(copy_by_kernel(device_memory(1001), device_memory(2000), 1001 + faulty));
}

RULE(load_before_the_start, "ILLEGAL_ADDRESS|load of 1 bytes") {
    use_device(0);
    CUdeviceptr neighbour = device_memory(2 * MIB);
    OK(copy_by_kernel(neighbour, device_memory(2 * MIB) - faulty, 8));
}

RULE(wide_load_over_the_end, "ILLEGAL_ADDRESS|past the end of the 15 bytes") {
    use_device(0);
    CUdeviceptr to = device_memory(16), from = device_memory(16 - faulty);
    OK(launch("rule_copy_word", 1, 1, (void *[]){&to, &from}));
}

RULE(misaligned_load, "MISALIGNED_ADDRESS|16 bytes") {
    use_device(0);
    CUdeviceptr to = device_memory(64), from = device_memory(64) + (faulty ? 8 : 16);
    OK(launch("rule_copy_word", 1, 1, (void *[]){&to, &from}));
}

RULE(misaligned_store, "MISALIGNED_ADDRESS") {
    use_device(0);
    CUdeviceptr to = device_memory(64) + (faulty ? 4 : 16), from = device_memory(64);
    OK(launch("rule_copy_word", 1, 1, (void *[]){&to, &from}));
}

RULE(freed_memory_in_a_kernel, "ILLEGAL_ADDRESS") {
    use_device(0);
    CUdeviceptr to = device_memory(8), from = device_memory(8);
    OK(copy_by_kernel(to, from, 8));
    if (faulty)
        OK(cuMemFree(from));
    OK(copy_by_kernel(to, from, 8));
}

RULE(unregistered_host_memory, "ILLEGAL_ADDRESS|outside all") {
    use_device(0);
    unsigned char on_the_stack[8] = {7};
    CUdeviceptr to = device_memory(8);
    OK(cuMemHostRegister(on_the_stack, 8, CU_MEMHOSTREGISTER_DEVICEMAP));
    if (faulty)
        OK(cuMemHostUnregister(on_the_stack));
    OK(copy_by_kernel(to, (CUdeviceptr)on_the_stack, 8));
    EXPECT_BYTE(byte_at(to), 7);
}

RULE(store_to_read_only_memory, "ILLEGAL_ADDRESS|no such access") {
    use_device(0);
    CUdeviceptr read_only = vmm_memory(CU_MEM_ACCESS_FLAGS_PROT_READ), other = device_memory(8);
    OK(faulty ? copy_by_kernel(read_only, other, 8) : copy_by_kernel(other, read_only, 8));
}

RULE(going_on_after_a_fault, "ILLEGAL_ADDRESS") {
    use_device(0);
    int errors = dup(STDERR_FILENO);
    dup2(STDOUT_FILENO, STDERR_FILENO); /* the fault's own line is expected here */
    EXPECT(copy_by_kernel(8, 8, 1) == CUDA_ERROR_ILLEGAL_ADDRESS);
    dup2(errors, STDERR_FILENO);
    EXPECT(tempi_sim_count("faults") == 1);
    if (!faulty) {
        OK(cuDevicePrimaryCtxReset(0));
        use_device(0);
    }
    OK(copy_by_kernel(device_memory(8), device_memory(8), 8));
}

RULE(missing_barrier, "wrong bytes") {
    use_device(0);
    unsigned char *data = pinned_memory(128);
    for (int i = 0; i < 128; i++)
        data[i] = i;
    OK(launch("rule_reverse", 2, 64, (void *[]){&data, &(bool){!faulty}}));
    for (int i = 0; i < 128; i++)
        EXPECT_BYTE(data[i], i ^ 63);
}

RULE(shared_array_overrun, "ILLEGAL_ADDRESS|rule_reverse") {
    use_device(0);
    CUdeviceptr data = device_memory(128);
    OK(launch("rule_reverse", 1, 64 + faulty, (void *[]){&data, &(bool){true}}));
}

FACT(every_thread_runs_once) {
    use_device(0);
    enum { THREADS = 2 * 3 * 4 * 5 * 6 * 7 };
    unsigned char *visits = pinned_memory(THREADS);
    OK(cuLaunchKernel(kernel("rule_visit"), 2, 3, 4, 5, 6, 7, 0, NULL, (void *[]){&visits}, NULL));
    OK(cuCtxSynchronize());
    for (int i = 0; i < THREADS; i++)
        EXPECT_BYTE(visits[i], 1);
}

/* Never synchronised, so never run. */
static void queue_visits(const unsigned grid[3], const unsigned block[3]) {
    use_device(0);
    OK(cuLaunchKernel(kernel("rule_visit"), grid[0], grid[1], grid[2], block[0], block[1], block[2], 0, NULL,
                      (void *[]){&(CUdeviceptr){0}}, NULL));
}

#define SIZES(...) ((unsigned[]){__VA_ARGS__})
RULE(empty_grid, "INVALID_VALUE") { queue_visits(SIZES(!faulty, 1, 1), SIZES(1, 1, 1)); }
RULE(grid_too_wide, "INVALID_VALUE") { queue_visits(SIZES(0x7fffffffu + faulty, 1, 1), SIZES(1, 1, 1)); }
RULE(grid_too_tall, "INVALID_VALUE") { queue_visits(SIZES(1, 65535 + faulty, 1), SIZES(1, 1, 1)); }
RULE(block_too_large, "INVALID_VALUE") { queue_visits(SIZES(1, 1, 1), SIZES(32, 32 + faulty, 1)); }
RULE(block_too_deep, "INVALID_VALUE") { queue_visits(SIZES(1, 1, 1), SIZES(1, 1, 64 + faulty)); }

static unsigned char table[4096] = {[4083] = 9};

RULE(parameters_too_large, "INVALID_VALUE") {
    use_device(0);
    CUdeviceptr to = device_memory(1);
    OK(launch(faulty ? "rule_look_up_overfull" : "rule_look_up", 1, 1, (void *[]){&to, &(int){4083}, table}));
    EXPECT_BYTE(byte_at(to), 9);
}

RULE(read_past_the_parameters, "ILLEGAL_ADDRESS") {
    use_device(0);
    CUdeviceptr to = device_memory(1);
    OK(launch("rule_look_up", 1, 1, (void *[]){&to, &(int){4083 + faulty}, table}));
}

FACT(parameters_are_copied_at_the_launch) {
    use_device(0);
    CUdeviceptr to = device_memory(1);
    OK(cuLaunchKernel(kernel("rule_look_up"), 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&to, &(int){4083}, table},
                      NULL));
    table[4083] = 0;
    EXPECT_BYTE(byte_at(to), 9);
}

RULE(function_of_another_module, "NOT_FOUND") {
    use_device(0);
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, ".version 7.7\n.visible .entry rule_visit(\n"));
    OK(cuModuleGetFunction(&function, module, faulty ? "rule_reverse" : "rule_visit"));
}

/* The build leaves out a source that the host compiler refuses, so that it holds up no other. */
FACT(every_kernel_of_the_project_was_compiled) {
    use_device(0);
    FILE *entries = popen("grep -rhoE --include='*.ptx' '[.]entry +\\w+' crates/", "r");
    char name[100], ptx[200];
    while (fscanf(entries, " .entry %99s", name) == 1) {
        CUmodule module;
        sprintf(ptx, ".version 7.7 .entry %s(", name);
        OK(cuModuleLoadData(&module, ptx));
        OK(cuModuleGetFunction(&(CUfunction){0}, module, name));
    }
    EXPECT(pclose(entries) == 0 && tempi_sim_count("live_modules") > 0);
}
