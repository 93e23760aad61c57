// The driver fails under each form of each operation, which then gives an error or the right bytes. One rank.
#include "forms.h"
#include "shapes.h"
#include "tempi_sim.h"

// Moves data between `device`, an array of two, and `host`, and updates the mirrors. Returns the first error.
// A form that has `replace` set writes to `device[0]`.
typedef int Operation(Form form, Data *device, Data *host);

static const Envelope SELF = {0, 0, WORLD};

// Ends the MPI's own half of a transfer that may never have been matched.
static void clean_up(MPI_Request *host_half, bool cancel) {
    if (cancel) {
        LIBRARY(PMPI_Cancel)(host_half);
    }
    LIBRARY(PMPI_Wait)(host_half, MPI_STATUS_IGNORE);
}

static void drain(int bytes) {
    for (int found; LIBRARY(PMPI_Iprobe)(0, 0, WORLD, &found, MPI_STATUS_IGNORE), found;) {
        char *bin = malloc(bytes);
        LIBRARY(PMPI_Recv)(bin, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        free(bin);
    }
}

static int by_send(Form form, Data *device, Data *host) {
    MPI_Request receive;
    Transfer transfer;
    LIBRARY(PMPI_Irecv)(DATA(*host), 0, 0, WORLD, &receive);
    int error = send_begin(form, device, SELF, &transfer) ?: transfer_end(&transfer);
    clean_up(&receive, error);
    // A failed send delivers nothing.
    error ? CHECK_DATA(*host) : expect_copy(host, device);
    return error;
}

static int by_receive(Form form, Data *device, Data *host) {
    Transfer transfer;
    LIBRARY(PMPI_Bsend)(DATA(*host), 0, 0, WORLD);
    int error = receive_begin(form, device, SELF, &transfer) ?: transfer_end(&transfer);
    if (transfer.message != MPI_MESSAGE_NULL) {
        CHECK_EQ(MPI_Mrecv(DATA(*device), &transfer.message, MPI_STATUS_IGNORE), MPI_SUCCESS);
    }
    drain(host->count);
    expect_copy(device, host);
    return error;
}

static int by_exchange(Form form, Data *device, Data *host) {
    MPI_Request receive;
    Transfer transfer;
    Data reply = data_new(HOST, host->count, MPI_BYTE, 5), sent = data_new(HOST, 1, device->type, 1);
    LIBRARY(PMPI_Bsend)(DATA(reply), 0, 0, WORLD);
    LIBRARY(PMPI_Irecv)(DATA(*host), 0, 1, WORLD, &receive);
    Data *in = form.replace ? device : device + 1;
    int error =
        exchange_begin(form, device, (Envelope){0, 1, WORLD}, in, SELF, &transfer) ?: transfer_end(&transfer);
    clean_up(&receive, error);
    drain(host->count);
    expect_copy(host, &sent);
    expect_copy(in, &reply);
    data_free(&reply);
    data_free(&sent);
    return error;
}

static int by_external(Form form, Data *device, Data *host) {
    const char *format = "external32";
    if (form.replace) {
        expect_copy(device, host);
        return MPI_Unpack_external(format, host->at, host->count, &(MPI_Aint){0}, DATA(*device));
    }
    expect_copy(host, device);
    return MPI_Pack_external(format, DATA(*device), host->at, host->count, &(MPI_Aint){0});
}

// A failed MPI_Pready or MPI_Parrived is made again, since the operation can't be abandoned.
static int by_partitions(Form form, Data *device, Data *host) {
    Data *out = form.replace ? host : device, *in = form.replace ? device : host;
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    int first = form.replace; // ours, which is the one that can fail
    int error = 0;
    for (int i = first, made = 0; made < 2 && !error; i = !i, made++) {
        error =
            i ? NEWER(Precv_init)(in->at, 1, in->count, in->type, 0, 0, WORLD, MPI_INFO_NULL, &requests[1])
              : NEWER(Psend_init)(out->at, 1, out->count, out->type, 0, 0, WORLD, MPI_INFO_NULL,
                                  &requests[0]);
    }
    if (error) {
        return error;
    }
    CHECK_EQ(MPI_Startall(2, requests), MPI_SUCCESS);
    if (NEWER(Pready)(0, requests[0]) != MPI_SUCCESS) {
        CHECK_EQ(NEWER(Pready)(0, requests[0]), MPI_SUCCESS);
    }
    error = MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    CHECK_EQ(MPI_Wait(&requests[0], MPI_STATUS_IGNORE), MPI_SUCCESS);
    free_all(2, requests);
    expect_copy(in, out);
    return error;
}

// Returns whether the operation succeeded.
static bool attempt(Operation *operation, Form form, MPI_Datatype type, uint64_t skip, uint64_t times) {
    describe("%s, with %lu driver calls failing after %lu", form.name, times, skip);
    Data device[] = {data_new(DEVICE, 1, type, 1), data_new(DEVICE, 1, type, 2)};
    Data host = data_new(HOST, bytes_of(1, type), MPI_BYTE, 3);
    sim_fail("*", skip, times, CUDA_ERROR_UNKNOWN);
    int error = operation(form, device, &host);
    sim_fail("*", 0, 0, 0);
    if (error) {
        char text[MPI_MAX_ERROR_STRING];
        MPI_Error_string(error, text, &(int){0});
        if (!strstr(text, "MPI_") || !strstr(text, "CUDA_ERROR_UNKNOWN") || !is_other_error(error)) {
            FAIL("the error, of class %d, does not name the call and the cause: %s", class_of(error), text);
        }
    } else {
        CHECK_DATA(host), CHECK_DATA(device[0]), CHECK_DATA(device[1]);
    }
    data_free(&host), data_free(&device[0]), data_free(&device[1]);
    return !error;
}

static void fail_each_call(Operation *operation, Form form, MPI_Datatype type, bool cold) {
    int errors = 0;
    for (long long skip = 0, struck = -1; sim_count("injected_failures") > struck; skip++) {
        struck = sim_count("injected_failures");
        if (cold) {
            CU(cuDevicePrimaryCtxReset_v2, 0);
            use_device(0);
        }
        errors += !attempt(operation, form, type, skip, 1);
    }
    CHECK(errors > 0);
    CHECK(attempt(operation, form, type, 0, 0));
}

static void check_form(Operation *operation, Form form) {
    need_simulator();
    need_send_buffer();
    use_device(0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Datatype type = ragged(300, 60, 1);
    fail_each_call(operation, form, type, true);
    fail_each_call(operation, form, type, false);
    const char *held[] = {"live_bytes", "live_streams", "live_events", "live_modules"};
    long long before[LENGTH(held)];
    for (int i = 0; i < LENGTH(held); i++) {
        before[i] = sim_count(held[i]);
    }
    for (int round = 0; round < 3; round++) {
        fail_each_call(operation, form, type, false);
    }
    for (int i = 0; i < LENGTH(held); i++) {
        describe("%s, %s", form.name, held[i]);
        CHECK_LE(sim_count(held[i]), before[i]);
    }
    MPI_Type_free(&type);
}

static void check_forms(Operation *operation, Form (*form)(int), int forms) {
    for (int i = 0; i < forms; i += 2) {
        check_form(operation, form(i + i / 2 % 2));
    }
}

CASE(sends) { check_forms(by_send, send_form, SEND_FORMS); }
CASE(receives) { check_forms(by_receive, receive_form, RECEIVE_FORMS); }
CASE(exchanges) { check_forms(by_exchange, exchange_form, EXCHANGE_FORMS); }

CASE(external_packing) {
    check_form(by_external, (Form){.name = "MPI_Pack_external"});
    check_form(by_external, (Form){.name = "MPI_Unpack_external", .replace = true});
}

CASE(partitions) {
    if (!LIBRARY_HAS(Psend_init)) {
        skip("this MPI has no partitioned calls");
    }
    check_form(by_partitions, (Form){.name = "MPI_Psend_init"});
    check_form(by_partitions, (Form){.name = "MPI_Precv_init", .replace = true});
}
