// Seeded random datatypes, over every constructor.
#pragma once

#include "test.h"

typedef struct {
    MPI_Datatype type; // committed, and the caller's to free
    int count;         // a number of items that keeps a buffer small
    bool overlaps;     // in `count` items; such a type can be read, but not written
    char text[3000];   // innermost first: "int | vector(3, 2, 5) | resized(0, 8)"
} Tree;

// Any predefined types may be mixed.
Tree random_tree(uint64_t seed);
// Made of one predefined type, so that any two with the same `leaf` can exchange a message.
// Its items hold at least `least_bytes`.
Tree random_tree_of(uint64_t seed, int leaf, int least_bytes);
enum { BASIC_LEAVES = 6 };

// The seeds to try are those from TEST_SEED on, and there are TEST_TREES of them.
uint64_t first_seed(void);
uint64_t end_seed(int default_trees);
