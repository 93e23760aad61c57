// The driver fails. A call then gives the right bytes, or an error that says why. One rank.
#include "shapes.h"
#include "tempi_sim.h"
#include "transfers.h"

enum { CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES = 701 };

typedef struct {
    const char *call; // of the driver; "*" is any
    uint64_t skip, times;
    int status;
} Fault;

typedef struct {
    int error;
    const char *call; // the MPI call that returned it
} Outcome;

static MPI_Comm comm;

// Moves `device` to or from `host`, which is contiguous. Only our own call may touch the driver.
typedef Outcome Operation(Data *device, Data *host);
#define TRY(name, ...) ((Outcome){MPI_##name(__VA_ARGS__), "MPI_" #name})

static Outcome by_pack(Data *device, Data *host) {
    return TRY(Pack, DATA(*device), host->at, host->count, &(int){0}, comm);
}

static Outcome by_unpack(Data *device, Data *host) {
    return TRY(Unpack, host->at, host->count, &(int){0}, DATA(*device), comm);
}

static Outcome send_by(bool blocking, Data *device, Data *host) {
    MPI_Request receive, send;
    LIBRARY(PMPI_Irecv)(DATA(*host), 0, 0, comm, &receive);
    Outcome outcome =
        blocking ? TRY(Send, DATA(*device), 0, 0, comm) : TRY(Isend, DATA(*device), 0, 0, comm, &send);
    if (!blocking && outcome.error == MPI_SUCCESS) {
        outcome = TRY(Wait, &send, MPI_STATUS_IGNORE);
    }
    if (outcome.error != MPI_SUCCESS) {
        LIBRARY(PMPI_Cancel)(&receive);
    }
    LIBRARY(PMPI_Wait)(&receive, MPI_STATUS_IGNORE);
    return outcome;
}

static Outcome receive_by(bool blocking, Data *device, Data *host) {
    MPI_Request receive, send;
    LIBRARY(PMPI_Isend)(DATA(*host), 0, 0, comm, &send);
    Outcome outcome = blocking ? TRY(Recv, DATA(*device), 0, 0, comm, MPI_STATUS_IGNORE)
                               : TRY(Irecv, DATA(*device), 0, 0, comm, &receive);
    if (!blocking && outcome.error == MPI_SUCCESS) {
        outcome = TRY(Wait, &receive, MPI_STATUS_IGNORE);
    }
    int unreceived;
    LIBRARY(PMPI_Iprobe)(0, 0, comm, &unreceived, MPI_STATUS_IGNORE);
    if (unreceived) {
        char *bin = malloc(host->count);
        LIBRARY(PMPI_Recv)(bin, host->count, host->type, 0, 0, comm, MPI_STATUS_IGNORE);
        free(bin);
    }
    LIBRARY(PMPI_Wait)(&send, MPI_STATUS_IGNORE);
    return outcome;
}

static Outcome by_send(Data *device, Data *host) { return send_by(true, device, host); }
static Outcome by_isend(Data *device, Data *host) { return send_by(false, device, host); }
static Outcome by_recv(Data *device, Data *host) { return receive_by(true, device, host); }
static Outcome by_irecv(Data *device, Data *host) { return receive_by(false, device, host); }

static Operation *const OPERATIONS[] = {by_pack, by_send, by_isend, by_unpack, by_recv, by_irecv};
enum { FIRST_WRITER = 3 };

// MPICH 4.0 loses the string of a code in a predefined class, so there we must choose the one or the other.
static bool predefined_classes_take_strings(void) {
    static int code;
    if (!code) {
        MPI_Add_error_code(MPI_ERR_OTHER, &code);
        MPI_Add_error_string(code, "kept");
    }
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &(int){0});
    return strcmp(text, "kept") == 0;
}

static void check_error(Outcome outcome, Fault fault) {
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(outcome.error, text, &(int){0});
    bool no_memory = fault.status == CUDA_ERROR_OUT_OF_MEMORY;
    const char *cause = no_memory ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_";
    const char *driver_call = no_memory ? "cuMem" : *fault.call == '*' ? "cu" : fault.call;
    // If it was the query that tells of start_cold()'s reset that failed, the reset is the cause.
    bool names_cause = (strstr(text, driver_call) && strstr(text, cause)) ||
                       (*fault.call == '*' && strstr(text, "was reset"));
    if (!strstr(text, outcome.call) || !names_cause) {
        FAIL("%s's error does not name the calls and the cause: %s", outcome.call, text);
    }
    if (predefined_classes_take_strings()) {
        CHECK_EQ(class_of(outcome.error), no_memory ? MPI_ERR_NO_MEM : MPI_ERR_OTHER);
    } else {
        note("the error's class on an MPI that loses the strings of predefined classes");
    }
    CHECK_EQ(class_of(last_handled_error), class_of(outcome.error));
}

// Returns whether the operation succeeded.
static bool attempt(int operation, Fault fault) {
    describe("operation %d, with %s failing after %lu calls", operation, fault.call, fault.skip);
    MPI_Datatype type = ragged(2000, 60, 1);
    Data device = data_new(DEVICE, 1, type, 1), host = data_new(HOST, bytes_of(1, type), MPI_BYTE, 2);
    sim_fail(fault.call, fault.skip, fault.times, fault.status);
    Outcome outcome = OPERATIONS[operation](&device, &host);
    sim_fail(fault.call, 0, 0, 0);

    bool succeeded = outcome.error == MPI_SUCCESS;
    CHECK_EQ(handler_calls(), !succeeded);
    if (succeeded) {
        operation < FIRST_WRITER ? expect_copy(&host, &device) : expect_copy(&device, &host);
        CHECK_DATA(device);
        CHECK_DATA(host);
    } else {
        check_error(outcome, fault);
    }
    data_free(&device);
    data_free(&host);
    MPI_Type_free(&type);
    return succeeded;
}

static const Fault NO_FAULT = {.call = "*"};

// After a reset the library has to set everything up again.
static void start_cold(void) {
    need_simulator();
    comm = comm ?: recording_comm();
    use_device(0);
    CU(cuDevicePrimaryCtxReset_v2, 0);
    use_device(0);
}

static void fail_each_call_in_turn(bool cold) {
    start_cold();
    for (int operation = 0; operation < LENGTH(OPERATIONS); operation++) {
        int errors = 0;
        for (long long skip = 0, struck = -1; sim_count("injected_failures") > struck; skip++) {
            struck = sim_count("injected_failures");
            if (cold) {
                start_cold();
            }
            errors += !attempt(operation, (Fault){"*", skip, 1, CUDA_ERROR_UNKNOWN});
            CHECK(attempt(operation, NO_FAULT));
        }
        CHECK(errors > 0);
    }
}

CASE(each_call_of_a_first_use) { fail_each_call_in_turn(true); }
CASE(each_call_of_a_later_use) { fail_each_call_in_turn(false); }

// Returns how many of the operations succeeded.
static int under_lasting_fault(const char *call, int status) {
    int successes = 0;
    for (int operation = 0; operation < LENGTH(OPERATIONS); operation++) {
        start_cold();
        long long struck = sim_count("injected_failures");
        successes += attempt(operation, (Fault){call, 0, TEMPI_SIM_ALWAYS, status});
        CHECK(sim_count("injected_failures") > struck);
        CHECK(attempt(operation, NO_FAULT));
    }
    return successes;
}

CASE(launches_refused) {
    CHECK_EQ(under_lasting_fault("cuLaunchKernel", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES), 0);
}

CASE(pinning_refused) {
    CHECK_EQ(under_lasting_fault("cuMemHostRegister", CUDA_ERROR_OUT_OF_MEMORY), LENGTH(OPERATIONS));
}

CASE(device_memory_exhausted) { under_lasting_fault("cuMemAlloc", CUDA_ERROR_OUT_OF_MEMORY); }

CASE(all_memory_exhausted) {
    need_simulator();
    sim_fail("cuMemHostRegister", 0, TEMPI_SIM_ALWAYS, CUDA_ERROR_OUT_OF_MEMORY);
    for (int operation = 0; operation < LENGTH(OPERATIONS); operation++) {
        start_cold();
        CHECK(!attempt(operation, (Fault){"cuMemAlloc", 0, TEMPI_SIM_ALWAYS, CUDA_ERROR_OUT_OF_MEMORY}));
    }
    sim_fail("cuMemHostRegister", 0, 0, 0);
}
