// Datatypes as applications build them, large enough to reach each of the tuned kernels.
#pragma once

#include "test.h"

typedef struct {
    const char *name;
    int count;
    MPI_Datatype type; // committed; none of them overlaps itself
} Shape;

// Calls `check` on each shape in turn, and frees its type.
void for_each_shape(void (*check)(Shape shape));

// The `columns` columns of a row-major matrix, one after the other. It is not committed.
MPI_Datatype transpose(int rows, int columns, MPI_Datatype element);
// A committed list of bytes that no stride describes. It differs for each seed.
MPI_Datatype ragged(int blocks, int longest, uint64_t seed);

enum { NEIGHBOURS = 26 };
// Of a cube of doubles: the cells that go to neighbour `index`, or the ghosts that the same message fills.
MPI_Datatype halo_region(int side, int index, bool ghost);
