/* The kinds of memory: who can touch each, and what the driver says of it. */
#include "rule.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

static char touch(CUdeviceptr address) { return *(volatile char *)address; }

RULE(cpu_reads_device_memory, "SIGSEGV") {
    use_device(0);
    CUdeviceptr memory = faulty ? device_memory(8) : managed_memory(8);
    OK(copy_by_kernel(memory, device_memory(8), 8));
    touch(memory);
}

RULE(system_call_reads_device_memory, "errno != EFAULT") {
    use_device(0);
    CUdeviceptr memory = faulty ? pool_memory(8) : (CUdeviceptr)pinned_memory(8);
    OK(copy_by_kernel(memory, device_memory(8), 8));
    char copy[8];
    errno = 0;
    process_vm_readv(getpid(), &(struct iovec){copy, 8}, 1, &(struct iovec){(void *)memory, 8}, 1, 0);
    EXPECT(errno != EFAULT);
}

static void *run_the_context(void *context) {
    OK(cuCtxSetCurrent(context));
    OK(cuCtxSynchronize());
    return NULL;
}

RULE(cpu_reads_device_memory_during_a_kernel, "SIGSEGV") {
    CUcontext context = use_device(0);
    CUdeviceptr in_use = device_memory(8), idle = device_memory(8);
    volatile unsigned char *flags = pinned_memory(2);
    OK(cuLaunchKernel(kernel("rule_linger"), 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&in_use, &flags}, NULL));
    pthread_t thread;
    pthread_create(&thread, NULL, run_the_context, context);
    while (!flags[0])
        sched_yield();
    bool cpu_has_protection_keys = pkey_alloc(0, 0) >= 0;
    if (faulty)
        touch(cpu_has_protection_keys ? in_use : idle);
    flags[1] = 1;
    pthread_join(thread, NULL);
}

RULE(counting_on_zeroed_memory, "wrong bytes") {
    use_device(0);
    CUdeviceptr memory = device_memory(100);
    if (!faulty)
        OK(cuMemsetD32(memory, 0, 25));
    EXPECT_BYTE(byte_at(memory + 99), 0);
}

FACT(huge_allocations_are_sparse) {
    use_device(0);
    CUdeviceptr memory = device_memory(70 * 1024 * MIB), far = memory + 65 * 1024 * MIB;
    EXPECT(memory % (2 * MIB) == 0);
    OK(cuMemsetD8(memory, 5, 64));
    OK(copy_by_kernel(far - 32, memory, 64));
    EXPECT_BYTE(byte_at(far + 31), 5);
}

FACT(a_freed_address_returns_with_a_new_buffer_id) {
    use_device(0);
    CUdeviceptr before = device_memory(MIB), first = device_memory(MIB), after = device_memory(MIB);
    unsigned long long id = attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, first);
    OK(cuMemFree(before));
    OK(cuMemFree(first));
    EXPECT(device_memory(MIB) == first && attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, first) != id);
    CUdeviceptr large = device_memory(64 * MIB);
    EXPECT(large > after || large + 64 * MIB <= first);

    CUdeviceptr pooled = pool_memory(MIB);
    OK(cuMemFreeAsync(pooled, NULL));
    EXPECT(pool_memory(MIB) == pooled);
}

RULE(freeing_an_interior_pointer, "INVALID_VALUE") {
    use_device(0);
    OK(cuMemFree(device_memory(8) + faulty));
}

RULE(pool_memory_after_its_free, "ILLEGAL_ADDRESS") {
    use_device(0);
    CUdeviceptr to = device_memory(8), from = pool_memory(8);
    if (faulty)
        OK(cuMemFreeAsync(from, NULL));
    OK(cuMemcpyAsync(to, from, 8, NULL));
    if (!faulty)
        OK(cuMemFreeAsync(from, NULL));
    OK(cuCtxSynchronize());
}

RULE(vmm_memory_without_access, "ILLEGAL_ADDRESS") {
    use_device(0);
    CUdeviceptr seam =
        vmm_memory(faulty ? CU_MEM_ACCESS_FLAGS_PROT_NONE : CU_MEM_ACCESS_FLAGS_PROT_READWRITE) + 2 * MIB;
    OK(copy_by_kernel(seam - 4, device_memory(8), 8));
    OK(cuMemsetD8(seam - 4, 3, 8));
    EXPECT_BYTE(byte_at(seam + 3), 3);
}

RULE(freeing_addresses_that_are_mapped, "INVALID_VALUE") {
    use_device(0);
    CUdeviceptr start = vmm_memory(CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    OK(cuMemUnmap(start, faulty ? 2 * MIB : 4 * MIB));
    OK(cuMemAddressFree(start, 8 * MIB));
    EXPECT(tempi_sim_count("live_bytes") == 0);
}

RULE(copy_past_the_end, "INVALID_VALUE") {
    use_device(0);
    size_t pitch;
    CUdeviceptr rows;
    OK(cuMemAllocPitch(&rows, &pitch, 100, 3, 4));
    EXPECT(pitch == 512);
    OK(cuMemcpyDtoH(malloc(4 * pitch), rows, 3 * pitch + faulty));
}

RULE(copy_across_two_registrations, "INVALID_VALUE") {
    use_device(0);
    char *host = aligned_alloc(4096, 8192);
    OK(cuMemHostRegister(host, faulty ? 4096 : 8192, 0));
    if (faulty)
        OK(cuMemHostRegister(host + 4096, 4096, 0));
    OK(cuMemcpyAsync((CUdeviceptr)host, device_memory(8192), 8192, NULL));
}

RULE(registering_twice, "HOST_MEMORY_ALREADY_REGISTERED") {
    use_device(0);
    char *host = aligned_alloc(4096, 8192);
    OK(cuMemHostRegister(host + 4096, 4096, 0));
    OK(cuMemHostRegister(host, 4096 + faulty, 0));
}

RULE(registering_a_file_on_disk, "INVALID_VALUE") {
    use_device(0);
    char name[] = "target/registered-XXXXXX";
    int file = faulty ? mkstemp(name) : memfd_create("registered", 0);
    unlink(name);
    EXPECT(ftruncate(file, 4096) == 0);
    OK(cuMemHostRegister(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), 4096, 0));
}

static void expect_attributes(CUdeviceptr at, unsigned type, CUcontext context, bool managed,
                              bool exportable) {
    EXPECT(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, at) == type);
    EXPECT(attribute(CU_POINTER_ATTRIBUTE_CONTEXT, at) == (CUdeviceptr)context);
    EXPECT(attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, at) == managed);
    EXPECT(attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, at) == exportable);
}

FACT(pointer_attributes) {
    CUcontext context = use_device(1);
    CUdeviceptr plain = device_memory(100), pooled = pool_memory(8), managed = managed_memory(8);
    CUdeviceptr pinned = (CUdeviceptr)pinned_memory(8), vmm = vmm_memory(CU_MEM_ACCESS_FLAGS_PROT_READ);
    OK(cuCtxSetCurrent(NULL));
    expect_attributes(plain + 99, CU_MEMORYTYPE_DEVICE, context, false, true);
    expect_attributes(plain + 100, 0, NULL, false, false);
    expect_attributes(pooled, CU_MEMORYTYPE_DEVICE, NULL, false, false);
    expect_attributes(vmm, CU_MEMORYTYPE_DEVICE, NULL, false, false);
    expect_attributes(managed, CU_MEMORYTYPE_DEVICE, context, true, false);
    expect_attributes(pinned, CU_MEMORYTYPE_HOST, context, false, false);
    expect_attributes((CUdeviceptr)&context, 0, NULL, false, false);
    EXPECT(attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pooled) == 1);
    EXPECT(attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, plain + 50) == plain);
    EXPECT(attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, plain + 50) == 100);
    EXPECT(attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, vmm + 3 * MIB) == 8 * MIB);
}
