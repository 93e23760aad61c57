// Goes after the library under test, and counts the tickets that reach the MPI.
#include <dlfcn.h>
#include <mpi.h>
#include <stdatomic.h>

static atomic_int posted;

// A ticket is no MPI_BYTEs, so the cases give their own empty messages another type. It has both names, so
// that it is taken for the MPI and not for a profiler.
#define WRAP(name)                                                                                           \
    int P##name(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,            \
                MPI_Request *request) {                                                                      \
        posted += count == 0 && type == MPI_BYTE;                                                            \
        return ((__typeof__(&name))dlsym(RTLD_NEXT, "P" #name))(buffer, count, type, to, tag, comm,          \
                                                                request);                                    \
    }                                                                                                        \
    __typeof__(name) name __attribute__((alias("P" #name)));
WRAP(MPI_Isend)
WRAP(MPI_Issend)

int tickets_posted(void) { return posted; }
