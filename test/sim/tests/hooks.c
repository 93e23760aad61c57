/* The counters, injected failures and limits of tempi_sim.h. */
#include "rule.h"

FACT(counters) {
    __typeof__(tempi_sim_count) *count = TEMPI_SIM_HOOK(tempi_sim_count);
    EXPECT(count("initialized") == 0 && count("calls") == 0);
    use_device(0);
    CUdeviceptr device = device_memory(100);
    unsigned char *pinned = pinned_memory(20);
    OK(cuMemHostRegister(malloc(3), 3, 0));
    EXPECT(count("allocations") == 3 && count("live_bytes") == 123 && count("live_pinned_bytes") == 23);
    EXPECT(count("cuMemAlloc") == 1 && count("cuMemAlloc_v2") == 1 && count("cuMemFree") == 0);

    OK(cuStreamSynchronize(new_stream(CU_STREAM_DEFAULT)));
    EXPECT(count("device_syncs") == 0 && count("live_streams") == 1);
    OK(copy_by_kernel(device, (CUdeviceptr)pinned, 20));
    OK(cuMemFree(device));
    EXPECT(count("launches") == 1 && count("device_syncs") == 2 && count("live_device_bytes") == 0);

    OK(cuDevicePrimaryCtxReset(0));
    EXPECT(count("contexts") == 1 && count("live_contexts") == 0);
    EXPECT(count("live_bytes") + count("live_streams") + count("live_modules") == 0);
}

FACT(counters_of_priority_and_waits) {
    use_device(0);
    int least, greatest, priority;
    OK(cuCtxGetStreamPriorityRange(&least, NULL));
    OK(cuCtxGetStreamPriorityRange(NULL, &greatest));
    EXPECT(greatest < least);
    CUdeviceptr bytes = device_memory(2), second = bytes + 1;
    unsigned one = 1;
    // Only the last stream has both qualities. Its priority is out of range, and is clamped.
    for (int i = 0; i < 3; i++) {
        CUstream stream;
        OK(cuStreamCreateWithPriority(&stream, i ? CU_STREAM_NON_BLOCKING : 0,
                                      greatest + (i == 1) - (i == 2)));
        OK(cuStreamGetPriority(stream, &priority));
        EXPECT(priority == greatest + (i == 1));
        OK(cuLaunchKernel(kernel("rule_copy_bytes"), 1, 1, 1, 1, 1, 1, 0, stream,
                          (void *[]){&bytes, &second, &one}, 0));
        OK(cuMemcpyAsync(bytes, second, 1, stream));
        EXPECT(cuStreamQuery(stream) == CUDA_ERROR_NOT_READY);
        OK(cuStreamSynchronize(stream));
        EXPECT(tempi_sim_count("priority_launches") == (i == 2) &&
               tempi_sim_count("priority_copies") == (i == 2));
    }
    EXPECT(tempi_sim_count("waits") == 3);
}

RULE(misspelt_counter, "knows no \"lanches\"") { tempi_sim_count(faulty ? "lanches" : "launches"); }

static void expect_the_second_and_third_allocations_to_fail(void) {
    for (int i = 1; i <= 4; i++)
        EXPECT(cuMemAlloc(&(CUdeviceptr){0}, 8) == (i == 2 || i == 3 ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS));
    EXPECT(tempi_sim_count("allocations") == 2 && tempi_sim_count("injected_failures") == 2);
}

FACT(failure_injected_by_a_call) {
    use_device(0);
    tempi_sim_fail("cuMemAlloc", 1, 2, CUDA_ERROR_UNKNOWN);
    expect_the_second_and_third_allocations_to_fail();
}

FACT(failure_injected_by_a_variable) {
    setenv("SIMGPU_FAIL", "cuMemFree:0:always:1,cuMemAlloc_v2:1:2:999", 1);
    use_device(0);
    expect_the_second_and_third_allocations_to_fail();
}

RULE(failure_of_every_call, "LAUNCH_FAILED") {
    tempi_sim_fail("*", 0, TEMPI_SIM_ALWAYS, CUDA_ERROR_LAUNCH_FAILED);
    if (!faulty)
        tempi_sim_fail("*", 0, 0, 0);
    use_device(0);
}

RULE(misspelt_setting, "can't understand SIMGPU_FAIL") {
    setenv("SIMGPU_FAIL", faulty ? "cuMemAloc:0:1:2" : "cuMemAlloc:0:1:2", 1);
    use_device(0);
}

RULE(memory_limit, "OUT_OF_MEMORY") {
    setenv("SIMGPU_MEMORY", "3MiB", 1);
    use_device(0);
    device_memory(MIB);
    size_t available, total;
    OK(cuMemGetInfo(&available, &total));
    EXPECT(available == 2 * MIB && total == 3 * MIB);
    pool_memory(available + faulty);
}
