// Each mistake is made with each form of call, in host memory and in device memory, under MPI_ERRORS_RETURN.
#include "forms.h"
#include "transfers.h"

static MPI_Datatype type;

static void set_handlers(MPI_Errhandler handler) {
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
}

static void begin(void) {
    type = strided(10, 3);
    set_handlers(MPI_ERRORS_RETURN);
}

// The communicator must still work, and hold no stray message.
static void end(void) {
    set_handlers(MPI_ERRORS_ARE_FATAL);
    MPI_Barrier(WORLD);
    check_exchange(DEVICE, 1, type);
    MPI_Type_free(&type);
}

static void check_alike(int on_device, int on_host) {
    char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    CHECK(on_host != MPI_SUCCESS);
    CHECK_EQ(class_of(on_device), class_of(on_host));
    CHECK(MPI_Error_string(on_device, text, &length) == MPI_SUCCESS && length > 0);
}

typedef enum { NEGATIVE_COUNT, NULL_TYPE, UNCOMMITTED_TYPE, BAD_RANK, BAD_TAG } Mistake;

static int make_mistake(Mistake mistake, int f, Kind kind) {
    Data data = data_new(kind, 1, type, 0), bad = data;
    Envelope with = {mistake == BAD_RANK ? ranks : peer, mistake == BAD_TAG ? -77 : 0, WORLD};
    MPI_Datatype uncommitted;
    MPI_Type_vector(10, 3, 6, MPI_INT, &uncommitted);
    bad.count = mistake == NEGATIVE_COUNT ? -1 : 1;
    bad.type = mistake == NULL_TYPE ? MPI_DATATYPE_NULL : mistake == UNCOMMITTED_TYPE ? uncommitted : type;
    Transfer transfer;
    int error, r = f - SEND_FORMS, e = r - 2 * MATCHED;
    Form form = r < 0 ? send_form(f) : e < 0 ? receive_form(r) : exchange_form(e);
    describe("mistake %d in %s", mistake, form.name);
    if (e < 0) {
        error = (r < 0 ? send_begin : receive_begin)(form, &bad, with, &transfer);
    } else {
        error = exchange_begin(form, &bad, with, &bad, with, &transfer);
    }
    MPI_Type_free(&uncommitted);
    FINISH(data);
    return error;
}

static void check_mistake(Mistake mistake) {
    begin();
    for (int f = 0; f < SEND_FORMS + 2 * MATCHED + EXCHANGE_FORMS; f++) {
        check_alike(make_mistake(mistake, f, DEVICE), make_mistake(mistake, f, HOST));
    }
    end();
}

CASE(negative_count) { check_mistake(NEGATIVE_COUNT); }
CASE(null_type) { check_mistake(NULL_TYPE); }
CASE(uncommitted_type) { check_mistake(UNCOMMITTED_TYPE); }
CASE(bad_rank) { check_mistake(BAD_RANK); }
CASE(bad_tag) { check_mistake(BAD_TAG); }

static int truncate_in(Form form, bool exchange, Kind kind) {
    describe("%s into %s memory", form.name, KIND_NAMES[kind]);
    Data out = data_new(DEVICE, 2, type, 0), in = data_new(kind, 2, type, 1);
    Envelope with = {peer, 0, WORLD};
    Transfer transfer;
    MPI_Send(DATA(out), peer, 0, WORLD);
    in.count = 1;
    int error = exchange
                    ? exchange_begin(form, &out, (Envelope){MPI_PROC_NULL, 0, WORLD}, &in, with, &transfer)
                    : receive_begin(form, &in, with, &transfer);
    error = error ?: transfer_end(&transfer);
    // What the item holds is undefined, but nothing past it may change.
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    memory_copy(&in.memory, in.mirror_at, in.at, extent);
    FINISH(in);
    FINISH(out);
    return error;
}

CASE(truncation) {
    begin();
    for (int f = 0; f < RECEIVE_FORMS + (control_run() ? EXCHANGE_FORMS / 2 : EXCHANGE_FORMS); f++) {
        bool exchange = f >= RECEIVE_FORMS;
        Form form = exchange ? exchange_form(f - RECEIVE_FORMS) : receive_form(f);
        CHECK_EQ(class_of(truncate_in(form, exchange, DEVICE)), MPI_ERR_TRUNCATE);
    }
    end();
}

static int send_unbuffered(Form form, Kind kind) {
    Data data = data_new(kind, 2000, type, 0);
    Transfer transfer;
    MPI_Comm comm; // Open MPI itself delivers no later message on it.
    MPI_Comm_dup(WORLD, &comm);
    int error = send_begin(form, &data, (Envelope){peer, 0, comm}, &transfer) ?: transfer_end(&transfer);
    MPI_Comm_free(&comm);
    FINISH(data);
    return error;
}

CASE(buffered_send_with_no_buffer) {
    begin();
    for (int s = 0; s < SEND_FORMS; s++) {
        // Open MPI's own MPI_Start answers this with a code that is not an MPI error.
        if (send_form(s).mode == BUFFERED && send_form(s).timing != PERSISTENT) {
            describe("%s", send_form(s).name);
            check_alike(send_unbuffered(send_form(s), DEVICE), send_unbuffered(send_form(s), HOST));
        }
    }
    end();
}

CASE(start_of_an_active_or_ordinary_request) {
    use_device(0); // The MPIs alone don't all notice.
    begin();
    for (int r = 2; r < 2 * MATCHED; r += 2) {
        describe("%s", receive_form(r).name);
        Data out = data_new(DEVICE, 1, type, rank), in = data_new(DEVICE, 1, type, 9);
        Transfer transfer;
        receive_begin(receive_form(r), &in, (Envelope){peer, 0, WORLD}, &transfer);
        CHECK_EQ(class_of(MPI_Start(&transfer.request)), MPI_ERR_REQUEST);
        MPI_Send(DATA(out), peer, 0, WORLD);
        CHECK_EQ(transfer_end(&transfer), MPI_SUCCESS);
        FINISH(out);
        FINISH_RECEIVED(in, peer);
    }
    end();
}

// Rank 0 leaves three operations pending. A persistent request that is not started is not one.
WHOLE_PROGRAM(pending_at_finalize) {
    start_mpi();
    use_device(0); // The MPIs alone may complain.
    Data data = data_new(DEVICE, 4, strided(10, 3), 0);
    MPI_Request requests[4];
    if (rank == 0) {
        MPI_Irecv(DATA(data), peer, 0, WORLD, &requests[0]);
        MPI_Irecv(DATA(data), peer, 1, WORLD, &requests[1]);
        MPI_Recv_init(DATA(data), peer, 2, WORLD, &requests[2]);
        MPI_Recv_init(DATA(data), peer, 3, WORLD, &requests[3]);
        MPI_Start(&requests[2]);
    }
    MPI_Finalize();
    FINISH(data);
}
