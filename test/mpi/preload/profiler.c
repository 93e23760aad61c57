// A PMPI profiler, as tools write them: it counts each call and passes it on.
#include <mpi.h>
#include <string.h>

#define PROFILED_CALLS(X)                                                                                    \
    X(Init, (int *a, char ***b), (a, b))                                                                     \
    X(Finalize, (void), ())                                                                                  \
    X(Send, (const void *a, int b, MPI_Datatype c, int d, int e, MPI_Comm f), (a, b, c, d, e, f))            \
    X(Recv, (void *a, int b, MPI_Datatype c, int d, int e, MPI_Comm f, MPI_Status *g),                       \
      (a, b, c, d, e, f, g))                                                                                 \
    X(Isend, (const void *a, int b, MPI_Datatype c, int d, int e, MPI_Comm f, MPI_Request *g),               \
      (a, b, c, d, e, f, g))                                                                                 \
    X(Irecv, (void *a, int b, MPI_Datatype c, int d, int e, MPI_Comm f, MPI_Request *g),                     \
      (a, b, c, d, e, f, g))                                                                                 \
    X(Wait, (MPI_Request * a, MPI_Status * b), (a, b))                                                       \
    X(Waitall, (int a, MPI_Request b[], MPI_Status c[]), (a, b, c))                                          \
    X(Type_vector, (int a, int b, int c, MPI_Datatype d, MPI_Datatype *e), (a, b, c, d, e))                  \
    X(Type_commit, (MPI_Datatype * a), (a))                                                                  \
    X(Type_free, (MPI_Datatype * a), (a))                                                                    \
    X(Pack, (const void *a, int b, MPI_Datatype c, void *d, int e, int *f, MPI_Comm g), (a, b, c, d, e, f, g))

#define WRAP(name, parameters, arguments)                                                                    \
    static int calls_of_##name;                                                                              \
    int MPI_##name parameters {                                                                              \
        calls_of_##name++;                                                                                   \
        return PMPI_##name arguments;                                                                        \
    }
PROFILED_CALLS(WRAP)

#define ANSWER(name, parameters, arguments) strcmp(call, #name) == 0 ? calls_of_##name:
int profiler_calls(const char *call) { return PROFILED_CALLS(ANSWER) - 1; }
