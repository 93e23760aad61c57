/* The CUDA-aware shim, preloaded into a single MPI process that sends to itself. */
#include "rule.h"

#include <mpi.h>

static void start(void) {
    MPI_Init(NULL, NULL);
    use_device(0);
}

static void send_to_self(CUdeviceptr to, CUdeviceptr from) {
    MPI_Sendrecv((void *)from, 8, MPI_BYTE, 0, 0, (void *)to, 8, MPI_BYTE, 0, 0, MPI_COMM_SELF,
                 MPI_STATUS_IGNORE);
}

RULE(sending_unfinished_work, "wrong bytes") {
    start();
    CUdeviceptr to = device_memory(8), from = device_memory(8);
    OK(cuMemsetD8(from, 1, 8));
    if (!faulty)
        OK(cuCtxSynchronize());
    send_to_self(to, from);
    MPI_Finalize();
    EXPECT_BYTE(byte_at(to + 7), 1);
    EXPECT(TEMPI_SIM_HOOK(tempi_shim_device_buffers)() == 2);
}

FACT(absolute_addresses_and_pmpi_names) {
    start();
    CUdeviceptr to = device_memory(8);
    MPI_Datatype type;
    MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){to + 3}, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Request request;
    PMPI_Irecv(MPI_BOTTOM, 1, type, 0, 0, MPI_COMM_SELF, &request);
    PMPI_Send("\7", 1, MPI_BYTE, 0, 0, MPI_COMM_SELF);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Type_free(&type);
    MPI_Finalize();
    EXPECT_BYTE(byte_at(to + 3), 7);
    int (*is_cuda_aware)(void) = dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
    EXPECT(is_cuda_aware());
}

RULE(sending_pool_memory, "MPI_Sendrecv was given pool or VMM memory") {
    start();
    send_to_self(device_memory(8), faulty ? pool_memory(8) : device_memory(8));
    MPI_Finalize();
}

RULE(receiving_into_managed_memory, "managed memory") {
    start();
    send_to_self(faulty ? managed_memory(8) : (CUdeviceptr)pinned_memory(8), device_memory(8));
    MPI_Finalize();
}

RULE(sending_with_no_context, "no current context") {
    start();
    CUdeviceptr memory = device_memory(16);
    if (faulty)
        OK(cuCtxSetCurrent(NULL));
    send_to_self(memory, memory + 8);
    MPI_Finalize();
}

RULE(buffered_send_of_device_memory, "MPI_Bsend was given device memory") {
    start();
    MPI_Bsend(faulty ? (void *)device_memory(8) : pinned_memory(8), 8, MPI_BYTE, MPI_PROC_NULL, 0,
              MPI_COMM_SELF);
    MPI_Finalize();
}
