// Each method of MPI_Alltoallv, judged by what reaches the MPI. The rows force the device route, so that
// only a method's own choice takes bytes through the host.
#include "collectives.h"
#include "preload/wiretap.h"

int cuPointerGetAttributes(unsigned count, int *attributes, void **values, const void *pointer);

typedef struct {
    bool pairwise, remote_first;
    bool near_through_host, far_through_host;
} Method;

// A message that is copied from GPU to GPU on its node has no bytes on the wire.
static bool went_through_host(Tapped call) {
    enum { MEMORY_TYPE = 2, MEMORYTYPE_DEVICE = 2 };
    unsigned type = 0;
    CU(cuPointerGetAttributes, 1, &(int){MEMORY_TYPE}, &(void *){&type}, call.buffer);
    return call.count > 0 && type != MEMORYTYPE_DEVICE;
}

// The lowest rank on each rank's node.
static void find_nodes(int *nodes) {
    MPI_Comm node;
    int lowest;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Allreduce(&rank, &lowest, 1, MPI_INT, MPI_MIN, node);
    MPI_Allgather(&lowest, 1, MPI_INT, nodes, 1, MPI_INT, WORLD);
    MPI_Comm_free(&node);
    if (nodes[ranks - 1] == 0) {
        note("pairs that cross nodes, since this MPI has one node");
    }
}

static void check_wire(Method method, const Wiretap *tap) {
    int nodes[MOST_BLOCKS];
    bool sent_near = false;
    find_nodes(nodes);
    CHECK_EQ(tap->count, method.pairwise ? ranks : 1);
    for (int i = 0; i < tap->count; i++) {
        int to = tap->calls[i].destination;
        CHECK_EQ(to != EVERY_RANK, method.pairwise);
        bool near = method.pairwise && nodes[to] == nodes[rank];
        CHECK_EQ(went_through_host(tap->calls[i]), near ? method.near_through_host : method.far_through_host);
        CHECK(near || !sent_near || !method.remote_first);
        sent_near |= near;
    }
}

static void check_method(Method method) {
    Wiretap *tap = exported("wiretap");
    Plan plan = {collective("Alltoallv"), WORLD, ON_DEVICE(STRIDED), .full = true};
    Call *call = call_new(plan);
    tap->count = 0;
    CHECK_EQ(call_post(call), MPI_SUCCESS);
    check_wire(method, (Wiretap[]){*tap});
    call_expect(call);
    call_check(call);
    call_free(call);
    for (int form = 0; form < 12; form++) {
        plan = (Plan){plan.what,
                      WORLD,
                      form % 3,
                      form / 3 % 2,
                      form / 6,
                      {DEVICE, rank % 2 ? HOST : DEVICE},
                      {rank % LAYOUT_COUNT, STRIDED}};
        check_collective(plan);
    }
}

CASE(automatic) { check_method((Method){.pairwise = true}); }
CASE(library) { check_method((Method){0}); }
CASE(staged) { check_method((Method){.far_through_host = true}); }
CASE(remote_first) { check_method((Method){.pairwise = true, .remote_first = true}); }
CASE(isir_staged) {
    check_method((Method){.pairwise = true, .near_through_host = true, .far_through_host = true});
}
CASE(isir_remote_staged) { check_method((Method){.pairwise = true, .far_through_host = true}); }
