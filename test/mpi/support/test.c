#include "test.h"

#include <dlfcn.h>
#include <unistd.h>

int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

int class_of(int error) {
    int error_class;
    MPI_Error_class(error, &error_class);
    return error_class;
}

int last_handled_error;
MPI_Comm last_handled_comm;
static int unreported_handler_calls;

static void record_error(MPI_Comm *comm, int *error, ...) {
    last_handled_comm = *comm;
    last_handled_error = *error;
    unreported_handler_calls++;
}

MPI_Comm recording_comm(void) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(record_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    unreported_handler_calls = 0;
    return comm;
}

int handler_calls(void) {
    int calls = unreported_handler_calls;
    unreported_handler_calls = 0;
    return calls;
}

void temporary_file(char path[256]) {
    snprintf(path, 256, "%s/tempi-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    if (rank == 0) {
        CHECK_EQ(close(mkstemp(path)), 0);
    }
    MPI_Bcast(path, 256, MPI_CHAR, 0, WORLD);
}

static void *library;

// Nothing that we preload defines PMPI_Get_version.
__attribute__((constructor)) static void find_library(void) {
    Dl_info found;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_version"), &found));
    library = dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    CHECK(library);
}

void *library_symbol(const char *name) { return dlsym(library, name); }

// SplitMix64.
uint64_t random_next(uint64_t *state) {
    uint64_t value = *state += 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

int random_between(uint64_t *state, int low, int high) {
    return low + (int)(random_next(state) % (uint64_t)(high - low + 1));
}
