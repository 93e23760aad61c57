// Every collective in every form behind one interface, checked against the MPI's own host path:
//
//     check_collective((Plan){collective("Alltoallw"), WORLD, NONBLOCKING, ON_DEVICE(STRIDED)});
#pragma once

#include "forms.h"

// A plan names only the fields that it needs.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

typedef enum {
    BCAST,
    GATHER,
    SCATTER,
    ALLGATHER,
    ALLTOALL,
    NEIGHBOR_ALLGATHER,
    NEIGHBOR_ALLTOALL,
    REDUCE,
    ALLREDUCE,
    SCAN,
    REDUCE_SCATTER,
    REDUCE_LOCAL
} Pattern;
typedef enum { EVEN, V, W } Spacing;

typedef struct {
    const char *name; // of the blocking form, after "MPI_"
    Pattern pattern;
    Spacing spacing;
} Collective;

enum { COLLECTIVE_COUNT = 22 };
extern const Collective COLLECTIVES[COLLECTIVE_COUNT];
#define EACH_COLLECTIVE(what)                                                                                \
    const Collective *what = COLLECTIVES;                                                                    \
    what < COLLECTIVES + COLLECTIVE_COUNT;                                                                   \
    what++
const Collective *collective(const char *name);
bool reduces(const Collective *what);
bool needs_topology(const Collective *what);

// Ways to lay out a unit of six ints, which all match. The first two have no gaps.
typedef enum { INTS, ROWS, STRIDED, SHUFFLED, LAYOUT_COUNT } Layout;
enum { SEND, RECEIVE };
#define ON_DEVICE(layout) .kinds = {DEVICE, DEVICE}, .layouts = {layout, layout}

typedef struct {
    const Collective *what;
    MPI_Comm comm;
    Timing timing;
    bool large, in_place;
    Kind kinds[2];
    // The blocks of a `W` buffer differ, unless this is INTS. A reduction uses the first, alike on all ranks.
    Layout layouts[2];
    // In a block; 2 by default. Those of `V` and `W` buffers have none, this or twice this, unless `full`.
    int units;
    bool full;
    int root;
    // By default MPI_SUM for INTS, and otherwise a user operator that does not commute.
    MPI_Op op;
    MPI_Datatype reduced; // in place of the layout's type
} Plan;

enum { MOST_BLOCKS = 12 };

// One buffer's arguments, which a case may spoil before the call. Blocks lie in reverse order, with gaps.
typedef struct {
    Data data;
    bool in_place;
    MPI_Count counts[MOST_BLOCKS], offsets[MOST_BLOCKS];
    int int_counts[MOST_BLOCKS], int_offsets[MOST_BLOCKS];
    MPI_Datatype types[MOST_BLOCKS];
} Side;

typedef struct {
    Plan plan;
    char name[48];
    Side sides[2];
    MPI_Datatype types[LAYOUT_COUNT];
    size_t result_bytes; // MPI leaves the rest of the receive buffer undefined
    MPI_Request request;
} Call;

Call *call_new(Plan plan);
// Makes the MPI's own call on the mirrors, and returns its error. Collective.
int call_expect(Call *call);
// Makes the call itself, which in the persistent form starts nothing.
int call_post(Call *call);
// Sees a call that has been posted through, and returns the first error.
int call_complete(Call *call);
// Gives the buffers and their mirrors new contents.
void call_refill(Call *call);
void call_check(Call *call);
void call_free_types(Call *call);
void call_free(Call *call);

// Its major version, or 0 for another MPI.
int mpich_version(void);
// Whether the MPI's persistent call works just once, and only on what the buffers held when it was made.
bool starts_only_once(Plan plan);

// All of the above. A persistent call is started twice.
void check_collective(Plan plan);

// A periodic line of all ranks, or one with ends.
MPI_Comm line_of_ranks(bool periodic);
// Each rank sends to the next and to itself.
MPI_Comm one_way_ring(void);
