// MPI sessions. There is no MPI_COMM_SELF for the usual mirrors, so the expected bytes are worked out here.
#include "forms.h"

#ifdef MPI_SESSION_NULL
enum { BLOCKS = 500 };

static MPI_Comm open_session(MPI_Session *session) {
    MPI_Group group;
    MPI_Comm comm;
    CHECK_EQ(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, session), MPI_SUCCESS);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "tempi.test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    MPI_Comm_rank(comm, &rank);
    peer = rank ^ 1;
    return comm;
}

static void close_session(MPI_Session *session, MPI_Comm *comm) {
    MPI_Barrier(*comm);
    MPI_Comm_free(comm);
    CHECK_EQ(MPI_Session_finalize(session), MPI_SUCCESS);
}

static void exchange_on(MPI_Comm comm) {
    MPI_Datatype type = strided(BLOCKS, 1);
    for (int r = 0; r < RECEIVE_FORMS; r++) {
        describe("%s", receive_form(r).name);
        Data out = data_new(DEVICE, 1, type, r + rank), in = data_new(DEVICE, 1, type, 99);
        Data sent = data_new(HOST, 1, type, r + peer);
        Transfer send = {0}, receive;
        MPI_Isend(DATA(out), peer, 0, comm, &send.request);
        receive_begin(receive_form(r), &in, (Envelope){peer, 0, comm}, &receive);
        transfer_end(&receive);
        transfer_end(&send);
        for (int i = 0; i < BLOCKS; i++) {
            ((int *)in.mirror_at)[2 * i] = ((int *)sent.mirror_at)[2 * i];
        }
        FINISH(in);
        FINISH(out);
        data_free(&sent);
    }
    MPI_Type_free(&type);
}

// The second outlives the first.
static void in_sessions(bool beside_the_world) {
    MPI_Session first, second;
    if (beside_the_world) {
        start_mpi();
    }
    MPI_Comm early = open_session(&first), late = open_session(&second);
    exchange_on(early);
    close_session(&first, &early);
    exchange_on(late);
    close_session(&second, &late);
    if (beside_the_world) {
        exchange_on(WORLD);
        MPI_Finalize();
    }
}
#else
static void in_sessions(bool beside_the_world) {
    if (beside_the_world) {
        start_mpi();
    }
    int (*init)(MPI_Info, MPI_Errhandler, void *) = exported("MPI_Session_init");
    // The call's own handler applies, not that of MPI_COMM_WORLD.
    int error = init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &(void *){0});
    if (!beside_the_world) {
        start_mpi();
    }
    CHECK_EQ(class_of(error), MPI_ERR_UNSUPPORTED_OPERATION);
    MPI_Finalize();
}
#endif

WHOLE_PROGRAM(without_mpi_init) { in_sessions(false); }
WHOLE_PROGRAM(beside_the_world) { in_sessions(true); }
