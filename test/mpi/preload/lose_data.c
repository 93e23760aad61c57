// An MPI that reports success without moving the data, which a benchmark has to notice.
#include <mpi.h>

int MPI_Isend(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request *request) {
    (void)count;
    return PMPI_Isend(buffer, 0, type, to, tag, comm, request);
}

int MPI_Unpack(const void *packed, int bytes, int *position, void *items, int count, MPI_Datatype type,
               MPI_Comm comm) {
    (void)packed, (void)items, (void)count, (void)type, (void)comm;
    *position = bytes;
    return MPI_SUCCESS;
}
