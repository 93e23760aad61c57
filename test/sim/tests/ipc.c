/* Device memory shared between processes. */
#include "rule.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int channel;

/* Forks, before the driver is initialised. */
static bool become_importer(void) {
    int ends[2];
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    bool is_child = fork() == 0;
    close(ends[!is_child]);
    channel = ends[is_child];
    return is_child;
}

static void send_handle(CUdeviceptr memory) {
    CUipcMemHandle handle;
    OK(cuIpcGetMemHandle(&handle, memory));
    EXPECT(write(channel, &handle, sizeof handle) == sizeof handle);
}

static CUipcMemHandle receive_handle(void) {
    CUipcMemHandle handle;
    EXPECT(read(channel, &handle, sizeof handle) == sizeof handle);
    return handle;
}

static CUdeviceptr open_handle(CUipcMemHandle handle) {
    CUdeviceptr memory;
    OK(cuIpcOpenMemHandle(&memory, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    return memory;
}

static void meet(void) { EXPECT(write(channel, "", 1) == 1 && read(channel, &(char){0}, 1) == 1); }

static void expect_importer_to_pass(void) {
    int status;
    EXPECT(wait(&status) > 0 && status == 0);
}

RULE(exporting_unfinished_work, "wrong bytes") {
    if (become_importer()) {
        use_device(1);
        CUdeviceptr local = device_memory(8);
        OK(copy_by_kernel(local, open_handle(receive_handle()), 8));
        EXPECT_BYTE(byte_at(local), 1);
        return;
    }
    use_device(0);
    CUdeviceptr memory = device_memory(64);
    OK(cuMemsetD8(memory, 1, 8));
    if (!faulty)
        OK(cuCtxSynchronize());
    send_handle(memory + 32);
    expect_importer_to_pass();
}

RULE(exporting_pool_memory, "INVALID_VALUE") {
    use_device(0);
    OK(cuIpcGetMemHandle(&(CUipcMemHandle){0}, faulty ? pool_memory(8) : device_memory(8)));
}

FACT(a_process_cannot_import_from_itself) {
    use_device(0);
    CUipcMemHandle handle;
    OK(cuIpcGetMemHandle(&handle, device_memory(8)));
    EXPECT(cuIpcOpenMemHandle(&(CUdeviceptr){0}, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) ==
           CUDA_ERROR_INVALID_CONTEXT);
}

RULE(importing_without_peer_access, "PEER_ACCESS_UNSUPPORTED") {
    setenv("SIMGPU_PEER_ACCESS", "0", 1);
    if (become_importer()) {
        setenv("CUDA_VISIBLE_DEVICES", faulty ? "0" : "1", 1);
        use_device(0);
        open_handle(receive_handle());
        return;
    }
    use_device(1);
    send_handle(device_memory(8));
    expect_importer_to_pass();
}

RULE(importing_freed_memory, "INVALID_VALUE") {
    if (become_importer()) {
        use_device(0);
        CUipcMemHandle handle = receive_handle();
        meet();
        open_handle(handle);
        return;
    }
    use_device(0);
    CUdeviceptr memory = device_memory(8);
    send_handle(memory);
    if (faulty)
        OK(cuMemFree(memory));
    meet();
    expect_importer_to_pass();
}

RULE(a_mapping_keeps_freed_memory, "OUT_OF_MEMORY") {
    if (become_importer()) {
        use_device(0);
        CUipcMemHandle handle = receive_handle();
        CUdeviceptr mapping = open_handle(handle);
        EXPECT(open_handle(handle) == mapping);
        meet();
        meet(); /* the owner has put other memory at the same address */
        EXPECT_BYTE(byte_at(mapping), 1);
        for (int closed = 0; closed < 2 - faulty; closed++)
            OK(cuIpcCloseMemHandle(mapping));
        meet();
        meet();
        return;
    }
    tempi_sim_set_memory_limit(2 * MIB);
    use_device(0);
    CUdeviceptr memory = device_memory(MIB);
    OK(cuMemsetD8(memory, 1, 1));
    OK(cuCtxSynchronize());
    send_handle(memory);
    meet();
    OK(cuMemFree(memory));
    EXPECT(device_memory(MIB) == memory);
    meet();
    meet();
    device_memory(MIB);
    meet();
    expect_importer_to_pass();
}
