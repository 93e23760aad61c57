// Kernels with which the rules make their mistakes.
#define KERNEL extern "C" __global__ void

KERNEL rule_copy_bytes(char *to, const char *from, unsigned bytes) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < bytes)
        to[i] = __ldg(from + i);
}

KERNEL rule_copy_word(uint4 *to, const uint4 *from) { *to = __ldg(from); }

template <class T> __device__ void reverse(T *data, bool synchronize) {
    __shared__ T tile[64];
    tile[threadIdx.x] = data[threadIdx.x];
    if (synchronize)
        __syncthreads();
    data[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

KERNEL rule_reverse(unsigned char *data, bool synchronize) {
    reverse(data + blockIdx.x * blockDim.x, synchronize);
}

KERNEL rule_visit(unsigned char *visits) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    visits[((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x]++;
}

template <int N> struct Table { unsigned char bytes[N]; };
typedef Table<4084> FullTable;
typedef Table<4085> OverfullTable;

KERNEL rule_look_up(unsigned char *to, unsigned index, const __grid_constant__ FullTable table) {
    *to = table.bytes[index];
}

KERNEL rule_look_up_overfull(unsigned char *to, unsigned index, OverfullTable table) {
    *to = table.bytes[index];
}

// Stays in the middle of touching `data` until the host lets it go.
KERNEL rule_linger(volatile char *data, volatile char *flags) {
    *data = 1;
    flags[0] = 1;
    while (!flags[1]) {
    }
}
