// Whole operations that check their own result.
#pragma once

#include "data.h"

// MPI_Pack and MPI_Unpack at `position`, with the library's own call made on the mirrors.
void pack_and_check(Data *items, Data *packed, int position);
void unpack_and_check(Data *packed, int position, Data *items);
// Both, on new buffers.
void check_packing(Kind items_kind, Kind packed_kind, int count, MPI_Datatype type);

// Sends `count` items to `peer` by Isend, and receives as many by Irecv. Both ranks must call it.
void check_exchange(Kind kind, int count, MPI_Datatype type);
// The same on existing buffers. The peer's `out` must be as data_new(..., peer) made it.
void exchange(Data *out, Data *in);

// A committed struct of the absolute addresses of `parts`, to be used with MPI_BOTTOM.
MPI_Datatype absolute_type(int count, const Data *parts);
