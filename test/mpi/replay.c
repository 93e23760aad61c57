// What a halo that repeats costs in launches and markers, however it is written.
//
// A process that is descheduled seems to pause, so each case repeats until both ranks have seen the lowest
// cost.
#include "completions.h"
#include "run.h"
#include "shapes.h"
#include "tickets.h"

enum { SIDE = 10, STEPS = 2, MOST_ROUNDS = 300, HOST_TAG = 500, HOST_EVERY = 7 };

typedef struct {
    bool swaps_buffers, in_phases, remakes_types, changes_tags, has_host_messages, sends_first;
    enum { NEW_REQUESTS, START, STARTALL } requests;
    Completion *completion; // MPI_Waitall by default
} Style;

typedef struct {
    Style style;
    MPI_Comm comm;
    Data grids[2];
    MPI_Datatype regions[2][NEIGHBOURS];
    MPI_Request persistent[2][NEIGHBOURS];
    int step;
} Halo;
enum { CELLS, GHOSTS };

static void post(Halo *halo, Data *grid, int side, int i, MPI_Request *request) {
    Style style = halo->style;
    if (style.requests == START) {
        MPI_Start(&halo->persistent[side][i]);
    }
    if (style.requests != NEW_REQUESTS) {
        *request = halo->persistent[side][i];
        return;
    }
    MPI_Datatype type = style.remakes_types ? halo_region(SIDE, i, side) : halo->regions[side][i];
    int tag = i + style.changes_tags * halo->step * NEIGHBOURS;
    side == GHOSTS ? MPI_Irecv(grid->at, 1, type, peer, tag, halo->comm, request)
                   : MPI_Isend(grid->at, 1, type, peer, tag, halo->comm, request);
    if (style.remakes_types) {
        MPI_Type_free(&type);
    }
}

// Neither side is late, whatever the load: every message is there before any wait, and none has to spill.
static void exchange_some(Halo *halo, Data *grid, int first, int end) {
    Style style = halo->style;
    MPI_Request requests[2][2 * NEIGHBOURS];
    int counts[2] = {0}, words[2][NEIGHBOURS];
    for (int turn = 0; turn < 2; turn++) {
        int side = turn == style.sends_first ? GHOSTS : CELLS;
        for (int i = first; i < end; i++) {
            post(halo, grid, side, i, &requests[side][counts[side]++]);
            if (style.has_host_messages && i % HOST_EVERY == 1) {
                int *word = &words[side][i];
                MPI_Request *request = &requests[side][counts[side]++];
                *word = side == GHOSTS ? -1 : halo->step + i;
                side == GHOSTS ? MPI_Irecv(word, 1, MPI_INT, peer, HOST_TAG, halo->comm, request)
                               : MPI_Isend(word, 1, MPI_INT, peer, HOST_TAG, halo->comm, request);
            }
        }
        if (style.requests == STARTALL) {
            MPI_Startall(counts[side], requests[side]);
        }
    }
    meet();
    complete_all(style.completion ?: by_waitall, counts[GHOSTS], requests[GHOSTS]);
    meet();
    complete_all(style.completion ?: by_waitall, counts[CELLS], requests[CELLS]);
    for (int i = first; i < end && style.has_host_messages; i++) {
        CHECK(i % HOST_EVERY != 1 || words[GHOSTS][i] == halo->step + i);
    }
    for (int i = first; i < end && style.requests != NEW_REQUESTS; i++) {
        halo->persistent[CELLS][i] = requests[CELLS][i - first];
        halo->persistent[GHOSTS][i] = requests[GHOSTS][i - first];
    }
}

static void make_step(Halo *halo, int phases) {
    Data *grid = &halo->grids[halo->style.swaps_buffers && halo->step % 2];
    refill(grid, 2 * halo->step + rank);
    for (int phase = 0; phase < phases; phase++) {
        exchange_some(halo, grid, NEIGHBOURS * phase / phases, NEIGHBOURS * (phase + 1) / phases);
    }
    Data theirs = data_new(HOST, grid->count, grid->type, 2 * halo->step + peer);
    for (int i = 0; i < NEIGHBOURS; i++) {
        Data into = data_view(*grid, halo->regions[GHOSTS][i]),
             from = data_view(theirs, halo->regions[CELLS][i]);
        expect_copy(&into, &from);
    }
    data_free(&theirs);
    CHECK_DATA(*grid);
    halo->step++;
}

static void check_cost(Style style) {
    bool on_a_node = !getenv("TEMPI_RANKS_PER_NODE");
    int phases = style.in_phases ? 3 : 1, runs = STEPS * phases;
    Halo halo = {.style = style, .comm = new_comm()};
    for (int i = 0; i < 2; i++) {
        halo.grids[i] = data_new(DEVICE, SIDE * SIDE * SIDE, MPI_DOUBLE, 0);
    }
    for (int i = 0; i < NEIGHBOURS; i++) {
        MPI_Datatype cells = halo.regions[CELLS][i] = halo_region(SIDE, i, false);
        MPI_Datatype ghosts = halo.regions[GHOSTS][i] = halo_region(SIDE, i, true);
        halo.persistent[CELLS][i] = halo.persistent[GHOSTS][i] = MPI_REQUEST_NULL;
        if (style.requests != NEW_REQUESTS) {
            MPI_Send_init(halo.grids[0].at, 1, cells, peer, i, halo.comm, &halo.persistent[CELLS][i]);
            MPI_Recv_init(halo.grids[0].at, 1, ghosts, peer, i, halo.comm, &halo.persistent[GHOSTS][i]);
        }
    }
    if (on_a_node) {
        clear_the_way();
    }
    long long fewest_launches = INT32_MAX, fewest_markers = INT32_MAX;
    int seen = false, all_have_seen = false;
    for (int round = 0; round < (simulated() ? MOST_ROUNDS : WARM_UP) && !all_have_seen; round++) {
        describe("round %d", round);
        long long launches = sim_count("launches"), markers = sim_count("cuEventRecord");
        long long allocations = sim_count("allocations");
        for (int step = 0; step < STEPS; step++) {
            make_step(&halo, phases);
        }
        launches = sim_count("launches") - launches, markers = sim_count("cuEventRecord") - markers;
        fewest_launches = launches < fewest_launches ? launches : fewest_launches;
        fewest_markers = markers < fewest_markers ? markers : fewest_markers;
        // Each MPI_Startall is an exchange of its own.
        int most_markers = style.requests == STARTALL ? 2 * runs : runs;
        seen |= round >= WARM_UP && launches == (on_a_node ? runs : 2 * runs) && markers <= most_markers &&
                (markers >= runs || !on_a_node) && sim_count("allocations") == allocations;
        MPI_Allreduce(&seen, &all_have_seen, 1, MPI_INT, MPI_LAND, WORLD);
    }
    describe("%d runs took at best %lld launches and %lld markers", runs, fewest_launches, fewest_markers);
    CHECK_SIM(seen, ==, true);
    for (int side = CELLS; side <= GHOSTS; side++) {
        free_all(NEIGHBOURS, halo.persistent[side]);
        for (int i = 0; i < NEIGHBOURS; i++) {
            MPI_Type_free(&halo.regions[side][i]);
        }
        data_free(&halo.grids[side]);
    }
    MPI_Comm_free(&halo.comm);
}

CASE(plain) { check_cost((Style){0}); }
CASE(sends_first) { check_cost((Style){.sends_first = true}); }
CASE(swapped_buffers) { check_cost((Style){.swaps_buffers = true}); }
CASE(phases) { check_cost((Style){.in_phases = true}); }
CASE(remade_types) { check_cost((Style){.remakes_types = true}); }
CASE(changing_tags) { check_cost((Style){.changes_tags = true}); }
CASE(host_messages_in_between) { check_cost((Style){.has_host_messages = true}); }
CASE(single_starts) { check_cost((Style){.requests = START}); }
CASE(startall) { check_cost((Style){.requests = STARTALL}); }
CASE(waitany) { check_cost((Style){.completion = by_waitany}); }
CASE(waitsome) { check_cost((Style){.completion = by_waitsome}); }
CASE(testall) { check_cost((Style){.completion = by_testall}); }

CASE(all_at_once) {
    check_cost((Style){.swaps_buffers = true,
                       .in_phases = true,
                       .remakes_types = true,
                       .changes_tags = true,
                       .has_host_messages = true});
}
