// Error handlers that throw, as is usual in C++.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#define _Noreturn [[noreturn]]
extern "C" {
#include "transfers.h"
}

static void throw_error(MPI_Comm *, int *error, ...) { throw *error; }

template <typename Call> static int thrown_class(Call call) {
    try {
        call();
    } catch (int error) {
        return class_of(error);
    }
    return MPI_SUCCESS;
}

CASE(handler_that_throws) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(throw_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Errhandler_free(&handler);
    MPI_Datatype type = strided(10, 3);
    const Kind kinds[] = {HOST, DEVICE};
    for (Kind kind : kinds) {
        Data data = data_new(kind, 1, type, 0);
        MPI_Request request;
        CHECK_EQ(thrown_class([&] { MPI_Send(DATA(data), ranks, 0, WORLD); }), MPI_ERR_RANK);
        CHECK_EQ(thrown_class([&] { MPI_Irecv(DATA(data), ranks, 0, WORLD, &request); }), MPI_ERR_RANK);
        CHECK_EQ(thrown_class([&] { MPI_Bcast(DATA(data), ranks, WORLD); }), MPI_ERR_ROOT);
        FINISH(data);
        check_exchange(kind, 1, type);
    }
    MPI_Type_free(&type);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}
