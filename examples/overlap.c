// Hides an exchange behind a kernel, in the textbook way. It is plain MPI.
//
//   mpicc overlap.c -o overlap -l:libcuda.so.1
//   mpirun -n 2 tempi run ./overlap
//
// Each step updates the edge of a grid, posts the messages, queues the work on the interior, and waits. The
// messages follow the work that was queued before them, and don't wait for the work that was queued after.
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// From CUDA's driver, so that no toolkit is needed. A null stream is the default stream.
int cuInit(unsigned flags), cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(int **memory, size_t bytes), cuMemcpyDtoH_v2(void *to, void *from, size_t bytes);
int cuMemsetD32Async(int *to, unsigned value, size_t count, void *stream);
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *argument);

static void cuda(int status) {
    if (status != 0) {
        fprintf(stderr, "CUDA error %d\n", status);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

// The first and last cells of each row are ghosts.
enum { N = 256, ROW = N + 2, STEPS = 20 };
static int on_host[N][ROW];
static atomic_int steps_exchanged, steps_hidden;

// Stands for the interior's kernel. It keeps the stream busy until the exchange is over, or for five seconds.
static void interior(void *step) {
    for (int waited = 0; waited < 5000 && steps_exchanged <= (long)step; waited++) {
        usleep(1000);
    }
    steps_hidden += steps_exchanged > (long)step;
}

int main(int argc, char **argv) {
    int rank, ranks, *grid;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks, wrong = 0;

    void *context;
    cuda(cuInit(0));
    cuda(cuDevicePrimaryCtxRetain(&context, 0));
    cuda(cuCtxSetCurrent(context));
    cuda(cuMemAlloc_v2(&grid, sizeof on_host));
    MPI_Datatype column;
    MPI_Type_vector(N, 1, ROW, MPI_INT, &column);
    MPI_Type_commit(&column);

    // The first message loads tempi-rs's kernels, for which the driver may wait for ours.
    MPI_Sendrecv(grid + N, 1, column, right, 0, grid, 1, column, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    for (long step = 0; step < STEPS; step++) {
        MPI_Request requests[4];
        MPI_Status statuses[4];
        // Stands for the edge's kernel. Nothing needs to synchronise it.
        cuda(cuMemsetD32Async(grid, step * ranks + rank, N * ROW, NULL));
        MPI_Irecv(grid, 1, column, left, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(grid + N + 1, 1, column, right, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(grid + N, 1, column, right, 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(grid + 1, 1, column, left, 1, MPI_COMM_WORLD, &requests[3]);
        // Only after the last of the calls.
        cuda(cuLaunchHostFunc(NULL, interior, (void *)step));
        MPI_Waitall(4, requests, statuses);
        steps_exchanged++;

        cuda(cuMemcpyDtoH_v2(on_host, grid, sizeof on_host));
        for (int row = 0; row < N; row++) {
            wrong += (on_host[row][0] != step * ranks + left) + (on_host[row][N + 1] != step * ranks + right);
        }
    }

    int counts[] = {wrong, STEPS - steps_hidden};
    MPI_Allreduce(MPI_IN_PLACE, counts, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%d ranks, %d wrong cells, %d exchanges not hidden\n", ranks, counts[0], counts[1]);
    }
    MPI_Type_free(&column);
    MPI_Finalize();
    return counts[0] || counts[1] ? EXIT_FAILURE : EXIT_SUCCESS;
}
