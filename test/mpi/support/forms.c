#include "forms.h"

#include <dlfcn.h>

void *exported(const char *name) {
    void *symbol = dlsym(RTLD_DEFAULT, name);
    if (!symbol && control_run()) {
        skip("this MPI alone lacks one of the calls");
    }
    if (!symbol) {
        FAIL("nothing exports %s", name);
    }
    return symbol;
}

// Odd indices are the `_c` forms, which a control run can do without.
static Form named(Form form, const char *stem, int index) {
    form.large = index % 2 && (!control_run() || LIBRARY_HAS(Send_c));
    snprintf(form.name, sizeof form.name, "MPI_%s%s", stem, form.large ? "_c" : "");
    return form;
}

Form send_form(int index) {
    static const char *const stems[][4] = {{"Send", "Bsend", "Ssend", "Rsend"},
                                           {"Isend", "Ibsend", "Issend", "Irsend"},
                                           {"Send_init", "Bsend_init", "Ssend_init", "Rsend_init"}};
    Form form = {.timing = index / 8, .mode = index / 2 % 4};
    return named(form, stems[form.timing][form.mode], index);
}

Form receive_form(int index) {
    static const char *const stems[] = {"Recv", "Irecv", "Recv_init", "Mrecv", "Imrecv"};
    return named((Form){.timing = index / 2}, stems[index / 2], index);
}

Form exchange_form(int index) {
    static const char *const stems[] = {"Sendrecv", "Sendrecv_replace", "Isendrecv", "Isendrecv_replace"};
    return named((Form){.timing = index / 4, .replace = index / 2 % 2}, stems[index / 2], index);
}

bool posts_early(Form receive) { return receive.timing == NONBLOCKING || receive.timing == PERSISTENT; }

// Calls the form, whose parameters PARAMETERS(type of a count) lists.
#define CALL(form, PARAMETERS, ...)                                                                          \
    ((form).large ? ((int (*)(PARAMETERS(MPI_Count)))exported((form).name))(__VA_ARGS__)                     \
                  : ((int (*)(PARAMETERS(int)))exported((form).name))(__VA_ARGS__))
#define HALF(Count) void *, Count, MPI_Datatype, int, int
#define SEND(Count) HALF(Count), MPI_Comm
#define POST(Count) SEND(Count), void *
#define MATCH(Count) void *, Count, MPI_Datatype, MPI_Message *, void *
#define EXCHANGE(Count) HALF(Count), POST(Count)
#define REPLACE(Count) HALF(Count), int, int, MPI_Comm, void *

// Clears the transfer, and returns the form's last argument.
static void *result_of(Form form, Transfer *transfer) {
    *transfer = (Transfer){.request = MPI_REQUEST_NULL, .message = MPI_MESSAGE_NULL};
    return form.timing == BLOCKING || form.timing == MATCHED ? (void *)&transfer->status : &transfer->request;
}

// Leaves no request behind if it fails.
static int post(Form form, const Data *data, Envelope with, Transfer *transfer) {
    int error = CALL(form, POST, DATA(*data), with.rank, with.tag, with.comm, result_of(form, transfer));
    if (error == MPI_SUCCESS && form.timing == PERSISTENT) {
        error = MPI_Start(&transfer->request);
        if (error != MPI_SUCCESS) {
            MPI_Request_free(&transfer->request);
        }
    }
    return error;
}

int send_begin(Form form, const Data *data, Envelope to, Transfer *transfer) {
    if (form.timing != BLOCKING) {
        return post(form, data, to, transfer);
    }
    result_of(form, transfer);
    return CALL(form, SEND, DATA(*data), to.rank, to.tag, to.comm);
}

int receive_begin(Form form, const Data *data, Envelope from, Transfer *transfer) {
    if (form.timing < MATCHED) {
        return post(form, data, from, transfer);
    }
    void *result = result_of(form, transfer);
    return MPI_Mprobe(from.rank, from.tag, from.comm, &transfer->message, MPI_STATUS_IGNORE)
               ?: CALL(form, MATCH, DATA(*data), &transfer->message, result);
}

int exchange_begin(Form form, const Data *out, Envelope to, const Data *in, Envelope from,
                   Transfer *transfer) {
    void *result = result_of(form, transfer);
    if (form.replace) {
        return CALL(form, REPLACE, DATA(*in), to.rank, to.tag, from.rank, from.tag, to.comm, result);
    }
    return CALL(form, EXCHANGE, DATA(*out), to.rank, to.tag, DATA(*in), from.rank, from.tag, to.comm, result);
}

int transfer_end(Transfer *transfer) {
    if (transfer->request == MPI_REQUEST_NULL) {
        return MPI_SUCCESS;
    }
    int error = MPI_Wait(&transfer->request, &transfer->status);
    free_all(1, &transfer->request);
    return error;
}

void need_send_buffer(void) {
    static void *buffer;
    if (!buffer) {
        MPI_Buffer_attach(buffer = malloc(32 * MiB), 32 * MiB);
    }
}

int wait_all(int count, MPI_Request *requests) {
    // GCC takes MPICH's constant for an array that is too short.
    MPI_Status *volatile ignored = MPI_STATUSES_IGNORE;
    return MPI_Waitall(count, requests, ignored);
}

void free_all(int count, MPI_Request *requests) {
    for (int i = 0; i < count; i++) {
        if (requests[i] != MPI_REQUEST_NULL) {
            MPI_Request_free(&requests[i]);
        }
    }
}

bool is_other_error(int error) {
    return class_of(error) == MPI_ERR_OTHER || class_of(error) > MPI_ERR_LASTCODE;
}
