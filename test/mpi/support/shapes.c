#include "shapes.h"

#include "data.h"

// These take over the inner type, so that constructions nest as expressions.
static MPI_Datatype own(MPI_Datatype predefined) {
    MPI_Datatype type;
    MPI_Type_dup(predefined, &type);
    return type;
}

static MPI_Datatype hvector(int count, int length, MPI_Aint stride, MPI_Datatype inner) {
    MPI_Datatype type;
    MPI_Type_create_hvector(count, length, stride, inner, &type);
    MPI_Type_free(&inner);
    return type;
}

static MPI_Datatype contiguous(int count, MPI_Datatype inner) {
    MPI_Datatype type;
    MPI_Type_contiguous(count, inner, &type);
    MPI_Type_free(&inner);
    return type;
}

static MPI_Datatype resized(MPI_Aint extent, MPI_Datatype inner) {
    MPI_Datatype type;
    MPI_Type_create_resized(inner, 0, extent, &type);
    MPI_Type_free(&inner);
    return type;
}

static MPI_Datatype rows(int count, int bytes, int stride) {
    return hvector(count, bytes, stride, own(MPI_BYTE));
}

MPI_Datatype transpose(int rows, int columns, MPI_Datatype element) {
    int size;
    MPI_Type_size(element, &size);
    return hvector(columns, 1, size, hvector(rows, 1, columns * size, own(element)));
}

// Of a 24 x 28 x 36 grid of doubles, in the order given.
static MPI_Datatype box(int order, int x, int y, int z) {
    MPI_Datatype type;
    MPI_Type_create_subarray(3, (int[]){24, 28, 36}, (int[]){x, y, z}, (int[]){3, 2, 1}, order, MPI_DOUBLE,
                             &type);
    return type;
}

MPI_Datatype ragged(int blocks, int longest, uint64_t seed) {
    int *lengths = calloc(blocks, sizeof(int)), *offsets = calloc(blocks, sizeof(int));
    for (int i = 0, next = 0; i < blocks; i++) {
        offsets[i] = next + random_between(&seed, 1, 20);
        lengths[i] = random_between(&seed, 0, random_between(&seed, 0, 9) == 0 ? longest : 12);
        next = offsets[i] + lengths[i];
    }
    MPI_Datatype type;
    MPI_Type_indexed(blocks, lengths, offsets, MPI_BYTE, &type);
    free(lengths);
    free(offsets);
    return committed(type);
}

static MPI_Datatype scattered_floats(int length) {
    enum { POINTS = 3000, PRIME = 7919 };
    int offsets[POINTS];
    for (int i = 0; i < POINTS; i++) {
        offsets[i] = i * i % PRIME * length; // Squares below half a prime are distinct.
    }
    MPI_Datatype type;
    MPI_Type_create_indexed_block(POINTS, length, offsets, MPI_FLOAT, &type);
    return type;
}

static MPI_Datatype record(void) {
    MPI_Datatype type, members[] = {MPI_CHAR, MPI_DOUBLE, MPI_INT, MPI_SHORT};
    MPI_Type_create_struct(4, (int[]){1, 2, 3, 1}, (MPI_Aint[]){0, 8, 28, 42}, members, &type);
    return resized(48, type);
}

static MPI_Datatype unlike_members(void) {
    MPI_Datatype type, members[] = {rows(9, 1500, 1600), ragged(300, 90, 5), transpose(40, 33, MPI_INT)};
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){40001, 0, 20000}, members, &type);
    for (int i = 0; i < LENGTH(members); i++) {
        MPI_Type_free(&members[i]);
    }
    return type;
}

static MPI_Datatype block_cyclic(int order) {
    int ways[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_CYCLIC};
    MPI_Datatype type;
    MPI_Type_create_darray(6, 4, 2, (int[]){155, 123}, ways, (int[]){8, 16}, (int[]){2, 3}, order, MPI_DOUBLE,
                           &type);
    return type;
}

void for_each_shape(void (*check)(Shape shape)) {
    Shape shapes[] = {
        {"contiguous bytes", 70001, own(MPI_BYTE)},
        {"every other byte", 1, rows(9001, 1, 2)},
        {"8-byte blocks", 2, rows(2500, 8, 64)},
        {"24-byte blocks", 1, rows(2000, 24, 128)},
        {"aligned rows", 1, rows(100, 512, 1024)},
        {"long misaligned rows", 2, rows(33, 1021, 1037)},
        {"a few very long misaligned rows", 1, rows(3, 40009, 40100)},
        {"rows in reverse", 1, rows(50, 333, -400)},
        {"ints in reverse", 3, hvector(1500, 1, -4, own(MPI_INT))},
        {"a face across the rows", 2, box(MPI_ORDER_C, 18, 22, 3)},
        {"a face along the rows", 1, box(MPI_ORDER_C, 3, 22, 30)},
        {"a face in Fortran order", 1, box(MPI_ORDER_FORTRAN, 3, 22, 30)},
        {"a transpose of bytes", 1, transpose(131, 77, MPI_BYTE)},
        {"a transpose of shorts", 1, transpose(64, 96, MPI_SHORT)},
        {"a transpose of floats", 2, transpose(67, 45, MPI_FLOAT)},
        {"a transpose of doubles", 1, transpose(33, 130, MPI_DOUBLE)},
        {"a transpose of complex numbers", 1, transpose(50, 35, MPI_C_DOUBLE_COMPLEX)},
        {"a transpose by resized columns", 70, resized(8, hvector(40, 1, 70 * 8, own(MPI_DOUBLE)))},
        {"a transpose of a cube, five constructors deep", 1,
         resized(8, hvector(9, 1, 37 * 8,
                            contiguous(37, resized(8, hvector(35, 1, 9 * 37 * 8, own(MPI_DOUBLE))))))},
        {"vectors of six floats", 1, hvector(8, 1, 12288, hvector(128, 6, 96, own(MPI_FLOAT)))},
        {"scattered floats", 1, scattered_floats(1)},
        {"scattered triples", 2, scattered_floats(3)},
        {"a long ragged list", 1, ragged(3000, 200, 1)},
        {"a ragged list with huge blocks", 2, ragged(60, 20000, 2)},
        {"small records", 1500, record()},
        {"planes of records", 1, hvector(7, 100, 6000, record())},
        {"pairs", 2000, own(MPI_DOUBLE_INT)},
        {"pairs with a hole", 2000, own(MPI_SHORT_INT)},
        {"a struct of unlike members", 2, unlike_members()},
        {"a block-cyclic matrix", 1, block_cyclic(MPI_ORDER_C)},
        {"a block-cyclic matrix in Fortran order", 1, block_cyclic(MPI_ORDER_FORTRAN)},
    };
    for (int i = 0; i < LENGTH(shapes); i++) {
        MPI_Type_commit(&shapes[i].type);
        describe("%s", shapes[i].name);
        check(shapes[i]);
        MPI_Type_free(&shapes[i].type);
    }
}

MPI_Datatype halo_region(int side, int index, bool ghost) {
    int sizes[3], starts[3];
    for (int axis = 0, digits = index + (index >= NEIGHBOURS / 2); axis < 3; axis++, digits /= 3) {
        sizes[axis] = digits % 3 == 1 ? side - 2 : 1;
        starts[axis] = ghost ? (int[]){side - 1, 1, 0}[digits % 3] : (int[]){1, 1, side - 2}[digits % 3];
    }
    MPI_Datatype type;
    MPI_Type_create_subarray(3, (int[]){side, side, side}, sizes, starts, MPI_ORDER_C, MPI_DOUBLE, &type);
    return committed(type);
}
