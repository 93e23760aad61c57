// Copies between two layouts. All planning is done in src/layout/plan.rs; scripts/regenerate-ptx compiles
// this file. The three entry points differ only in where their descriptors are.
#include "tempi_descriptor.h"

#define INLINE static __device__ __forceinline__

typedef TempiU32 u32;
typedef TempiU64 u64;

enum { WARP = 32, WARPS = TEMPI_THREADS / WARP, ROUNDS = TEMPI_MAX_ROUNDS };

// Where a packed position has got to on its way down the levels.
template <class Index> struct Cursor {
    u64 address;
    Index position;
    Index end; // of the innermost element so far, so `end - position` bytes are contiguous at the last
};

template <class T> INLINE T fetch(u64 table, u64 where, u64 index) {
    return __ldg(reinterpret_cast<const T *>(table + where) + index);
}

// Exact for positions below half the range of their type.
INLINE u64 divide(u64 position, const TempiLevel &level) {
    return __umul64hi(2 * position, level.magic) >> level.shift;
}
INLINE u32 divide(u32 position, const TempiLevel &level) {
    return __umulhi(2 * position, u32((level.magic - 1) >> 32) + 1) >> level.shift;
}

template <class Index> INLINE void step_equal(Cursor<Index> &at, const TempiLevel &level, u64 table) {
    Index element = divide(at.position, level);
    at.end = Index(level.size);
    at.position -= element * at.end;
    at.address +=
        level.kind == TEMPI_STRIDED ? element * u64(level.step) : fetch<u64>(table, level.step, element);
}

template <class Index> INLINE u32 step_ragged(Cursor<Index> &at, const TempiLevel &level, u64 table) {
    Index chunk = at.position >> level.shift;
    u32 low = fetch<u32>(table, level.magic, chunk), high = fetch<u32>(table, level.magic, chunk + 1);
    const TempiEntry *entries = reinterpret_cast<const TempiEntry *>(table + level.step);
    while (low < high) {
        u32 middle = high - (high - low) / 2;
        if (__ldg(&entries[middle].position) <= at.position)
            low = middle;
        else
            high = middle - 1;
    }
    Index start = Index(__ldg(&entries[low].position));
    at.end = Index(__ldg(&entries[low + 1].position)) - start;
    at.position -= start;
    at.address += __ldg(&entries[low].offset);
    return low;
}

// Finds the address of any position, however deep the lists are nested.
INLINE Cursor<u64> locate(u64 position, const TempiSide &side, const TempiLevel *levels, u32 depth) {
    Cursor<u64> at = {side.address, side.skip + position, ~u64(0)};
    TempiChild child = {};
    for (u32 d = 0; d < depth || child.depth; d++) {
        TempiLevel level;
        if (d < depth) {
            level = levels[d];
        } else {
            level = *reinterpret_cast<const TempiLevel *>(side.table + child.levels);
            child = {child.levels + sizeof level, child.depth - 1};
        }
        if (level.kind < TEMPI_RAGGED) {
            step_equal(at, level, side.table);
        } else {
            u32 entry = step_ragged(at, level, side.table);
            if (level.kind == TEMPI_NESTED)
                child = reinterpret_cast<const TempiChild *>(side.table + level.size)[entry];
        }
    }
    at.address += at.position;
    return at;
}

INLINE const TempiLevel *levels_of(const TempiJob &job) {
    return reinterpret_cast<const TempiLevel *>(&job + 1);
}

// The addresses of one thread's words. A null address stands for a word past the end.
struct Words {
    u64 from[ROUNDS], to[ROUNDS];
};

template <class Word> INLINE void load(Word (&words)[ROUNDS], const u64 (&from)[ROUNDS]) {
#pragma unroll
    for (int i = 0; i < ROUNDS; i++)
        words[i] = from[i] ? __ldg(reinterpret_cast<const Word *>(from[i])) : Word();
}

template <class Word> INLINE void store(const Word (&words)[ROUNDS], const u64 (&to)[ROUNDS]) {
#pragma unroll
    for (int i = 0; i < ROUNDS; i++)
        if (to[i])
            *reinterpret_cast<Word *>(to[i]) = words[i];
}

template <class Word> INLINE void move_words(const Words &where) {
    Word words[ROUNDS];
    load(words, where.from);
    store(words, where.to);
}

// Each thread stores the words that its mirror image in the tile loaded.
template <class Word> INLINE void move_tile(const Words &where, u64 (*tile)[TEMPI_TILE + 1]) {
    u32 lane = threadIdx.x % WARP, first = threadIdx.x / WARP * ROUNDS;
    Word words[ROUNDS];
    load(words, where.from);
#pragma unroll
    for (int i = 0; i < ROUNDS; i++)
        tile[first + i][lane] = words[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ROUNDS; i++)
        words[i] = Word(tile[lane][first + i]);
    store(words, where.to);
}

// The usual case: 32-bit positions and no nested list. All rounds go down the levels together, so that
// their table reads overlap. A position past the end is located as the first one, and then dropped.
INLINE void locate_words(u64 (&addresses)[ROUNDS], const u32 (&positions)[ROUNDS], u32 bytes,
                         const TempiSide &side, const TempiLevel *levels, u32 depth) {
    Cursor<u32> at[ROUNDS];
#pragma unroll
    for (int i = 0; i < ROUNDS; i++)
        at[i] = {side.address, u32(side.skip) + (positions[i] < bytes ? positions[i] : 0), 0};
#pragma unroll 1
    for (u32 d = 0; d < depth; d++) {
        const TempiLevel level = levels[d];
        if (level.kind == TEMPI_STRIDED) { // apart from the next, so that the kind is tested once
#pragma unroll
            for (int i = 0; i < ROUNDS; i++)
                step_equal(at[i], level, side.table);
        } else if (level.kind == TEMPI_MAPPED) {
#pragma unroll
            for (int i = 0; i < ROUNDS; i++)
                step_equal(at[i], level, side.table);
        } else {
#pragma unroll
            for (int i = 0; i < ROUNDS; i++)
                step_ragged(at[i], level, side.table);
        }
    }
#pragma unroll
    for (int i = 0; i < ROUNDS; i++)
        addresses[i] = positions[i] < bytes ? at[i].address + at[i].position : 0;
}

// The general case. Rotating the arrays keeps them in registers with one copy of the walk.
INLINE void locate_words(u64 (&addresses)[ROUNDS], const u64 (&positions)[ROUNDS], u64 bytes,
                         const TempiSide &side, const TempiLevel *levels, u32 depth) {
#pragma unroll
    for (int i = 0; i < ROUNDS; i++)
        addresses[i] = positions[i];
#pragma unroll 1
    for (int round = 0; round < ROUNDS; round++) {
        u64 address = addresses[0] < bytes ? locate(addresses[0], side, levels, depth).address : 0;
#pragma unroll
        for (int i = 0; i + 1 < ROUNDS; i++)
            addresses[i] = addresses[i + 1];
        addresses[ROUNDS - 1] = address;
    }
}

template <class Index> INLINE Words find_words(const TempiJob &job, u32 block) {
    const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const Index bytes = Index(job.bytes), grain = Index(job.grain);
    Index reads[ROUNDS], writes[ROUNDS];
    if (job.mode == TEMPI_WORDS) {
        // A warp's rounds are adjacent, so that they share the cache lines of any table.
        Index first = (Index(block) * WARPS + warp) * grain * WARP + lane;
#pragma unroll
        for (int i = 0; i < ROUNDS; i++)
            reads[i] = writes[i] = Index(i) < grain ? (first + i * WARP) << job.width : bytes;
    } else {
        u32 across = u32(((grain >> job.width) + TEMPI_TILE - 1) / TEMPI_TILE);
        Index top = Index(block / across) * TEMPI_TILE, left = Index(block % across) * TEMPI_TILE;
        auto position = [&](u32 row, u32 column) {
            Index within = (left + column) << job.width;
            return within < grain ? (top + row) * grain + within : bytes;
        };
#pragma unroll
        for (int i = 0; i < ROUNDS; i++) {
            Index along = position(warp * ROUNDS + i, lane), down = position(lane, warp * ROUNDS + i);
            reads[i] = job.mode == TEMPI_GATHER_TILES ? down : along;
            writes[i] = job.mode == TEMPI_GATHER_TILES ? along : down;
        }
    }
    Words where;
    locate_words(where.from, reads, bytes, job.from, levels_of(job), job.from_depth);
    locate_words(where.to, writes, bytes, job.to, levels_of(job) + job.from_depth, job.to_depth);
    return where;
}

// The 16 bytes that start `shift` bytes into the 32 of `a` and `b`.
INLINE uint4 shifted(uint4 a, uint4 b, u32 shift) {
    if (shift & 8) {
        a = make_uint4(a.z, a.w, b.x, b.y);
        b = make_uint4(b.z, b.w, 0, 0);
    }
    if (shift & 4) {
        a = make_uint4(a.y, a.z, a.w, b.x);
        b.x = b.y;
    }
    u32 bits = shift % 4 * 8;
    return make_uint4(__funnelshift_r(a.x, a.y, bits), __funnelshift_r(a.y, a.z, bits),
                      __funnelshift_r(a.z, a.w, bits), __funnelshift_r(a.w, b.x, bits));
}

// One warp copies a run with aligned 16-byte accesses, none of which reaches outside the run: the bytes
// at either end, fewer than 32, take a lane each.
INLINE void move_run(u64 from, u64 to, u32 bytes) {
    const u32 lane = threadIdx.x % WARP, shift = u32(from - to) % 16;
    u32 head = u32(-to) % 16;
    head = min(head < shift ? head + 16 : head, bytes);
    const u32 overhang = -shift % 16;
    const u32 words = bytes - head > overhang ? (bytes - head - overhang) / 16 : 0;
    const u32 tail = head + words * 16 + lane;
    const TempiU8 *source = reinterpret_cast<const TempiU8 *>(from);
    TempiU8 *target = reinterpret_cast<TempiU8 *>(to);
    TempiU8 first = lane < head ? __ldg(source + lane) : 0, last = tail < bytes ? __ldg(source + tail) : 0;
    const uint4 *loads = reinterpret_cast<const uint4 *>(from + head - shift);
    uint4 *stores = reinterpret_cast<uint4 *>(to + head);
#pragma unroll 1
    for (u32 word = lane; word < words; word += 2 * WARP) {
        uint4 low[2] = {}, high[2] = {};
#pragma unroll
        for (u32 i = 0; i < 2; i++)
            if (word + i * WARP < words) {
                low[i] = __ldg(loads + word + i * WARP);
                if (shift)
                    high[i] = __ldg(loads + word + i * WARP + 1);
            }
#pragma unroll
        for (u32 i = 0; i < 2; i++)
            if (word + i * WARP < words)
                stores[word + i * WARP] = shifted(low[i], high[i], shift);
    }
    if (lane < head)
        target[lane] = first;
    if (tail < bytes)
        target[tail] = last;
}

INLINE void move_runs(const TempiJob &job, u32 block) {
    u64 position = (u64(block) * WARPS + threadIdx.x / WARP) * job.grain;
    const u64 end = min(position + job.grain, job.bytes);
    while (position < end) {
        Cursor<u64> from = locate(position, job.from, levels_of(job), job.from_depth);
        Cursor<u64> to = locate(position, job.to, levels_of(job) + job.from_depth, job.to_depth);
        u64 bytes = min(min(from.end - from.position, to.end - to.position), end - position);
        move_run(from.address, to.address, u32(bytes));
        position += bytes;
    }
}

INLINE void run_job(const TempiJob &job, u32 block) {
    __shared__ u64 tile[TEMPI_TILE][TEMPI_TILE + 1];
    if (job.mode == TEMPI_RUNS)
        return move_runs(job, block);
    const Words where = job.general ? find_words<u64>(job, block) : find_words<u32>(job, block);
    if (job.mode == TEMPI_WORDS) {
        if (job.width == 3)
            move_words<u64>(where);
        else if (job.width == 4)
            move_words<uint4>(where);
        else if (job.width == 2)
            move_words<u32>(where);
        else if (job.width == 1)
            move_words<unsigned short>(where);
        else
            move_words<TempiU8>(where);
    } else if (job.width == 3) {
        move_tile<u64>(where, tile);
    } else if (job.width == 2) {
        move_tile<u32>(where, tile);
    } else if (job.width == 1) {
        move_tile<unsigned short>(where, tile);
    } else {
        move_tile<TempiU8>(where, tile);
    }
}

INLINE void run_batch(const u64 *words) {
    const TempiSlot *slots = reinterpret_cast<const TempiSlot *>(words);
    u32 low = 0, high = slots->word - 1;
    while (low < high) {
        u32 middle = high - (high - low) / 2;
        if (slots[middle].first_block <= blockIdx.x)
            low = middle;
        else
            high = middle - 1;
    }
    run_job(*reinterpret_cast<const TempiJob *>(words + slots[low].word),
            blockIdx.x - slots[low].first_block);
}

#define KERNEL extern "C" __global__ void __launch_bounds__(TEMPI_THREADS, 4)

KERNEL tempi_copy_single(const __grid_constant__ TempiSingle single) { run_job(single.job, blockIdx.x); }

KERNEL tempi_copy_batch(const __grid_constant__ TempiBatch batch) { run_batch(batch.words); }

KERNEL tempi_copy_table(const u64 *__restrict__ table) { run_batch(table); }
