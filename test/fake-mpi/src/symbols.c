/* The fake's symbols. Each hands its name and its arguments, as words, to lib.rs. */
#include <stdint.h>

typedef uintptr_t Word;

int (*fake_mpi_call)(const char *name, const Word *words);

/* By this, MPICH's ABI is recognised. */
int MPIR_Dup_fn;

#define CALL(name)                                                                                           \
    int PMPI_##name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h) {                        \
        return fake_mpi_call(#name, (Word[]){a, b, c, d, e, f, g, h});                                       \
    }

CALL(Send)
CALL(Recv)
CALL(Isend)
CALL(Issend)
CALL(Irecv)
CALL(Recv_init)
CALL(Cancel)
CALL(Request_free)
CALL(Grequest_start)
CALL(Grequest_complete)
CALL(Wait)
CALL(Waitany)
CALL(Waitsome)
CALL(Waitall)
CALL(Test)
CALL(Testany)
CALL(Testsome)
CALL(Testall)
CALL(Request_get_status)
CALL(Request_get_status_any)
CALL(Request_get_status_some)
CALL(Request_get_status_all)
CALL(Status_set_elements_x)
CALL(Status_set_cancelled)
CALL(Type_vector)
CALL(Type_commit)
CALL(Type_free)
CALL(Type_size_x)
CALL(Type_get_extent_x)
CALL(Type_get_true_extent_x)
CALL(Type_get_envelope)
CALL(Type_get_contents)
CALL(Type_create_keyval)
CALL(Type_set_attr)
CALL(Type_get_attr)
CALL(Type_delete_attr)
CALL(Comm_rank)
CALL(Comm_size)
CALL(Comm_test_inter)
CALL(Comm_split_type)
CALL(Comm_create_group)
CALL(Comm_group)
CALL(Group_translate_ranks)
CALL(Group_free)
CALL(Comm_create_keyval)
CALL(Comm_set_attr)
CALL(Comm_get_attr)
CALL(Bcast)
CALL(Allreduce)
CALL(Gather)
CALL(Allgather)
CALL(Comm_get_errhandler)
CALL(Comm_set_errhandler)
CALL(Errhandler_free)
CALL(Comm_call_errhandler)
