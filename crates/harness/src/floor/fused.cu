// The kernel that an expert would write for a halo: one launch moves every region of every quantity.
// fused.rs fills in the arguments.

typedef unsigned long long Cell;

constexpr unsigned THREADS = 256, UNROLL = 4;

// Where a region starts, and the size of the array that it is part of.
struct Box {
    Cell *start;
    unsigned row_cells, plane_rows;

    __device__ Cell *at(unsigned z, unsigned y, unsigned x) const {
        return start + (unsigned long long)(z * plane_rows + y) * row_cells + x;
    }
};

// One block's share of a region: its cells from `first` to `end`, in packed order.
struct alignas(16) Chunk {
    Box from, to;
    unsigned first, end, width, height;
};

struct Halo {
    const Chunk *chunks;
};

extern "C" __global__ void halo_fused(const Halo halo) {
    const Chunk chunk = halo.chunks[blockIdx.x];
    Cell values[UNROLL], *to[UNROLL];
#pragma unroll
    for (unsigned i = 0; i < UNROLL; i++) {
        unsigned index = chunk.first + i * THREADS + threadIdx.x;
        if (index < chunk.end) {
            unsigned x = index % chunk.width, row = index / chunk.width;
            unsigned y = row % chunk.height, z = row / chunk.height;
            values[i] = *chunk.from.at(z, y, x);
            to[i] = chunk.to.at(z, y, x);
        }
    }
#pragma unroll
    for (unsigned i = 0; i < UNROLL; i++)
        if (chunk.first + i * THREADS + threadIdx.x < chunk.end)
            *to[i] = values[i];
}
