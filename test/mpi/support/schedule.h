// Random programs of point-to-point traffic, which the standard guarantees to finish.
//
// A schedule puts the calls of all ranks in one order. Once it is settled, every call could return at its
// place in that order with no buffering, and every receive has just one message that it can match, the racing
// ones aside. So it finishes however the ranks are timed.
#pragma once

#include "completions.h"
#include "forms.h"

enum { MOST_MESSAGES = 48, MOST_CALLS = 200, UNSENT_TAG = 999 };

typedef enum { SENDER, RECEIVER } Role;

// Each is a communicator.
typedef enum {
    OPEN,   // from any rank to any
    RING,   // only to the next rank, so that a receive may have both wildcards
    RACING, // with one tag, from any source: only the statuses tell which receive got which message
    CHANNELS,
} Channel;

// An item has blocks * length ints, in at most three times as much memory.
typedef enum { PREDEFINED, CONTIGUOUS, VECTOR, WIDE_VECTOR, TRANSPOSED, IRREGULAR, LAYOUTS } Layout;

// One rank's part in a message. It has no padding, so that memcmp can compare two.
typedef struct {
    int rank;
    Timing timing;
    Kind kind;
    Layout layout;
    int blocks, length, count;
    // When one of these changes: a buffer elsewhere, one that replaces a freed one, and a type made anew.
    int buffer_version, allocation_version, type_version;
    int large;        // the `_c` form
    int alternates;   // between two buffers, round by round
    int remakes_type; // for every call
    int filled_late;  // by a copy that is still queued on the default stream
    int freed;        // by MPI_Request_free
    int probes;       // first: 1 by MPI_Probe, 2 by MPI_Iprobe
} Half;

typedef struct {
    Half halves[2];
    Mode mode;
    Channel channel;
    int tag;
    bool any_source, any_tag;
    bool cancelled; // it is never sent
} Message;

// The first two are the roles. All ranks make those from BARRIER on.
typedef enum { SEND, RECEIVE, COMPLETE, TEST_ONCE, IPROBE, PAUSE, BARRIER, ALLREDUCE, SENDRECV } Verb;

typedef struct {
    Verb verb;
    int rank, message;
    int completion;   // in COMPLETIONS
    bool handed_over; // to another thread, at MPI_THREAD_MULTIPLE
    uint64_t due[2];  // for each role, the messages that a COMPLETE waits for, if they are pending
} Call;

typedef struct {
    Message messages[MOST_MESSAGES];
    Call calls[MOST_CALLS];
    int message_count, call_count;
    bool changes_tags; // round by round
    bool uses_startall;
    bool frees_receives;
} Schedule;

Schedule schedule_draw(uint64_t *random);
// Makes one random change, and returns its name.
const char *schedule_deviate(Schedule *schedule, uint64_t *random);
// The nearest schedule that is sure to finish. It ends with every request complete.
Schedule schedule_settle(const Schedule *wanted);

bool is_mine(const Call *call);
int ints_in(const Half *half);
// Lists this rank's calls.
void schedule_print(const Schedule *schedule, FILE *to);
