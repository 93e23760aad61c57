// Every way to complete requests behind one interface.
#pragma once

#include "test.h"

// One call of some form. It returns how many requests it completed, with their indices and statuses. The
// forms that take one request are given the first that is not null, and those that take all report null ones
// too.
typedef int Completion(int count, MPI_Request *requests, int *indices, MPI_Status *statuses);
Completion by_wait, by_waitany, by_waitall, by_waitsome, by_test, by_testany, by_testall, by_testsome;
// MPI_Request_get_status, and MPI_Wait once that says yes.
Completion by_get_status;

typedef struct {
    const char *name;
    Completion *call;
    bool blocks;
    bool takes_any; // a request that never completes does not hold it up
} NamedCompletion;
extern const NamedCompletion COMPLETIONS[9];

// Repeats the call until all of the requests, which may be persistent, are complete.
void complete_all(Completion *completion, int count, MPI_Request *requests);
// The index of the first that is not null, or `count`.
int first_active(int count, const MPI_Request *requests);
