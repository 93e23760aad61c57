/* Makes a host MPI CUDA-aware on the simulated driver: it hands the library a CPU alias of each device
 * buffer, as a BAR mapping would. It is as unforgiving as UCX. Preload it after libtempi_rs.so. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "tempi_sim.h"

#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { CONTEXT = 1, MEMORY_TYPE = 2, IS_MANAGED = 8, MEMORYTYPE_DEVICE = 2 }; /* from cuda.h */

static atomic_uint_least64_t device_buffers;

uint64_t tempi_shim_device_buffers(void) { return device_buffers; }

int MPIX_Query_cuda_support(void) { return 1; }

static void refuse_if(int condition, const char *call, const char *what) {
    if (condition) {
        fprintf(stderr, "CUDA-aware shim: %s was given %s\n", call, what);
        abort();
    }
}

/* NULL until the program has loaded the driver, before which it has no device memory. */
static void *driver_function(const char *name) {
    static void *_Atomic driver;
    if (!driver)
        driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return driver ? dlsym(driver, name) : NULL;
}

/* The buffer as the CPU can reach it. Its first byte decides, which need not be where it points. */
static void *reachable(const char *call, int takes_device_memory, const void *buffer, MPI_Count count,
                       MPI_Datatype type) {
    int (*get_attributes)(unsigned, const int *, void **, uintptr_t) =
        driver_function("cuPointerGetAttributes");
    if (!get_attributes || count <= 0 || type == MPI_DATATYPE_NULL)
        return (void *)buffer;
    MPI_Count first_byte = 0, extent = 0;
    PMPI_Type_get_true_extent_x(type, &first_byte, &extent);
    void *owner = NULL, *current = NULL;
    unsigned memory_type = 0, is_managed = 0;
    get_attributes(3, (int[]){CONTEXT, MEMORY_TYPE, IS_MANAGED},
                   (void *[]){&owner, &memory_type, &is_managed}, (uintptr_t)buffer + first_byte);
    if (memory_type != MEMORYTYPE_DEVICE || extent == 0)
        return (void *)buffer;

    int (*get_current)(void **) = driver_function("cuCtxGetCurrent");
    intptr_t (*alias_offset)(void) = driver_function("tempi_sim_alias_offset");
    get_current(&current);
    refuse_if(!alias_offset, call, "the memory of a real GPU");
    refuse_if(!takes_device_memory, call, "device memory");
    refuse_if(is_managed, call, "managed memory");
    refuse_if(!owner, call, "pool or VMM memory");
    refuse_if(!current, call, "device memory on a thread with no current context");
    device_buffers++;
    return (void *)((uintptr_t)buffer + alias_offset());
}

/* One row: a call's parameters, then the arguments with which it goes on to the library. */
#define CALL(name, parameters, ...)                                                                          \
    static int forward_##name parameters {                                                                   \
        static __typeof__(PMPI_##name) *_Atomic next;                                                        \
        const char *call = "MPI_" #name;                                                                     \
        if (!next)                                                                                           \
            next = dlsym(RTLD_NEXT, "PMPI_" #name);                                                          \
        return next(__VA_ARGS__);                                                                            \
    }                                                                                                        \
    int MPI_##name parameters __attribute__((alias("forward_" #name)));                                      \
    int PMPI_##name parameters __attribute__((alias("forward_" #name)));

/* A buffer, count and datatype, as parameters (IN, OUT) and as arguments (ANY_MEMORY, HOST_MEMORY). */
#define IN(data, Count) const void *data, Count data##_count, MPI_Datatype data##_type
#define OUT(data, Count) void *data, Count data##_count, MPI_Datatype data##_type
#define ANY_MEMORY(data) reachable(call, 1, data, data##_count, data##_type), data##_count, data##_type
#define HOST_MEMORY(data) reachable(call, 0, data, data##_count, data##_type), data##_count, data##_type
#define PACKED(data) reachable(call, 1, data, data##_bytes, MPI_BYTE), data##_bytes

#define ENVELOPE int peer, int tag, MPI_Comm comm
#define SEND(name, Count, MEMORY) CALL(name, (IN(data, Count), ENVELOPE), MEMORY(data), peer, tag, comm)
#define ISEND(name, Count, MEMORY)                                                                           \
    CALL(name, (IN(data, Count), ENVELOPE, MPI_Request * request), MEMORY(data), peer, tag, comm, request)
#define RECV(name, Count, Result)                                                                            \
    CALL(name, (OUT(data, Count), ENVELOPE, Result * result), ANY_MEMORY(data), peer, tag, comm, result)
#define MRECV(name, Count, Result)                                                                           \
    CALL(name, (OUT(data, Count), MPI_Message * message, Result * result), ANY_MEMORY(data), message, result)
#define SENDRECV(name, Count, Result)                                                                        \
    CALL(name, (IN(sent, Count), int to, int send_tag, OUT(data, Count), ENVELOPE, Result *result),          \
         ANY_MEMORY(sent), to, send_tag, ANY_MEMORY(data), peer, tag, comm, result)
#define REPLACE(name, Count, Result)                                                                         \
    CALL(name, (OUT(data, Count), int to, int send_tag, ENVELOPE, Result *result), ANY_MEMORY(data), to,     \
         send_tag, peer, tag, comm, result)
#define PACK(name, Count)                                                                                    \
    CALL(name, (IN(data, Count), void *packed, Count packed_bytes, Count *position, MPI_Comm comm),          \
         ANY_MEMORY(data), PACKED(packed), position, comm)
#define UNPACK(name, Count)                                                                                  \
    CALL(name, (const void *packed, Count packed_bytes, Count *position, OUT(data, Count), MPI_Comm comm),   \
         PACKED(packed), position, ANY_MEMORY(data), comm)

#define MPI_3_CALLS(suffix, Count)                                                                           \
    SEND(Send##suffix, Count, ANY_MEMORY)                                                                    \
    SEND(Ssend##suffix, Count, ANY_MEMORY)                                                                   \
    SEND(Rsend##suffix, Count, ANY_MEMORY)                                                                   \
    SEND(Bsend##suffix, Count, HOST_MEMORY)                                                                  \
    ISEND(Isend##suffix, Count, ANY_MEMORY)                                                                  \
    ISEND(Issend##suffix, Count, ANY_MEMORY)                                                                 \
    ISEND(Irsend##suffix, Count, ANY_MEMORY)                                                                 \
    ISEND(Ibsend##suffix, Count, HOST_MEMORY)                                                                \
    ISEND(Send_init##suffix, Count, ANY_MEMORY)                                                              \
    ISEND(Ssend_init##suffix, Count, ANY_MEMORY)                                                             \
    ISEND(Rsend_init##suffix, Count, ANY_MEMORY)                                                             \
    ISEND(Bsend_init##suffix, Count, HOST_MEMORY)                                                            \
    RECV(Recv##suffix, Count, MPI_Status)                                                                    \
    RECV(Irecv##suffix, Count, MPI_Request)                                                                  \
    RECV(Recv_init##suffix, Count, MPI_Request)                                                              \
    MRECV(Mrecv##suffix, Count, MPI_Status)                                                                  \
    MRECV(Imrecv##suffix, Count, MPI_Request)                                                                \
    SENDRECV(Sendrecv##suffix, Count, MPI_Status)                                                            \
    REPLACE(Sendrecv_replace##suffix, Count, MPI_Status)                                                     \
    PACK(Pack##suffix, Count)                                                                                \
    UNPACK(Unpack##suffix, Count)

#define MPI_4_CALLS(suffix, Count)                                                                           \
    SENDRECV(Isendrecv##suffix, Count, MPI_Request)                                                          \
    REPLACE(Isendrecv_replace##suffix, Count, MPI_Request)

MPI_3_CALLS(, int)
#if MPI_VERSION >= 4
MPI_4_CALLS(, int)
MPI_3_CALLS(_c, MPI_Count)
MPI_4_CALLS(_c, MPI_Count)
#endif
