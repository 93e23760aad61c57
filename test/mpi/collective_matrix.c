// Collective x form x memory kind x layout, on each kind of communicator.
#include "collectives.h"

// Most choices depend on the rank and the side, so that the two ends of a message differ.
static Kind kind_in(int mix, int side) {
    Kind kinds[] = {DEVICE, (rank + side) % 2 ? HOST : DEVICE, rank % 2 ? DEVICE : HOST,
                    (rank + 3 * side + POOL) % KIND_COUNT, HOST};
    return kinds[mix];
}

static Layout layout_in(int style, int side, const Plan *plan) {
    int inter;
    MPI_Comm_test_inter(plan->comm, &inter);
    // Across groups, Open MPI takes the type of a group's first rank for that of the others.
    int shift = reduces(plan->what) ? 0 : (inter ? rank > 0 : rank) + side;
    Layout layouts[] = {INTS, STRIDED + shift % 2, (ROWS + shift) % LAYOUT_COUNT, SHUFFLED};
    Pattern pattern = plan->what->pattern;
    if (plan->what == collective("Allgatherv") && style == 2) {
        return ROWS; // Open MPI hangs unless the ranks' types have one size.
    }
    if (pattern == REDUCE_SCATTER && style == 3 && mpich_version() == 4) {
        return STRIDED; // It overruns its own space if the type has padding.
    }
    if (pattern == BCAST && inter && plan->timing != BLOCKING && mpich_version() > 0 && rank == 0) {
        return ROWS; // In a group of one, it loses data that has gaps.
    }
    return layouts[style];
}

enum { MIXES = 5, STYLES = 4, FORMS = 6 };
// Enough for a rendezvous, and for MPI_Alltoall to go pair by pair.
enum { MANY_UNITS = 400 };

// Every mix of memory and every style of layout in each form; with TEST_ALL, every pairing of the two.
static void in_every_way(Plan plan, int (*root)(int turn, MPI_Comm comm)) {
    // MPICH 4 truncates its own messages in an MPI_Ialltoallw in place.
    bool only_blocking = plan.what->pattern == REDUCE_LOCAL ||
                         (plan.in_place && plan.what->spacing == W && mpich_version() == 4);
    int forms = only_blocking ? 2 : FORMS, turn = 0, inter;
    // Across groups, the MPIs by themselves crash or hang on some of the further pairings.
    MPI_Comm_test_inter(plan.comm, &inter);
    int ways = getenv("TEST_ALL") && !inter ? MIXES * STYLES : MIXES;
    for (int form = 0; form < forms; form++) {
        plan.timing = form / 2;
        plan.large = form % 2;
        for (int way = 0; way < ways; way++, turn++) {
            for (int side = SEND; side <= RECEIVE; side++) {
                plan.kinds[side] = kind_in(way % MIXES, side);
                plan.layouts[side] = layout_in((way + form) % STYLES, side, &plan);
            }
            plan.units = turn % 3 == 0 ? MANY_UNITS : 1 + turn % 2;
            plan.root = root(turn, plan.comm);
            check_collective(plan);
        }
    }
}

static int any_rank(int turn, MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return turn / 2 % size;
}

// Checks the collectives that `applies` picks, and frees the communicator.
static void on(MPI_Comm comm, const char *name, bool (*applies)(const Collective *)) {
    MPI_Comm_set_name(comm, name);
    for (EACH_COLLECTIVE(what)) {
        if (applies(what)) {
            in_every_way((Plan){what, comm}, any_rank);
        }
    }
    MPI_Comm_free(&comm);
}

static bool moves_data(const Collective *what) { return what->pattern <= ALLTOALL; }

static MPI_Comm reversed_world(void) {
    MPI_Comm comm;
    MPI_Comm_split(WORLD, 0, -rank, &comm);
    return comm;
}

CASE(data_movement) { on(reversed_world(), "the world in reverse", moves_data); }

CASE(reductions) { on(reversed_world(), "the world in reverse", reduces); }

CASE(in_place) {
    for (EACH_COLLECTIVE(what)) {
        if (what->pattern != BCAST && what->pattern != REDUCE_LOCAL && !needs_topology(what)) {
            in_every_way((Plan){what, WORLD, .in_place = true}, any_rank);
        }
    }
}

CASE(pair_types) {
    MPI_Datatype types[] = {MPI_2INT, MPI_SHORT_INT, MPI_LONG_INT, MPI_FLOAT_INT, MPI_DOUBLE_INT};
    for (EACH_COLLECTIVE(what)) {
        for (int i = 0; reduces(what) && i < LENGTH(types); i++) {
            Timing timing = what->pattern == REDUCE_LOCAL ? BLOCKING : i % 3;
            check_collective((Plan){what, WORLD, timing, ON_DEVICE(INTS),
                                    .op = i % 2 ? MPI_MINLOC : MPI_MAXLOC, .reduced = types[i]});
        }
    }
}

// Rank 0 faces all the others. The root is it, or their last.
static int either_group(int turn, MPI_Comm comm) {
    (void)comm;
    int root = turn % 2 ? 0 : ranks - 1;
    return rank == root ? MPI_ROOT : rank > 0 && root > 0 ? MPI_PROC_NULL : root > 0 ? root - 1 : 0;
}

CASE(intercommunicator) {
    MPI_Comm group, comm;
    MPI_Comm_split(WORLD, rank > 0, rank, &group);
    MPI_Intercomm_create(group, 0, WORLD, rank == 0, 0, &comm);
    for (EACH_COLLECTIVE(what)) {
        if (what->pattern != SCAN && what->pattern != REDUCE_LOCAL && !needs_topology(what)) {
            in_every_way((Plan){what, comm}, either_group);
        }
    }
    MPI_Comm_free(&comm);
    MPI_Comm_free(&group);
}

CASE(periodic_line) { on(line_of_ranks(true), "a periodic line", needs_topology); }

// On four ranks its sides are 2, and on three they are 3 and 1.
static MPI_Comm grid(int periodic) {
    MPI_Comm comm;
    int sides[2] = {0};
    MPI_Dims_create(ranks, 2, sides);
    MPI_Cart_create(WORLD, 2, sides, (int[]){periodic, periodic}, true, &comm);
    return comm;
}

CASE(periodic_grid) { on(grid(true), "a periodic grid", needs_topology); }

CASE(grid_with_edges) { on(grid(false), "a grid with edges", needs_topology); }

// A star around rank 0, with two edges to each leaf and a loop at the centre.
CASE(graph) {
    MPI_Comm comm;
    int ends[MOST_BLOCKS], edges[4 * MOST_BLOCKS] = {0};
    for (int i = 0; i < ranks; i++) {
        ends[i] = 2 * ranks - 1 + 2 * i;
        edges[2 * i] = edges[i > 0 ? 2 * i - 1 : 0] = i;
    }
    MPI_Graph_create(WORLD, ranks, ends, edges, false, &comm);
    on(comm, "a star", needs_topology);
}

// Each rank has two loops, and two edges to each later rank. The last of several has no loops, so sends
// nothing.
CASE(distributed_graph) {
    MPI_Comm comm;
    int sources[MOST_BLOCKS], destinations[MOST_BLOCKS], weights[MOST_BLOCKS] = {0}, in = 0, out = 0;
    for (int i = 0; i < 2 * ranks; i++) {
        int other = i % ranks;
        bool loop = other == rank && (rank == 0 || rank < ranks - 1);
        if (other < rank || loop) {
            sources[in++] = other;
        }
        if (other > rank || loop) {
            destinations[out++] = other;
        }
    }
    MPI_Dist_graph_create_adjacent(WORLD, in, sources, weights, out, destinations, weights, MPI_INFO_NULL,
                                   false, &comm);
    on(comm, "a graph with repeated edges", needs_topology);
}

CASE(one_way_ring) { on(one_way_ring(), "a one-way ring", needs_topology); }

static bool may_go_pair_by_pair(const Collective *what) {
    return what->pattern == ALLTOALL || needs_topology(what);
}

CASE(communicator_from_idup) {
    MPI_Comm line = line_of_ranks(false), comm;
    MPI_Request request;
    MPI_Comm_idup(line, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&line);
    on(comm, "a line from MPI_Comm_idup", may_go_pair_by_pair);
}

// Open MPI 4.1 has the persistent calls only under these names.
CASE(extension_names) {
    MPI_Comm line = line_of_ranks(false);
    for (EACH_COLLECTIVE(what)) {
        if (what->pattern != REDUCE_LOCAL) {
            Call *call = call_new((Plan){what, line, PERSISTENT, ON_DEVICE(STRIDED)});
            snprintf(call->name, sizeof call->name, "%sMPIX_%s_init", rank % 2 ? "P" : "", what->name);
            describe("%s", call->name);
            CHECK_EQ(call_expect(call) ?: call_post(call) ?: call_complete(call), MPI_SUCCESS);
            call_check(call);
            call_free(call);
        }
    }
    MPI_Comm_free(&line);
}
