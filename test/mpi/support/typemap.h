// A datatype spelled out byte by byte, as the standard defines it.
//
// Every MPI gets a few exotic types wrong, mostly those with negative extents. Their host path is no
// reference for such a type, and this is how the random tests tell.
#pragma once

#include "test.h"

typedef struct {
    int size;
    int *offsets; // of each byte, in packed order
} Typemap;

Typemap typemap_of_predefined(MPI_Datatype type);
// Appends `copies` of `part`, the first at `offset`.
void typemap_append(Typemap *map, Typemap part, MPI_Aint offset, int copies, MPI_Aint extent);
// Whether the library has the same size, bounds and bytes for `count` of `type`, which `map` spells out.
bool library_agrees(Typemap map, int count, MPI_Datatype type);
