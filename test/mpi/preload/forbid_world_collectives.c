// Ends the process at any collective on the world that we could make for ourselves. Even one that every rank
// makes changes the library's counters, and meets whatever a failed call has left behind.
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define FORBID(name, parameters, arguments)                                                                  \
    int name parameters {                                                                                    \
        if (comm == MPI_COMM_WORLD) {                                                                        \
            fprintf(stderr, #name " was called on the world\n");                                             \
            _exit(1);                                                                                        \
        }                                                                                                    \
        return ((__typeof__(&name))dlsym(RTLD_NEXT, #name))arguments;                                        \
    }
#define SENT const void *from, int sent, MPI_Datatype sent_type

FORBID(PMPI_Ibarrier, (MPI_Comm comm, MPI_Request *made), (comm, made))
FORBID(PMPI_Bcast, (void *at, int count, MPI_Datatype type, int root, MPI_Comm comm),
       (at, count, type, root, comm))
FORBID(PMPI_Allreduce, (const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
       (from, to, count, type, op, comm))
FORBID(PMPI_Gather, (SENT, void *to, int count, MPI_Datatype type, int root, MPI_Comm comm),
       (from, sent, sent_type, to, count, type, root, comm))
FORBID(PMPI_Allgather, (SENT, void *to, int count, MPI_Datatype type, MPI_Comm comm),
       (from, sent, sent_type, to, count, type, comm))
FORBID(PMPI_Comm_split, (MPI_Comm comm, int colour, int key, MPI_Comm *made), (comm, colour, key, made))
FORBID(PMPI_Comm_split_type, (MPI_Comm comm, int kind, int key, MPI_Info info, MPI_Comm *made),
       (comm, kind, key, info, made))
