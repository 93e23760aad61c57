// Seeing whether messages take the direct route. The row must preload count_tickets.c.
#pragma once

#include <sys/stat.h>

#include "forms.h"

// An allocation's first message is packed for the receiver, and its second is read in place.
enum { BOTH_WAYS = 2 };

// How many tickets this rank has sent since it last asked, or since clear_the_way().
int new_tickets(void);
#define CHECK_TICKETS(count) CHECK_EQ(new_tickets(), control_run() ? 0 : (count))

// Collective. Afterwards every rank takes tickets, and no spill is still making senders avoid the route.
void clear_the_way(void);
// The same if the row counts tickets, for a case that other rows run on the ordinary routes.
void stay_direct(void);

// A barrier that the library does not see.
void meet(void);
// Waits for the receives, and for the sends only once every rank has its data. So nothing spills, however
// loaded the machine is. Collective.
void finish_calmly(int receive_count, MPI_Request *receives, int send_count, MPI_Request *sends);
// Sends `out` to `peer` and receives into `in` in that way. It leaves the mirrors alone.
void exchange_calmly(const Data *out, const Data *in, MPI_Comm comm, int other);

// Gives it the bytes of data_new(..., seed).
void refill(Data *data, uint64_t seed);

// The file that holds the node's mailboxes and spills. False if this rank has none.
bool find_segment(struct stat *found);
// The memory that it takes.
long long segment_bytes(void);
