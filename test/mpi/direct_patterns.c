// Whole exchanges on the direct route: halos, collectives, other communicators and other GPUs.
#include "shapes.h"
#include "tickets.h"
#include "transfers.h"

enum { SIDE = 10 };

static void check_halo(bool persistent) {
    enum { WARM_UP = 3, ROUNDS = 12 };
    Data grid = data_new(DEVICE, SIDE * SIDE * SIDE, MPI_DOUBLE, 0);
    MPI_Datatype cells[NEIGHBOURS], ghosts[NEIGHBOURS];
    MPI_Request receives[NEIGHBOURS], sends[NEIGHBOURS];
    for (int i = 0; i < NEIGHBOURS; i++) {
        cells[i] = halo_region(SIDE, i, false), ghosts[i] = halo_region(SIDE, i, true);
        if (persistent) {
            MPI_Send_init(grid.at, 1, cells[i], i % 3 ? peer : rank, i, WORLD, &sends[i]);
            MPI_Recv_init(grid.at, 1, ghosts[i], i % 3 ? peer : rank, i, WORLD, &receives[i]);
        }
    }
    clear_the_way();
    for (int round = 0; round < ROUNDS; round++) {
        describe("round %d", round);
        refill(&grid, 2 * round + rank);
        long long launches = sim_count("launches"), allocations = sim_count("allocations");
        long long copies = sim_count("copies"), imports = sim_count("cuIpcOpenMemHandle");
        for (int i = 0; i < NEIGHBOURS; i++) {
            persistent ? MPI_Start(&sends[i])
                       : MPI_Isend(grid.at, 1, cells[i], i % 3 ? peer : rank, i, WORLD, &sends[i]);
        }
        // After these, all tickets are in and all entries are ready. A test only polls the marker.
        if (!control_run()) {
            CU(cuCtxSynchronize);
        }
        MPI_Test(&sends[0], &(int){0}, MPI_STATUS_IGNORE);
        meet();
        for (int i = 0; i < NEIGHBOURS; i++) {
            persistent ? MPI_Start(&receives[i])
                       : MPI_Irecv(grid.at, 1, ghosts[i], i % 3 ? peer : rank, i, WORLD, &receives[i]);
        }
        finish_calmly(NEIGHBOURS, receives, NEIGHBOURS, sends);
        CHECK_TICKETS(NEIGHBOURS);
        if (round >= WARM_UP) {
            CHECK_SIM(sim_count("launches") - launches, ==, 1);
            CHECK_SIM(sim_count("allocations"), ==, allocations);
            CHECK_SIM(sim_count("copies"), ==, copies);
            CHECK_SIM(sim_count("cuIpcOpenMemHandle"), ==, imports);
        }
        Data theirs = data_new(HOST, grid.count, grid.type, 2 * round + peer);
        for (int i = 0; i < NEIGHBOURS; i++) {
            Data into = data_view(grid, ghosts[i]), from = data_view(i % 3 ? theirs : grid, cells[i]);
            expect_copy(&into, &from);
        }
        data_free(&theirs);
        CHECK_DATA(grid);
    }
    free_all(NEIGHBOURS, receives);
    free_all(NEIGHBOURS, sends);
    for (int i = 0; i < NEIGHBOURS; i++) {
        MPI_Type_free(&cells[i]);
        MPI_Type_free(&ghosts[i]);
    }
    data_free(&grid);
}

CASE(steady_halo_is_one_launch) { check_halo(false); }
CASE(steady_persistent_halo_is_one_launch) { check_halo(true); }

// Every rank is every rank's neighbour, so all of these but the last move the same blocks.
enum { COLLECTIVES = 9, GATHER = COLLECTIVES - 1 };
static void all_to_all(int index, const Data *out, const Data *in, MPI_Comm graph) {
    int ones[ranks], places[ranks], offsets[ranks];
    MPI_Aint lower, extent, wide_offsets[ranks];
    MPI_Datatype type = out->type, types[ranks];
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Type_get_extent(type, &lower, &extent);
    for (int i = 0; i < ranks; i++) {
        ones[i] = 1, places[i] = i, wide_offsets[i] = offsets[i] = i * extent, types[i] = type;
    }
    switch (index) {
    case 0:
        MPI_Alltoall(out->at, 1, type, in->at, 1, type, WORLD);
        break;
    case 1:
        MPI_Alltoallv(out->at, ones, places, type, in->at, ones, places, type, WORLD);
        break;
    case 2:
        MPI_Alltoallw(out->at, ones, offsets, types, in->at, ones, offsets, types, WORLD);
        break;
    case 3:
        MPI_Ialltoallv(out->at, ones, places, type, in->at, ones, places, type, WORLD, &request);
        break;
    case 4:
        MPI_Neighbor_alltoall(out->at, 1, type, in->at, 1, type, graph);
        break;
    case 5:
        MPI_Neighbor_alltoallv(out->at, ones, places, type, in->at, ones, places, type, graph);
        break;
    case 6:
        MPI_Neighbor_alltoallw(out->at, ones, wide_offsets, types, in->at, ones, wide_offsets, types, graph);
        break;
    case 7:
        MPI_Ineighbor_alltoall(out->at, 1, type, in->at, 1, type, graph, &request);
        break;
    case GATHER:
        MPI_Neighbor_allgather(out->at, 1, type, in->at, 1, type, graph);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

// A new buffer is packed first. A peer that is descheduled for long costs a launch, so the best round counts.
CASE(alltoallv_is_one_launch_each_way) {
    need_simulator();
    MPI_Datatype type = strided(300, 8);
    for (int round = 0, best = false; !best; round++) {
        CHECK_LE(round, 200);
        Data out = data_new(DEVICE, ranks, type, rank), in = data_new(DEVICE, ranks, type, 99);
        clear_the_way();
        long long before = sim_count("launches");
        all_to_all(1, &out, &in, MPI_COMM_NULL);
        best = sim_count("launches") - before <= 2 && new_tickets() == ranks;
        LIBRARY(PMPI_Allreduce)(MPI_IN_PLACE, &best, 1, MPI_INT, MPI_LAND, WORLD);
        LIBRARY(PMPI_Alltoall)(out.mirror_at, 1, type, in.mirror_at, 1, type, WORLD);
        FINISH(in);
        FINISH(out);
    }
    MPI_Type_free(&type);
}

CASE(pairs_of_collectives) {
    int everyone[ranks];
    for (int i = 0; i < ranks; i++) {
        everyone[i] = i;
    }
    MPI_Comm graph;
    MPI_Dist_graph_create_adjacent(WORLD, ranks, everyone, everyone, ranks, everyone, everyone, MPI_INFO_NULL,
                                   0, &graph);
    MPI_Datatype type = strided(300, 8);
    for (int i = 0; i < COLLECTIVES; i++) {
        describe("collective %d", i);
        Data out = data_new(DEVICE, ranks, type, rank), in = data_new(DEVICE, ranks, type, 99);
        for (int round = 0; round < BOTH_WAYS; round++) {
            refill(&out, round * ranks + rank);
            clear_the_way();
            all_to_all(i, &out, &in, graph);
            CHECK_TICKETS(ranks);
            (i == GATHER ? LIBRARY(PMPI_Allgather) : LIBRARY(PMPI_Alltoall))(out.mirror_at, 1, type,
                                                                             in.mirror_at, 1, type, WORLD);
            CHECK_DATA(in);
        }
        data_free(&in);
        FINISH(out);
    }
    MPI_Type_free(&type);
    MPI_Comm_free(&graph);
}

static void check_comm(const char *name, MPI_Comm comm, int other, bool direct) {
    describe("%s", name);
    Data out = data_new(DEVICE, 100, MPI_INT, rank), in = data_new(DEVICE, 100, MPI_INT, 9);
    clear_the_way();
    exchange_calmly(&out, &in, comm, other);
    CHECK_TICKETS(direct);
    FINISH_RECEIVED(in, peer);
    FINISH(out);
    MPI_Comm_free(&comm);
}

CASE(communicators_with_tickets) {
    MPI_Comm comm;
    MPI_Group group;
    MPI_Comm_dup(WORLD, &comm);
    check_comm("a duplicate", comm, peer, true);
    MPI_Comm_split(WORLD, 0, -rank, &comm);
    check_comm("the world reversed", comm, ranks - 1 - peer, true);
    MPI_Cart_create(WORLD, 1, &ranks, (int[]){1}, 0, &comm);
    check_comm("a ring", comm, peer, true);
    MPI_Comm_group(WORLD, &group);
    MPI_Comm_create_group(WORLD, group, 0, &comm);
    MPI_Group_free(&group);
    check_comm("one made from a group", comm, peer, true);
}

// An MPI may ignore a hint, and then says so.
static bool allows_overtaking(MPI_Comm comm) {
    MPI_Info info;
    char value[8] = "";
    MPI_Comm_get_info(comm, &info);
    MPI_Info_get(info, "mpi_assert_allow_overtaking", sizeof value - 1, value, &(int){0});
    MPI_Info_free(&info);
    return strcmp(value, "true") == 0;
}

CASE(communicators_without_tickets) {
    MPI_Comm comm;
    MPI_Info info;
    MPI_Request request;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_assert_allow_overtaking", "true");
    MPI_Comm_dup_with_info(WORLD, info, &comm);
    check_comm("one made to allow overtaking", comm, peer, !allows_overtaking(comm));
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_info(comm, info);
    check_comm("one that allows overtaking later", comm, peer, !allows_overtaking(comm));
    MPI_Info_free(&info);
    MPI_Comm_idup(WORLD, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_comm("the result of MPI_Comm_idup", comm, peer, false);
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, peer, 5, &comm);
    check_comm("an intercommunicator", comm, 0, false);
    LIBRARY(PMPI_Comm_dup)(WORLD, &comm);
    check_comm("one that the library did not see made", comm, peer, false);
}

// The tags and ranks are the same, and they are received in the other order.
CASE(communicators_keep_their_tickets_apart) {
    enum { COMMS = 3 };
    MPI_Comm comms[COMMS];
    MPI_Request sends[COMMS];
    Data out[COMMS];
    clear_the_way();
    for (int i = 0; i < COMMS; i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
        out[i] = data_new(DEVICE, 100, MPI_INT, 2 * i + rank);
        MPI_Isend(DATA(out[i]), peer, 0, comms[i], &sends[i]);
    }
    CHECK_TICKETS(COMMS);
    for (int i = COMMS - 1; i >= 0; i--) {
        Data in = data_new(DEVICE, 100, MPI_INT, 99);
        MPI_Request receive;
        MPI_Irecv(DATA(in), peer, 0, comms[i], &receive);
        MPI_Comm_free(&comms[i]);
        finish_calmly(1, &receive, 1, &sends[i]);
        FINISH_RECEIVED(in, 2 * i + peer);
        FINISH(out[i]);
    }
}

// How many kernels rank 0 launches to send a type that it has sent before.
static long long launches_to_send(MPI_Datatype type) {
    Data data = data_new(DEVICE, 1, type, 9);
    long long launches = 0;
    clear_the_way();
    for (int round = 0; round < BOTH_WAYS; round++) {
        MPI_Request request;
        refill(&data, rank == 0 ? round : 9);
        launches = sim_count("launches");
        rank == 0 ? MPI_Isend(DATA(data), 1, 0, WORLD, &request)
                  : MPI_Irecv(DATA(data), 0, 0, WORLD, &request);
        finish_calmly(rank == 1, &request, rank == 0, &request);
        launches = sim_count("launches") - launches;
        CHECK_TICKETS(rank == 0);
        expect_message(&data, 1, type, round);
        CHECK_DATA(data);
    }
    data_free(&data);
    MPI_Type_free(&type);
    return launches;
}

// Each rank uses the device with its number, and the row decides whether those are one GPU.
static void check_devices(bool same_gpu) {
    need_devices(2);
    use_device(rank);
    long long wide = launches_to_send(strided(20, 1024)), narrow = launches_to_send(strided(100000, 1));
    if (rank == 0) {
        CHECK_SIM(wide, ==, 0);
        CHECK_SIM(narrow, ==, !same_gpu);
    }
}

CASE(only_small_blocks_are_packed_for_another_gpu) { check_devices(false); }
CASE(one_gpu_under_two_numbers_is_read_in_place) { check_devices(true); }

// Nothing is assumed about the route. The row checks the counters.
CASE(many_exchanges) {
    enum { ROUNDS = 100 };
    MPI_Datatype type = strided(40, 32);
    Data out = data_new(DEVICE, 1, type, rank), in = data_new(DEVICE, 1, type, 9);
    for (int round = 0; round < ROUNDS; round++) {
        refill(&in, round + ranks);
        exchange(&out, &in);
        CHECK_DATA(in);
    }
    data_free(&in);
    FINISH(out);
    MPI_Type_free(&type);
}
