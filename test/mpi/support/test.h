// Cases and assertions. A program is a file of cases; main.c runs those named on its command line.
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define KiB ((size_t)1 << 10)
#define MiB ((size_t)1 << 20)
#define GiB ((size_t)1 << 30)
#define WORLD MPI_COMM_WORLD

// In MPI_COMM_WORLD. `peer` is the other rank of a pair (0 and 1, 2 and 3), or an odd one out itself.
extern int rank, ranks, peer;

// Runs on every rank, between MPI_Init and MPI_Finalize. Other cases may run before and after it.
#define CASE(name) DEFINE_CASE(name, false)
// Calls start_mpi() and MPI_Finalize() itself. Its row must be `alone()`.
#define WHOLE_PROGRAM(name) DEFINE_CASE(name, true)
#define DEFINE_CASE(name, whole_program)                                                                     \
    static void case_##name(void);                                                                           \
    __attribute__((constructor)) static void register_##name(void) {                                         \
        register_case(#name, case_##name, whole_program);                                                    \
    }                                                                                                        \
    static void case_##name(void)
void register_case(const char *name, void (*run)(void), bool whole_program);
void start_mpi(void);

// Ends the case as skipped. Every rank must do so, on the main thread.
_Noreturn void skip(const char *reason);
// Says that the case goes on without an assertion that can't be made here.
void note(const char *what_is_not_checked);

// A failed assertion ends the job.
#define CHECK(condition) ((condition) ? (void)0 : FAIL("expected %s", #condition))
#define CHECK_EQ(actual, expected) COMPARE(actual, ==, expected)
#define SUCCEED(mpi_call) CHECK_EQ(mpi_call, MPI_SUCCESS)
#define CHECK_LE(actual, limit) COMPARE(actual, <=, limit)
#define COMPARE(left, relation, right)                                                                       \
    do {                                                                                                     \
        long long left_ = (long long)(left), right_ = (long long)(right);                                    \
        if (!(left_ relation right_)) {                                                                      \
            FAIL("expected %s %s %s, but they are %lld and %lld", #left, #relation, #right, left_, right_);  \
        }                                                                                                    \
    } while (0)
#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
_Noreturn void fail_at(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// What this thread is doing, such as a seed and a type. It is printed on a failure or a crash.
void describe(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Checks the source, the tag and MPI_Get_count.
#define CHECK_STATUS(status, source, tag, count, type)                                                       \
    do {                                                                                                     \
        CHECK_EQ((status).MPI_SOURCE, source);                                                               \
        CHECK_EQ((status).MPI_TAG, tag);                                                                     \
        CHECK_EQ(count_of(&(status), type), count);                                                          \
    } while (0)
int count_of(const MPI_Status *status, MPI_Datatype type);
int class_of(int error);

// A duplicate of MPI_COMM_WORLD whose error handler returns, and records its calls.
MPI_Comm recording_comm(void);
// How often that handler has run since this was last asked, and what it was last given.
int handler_calls(void);
extern int last_handled_error;
extern MPI_Comm last_handled_comm;

// Makes an empty file, and gives every rank its name. Collective.
void temporary_file(char path[256]);

// The MPI's own function, past everything preloaded: LIBRARY(PMPI_Pack)(...).
#define LIBRARY(function) ((__typeof__(&function))library_symbol(#function))
void *library_symbol(const char *name);

// A seeded generator. The state is any number.
uint64_t random_next(uint64_t *state);
// Both ends are included.
int random_between(uint64_t *state, int low, int high);
