// Every form of send, receive, exchange and probe.
#include "forms.h"

enum { TAG = 5 };

// From rank 0 to rank 1. The message is one item, and there is room for two.
static void check_pair(Form send, Form receive, Kind kind, MPI_Datatype type, int seed) {
    describe("%s to %s, %d bytes of %s memory", send.name, receive.name, bytes_of(1, type), KIND_NAMES[kind]);
    Data data = data_new(kind, 1 + rank, type, seed + rank);
    Transfer transfer;
    if (rank == 1) {
        receive_begin(receive, &data, (Envelope){0, TAG, WORLD}, &transfer);
    }
    if (send.mode == READY) {
        MPI_Barrier(WORLD);
    }
    if (rank == 0) {
        send_begin(send, &data, (Envelope){1, TAG, WORLD}, &transfer);
    }
    transfer_end(&transfer);
    if (rank == 1) {
        CHECK_STATUS(transfer.status, 0, TAG, 1, type);
        expect_message(&data, 1, type, seed);
    }
    FINISH(data);
}

static void check_every_pair(Kind kind) {
    need_send_buffer();
    MPI_Datatype types[] = {strided(10, 3), strided(30, 700)};
    for (int s = 0; s < SEND_FORMS; s++) {
        for (int r = 0; r < RECEIVE_FORMS; r++) {
            if (send_form(s).mode != READY || posts_early(receive_form(r))) {
                check_pair(send_form(s), receive_form(r), kind, types[(s + r) % 3 == 0], 100 * s + 2 * r);
            }
        }
    }
    MPI_Type_free(&types[0]);
    MPI_Type_free(&types[1]);
}

CASE(every_send_meets_every_receive) { check_every_pair(DEVICE); }
// The library's fallbacks serve host memory too.
CASE(every_send_meets_every_receive_in_host_memory) { check_every_pair(HOST); }

// A mode's meaning shows while no receive is posted: a buffered send completes, and a synchronous one can't.
CASE(modes_keep_their_meaning) {
    need_send_buffer();
    MPI_Datatype types[] = {[BUFFERED] = strided(100, 700), [SYNCHRONOUS] = strided(2, 1)};
    for (int s = 0; s < SEND_FORMS; s++) {
        Form form = send_form(s);
        if (form.mode != BUFFERED && (form.mode != SYNCHRONOUS || form.timing == BLOCKING)) {
            continue;
        }
        describe("%s", form.name);
        Data out = data_new(DEVICE, 1, types[form.mode], rank), in = data_new(DEVICE, 1, out.type, 9);
        Transfer transfer;
        send_begin(form, &out, (Envelope){peer, TAG, WORLD}, &transfer);
        for (int i = 0, complete; i < 20 && form.mode == SYNCHRONOUS; i++) {
            MPI_Test(&transfer.request, &complete, MPI_STATUS_IGNORE);
            CHECK(!complete);
        }
        if (form.mode == BUFFERED) {
            transfer_end(&transfer);
            memory_copy(&out.memory, out.memory.start, in.mirror, out.memory.bytes);
        }
        MPI_Barrier(WORLD);
        MPI_Recv(DATA(in), peer, TAG, WORLD, MPI_STATUS_IGNORE);
        transfer_end(&transfer);
        data_free(&out);
        FINISH_RECEIVED(in, peer);
    }
    MPI_Type_free(&types[BUFFERED]);
    MPI_Type_free(&types[SYNCHRONOUS]);
}

// Round a ring. `sent` items arrive where there is room for two; a `_replace` form always sends two.
static void check_ring(Form form, Kind out_kind, Kind in_kind, int sent, MPI_Datatype type) {
    describe("%s of %d bytes, %s to %s", form.name, bytes_of(sent, type), KIND_NAMES[out_kind],
             KIND_NAMES[in_kind]);
    // With nothing to move on the device the call is the MPI's own, and MPICH's leaves the status unset.
    bool on_host = in_kind == HOST && (out_kind == HOST || form.replace || sent == 0);
    if (form.timing == NONBLOCKING && (control_run() || (on_host && LIBRARY_HAS(Isendrecv)))) {
        return;
    }
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    Data out = data_new(out_kind, sent, type, ranks + rank), in = data_new(in_kind, 2, type, rank);
    Transfer transfer;
    Envelope from = {sent == 1 ? MPI_ANY_SOURCE : left, MPI_ANY_TAG, WORLD};
    exchange_begin(form, &out, (Envelope){right, rank, WORLD}, &in, from, &transfer);
    transfer_end(&transfer);
    CHECK_STATUS(transfer.status, left, left, form.replace ? 2 : sent, type);
    expect_message(&in, form.replace ? 2 : sent, type, form.replace ? left : ranks + left);
    FINISH(in);
    FINISH(out);
}

static void check_exchanges(Kind out_kind, Kind in_kind) {
    MPI_Datatype types[] = {strided(10, 3), strided(30, 700)};
    for (int f = 0; f < EXCHANGE_FORMS; f++) {
        for (int i = 0; i < 6; i++) {
            check_ring(exchange_form(f), out_kind, in_kind, i / 2, types[i % 2]);
        }
    }
    MPI_Type_free(&types[0]);
    MPI_Type_free(&types[1]);
}

CASE(exchanges) { check_exchanges(DEVICE, DEVICE); }
CASE(exchanges_between_host_and_device) { check_exchanges(HOST, DEVICE), check_exchanges(DEVICE, HOST); }
CASE(exchanges_in_host_memory) { check_exchanges(HOST, HOST); }

// The ends of a line have MPI_PROC_NULL on one side, and the message is shorter than the buffer it replaces.
CASE(exchanges_along_a_line) {
    MPI_Datatype type = strided(10, 3);
    for (int f = 0; f < (control_run() ? EXCHANGE_FORMS / 2 : EXCHANGE_FORMS); f++) {
        Form form = exchange_form(f);
        describe("%s", form.name);
        Data out = data_new(DEVICE, 1, type, 0), in = data_new(DEVICE, 1 + rank, type, rank);
        Envelope to = {rank == 0 ? 1 : MPI_PROC_NULL, TAG, WORLD},
                 from = {rank == 1 ? 0 : MPI_PROC_NULL, TAG, WORLD};
        Transfer transfer;
        exchange_begin(form, &out, to, &in, from, &transfer);
        transfer_end(&transfer);
        CHECK_EQ(count_of(&transfer.status, type), rank);
        if (rank == 1) {
            expect_copy(&in, &out);
        }
        FINISH(in);
        FINISH(out);
    }
    MPI_Type_free(&type);
}

typedef enum { PROBE, IPROBE, MPROBE, IMPROBE } Probe;

static void probe_by(Probe probe, MPI_Message *message, MPI_Status *status) {
    for (int found = 0; !found;) {
        found = 1;
        probe == PROBE    ? MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, status)
        : probe == IPROBE ? MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, status)
        : probe == MPROBE ? MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, message, status)
                          : MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, message, status);
    }
}

CASE(probes_report_the_size) {
    const int counts[] = {0, 1, 2000};
    MPI_Datatype type = strided(10, 3);
    for (int i = 0; i < 4 * LENGTH(counts); i++) {
        int count = counts[i / 4];
        describe("probe %d of %d items", i % 4, count);
        Data out = data_new(DEVICE, count, type, rank), in = data_new(DEVICE, count, type, 9);
        MPI_Request send;
        MPI_Message message = MPI_MESSAGE_NULL;
        MPI_Status status;
        MPI_Isend(DATA(out), peer, i, WORLD, &send);
        probe_by(i % 4, &message, &status);
        CHECK_STATUS(status, peer, i, count, type);
        i % 4 < MPROBE ? MPI_Recv(DATA(in), peer, i, WORLD, &status) : MPI_Mrecv(DATA(in), &message, &status);
        CHECK_STATUS(status, peer, i, count, type);
        CHECK(message == MPI_MESSAGE_NULL);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        FINISH(out);
        FINISH_RECEIVED(in, peer);
    }
    MPI_Type_free(&type);
}

CASE(matched_messages_are_received_in_any_order) {
    enum { MESSAGES = 6 };
    MPI_Datatype type = strided(10, 3);
    Data out[MESSAGES], in[MESSAGES];
    MPI_Request requests[2 * MESSAGES];
    MPI_Message messages[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        out[i] = data_new(DEVICE, 1 + i, type, i);
        in[i] = data_new(i == 2 ? HOST : DEVICE, 1 + i, type, 9);
        MPI_Isend(DATA(out[i]), peer, TAG, WORLD, &requests[i]);
        probe_by(MPROBE + i % 2, &messages[i], MPI_STATUS_IGNORE);
    }
    for (int i = MESSAGES - 1; i >= 0; i--) {
        MPI_Imrecv(DATA(in[i]), &messages[i], &requests[MESSAGES + i]);
        CHECK(messages[i] == MPI_MESSAGE_NULL);
    }
    wait_all(2 * MESSAGES, requests);
    for (int i = 0; i < MESSAGES; i++) {
        FINISH(out[i]);
        FINISH_RECEIVED(in[i], i);
    }
    MPI_Type_free(&type);
}
