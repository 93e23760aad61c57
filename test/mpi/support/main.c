// Runs the cases named on the command line. Rank 0 reports each to test/suite/src/batch.rs.
#include "gpu.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <unistd.h>

int rank, ranks, peer;

static struct Case {
    const char *name;
    void (*run)(void);
    bool whole_program;
} cases[256], *current;
static int case_count;

static jmp_buf case_skipped;
static const char *skip_reason;
static _Thread_local char description[8192];

void register_case(const char *name, void (*run)(void), bool whole_program) {
    CHECK(case_count < LENGTH(cases));
    cases[case_count++] = (struct Case){name, run, whole_program};
}

static struct Case *find_case(const char *name) {
    for (int i = 0; i < case_count; i++) {
        if (strcmp(cases[i].name, name) == 0) {
            return &cases[i];
        }
    }
    FAIL("there is no case named %s", name);
}

void describe(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(description, sizeof description, format, arguments);
    va_end(arguments);
}

void fail_at(const char *file, int line, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: rank %d failed %s: %s\n%s\n", file, line, rank, current ? current->name : "",
            message, description);
    _exit(1);
}

static void report_crash(int signal) {
    fprintf(stderr, "rank %d got signal %d in %s\n%s\n", rank, signal, current->name, description);
    raise(signal);
}

void skip(const char *reason) {
    skip_reason = reason;
    longjmp(case_skipped, 1);
}

void note(const char *what_is_not_checked) {
    if (rank == 0) {
        printf("note: %s did not check %s\n", current->name, what_is_not_checked);
    }
}

void start_mpi(void) {
    if (getenv("TEST_THREAD_MULTIPLE")) {
        int provided;
        MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
        CHECK_EQ(provided, MPI_THREAD_MULTIPLE);
    } else {
        MPI_Init(NULL, NULL);
    }
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    peer = (rank ^ 1) < ranks ? rank ^ 1 : rank;
    // After MPI_Init, which installs handlers of its own.
    struct sigaction action = {.sa_handler = report_crash, .sa_flags = SA_RESETHAND};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGABRT, &action, NULL);
    sigaction(SIGFPE, &action, NULL);
}

static bool mpi_is_cuda_aware(void) {
    // MPICH's MPIX_Query_cuda_support calls this one by name, and would get the preload's answer.
    int (*query_kind)(int, int *) = library_symbol("MPIX_GPU_query_support"), cuda = 0, supported = 0;
    if (query_kind) {
        return query_kind(cuda, &supported) == MPI_SUCCESS && supported;
    }
    int (*query)(void) = library_symbol("MPIX_Query_cuda_support");
    return query && query();
}

static void run_case(const char *name) {
    current = find_case(name);
    skip_reason = NULL;
    description[0] = '\0';
    if (setjmp(case_skipped) == 0) {
        if (getenv("TEST_NEEDS_CUDA_AWARE") && !mpi_is_cuda_aware()) {
            skip("this MPI is not CUDA-aware");
        }
        if (getenv("TEST_CUDA_IN_USE")) {
            use_device(0);
        }
        current->run();
    }
    if (!current->whole_program) {
        LIBRARY(PMPI_Barrier)(WORLD);
    }
    if (rank == 0 && skip_reason) {
        printf("skipped %s: %s\n", name, skip_reason);
    } else if (rank == 0) {
        printf("passed %s\n", name);
    }
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc < 2) {
        printf("usage: %s CASE...\n", argv[0]);
        for (int i = 0; i < case_count; i++) {
            printf("  %s\n", cases[i].name);
        }
        return 2;
    }
    current = find_case(argv[1]);
    if (!current->whole_program) {
        start_mpi();
    }
    for (int i = 1; i < argc; i++) {
        CHECK(argc == 2 || !find_case(argv[i])->whole_program);
        run_case(argv[i]);
    }
    int started, finished;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    if (started && !finished) {
        MPI_Finalize();
    }
    return 0;
}
