// Goes after the library under test, and counts how often it has the MPI look at requests, and at how many.
#include <dlfcn.h>
#include <mpi.h>

static long long tests, requests, whole_tests;

// Under both names, so that it is taken for the MPI and not for a profiler.
#define COUNT(name, length, parameters, arguments)                                                           \
    int PMPI_##name parameters {                                                                             \
        static __typeof__(&PMPI_##name) next;                                                                \
        next = next ?: dlsym(RTLD_NEXT, "PMPI_" #name);                                                      \
        tests++, requests += length;                                                                         \
        return next arguments;                                                                               \
    }                                                                                                        \
    int MPI_##name parameters __attribute__((alias("PMPI_" #name)));

COUNT(Test, 1, (MPI_Request * a, int *b, MPI_Status *c), (a, b, c))
COUNT(Request_get_status, 1, (MPI_Request a, int *b, MPI_Status *c), (a, b, c))
COUNT(Testall, (whole_tests++, a), (int a, MPI_Request b[], int *c, MPI_Status d[]), (a, b, c, d))
COUNT(Testany, a, (int a, MPI_Request b[], int *c, int *d, MPI_Status *e), (a, b, c, d, e))
COUNT(Testsome, a, (int a, MPI_Request b[], int *c, int d[], MPI_Status e[]), (a, b, c, d, e))
COUNT(Waitany, a, (int a, MPI_Request b[], int *c, MPI_Status *d), (a, b, c, d))
COUNT(Waitsome, a, (int a, MPI_Request b[], int *c, int d[], MPI_Status e[]), (a, b, c, d, e))

long long tests_made(void) { return tests; }
long long tests_of_all(void) { return whole_tests; }
long long requests_tested(void) { return requests; }
