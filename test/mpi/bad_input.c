// Each mistake is made twice: to the library alone in host memory, and through us in device memory,
// or under TEST_IN_HOST_MEMORY in host memory that the CPU engine would take.
#include "transfers.h"

typedef enum { SEND, ISEND, RECV, IRECV, SENDRECV_OUT, SENDRECV_IN, PACK, UNPACK } Call;
static const char *const CALL_NAMES[] = {"MPI_Send",  "MPI_Isend",           "MPI_Recv",
                                         "MPI_Irecv", "MPI_Sendrecv's send", "MPI_Sendrecv's receive",
                                         "MPI_Pack",  "MPI_Unpack"};

typedef struct {
    int count;
    MPI_Datatype type;
    int partner, tag, packed_bytes;
} Arguments;

typedef struct {
    int returned_class, handled_class, handler_calls;
    MPI_Comm handled_on;
    int detail; // a position, or the class in a status
} Outcome;

enum { BLOCKS = 130, BYTES = BLOCKS * sizeof(int), ROOM = 3 * BYTES };

static Kind our_kind(void) { return getenv("TEST_IN_HOST_MEMORY") ? HOST : DEVICE; }

static MPI_Comm comm;
static MPI_Datatype type;
static bool library_alone;
#define CALL(name) (library_alone ? LIBRARY(PMPI_##name) : MPI_##name)

// MPIs differ in whose handler gets some errors, so all of them record.
static void set_handlers(MPI_Errhandler handler) {
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
}

static void begin(void) {
    MPI_Errhandler recorder;
    comm = recording_comm();
    type = strided(BLOCKS, 1);
    make_familiar(type);
    MPI_Comm_get_errhandler(comm, &recorder);
    set_handlers(recorder);
    MPI_Errhandler_free(&recorder);
}

// The communicator must still work.
static void end(void) {
    set_handlers(MPI_ERRORS_ARE_FATAL);
    Data out = data_new(our_kind(), 1, type, rank), in = data_new(our_kind(), 1, type, 9);
    CHECK_EQ(MPI_Sendrecv(DATA(out), peer, 0, DATA(in), peer, 0, comm, MPI_STATUS_IGNORE), MPI_SUCCESS);
    FINISH(out);
    FINISH_RECEIVED(in, peer);
    MPI_Type_free(&type);
    MPI_Comm_free(&comm);
}

static Outcome outcome_of(int error, int detail) {
    int calls = handler_calls();
    return (Outcome){class_of(error), class_of(calls ? last_handled_error : error), calls, last_handled_comm,
                     detail};
}

static void check_alike(Outcome ours, Outcome library) {
    CHECK_EQ(ours.handled_class, library.handled_class);
    // MPICH 5 returns MPI_SUCCESS once a handler has run, which we need not imitate.
    if (library.returned_class != MPI_SUCCESS) {
        CHECK_EQ(ours.returned_class, library.returned_class);
    }
    CHECK_EQ(ours.detail, library.detail);
    CHECK_EQ(ours.handler_calls, 1);
    CHECK(ours.handled_on == comm || ours.handled_on == library.handled_on);
}

static int make_call(Call call, void *at, Arguments a, void *packed, int *position) {
    MPI_Request request;
    switch (call) {
    case SEND:
        return CALL(Send)(at, a.count, a.type, a.partner, a.tag, comm);
    case ISEND:
        return CALL(Isend)(at, a.count, a.type, a.partner, a.tag, comm, &request);
    case RECV:
        return CALL(Recv)(at, a.count, a.type, a.partner, a.tag, comm, MPI_STATUS_IGNORE);
    case IRECV:
        return CALL(Irecv)(at, a.count, a.type, a.partner, a.tag, comm, &request);
    case SENDRECV_OUT:
        return CALL(Sendrecv)(at, a.count, a.type, a.partner, a.tag, packed, 1, MPI_INT, rank, 0, comm,
                              MPI_STATUS_IGNORE);
    case SENDRECV_IN:
        return CALL(Sendrecv)(packed, 1, MPI_INT, rank, 0, at, a.count, a.type, a.partner, a.tag, comm,
                              MPI_STATUS_IGNORE);
    case PACK:
        return CALL(Pack)(at, a.count, a.type, packed, a.packed_bytes, position, comm);
    default:
        return CALL(Unpack)(packed, a.packed_bytes, position, at, a.count, a.type, comm);
    }
}

// Both buffers are really large enough, for the sake of a library that does not check.
static Outcome attempt(bool alone, Call call, Arguments arguments) {
    library_alone = alone;
    Kind kind = alone ? HOST : our_kind();
    Data items = data_new(kind, 2, type, 1), packed = data_new(kind, ROOM, MPI_BYTE, 2);
    int position = 4, error = make_call(call, items.at, arguments, packed.at, &position);
    if (!alone) {
        CHECK_DATA(items);
        CHECK_DATA(packed);
    }
    data_free(&items);
    data_free(&packed);
    return outcome_of(error, position);
}

static void check_calls(Call first, Call last, Arguments arguments) {
    for (Call call = first; call <= last; call++) {
        describe("%s", CALL_NAMES[call]);
        Outcome library = attempt(true, call, arguments);
        if (library.handled_class != MPI_SUCCESS) {
            check_alike(attempt(false, call, arguments), library);
        } else {
            char unchecked[80];
            snprintf(unchecked, sizeof unchecked, "%s where the MPI itself sees no error", CALL_NAMES[call]);
            note(unchecked);
        }
    }
}

#define BAD_CASE(name, first, last, ...)                                                                     \
    CASE(name) {                                                                                             \
        begin();                                                                                             \
        check_calls(first, last, (Arguments){__VA_ARGS__});                                                  \
        end();                                                                                               \
    }

BAD_CASE(negative_count, SEND, UNPACK, -1, type, peer, 0, ROOM)
BAD_CASE(null_type, SEND, UNPACK, 1, MPI_DATATYPE_NULL, peer, 0, ROOM)
BAD_CASE(bad_rank, SEND, SENDRECV_IN, 1, type, ranks, 0, ROOM)
BAD_CASE(bad_tag, SEND, SENDRECV_IN, 1, type, peer, -77, ROOM)
BAD_CASE(short_pack_buffer, PACK, UNPACK, 2, type, peer, 0, 4 + 2 * BYTES - 4)
BAD_CASE(negative_pack_buffer, PACK, UNPACK, 2, type, peer, 0, -1)

CASE(uncommitted_type) {
    begin();
    MPI_Datatype uncommitted;
    MPI_Type_vector(10, 3, 6, MPI_INT, &uncommitted);
    check_calls(SEND, UNPACK, (Arguments){1, uncommitted, peer, 0, ROOM});
    check_exchange(our_kind(), 1, committed(uncommitted));
    MPI_Type_free(&uncommitted);
    end();
}

// Whether or not the MPI checks this, we must not write past the size that we were told.
CASE(short_pack_buffer_is_not_overrun) {
    begin();
    Data items = data_new(our_kind(), 2, type, 1), packed = data_new(our_kind(), 0, MPI_BYTE, 2);
    MPI_Pack(DATA(items), packed.at - 100, 100, &(int){0}, comm);
    memory_copy(&packed.memory, packed.mirror_at - 100, packed.at - 100, 100);
    FINISH(items);
    FINISH(packed);
    end();
}

typedef enum { BY_RECV, BY_WAIT, BY_TEST, BY_WAITANY, BY_WAITALL, BY_WAITSOME, FORM_COUNT } Form;

static int receive_by(Form form, Data *data, MPI_Status *status) {
    if (form == BY_RECV) {
        return CALL(Recv)(DATA(*data), peer, 1, comm, status);
    }
    MPI_Request request;
    int error = CALL(Irecv)(DATA(*data), peer, 1, comm, &request), done = 0;
    while (form == BY_TEST && request != MPI_REQUEST_NULL && error == MPI_SUCCESS) {
        error = CALL(Test)(&request, &done, status);
    }
    return form == BY_WAIT       ? CALL(Wait)(&request, status)
           : form == BY_WAITANY  ? CALL(Waitany)(1, &request, &done, status)
           : form == BY_WAITALL  ? CALL(Waitall)(1, &request, status)
           : form == BY_WAITSOME ? CALL(Waitsome)(1, &request, &done, &(int){0}, status)
                                 : error;
}

static Outcome receive_too_much(bool alone, Form form, int count, MPI_Datatype receive_type) {
    library_alone = alone;
    Data out = data_new(HOST, bytes_of(count, receive_type) / sizeof(int) + 5, MPI_INT, 1);
    Data in = data_new(alone ? HOST : our_kind(), count, receive_type, 2);
    MPI_Status status = {.MPI_ERROR = MPI_SUCCESS};
    MPI_Send(DATA(out), peer, 1, comm);
    int error = receive_by(form, &in, &status);
    Outcome outcome = outcome_of(error, form >= BY_WAITALL ? class_of(status.MPI_ERROR) : 0);

    // What the items now hold is undefined, but the gaps and guards must be intact.
    Data seen = data_new(HOST, count, receive_type, 0);
    memory_copy(&in.memory, seen.mirror, in.memory.start, in.memory.bytes);
    expect_copy(&in, &seen);
    FINISH(in);
    data_free(&seen);
    data_free(&out);
    return outcome;
}

CASE(truncation) {
    begin();
    for (Form form = 0; form < FORM_COUNT; form++) {
        for (int contiguous = 0; contiguous < 2; contiguous++) {
            describe("form %d, %s", form, contiguous ? "contiguous" : "strided");
            Outcome library = receive_too_much(true, form, 2, contiguous ? MPI_INT : type);
            CHECK(library.handled_class == MPI_ERR_TRUNCATE || library.detail == MPI_ERR_TRUNCATE);
            check_alike(receive_too_much(false, form, 2, contiguous ? MPI_INT : type), library);
        }
    }
    end();
}
