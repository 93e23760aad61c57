// Goes after the library under test, and counts how often it has the MPI test requests.
#include <dlfcn.h>
#include <mpi.h>

static long long tests;

// Under both names, so that it is taken for the MPI and not for a profiler.
#define COUNT(name, parameters, arguments)                                                                   \
    int PMPI_##name parameters {                                                                             \
        tests++;                                                                                             \
        return ((__typeof__(&PMPI_##name))dlsym(RTLD_NEXT, "PMPI_" #name))arguments;                         \
    }                                                                                                        \
    int MPI_##name parameters __attribute__((alias("PMPI_" #name)));

COUNT(Test, (MPI_Request * a, int *b, MPI_Status *c), (a, b, c))
COUNT(Testall, (int a, MPI_Request b[], int *c, MPI_Status d[]), (a, b, c, d))

long long tests_made(void) { return tests; }
