#include "typemap.h"

#include "data.h"

Typemap typemap_of_predefined(MPI_Datatype type) {
    Typemap map = {bytes_of(1, type), NULL};
    map.offsets = calloc(map.size, sizeof(int));
    for (int i = 0; i < map.size; i++) {
        bool after_padding = type == MPI_SHORT_INT && i >= (int)sizeof(short);
        map.offsets[i] = i + (after_padding ? sizeof(int) - sizeof(short) : 0);
    }
    return map;
}

void typemap_append(Typemap *map, Typemap part, MPI_Aint offset, int copies, MPI_Aint extent) {
    map->offsets = reallocarray(map->offsets, map->size + copies * part.size + 1, sizeof(int));
    for (int copy = 0; copy < copies; copy++) {
        for (int i = 0; i < part.size; i++) {
            map->offsets[map->size++] = offset + copy * extent + part.offsets[i];
        }
    }
}

static bool bounds_agree(Typemap map, MPI_Datatype type) {
    MPI_Aint lower, extent;
    MPI_Type_get_true_extent(type, &lower, &extent);
    for (int i = 0; i < map.size; i++) {
        if (map.offsets[i] < lower || map.offsets[i] >= lower + extent) {
            return false;
        }
    }
    return map.size == bytes_of(1, type);
}

bool library_agrees(Typemap map, int count, MPI_Datatype type) {
    if (!bounds_agree(map, type)) {
        return false;
    }
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    Data source = data_new(HOST, count, type, 1), target = data_new(HOST, count, type, 2);
    char *packed = malloc(count * map.size);
    pack_mirror(&source, packed, 0);
    bool agrees = true;
    for (int i = 0; i < count * map.size; i++) {
        MPI_Aint offset = i / map.size * extent + map.offsets[i % map.size];
        agrees &= packed[i] == source.at[offset];
        target.at[offset] = source.at[offset];
    }
    if (agrees) { // Otherwise it might write anywhere.
        unpack_mirror(packed, 0, &target);
        agrees = memcmp(target.mirror, target.memory.start, target.memory.bytes) == 0;
    }
    free(packed);
    data_free(&source);
    data_free(&target);
    return agrees;
}
