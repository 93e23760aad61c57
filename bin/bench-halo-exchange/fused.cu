// The kernel that an expert would write for a halo: one launch packs or unpacks every region of every
// quantity. fused.rs fills in the arguments.

typedef unsigned long long Cell;

constexpr unsigned THREADS = 256, UNROLL = 4;

// One block's share of a region: its cells from `first` to `end`, in packed order.
struct alignas(16) Chunk {
    Cell *field, *packed;
    unsigned first, end, width, height;
};

struct Halo {
    const Chunk *chunks;
    unsigned row_cells, plane_rows, unpack, padding;
};

extern "C" __global__ void halo_fused(const Halo halo) {
    const Chunk chunk = halo.chunks[blockIdx.x];
    Cell values[UNROLL], *to[UNROLL];
#pragma unroll
    for (unsigned i = 0; i < UNROLL; i++) {
        unsigned index = chunk.first + i * THREADS + threadIdx.x;
        if (index < chunk.end) {
            unsigned x = index % chunk.width, row = index / chunk.width;
            unsigned field_row = row / chunk.height * halo.plane_rows + row % chunk.height;
            Cell *cell = chunk.field + (unsigned long long)field_row * halo.row_cells + x;
            values[i] = halo.unpack ? chunk.packed[index] : *cell;
            to[i] = halo.unpack ? cell : chunk.packed + index;
        }
    }
#pragma unroll
    for (unsigned i = 0; i < UNROLL; i++)
        if (chunk.first + i * THREADS + threadIdx.x < chunk.end)
            *to[i] = values[i];
}
