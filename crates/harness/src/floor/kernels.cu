// The benchmarks' floors: one kernel for each kind of shape. Offsets are 32-bit, and a kernel packs or
// unpacks one shape, so none of them pays for generality. device.rs fills in the arguments.

typedef unsigned char Word1;
typedef unsigned Word4;
typedef unsigned long long Word8;
struct alignas(16) Word16 {
    Word8 low, high;
};

constexpr unsigned THREADS = 256, TILE = 32, MAX_LOOPS = 5, UNROLL = 4;

struct Loop {
    unsigned count;
    int stride;
    unsigned multiplier, shift;
};

struct Copy {
    char *scattered, *packed;
    const unsigned *table;
    unsigned unpack, items, depth, row;
    Loop loops[MAX_LOOPS]; // innermost first
};

struct Division {
    unsigned quotient, remainder;
};

static __device__ Division divide(unsigned index, const Loop &loop) {
    unsigned quotient = (Word8)index * loop.multiplier >> loop.shift;
    return {quotient, index - quotient * loop.count};
}

// Where each kind of shape keeps its word number `index`.

struct Strided {
    static __device__ int offset(const Copy &copy, unsigned index) {
        int offset = 0;
#pragma unroll
        for (unsigned level = 0; level < MAX_LOOPS; level++) {
            if (level + 1 == copy.depth)
                return offset + (int)index * copy.loops[level].stride;
            Division step = divide(index, copy.loops[level]);
            offset += (int)step.remainder * copy.loops[level].stride;
            index = step.quotient;
        }
        return offset;
    }
};

// Equal pieces, each with its offset in the table.
struct Listed {
    static __device__ int offset(const Copy &copy, unsigned index) {
        Division piece = divide(index, copy.loops[0]);
        return copy.table[piece.quotient] + piece.remainder * copy.loops[0].stride;
    }
};

// Evenly spaced records, with the offsets of one record's words in the table.
struct Records {
    static __device__ int offset(const Copy &copy, unsigned index) {
        Division record = divide(index, copy.loops[0]);
        return record.quotient * copy.loops[1].stride + copy.table[record.remainder];
    }
};

// One aligned word on its way.
template <class Word, class Shape> struct Aligned {
    Word value, *to;

    __device__ void load(const Copy &copy, unsigned index) {
        Word *scattered = (Word *)(copy.scattered + Shape::offset(copy, index));
        Word *packed = (Word *)copy.packed + index;
        value = *(copy.unpack ? packed : scattered);
        to = copy.unpack ? scattered : packed;
    }

    __device__ void store() const { *to = value; }
};

// One word between two buffers of the same shape. `packed` is the source.
template <class Word> struct Mirrored {
    Word value, *to;

    __device__ void load(const Copy &copy, unsigned index) {
        int offset = Strided::offset(copy, index);
        value = *(Word *)(copy.packed + offset);
        to = (Word *)(copy.scattered + offset);
    }

    __device__ void store() const { *to = value; }
};

static __device__ Word8 funnel(Word8 low, Word8 high, unsigned bits) {
    return low >> bits | high << 1 << (63 - bits);
}

// The part of a misaligned row that lands in one aligned 16 bytes. Its loads may reach 31 bytes past either
// end of the row, which the margins of the buffers allow.
struct Shifted {
    Word16 value;
    char *to;
    int first, end; // the row, counted from `to`

    __device__ void load(const Copy &copy, unsigned index) {
        Division row = divide(index, copy.loops[0]);
        char *scattered = copy.scattered + Strided::offset(copy, index);
        char *packed = copy.packed + row.quotient * copy.row;
        char *to_row = copy.unpack ? scattered : packed;
        first = (int)((Word8)to_row % 16) - 16 * (int)row.remainder;
        end = first + (int)copy.row;
        to = to_row - first;
        if (end <= 0)
            return;
        const char *from = (copy.unpack ? packed : scattered) - first;
        unsigned skew = (Word8)from % 16, bits = skew % 8 * 8;
        Word16 a = ((const Word16 *)(from - skew))[0], b = ((const Word16 *)(from - skew))[1];
        Word8 low = skew < 8 ? a.low : a.high, middle = skew < 8 ? a.high : b.low;
        Word8 high = skew < 8 ? b.low : b.high;
        value = {funnel(low, middle, bits), funnel(middle, high, bits)};
    }

    __device__ void store() const {
        if (first <= 0 && end >= 16) {
            *(Word16 *)to = value;
            return;
        }
#pragma unroll
        for (int byte = 0; byte < 16; byte++)
            if (first <= byte && byte < end)
                to[byte] = (byte < 8 ? value.low : value.high) >> byte % 8 * 8;
    }
};

// Each thread makes all of its loads before its first store, so that they overlap.
template <class Item, unsigned N> static __device__ void move_items(const Copy &copy) {
    for (unsigned index = blockIdx.x * THREADS * N + threadIdx.x; index < copy.items;
         index += gridDim.x * THREADS * N) {
        if (index + (N - 1) * THREADS < copy.items) {
            Item items[N];
#pragma unroll
            for (unsigned i = 0; i < N; i++)
                items[i].load(copy, index + i * THREADS);
#pragma unroll
            for (unsigned i = 0; i < N; i++)
                items[i].store();
        } else {
            for (unsigned rest = index; rest < copy.items; rest += THREADS) {
                Item item;
                item.load(copy, rest);
                item.store();
            }
        }
    }
}

struct alignas(16) Run {
    unsigned scattered, packed, words, padding;
};

// A few neighbouring threads share each run of a ragged list.
template <class Word> static __device__ void move_runs(const Copy &copy) {
    unsigned thread = blockIdx.x * THREADS + threadIdx.x, lanes = copy.loops[0].count;
    if (thread >= copy.items)
        return;
    Division place = divide(thread, copy.loops[0]);
    Run run = ((const Run *)copy.table)[place.quotient];
    Word *scattered = (Word *)(copy.scattered + run.scattered), *packed = (Word *)(copy.packed + run.packed);
    Word *from = copy.unpack ? packed : scattered, *to = copy.unpack ? scattered : packed;
    Word values[UNROLL];
#pragma unroll
    for (unsigned i = 0; i < UNROLL; i++)
        if (place.remainder + i * lanes < run.words)
            values[i] = from[place.remainder + i * lanes];
#pragma unroll
    for (unsigned i = 0; i < UNROLL; i++)
        if (place.remainder + i * lanes < run.words)
            to[place.remainder + i * lanes] = values[i];
}

// One side of a transpose: planes of rows, each row contiguous.
struct Matrix {
    char *base;
    unsigned columns, row_stride, plane_stride;

    template <class Word> __device__ Word &at(unsigned plane, unsigned row, unsigned column) const {
        return ((Word *)(base + (plane * plane_stride + row * row_stride)))[column];
    }
};

// Loop 0 is contiguous in the packed bytes and loop 2 in the scattered ones. Loop 1 counts the planes.
template <class Word> static __device__ void move_tile(const Copy &copy) {
    static __shared__ Word tile[TILE][TILE + 1];
    constexpr unsigned STEP = THREADS / TILE;
    unsigned packed_row = copy.loops[0].count * sizeof(Word);
    Matrix packed = {copy.packed, copy.loops[0].count, packed_row * copy.loops[1].count, packed_row};
    Matrix scattered = {copy.scattered, copy.loops[2].count, (unsigned)copy.loops[0].stride,
                        (unsigned)copy.loops[1].stride};
    Matrix from = copy.unpack ? packed : scattered, to = copy.unpack ? scattered : packed;

    Division place = divide(blockIdx.x, copy.loops[1]);
    unsigned plane = place.remainder, across = (to.columns + TILE - 1) / TILE;
    unsigned left = place.quotient / across * TILE, top = place.quotient % across * TILE;
    unsigned x = threadIdx.x % TILE, y = threadIdx.x / TILE;
#pragma unroll
    for (unsigned i = 0; i < TILE; i += STEP)
        if (top + y + i < to.columns && left + x < from.columns)
            tile[y + i][x] = from.at<Word>(plane, top + y + i, left + x);
    __syncthreads();
#pragma unroll
    for (unsigned i = 0; i < TILE; i += STEP)
        if (left + y + i < from.columns && top + x < to.columns)
            to.at<Word>(plane, left + y + i, top + x) = tile[x][y + i];
}

#define KERNEL(name, ...)                                                                                    \
    extern "C" __global__ void floor_##name(const Copy copy) { __VA_ARGS__(copy); }
#define FLAT_KERNELS(name, ...)                                                                              \
    KERNEL(name##x1, move_items<__VA_ARGS__, 1>)                                                             \
    KERNEL(name##x4, move_items<__VA_ARGS__, UNROLL>)
#define WORD_KERNELS(width)                                                                                  \
    FLAT_KERNELS(strided##width, Aligned<Word##width, Strided>)                                              \
    FLAT_KERNELS(listed##width, Aligned<Word##width, Listed>)                                                \
    FLAT_KERNELS(mirrored##width, Mirrored<Word##width>)                                                     \
    KERNEL(runs##width, move_runs<Word##width>)                                                              \
    KERNEL(tiles##width, move_tile<Word##width>)

FLAT_KERNELS(strided1, Aligned<Word1, Strided>)
FLAT_KERNELS(records, Aligned<Word1, Records>)
FLAT_KERNELS(shifted, Shifted)
WORD_KERNELS(4)
WORD_KERNELS(8)
WORD_KERNELS(16)
