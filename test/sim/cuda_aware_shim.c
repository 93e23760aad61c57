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
    if (!get_attributes || buffer == MPI_IN_PLACE || count <= 0 || type == MPI_DATATYPE_NULL)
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

/* A collective's buffer. Counts and offsets are arrays of int or of MPI_Count. */
typedef struct {
    const void *counts, *offsets;
    size_t count_size, offset_size;
    const MPI_Datatype *types;
    int typed; /* there is a type for each block, and offsets are in bytes */
} Blocks;

static MPI_Count number_at(const void *array, size_t size, int index) {
    return size == sizeof(int) ? ((const int *)array)[index] : ((const MPI_Count *)array)[index];
}

/* As `reachable`. The first block with any data decides. */
static void *reachable_blocks(const char *call, int takes_device_memory, const void *buffer, int count,
                              Blocks blocks) {
    for (int i = 0; buffer != MPI_IN_PLACE && blocks.counts && blocks.offsets && blocks.types && i < count;
         i++) {
        MPI_Count items = number_at(blocks.counts, blocks.count_size, i), lower, extent = 1;
        MPI_Datatype type = blocks.types[blocks.typed ? i : 0];
        if (items <= 0 || type == MPI_DATATYPE_NULL)
            continue;
        if (!blocks.typed)
            PMPI_Type_get_extent_x(type, &lower, &extent);
        MPI_Count offset = number_at(blocks.offsets, blocks.offset_size, i) * extent;
        return (char *)reachable(call, takes_device_memory, (const char *)buffer + offset, items, type) -
               offset;
    }
    return (void *)buffer;
}

/* How many blocks a rank has in each kind of buffer. One with none is never looked at. */
static int peers(MPI_Comm comm) {
    int inter = 0, count = 0;
    if (comm != MPI_COMM_NULL) {
        PMPI_Comm_test_inter(comm, &inter);
        (inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &count);
    }
    return count;
}

static int at_root(int root, MPI_Comm comm) {
    int inter = 1, rank = MPI_ROOT;
    if (comm != MPI_COMM_NULL)
        PMPI_Comm_test_inter(comm, &inter);
    if (!inter)
        PMPI_Comm_rank(comm, &rank);
    return root == rank ? peers(comm) : 0;
}

static int neighbours(MPI_Comm comm, int outward) {
    int topology = MPI_UNDEFINED, rank, degrees[2] = {0, 0};
    if (comm != MPI_COMM_NULL)
        PMPI_Topo_test(comm, &topology);
    if (topology == MPI_DIST_GRAPH) {
        PMPI_Dist_graph_neighbors_count(comm, &degrees[0], &degrees[1], &(int){0});
    } else if (topology == MPI_GRAPH) {
        PMPI_Comm_rank(comm, &rank);
        PMPI_Graph_neighbors_count(comm, rank, &degrees[outward]);
    } else if (topology == MPI_CART) {
        PMPI_Cartdim_get(comm, &degrees[outward]);
        degrees[outward] *= 2;
    }
    return degrees[outward];
}

static int is_predefined(MPI_Op op) {
    MPI_Op all[] = {MPI_MAX, MPI_MIN, MPI_SUM,  MPI_PROD, MPI_LAND,   MPI_BAND,
                    MPI_LOR, MPI_BOR, MPI_LXOR, MPI_BXOR, MPI_MAXLOC, MPI_MINLOC};
    int found = 0;
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        found |= op == all[i];
    return found;
}

/* One row: a call's parameters, then the arguments with which it goes on to the library. */
#define CALL(...) CALL_AS(MPI_, __VA_ARGS__)
#define CALL_AS(prefix, name, parameters, ...)                                                               \
    static int forward_##name parameters {                                                                   \
        static __typeof__(forward_##name) *_Atomic next;                                                     \
        const char *call = #prefix #name;                                                                    \
        if (!next)                                                                                           \
            next = dlsym(RTLD_NEXT, "P" #prefix #name);                                                      \
        return next(__VA_ARGS__);                                                                            \
    }                                                                                                        \
    int prefix##name parameters __attribute__((alias("forward_" #name)));                                    \
    int P##prefix##name parameters __attribute__((alias("forward_" #name)));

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

/* The three ways to describe a collective's buffer, each as parameters and as arguments. */
#define EVEN(data, Count, Offset) void *data, Count data##_count, MPI_Datatype data##_type
#define V(data, Count, Offset)                                                                               \
    void *data, const Count data##_counts[], const Offset data##_offsets[], MPI_Datatype data##_type
#define W(data, Count, Offset)                                                                               \
    void *data, const Count data##_counts[], const Offset data##_offsets[], const MPI_Datatype data##_type[]
#define PASS_EVEN(data, blocks, takes)                                                                       \
    reachable(call, takes, data, (blocks) ? data##_count : 0, data##_type), data##_count, data##_type
#define PASS_V(data, blocks, takes) PASS_BLOCKS(data, blocks, takes, &data##_type, 0)
#define PASS_W(data, blocks, takes) PASS_BLOCKS(data, blocks, takes, data##_type, 1)
#define PASS_BLOCKS(data, blocks, takes, types, typed)                                                       \
    reachable_blocks(call, takes, data, blocks,                                                              \
                     (Blocks){data##_counts, data##_offsets, sizeof *data##_counts, sizeof *data##_offsets,  \
                              types, typed}),                                                                \
        data##_counts, data##_offsets, data##_type

#define LIST(...) __VA_ARGS__
#if MPI_VERSION >= 4 || (defined OMPI_MAJOR_VERSION && OMPI_MAJOR_VERSION >= 5)
#define PERSISTENT_CALL CALL
#else
#define PERSISTENT_CALL(...) CALL_AS(MPIX_, __VA_ARGS__)
#endif
#define FORMS(name, nonblocking, suffix, parameters, ...)                                                    \
    CALL(name##suffix, (LIST parameters, MPI_Comm comm), __VA_ARGS__, comm)                                  \
    CALL(nonblocking##suffix, (LIST parameters, MPI_Comm comm, MPI_Request * request), __VA_ARGS__, comm,    \
         request)                                                                                            \
    PERSISTENT_CALL(name##_init##suffix,                                                                     \
                    (LIST parameters, MPI_Comm comm, MPI_Info info, MPI_Request * request), __VA_ARGS__,     \
                    comm, info, request)
#define ROOTED(name, nonblocking, suffix, Count, Offset, SENT, sent_blocks, RECEIVED, blocks)                \
    FORMS(name, nonblocking, suffix,                                                                         \
          (const SENT(sent, Count, Offset), RECEIVED(data, Count, Offset), int root),                        \
          PASS_##SENT(sent, sent_blocks, 1), PASS_##RECEIVED(data, blocks, 1), root)
#define EXCHANGE(name, nonblocking, suffix, Count, Offset, SENT, sent_blocks, RECEIVED, blocks, takes)       \
    FORMS(name, nonblocking, suffix, (const SENT(sent, Count, Offset), RECEIVED(data, Count, Offset)),       \
          PASS_##SENT(sent, sent_blocks, 1), PASS_##RECEIVED(data, blocks, takes))
/* Blocks that change places in one buffer are swapped by the CPU. */
#define ALLTOALL(shape, suffix, Count, Offset, SHAPE, NeighbourOffset)                                       \
    EXCHANGE(Alltoall##shape, Ialltoall##shape, suffix, Count, Offset, SHAPE, peers(comm), SHAPE,            \
             peers(comm), sent != MPI_IN_PLACE)                                                              \
    EXCHANGE(Neighbor_alltoall##shape, Ineighbor_alltoall##shape, suffix, Count, NeighbourOffset, SHAPE,     \
             neighbours(comm, 1), SHAPE, neighbours(comm, 0), 1)
#define GATHERS(shape, suffix, Count, Offset, SHAPE)                                                         \
    ROOTED(Gather##shape, Igather##shape, suffix, Count, Offset, EVEN, root >= 0, SHAPE,                     \
           at_root(root, comm))                                                                              \
    ROOTED(Scatter##shape, Iscatter##shape, suffix, Count, Offset, SHAPE, at_root(root, comm), EVEN,         \
           root >= 0)                                                                                        \
    EXCHANGE(Allgather##shape, Iallgather##shape, suffix, Count, Offset, EVEN, 1, SHAPE, peers(comm), 1)     \
    EXCHANGE(Neighbor_allgather##shape, Ineighbor_allgather##shape, suffix, Count, Offset, EVEN,             \
             neighbours(comm, 1), SHAPE, neighbours(comm, 0), 1)

/* Only these reductions take device memory. The others, like file I/O, get no alias and fault. */
#define OPERANDS(Count) const void *sent, void *data, Count count, MPI_Datatype type, MPI_Op op
#define OPERAND(data, used) reachable(call, is_predefined(op), data, (used) ? count : 0, type)
#define REDUCTION(name, Count)                                                                               \
    CALL(name, (OPERANDS(Count), MPI_Comm comm), OPERAND(sent, 1), OPERAND(data, 1), count, type, op, comm)
#define ACCESS(name, Count, BUFFER)                                                                          \
    CALL(name,                                                                                               \
         (BUFFER(data, Count), int peer, MPI_Aint place, Count count, MPI_Datatype type, MPI_Win window),    \
         ANY_MEMORY(data), peer, place, count, type, window)

#define GROUP_CALLS(suffix, Count, Offset)                                                                   \
    FORMS(Bcast, Ibcast, suffix, (OUT(data, Count), int root), PASS_EVEN(data, root != MPI_PROC_NULL, 1),    \
          root)                                                                                              \
    GATHERS(, suffix, Count, Offset, EVEN)                                                                   \
    GATHERS(v, suffix, Count, Offset, V)                                                                     \
    ALLTOALL(, suffix, Count, Offset, EVEN, Offset)                                                          \
    ALLTOALL(v, suffix, Count, Offset, V, Offset)                                                            \
    ALLTOALL(w, suffix, Count, Offset, W, MPI_Aint)                                                          \
    CALL(Reduce##suffix, (OPERANDS(Count), int root, MPI_Comm comm), OPERAND(sent, root >= 0),               \
         OPERAND(data, at_root(root, comm)), count, type, op, root, comm)                                    \
    REDUCTION(Allreduce##suffix, Count)                                                                      \
    REDUCTION(Scan##suffix, Count)                                                                           \
    REDUCTION(Exscan##suffix, Count)                                                                         \
    REDUCTION(Reduce_scatter_block##suffix, Count)                                                           \
    ACCESS(Put##suffix, Count, IN)                                                                           \
    ACCESS(Get##suffix, Count, OUT)                                                                          \
    CALL(Win_create##suffix,                                                                                 \
         (void *data, MPI_Aint data_bytes, Offset unit, MPI_Info info, MPI_Comm comm, MPI_Win *window),      \
         PACKED(data), unit, info, comm, window)

MPI_3_CALLS(, int)
GROUP_CALLS(, int, int)
#if MPI_VERSION >= 4
GROUP_CALLS(_c, MPI_Count, MPI_Aint)
MPI_4_CALLS(, int)
MPI_3_CALLS(_c, MPI_Count)
MPI_4_CALLS(_c, MPI_Count)
#endif
