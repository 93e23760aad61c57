// A run of nonblocking sends from rank 0 to rank 1, repeated until the library may hold them.
//
// A process that is descheduled between two sends seems to pause there. So a case that needs held sends tries
// until it sees them, and checks the bytes of every attempt.
#pragma once

#include "forms.h"

enum { RUN = 8, PART = 3, WARM_UP = 8 };

typedef struct {
    MPI_Datatype type;
    MPI_Comm comm; // its own, so that nothing is known of its calls beforehand
    Data data[RUN];
    MPI_Request requests[RUN];
} Run;

// It takes over `comm`.
Run run_new(MPI_Comm comm);
void run_free(Run *run);
MPI_Comm new_comm(void);

// On rank 0. Returns whether nothing was launched, which only the simulator can tell.
bool send_range(Run *run, int first, int end);
// On rank 1. It fails if they never come.
void receive_range(Run *run, int first, int end);
// Returns rank 0's launches, there.
long long whole_run(Run *run);
void warm_up(Run *run);

// Repeats `attempt` on new, warm runs until rank 0's returns true. Their error handler returns.
void until_seen(bool (*attempt)(Run *));
