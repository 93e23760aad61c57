#include "collectives.h"

#include <ctype.h>

const Collective COLLECTIVES[COLLECTIVE_COUNT] = {
    {"Bcast", BCAST, EVEN},
    {"Gather", GATHER, EVEN},
    {"Gatherv", GATHER, V},
    {"Scatter", SCATTER, EVEN},
    {"Scatterv", SCATTER, V},
    {"Allgather", ALLGATHER, EVEN},
    {"Allgatherv", ALLGATHER, V},
    {"Alltoall", ALLTOALL, EVEN},
    {"Alltoallv", ALLTOALL, V},
    {"Alltoallw", ALLTOALL, W},
    {"Neighbor_allgather", NEIGHBOR_ALLGATHER, EVEN},
    {"Neighbor_allgatherv", NEIGHBOR_ALLGATHER, V},
    {"Neighbor_alltoall", NEIGHBOR_ALLTOALL, EVEN},
    {"Neighbor_alltoallv", NEIGHBOR_ALLTOALL, V},
    {"Neighbor_alltoallw", NEIGHBOR_ALLTOALL, W},
    {"Reduce", REDUCE, EVEN},
    {"Allreduce", ALLREDUCE, EVEN},
    {"Scan", SCAN, EVEN},
    {"Exscan", SCAN, EVEN},
    {"Reduce_scatter_block", REDUCE_SCATTER, EVEN},
    {"Reduce_scatter", REDUCE_SCATTER, V},
    {"Reduce_local", REDUCE_LOCAL, EVEN},
};

const Collective *collective(const char *name) {
    for (EACH_COLLECTIVE(what)) {
        if (strcmp(what->name, name) == 0) {
            return what;
        }
    }
    FAIL("there is no collective named %s", name);
}

bool reduces(const Collective *what) { return what->pattern >= REDUCE; }

bool needs_topology(const Collective *what) {
    return what->pattern == NEIGHBOR_ALLGATHER || what->pattern == NEIGHBOR_ALLTOALL;
}

// Each layout's type is pairs of ints, at these places.
static const struct {
    int per_unit, pairs, places[3], extent;
} LAYOUTS[] = {[INTS] = {6},
               [ROWS] = {3, 1, {0}, 2},
               [STRIDED] = {1, 3, {0, 4, 8}, 10},
               [SHUFFLED] = {1, 3, {9, 1, 4}, 13}};

static MPI_Datatype type_of(Layout layout) {
    MPI_Datatype pairs, type;
    if (layout == INTS) {
        return MPI_INT;
    }
    MPI_Type_create_indexed_block(LAYOUTS[layout].pairs, 2, LAYOUTS[layout].places, MPI_INT, &pairs);
    MPI_Type_create_resized(pairs, 0, LAYOUTS[layout].extent * sizeof(int), &type);
    MPI_Type_free(&pairs);
    return committed(type);
}

static MPI_Aint extent_of(MPI_Datatype type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    return extent;
}

// Composes the maps x -> ax + b, on the CPU.
static void compose(void *in, void *inout, int *count, MPI_Datatype *type) {
    Layout layout = ROWS;
    while (LAYOUTS[layout].extent * (MPI_Aint)sizeof(int) != extent_of(*type)) {
        layout++;
    }
    for (int i = 0; i < *count * LAYOUTS[layout].pairs; i++) {
        int item = i / LAYOUTS[layout].pairs, pair = i % LAYOUTS[layout].pairs;
        int place = item * LAYOUTS[layout].extent + LAYOUTS[layout].places[pair];
        unsigned *first = (unsigned *)in + place, *second = (unsigned *)inout + place;
        second[1] += second[0] * first[1];
        second[0] *= first[0];
    }
}

static MPI_Op default_op(Layout layout) {
    static MPI_Op composition;
    if (!composition) {
        MPI_Op_create(compose, false, &composition);
    }
    return layout == INTS ? MPI_SUM : composition;
}

// This rank in a communicator, and the rank at the other end of each block of its two buffers.
typedef struct {
    int rank, size, blocks[2], ends[2][MOST_BLOCKS];
} Place;

static Place place_in(MPI_Comm comm, bool neighbours) {
    Place place;
    int inter, topology = MPI_UNDEFINED, *count = place.blocks, *ends = place.ends[SEND];
    MPI_Comm_rank(comm, &place.rank);
    MPI_Comm_size(comm, &place.size);
    MPI_Comm_test_inter(comm, &inter);
    if (neighbours) {
        MPI_Topo_test(comm, &topology);
    }
    if (topology == MPI_DIST_GRAPH) {
        int weights[MOST_BLOCKS];
        MPI_Dist_graph_neighbors_count(comm, &count[RECEIVE], &count[SEND], &(int){0});
        MPI_Dist_graph_neighbors(comm, count[RECEIVE], place.ends[RECEIVE], weights, *count, ends, weights);
        return place;
    }
    if (topology == MPI_GRAPH) {
        MPI_Graph_neighbors_count(comm, place.rank, count);
        MPI_Graph_neighbors(comm, place.rank, *count, ends);
    } else if (topology == MPI_CART) {
        MPI_Cartdim_get(comm, count);
        for (int axis = 0; axis < *count; axis++) {
            MPI_Cart_shift(comm, axis, 1, &ends[2 * axis], &ends[2 * axis + 1]);
        }
        *count *= 2;
    } else {
        (inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, count);
        CHECK_LE(*count, MOST_BLOCKS);
        for (int block = 0; block < *count; block++) {
            ends[block] = block;
        }
    }
    count[RECEIVE] = *count;
    memcpy(place.ends[RECEIVE], ends, sizeof place.ends[RECEIVE]);
    return place;
}

// Whether the buffer has a block for each peer.
static bool is_spread(Pattern pattern, int side) {
    return pattern == ALLTOALL || pattern == NEIGHBOR_ALLTOALL ||
           (side == SEND ? pattern == SCATTER
                         : pattern == GATHER || pattern == ALLGATHER || pattern == NEIGHBOR_ALLGATHER);
}

static int units_between(const Plan *plan, int from, int to) {
    if (plan->what->spacing == EVEN || plan->full || from < 0 || to < 0) {
        return plan->units;
    }
    from *= is_spread(plan->what->pattern, RECEIVE);
    to *= is_spread(plan->what->pattern, SEND);
    return plan->units * ((1 + from + (plan->in_place ? 1 : 2) * to) % 3);
}

// Each of these returns the bytes that the buffer spans.
static size_t lay_out_blocks(Call *call, const Place *place, int index) {
    const Plan *plan = &call->plan;
    Side *side = &call->sides[index];
    bool spread = is_spread(plan->what->pattern, index);
    Spacing spacing = spread ? plan->what->spacing : EVEN;
    size_t end = 0;
    // Open MPI compares the sizes of the two sides, even where one has no blocks.
    side->types[0] = call->types[plan->layouts[index]];
    side->counts[0] = plan->units * LAYOUTS[plan->layouts[index]].per_unit;
    for (int block = (spread ? place->blocks[index] : 1) - 1; block >= 0; block--) {
        int other = spread ? place->ends[index][block] : 0;
        int units =
            index == SEND ? units_between(plan, place->rank, other) : units_between(plan, other, place->rank);
        Layout layout = plan->layouts[index];
        layout = spacing == W && layout != INTS ? (layout + block) % LAYOUT_COUNT : layout;
        MPI_Aint extent = extent_of(side->types[block] = call->types[layout]);
        // On one rank, Open MPI misreads the offset of MPI_Alltoallw, and MPICH that of MPI_Iallgatherv.
        end += spacing == EVEN || ranks == 1 ? 0 : extent;
        side->counts[block] = units * LAYOUTS[layout].per_unit;
        side->offsets[block] = spacing == W ? end : end / extent;
        end += side->counts[block] * extent;
    }
    return end;
}

static size_t lay_out_reduction(Call *call, const Place *place, int index) {
    const Plan *plan = &call->plan;
    Side *side = &call->sides[index];
    MPI_Count count = plan->units * LAYOUTS[plan->layouts[SEND]].per_unit;
    MPI_Aint extent = extent_of(side->types[0] = plan->reduced ?: call->types[plan->layouts[SEND]]);
    if (plan->what->pattern != REDUCE_SCATTER) {
        return (side->counts[0] = count) * extent;
    }
    // The two groups of an intercommunicator must have the same total.
    count *= place->blocks[index];
    for (int block = 0; block < place->size; block++) {
        side->counts[block] = count;
    }
    if (plan->what->spacing == V && !plan->full) {
        side->counts[0] -= count;
        side->counts[place->size - 1] += count;
    }
    if (plan->in_place) {
        call->result_bytes = side->counts[place->rank] * extent;
    }
    return count * place->size * extent;
}

static void name_form(char name[48], const char *prefix, const Collective *what, Timing timing, bool large) {
    snprintf(name, 48, "%s%s%c%s%s%s", prefix, timing == NONBLOCKING ? "I" : "",
             timing == NONBLOCKING ? tolower(what->name[0]) : what->name[0], what->name + 1,
             timing == PERSISTENT ? "_init" : "", large ? "_c" : "");
}

static uint64_t fresh_seed(void) {
    static uint64_t seeds;
    return ++seeds * ranks + rank;
}

Call *call_new(Plan plan) {
    plan.units = plan.units ?: 2;
    plan.op = plan.op ?: default_op(plan.layouts[SEND]);
    plan.large &= !control_run() || LIBRARY_HAS(Send_c);
    Call *call = malloc(sizeof *call);
    *call = (Call){.plan = plan, .request = MPI_REQUEST_NULL, .result_bytes = SIZE_MAX};
    bool extension = plan.timing == PERSISTENT && !plan.large && control_run() && !LIBRARY_HAS(Bcast_init);
    name_form(call->name, extension ? "MPIX_" : "MPI_", plan.what, plan.timing, plan.large);
    for (Layout layout = 0; layout < LAYOUT_COUNT; layout++) {
        call->types[layout] = type_of(layout);
    }
    Pattern pattern = plan.what->pattern;
    Place place = place_in(plan.comm, needs_topology(plan.what));
    for (int index = SEND; index <= RECEIVE; index++) {
        size_t bytes = (reduces(plan.what) ? lay_out_reduction : lay_out_blocks)(call, &place, index);
        call->sides[index].data = data_new(plan.kinds[index], bytes, MPI_BYTE, fresh_seed());
    }
    bool rooted = pattern == GATHER || pattern == SCATTER || pattern == REDUCE;
    call->sides[pattern == SCATTER].in_place = plan.in_place && (!rooted || place.rank == plan.root);
    if (strcmp(plan.what->name, "Exscan") == 0 && place.rank == 0 && !plan.in_place) {
        call->result_bytes = 0;
    }
    return call;
}

// Every argument of an MPI call is one word, and a function ignores those past its own.
typedef uintptr_t Word;
typedef int Function(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

static Word *add_description(Word *word, const Collective *what, Side *side, Spacing spacing, bool large) {
    for (int block = 0; block < MOST_BLOCKS; block++) {
        side->int_counts[block] = side->counts[block];
        side->int_offsets[block] = side->offsets[block];
    }
    *word++ = spacing == EVEN ? (Word)side->counts[0] : large ? (Word)side->counts : (Word)side->int_counts;
    if (spacing != EVEN && !reduces(what)) {
        *word++ =
            large || (spacing == W && needs_topology(what)) ? (Word)side->offsets : (Word)side->int_offsets;
    }
    *word++ = spacing == W ? (Word)side->types : (Word)side->types[0];
    return word;
}

static int invoke(Call *call, Function *function, Timing timing, bool large, bool mirrors,
                  MPI_Request *request) {
    const Collective *what = call->plan.what;
    Pattern pattern = what->pattern;
    Word words[11] = {0}, *word = words;
    for (int index = pattern == BCAST; index <= RECEIVE; index++) {
        Side *side = &call->sides[index];
        *word++ = (Word)(side->in_place ? MPI_IN_PLACE : mirrors ? side->data.mirror_at : side->data.at);
        if (!reduces(what) || index == RECEIVE) {
            Spacing spacing = reduces(what) || is_spread(pattern, index) ? what->spacing : EVEN;
            word = add_description(word, what, side, spacing, large);
        }
    }
    if (reduces(what)) {
        *word++ = (Word)call->plan.op;
    }
    if (pattern <= SCATTER || pattern == REDUCE) {
        *word++ = call->plan.root;
    }
    *word++ = (Word)call->plan.comm;
    if (timing == PERSISTENT) {
        *word++ = (Word)MPI_INFO_NULL;
    }
    *word = (Word)request;
    word = words;
    return function(word[0], word[1], word[2], word[3], word[4], word[5], word[6], word[7], word[8], word[9],
                    word[10]);
}

// Libraries have other algorithms for what does not block, and other orders for repeated neighbours.
int call_expect(Call *call) {
    char name[48];
    Timing timing = call->plan.timing == BLOCKING ? BLOCKING : NONBLOCKING;
    MPI_Request request = MPI_REQUEST_NULL;
    // MPICH 4.0's int form of MPI_Neighbor_alltoallw mixes up the two degrees.
    bool large = LIBRARY_HAS(Send_c);
    name_form(name, "PMPI_", call->plan.what, timing, large);
    return invoke(call, library_symbol(name), timing, large, true, &request)
               ?: LIBRARY(PMPI_Wait)(&request, MPI_STATUS_IGNORE);
}

int call_post(Call *call) {
    return invoke(call, exported(call->name), call->plan.timing, call->plan.large, false, &call->request);
}

int call_complete(Call *call) {
    int error = call->plan.timing == PERSISTENT ? MPI_Start(&call->request) : MPI_SUCCESS;
    return error ?: MPI_Wait(&call->request, MPI_STATUS_IGNORE);
}

void call_refill(Call *call) {
    for (int index = SEND; index <= RECEIVE; index++) {
        Data *data = &call->sides[index].data, fresh = data_new(HOST, data->count, data->type, fresh_seed());
        memcpy(data->mirror, fresh.mirror, data->memory.bytes);
        memory_copy(&data->memory, data->memory.start, data->mirror, data->memory.bytes);
        data_free(&fresh);
    }
}

void call_check(Call *call) {
    Data *sent = &call->sides[SEND].data, *received = &call->sides[RECEIVE].data;
    size_t defined = call->result_bytes;
    if (defined < (size_t)received->count) {
        memory_copy(&received->memory, received->mirror_at + defined, received->at + defined,
                    received->count - defined);
    }
    CHECK_DATA(*sent);
    CHECK_DATA(*received);
}

void call_free_types(Call *call) {
    for (Layout layout = ROWS; layout < LAYOUT_COUNT && call->types[layout] != MPI_DATATYPE_NULL; layout++) {
        MPI_Type_free(&call->types[layout]);
    }
}

void call_free(Call *call) {
    free_all(1, &call->request);
    call_free_types(call);
    data_free(&call->sides[SEND].data);
    data_free(&call->sides[RECEIVE].data);
    free(call);
}

int mpich_version(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(version, &(int){0});
    int major = 0;
    sscanf(version, "MPICH Version: %d", &major);
    return major;
}

bool starts_only_once(Plan plan) {
    int inter;
    Pattern pattern = plan.what->pattern;
    MPI_Comm_test_inter(plan.comm, &inter);
    return mpich_version() == 4 &&
           ((pattern >= GATHER && pattern <= ALLGATHER) || (inter && pattern == REDUCE_SCATTER));
}

void check_collective(Plan plan) {
    char comm[MPI_MAX_OBJECT_NAME];
    Call *call = call_new(plan);
    MPI_Comm_get_name(plan.comm, comm, &(int){0});
    describe("%s%s on \"%s\", root %d, %d units: from %s memory in layout %d to %s memory in layout %d",
             call->name, plan.in_place ? " in place" : "", comm, plan.root, call->plan.units,
             KIND_NAMES[plan.kinds[SEND]], plan.layouts[SEND], KIND_NAMES[plan.kinds[RECEIVE]],
             plan.layouts[RECEIVE]);
    CHECK_EQ(call_post(call), MPI_SUCCESS);
    bool twice = plan.timing == PERSISTENT && !starts_only_once(plan);
    for (int round = 0; round <= twice; round++) {
        if (twice) {
            call_refill(call);
        }
        CHECK_EQ(call_complete(call), MPI_SUCCESS);
        CHECK_EQ(call_expect(call), MPI_SUCCESS);
        call_check(call);
    }
    call_free(call);
}

MPI_Comm line_of_ranks(bool periodic) {
    MPI_Comm comm;
    MPI_Cart_create(WORLD, 1, &ranks, &(int){periodic}, false, &comm);
    MPI_Comm_set_name(comm, periodic ? "a periodic line" : "a line");
    return comm;
}

MPI_Comm one_way_ring(void) {
    MPI_Comm comm;
    int sources[] = {rank, (rank + ranks - 1) % ranks}, destinations[] = {(rank + 1) % ranks, rank};
    int degree = ranks > 1 ? 2 : 1, weights[] = {1, 1};
    MPI_Dist_graph_create_adjacent(WORLD, degree, sources, weights, degree, destinations, weights,
                                   MPI_INFO_NULL, false, &comm);
    MPI_Comm_set_name(comm, "a one-way ring");
    return comm;
}
