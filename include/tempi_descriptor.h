/* How a batch of copies is described to the kernels. src/layout/descriptor.rs mirrors this file, and a
 * test compares the two. It includes nothing, because NVRTC has no system headers. */
#ifndef TEMPI_DESCRIPTOR_H
#define TEMPI_DESCRIPTOR_H

typedef unsigned char TempiU8;
typedef unsigned int TempiU32;
typedef unsigned long long TempiU64;
typedef long long TempiI64;

enum {
    TEMPI_THREADS = 256,     /* in a block */
    TEMPI_MAX_ROUNDS = 4,    /* words that one thread keeps in flight */
    TEMPI_TILE = 32,         /* words along the side of a tile */
    TEMPI_SINGLE_LEVELS = 6, /* levels that fit TempiSingle */
    TEMPI_BATCH_WORDS = 512  /* 8-byte words that fit TempiBatch */
};

/* A level turns a position in packed order into an offset and a smaller position. */
enum {
    TEMPI_STRIDED, /* equal elements at a fixed stride */
    TEMPI_MAPPED,  /* equal elements at the offsets in a table */
    TEMPI_RAGGED,  /* blocks of any length, found by search; always the last level */
    TEMPI_NESTED   /* as TEMPI_RAGGED, but each entry goes on with levels of its own */
};

typedef struct {
    TempiU64 size;  /* equal elements: packed bytes in one. Else: where the TempiChild array is */
    TempiU64 magic; /* equal elements: ceil(2^(63 + shift) / size). Else: where the chunk table is */
    TempiI64 step;  /* TEMPI_STRIDED: the stride. Else: where the offsets or TempiEntry array are */
    TempiU32 kind;
    TempiU32 shift; /* equal elements: ceil(log2(size)). Else: log2 of the bytes in a chunk */
} TempiLevel;

/* A block of a ragged level. A last entry holds only the level's size, in `position`. The chunk table
 * gives, for every chunk of packed bytes, the index of the entry in which that chunk starts. */
typedef struct {
    TempiU64 position;
    TempiI64 offset;
} TempiEntry;

typedef struct {
    TempiU64 levels; /* where they are */
    TempiU64 depth;  /* 0 for a plain block */
} TempiChild;

/* One side of a copy. Every "where" above counts bytes from `table`. */
typedef struct {
    TempiU64 address;
    TempiU64 table;
    TempiU64 skip; /* the position of the first byte to copy */
} TempiSide;

enum {
    TEMPI_WORDS,         /* a thread locates each word that it moves */
    TEMPI_GATHER_TILES,  /* as TEMPI_WORDS, but the source is read down the columns of a tile */
    TEMPI_SCATTER_TILES, /* the same for the destination */
    TEMPI_RUNS           /* a warp moves whole runs of bytes, whatever their alignment */
};

/* One copy. The source's levels follow it, then the destination's, each outermost first. */
typedef struct {
    TempiSide from, to;
    TempiU64 bytes;
    TempiU64 grain; /* words: rounds a thread. Tiles: packed bytes in a row. Runs: bytes a warp */
    TempiU8 mode;
    TempiU8 width;   /* log2 of the bytes in a word */
    TempiU8 general; /* positions need more than 31 bits, or a level is TEMPI_NESTED */
    TempiU8 from_depth, to_depth;
    TempiU8 padding[3];
} TempiJob;

typedef struct {
    TempiJob job;
    TempiLevel levels[TEMPI_SINGLE_LEVELS];
} TempiSingle;

/* A batch is one slot for each job, in block order, and then the jobs. */
typedef struct {
    TempiU32 first_block;
    TempiU32 word; /* where the job is. The first slot's is thus the number of slots */
} TempiSlot;

typedef struct {
    TempiU64 words[TEMPI_BATCH_WORDS];
} TempiBatch;

#endif
