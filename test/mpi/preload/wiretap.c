// Goes after the library under test, and records the sends and MPI_Alltoallv calls that reach the MPI.
#include "wiretap.h"

#include <dlfcn.h>
#include <mpi.h>

Wiretap wiretap;

static void record(int destination, const void *buffer, int count) {
    if (destination != MPI_PROC_NULL && wiretap.count < WIRETAP_ROOM) {
        wiretap.calls[wiretap.count++] = (Tapped){destination, buffer, count};
    }
}

// Under both names, so that it is taken for the MPI and not for a profiler.
#define TAP(name, parameters, arguments, ...)                                                                \
    int PMPI_##name parameters {                                                                             \
        record(__VA_ARGS__);                                                                                 \
        return ((__typeof__(&PMPI_##name))dlsym(RTLD_NEXT, "PMPI_" #name))arguments;                         \
    }                                                                                                        \
    int MPI_##name parameters __attribute__((alias("PMPI_" #name)));
#define TAP_SEND(name)                                                                                       \
    TAP(name, (const void *a, int b, MPI_Datatype c, int d, int e, MPI_Comm f, MPI_Request *g),              \
        (a, b, c, d, e, f, g), d, a, b)

TAP_SEND(Isend)
TAP_SEND(Issend)
TAP(Alltoallv,
    (const void *a, const int b[], const int c[], MPI_Datatype d, void *e, const int f[], const int g[],
     MPI_Datatype h, MPI_Comm i),
    (a, b, c, d, e, f, g, h, i), EVERY_RANK, a, b[0])
