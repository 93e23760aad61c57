// The external and large-count forms of packing, and types that large-count constructors made.
#include "forms.h"
#include "shapes.h"
#include "transfers.h"

typedef int Newer_Pack_c(void *, MPI_Count, MPI_Datatype, void *, MPI_Count, MPI_Count *, MPI_Comm);
typedef int Newer_Unpack_c(void *, MPI_Count, MPI_Count *, void *, MPI_Count, MPI_Datatype, MPI_Comm);
typedef int Newer_Pack_external_c(const char *, void *, MPI_Count, MPI_Datatype, void *, MPI_Count,
                                  MPI_Count *);
typedef int Newer_Unpack_external_c(const char *, void *, MPI_Count, MPI_Count *, void *, MPI_Count,
                                    MPI_Datatype);

static const char FORMAT[] = "external32";
enum { START = 8, SPARE = 24 };

static void check_external(bool large, Kind items_kind, Kind packed_kind, int count, MPI_Datatype type) {
    MPI_Aint size, expected = START, position = START;
    MPI_Count large_position = START;
    MPI_Pack_external_size(FORMAT, count, type, &size);
    Data source = data_new(items_kind, count, type, 1), target = data_new(items_kind, count, type, 2);
    Data packed = data_new(packed_kind, START + size + SPARE, MPI_BYTE, 3);

    LIBRARY(PMPI_Pack_external)(FORMAT, MIRROR(source), packed.mirror_at, packed.count, &expected);
    large ? NEWER(Pack_external_c)(FORMAT, DATA(source), packed.at, packed.count, &large_position)
          : MPI_Pack_external(FORMAT, DATA(source), packed.at, packed.count, &position);
    CHECK_EQ(large ? large_position : position, expected);
    CHECK_DATA(packed);

    large_position = position = expected = START;
    LIBRARY(PMPI_Unpack_external)(FORMAT, packed.mirror_at, packed.count, &expected, MIRROR(target));
    large ? NEWER(Unpack_external_c)(FORMAT, packed.at, packed.count, &large_position, DATA(target))
          : MPI_Unpack_external(FORMAT, packed.at, packed.count, &position, DATA(target));
    CHECK_EQ(large ? large_position : position, expected);
    FINISH(source);
    FINISH(target);
    FINISH(packed);
}

static void check_external_types(bool large) {
    MPI_Datatype record, backwards, longs;
#ifdef OPEN_MPI
    MPI_Datatype members[] = {MPI_INT, MPI_DOUBLE, MPI_SHORT};
#else // MPICH itself crashes on unlike members.
    MPI_Datatype members[] = {MPI_INT, MPI_INT, MPI_INT};
#endif
    MPI_Type_create_struct(3, (int[]){2, 1, 3}, (MPI_Aint[]){24, 0, 12}, members, &record);
    MPI_Type_vector(40, 2, -5, MPI_INT, &backwards);
    MPI_Type_vector(9, 1, 3, MPI_LONG, &longs); // which external32 may shorten
    MPI_Datatype types[] = {strided(300, 3), committed(transpose(9, 14, MPI_DOUBLE)), committed(record),
                            committed(backwards), committed(longs)};
    for (int t = 0; t < LENGTH(types); t++) {
        for (int kinds = 0; kinds < 4; kinds++) {
            describe("type %d, kinds %d", t, kinds);
            check_external(large, kinds & 1 ? DEVICE : HOST, kinds & 2 ? DEVICE : HOST, 3, types[t]);
        }
        MPI_Type_free(&types[t]);
    }
    check_external(large, DEVICE, DEVICE, 100, MPI_FLOAT);
    check_external(large, DEVICE, DEVICE, 0, MPI_FLOAT);
}

CASE(external) { check_external_types(false); }
CASE(external_with_large_counts) { check_external_types(true); }

CASE(native_with_large_counts) {
    MPI_Datatype type = ragged(100, 40, 1);
    for (int kinds = 0; kinds < 4; kinds++) {
        describe("kinds %d", kinds);
        Kind kind = kinds & 1 ? DEVICE : HOST;
        Data source = data_new(kind, 2, type, 1), target = data_new(kind, 2, type, 2);
        Data packed = data_new(kinds & 2 ? DEVICE : HOST, START + bytes_of(2, type) + SPARE, MPI_BYTE, 3);
        MPI_Count written = START, read = START;
        NEWER(Pack_c)(DATA(source), packed.at, packed.count, &written, WORLD);
        NEWER(Unpack_c)(packed.at, packed.count, &read, DATA(target), WORLD);
        CHECK_EQ(written, pack_mirror(&source, packed.mirror_at, START));
        CHECK_EQ(read, written);
        FINISH(source);
        FINISH(packed);
        FINISH_RECEIVED(target, 1);
    }
    MPI_Type_free(&type);
}

CASE(types_from_large_count_constructors) {
#if MPI_VERSION >= 4
    typedef MPI_Count Counts[];
    MPI_Datatype types[13], *next = types;
    MPI_Type_vector_c(7, 2, 5, MPI_INT, next++);
    MPI_Type_contiguous_c(3, types[0], next++);
    MPI_Type_create_hvector_c(4, 1, -200, types[0], next++);
    MPI_Type_indexed_c(3, (Counts){2, 0, 5}, (Counts){9, 4, 1}, MPI_DOUBLE, next++);
    MPI_Type_create_hindexed_c(3, (Counts){2, 1, 5}, (Counts){100, 4, 40}, MPI_INT, next++);
    MPI_Type_create_indexed_block_c(4, 2, (Counts){20, 3, 7, 11}, MPI_SHORT, next++);
    MPI_Type_create_hindexed_block_c(3, 2, (Counts){64, 0, 24}, MPI_FLOAT, next++);
    MPI_Type_create_struct_c(2, (Counts){1, 3}, (Counts){40, 0}, (MPI_Datatype[]){types[0], MPI_DOUBLE},
                             next++);
    MPI_Type_create_subarray_c(3, (Counts){6, 7, 8}, (Counts){2, 1, 5}, (Counts){3, 4, 1}, MPI_ORDER_C,
                               MPI_INT, next++);
    MPI_Type_create_subarray_c(2, (Counts){6, 7}, (Counts){2, 3}, (Counts){3, 1}, MPI_ORDER_FORTRAN, MPI_INT,
                               next++);
    MPI_Type_create_darray_c(6, 4, 2, (Counts){17, 23}, (int[]){MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK},
                             (int[]){3, MPI_DISTRIBUTE_DFLT_DARG}, (int[]){2, 3}, MPI_ORDER_C, MPI_INT,
                             next++);
    MPI_Type_create_resized_c(types[0], -8, 400, next++);
    MPI_Type_vector(3, 1, 2, types[3], next++);
    for (int i = 0; i < LENGTH(types); i++) {
        describe("type %d", i);
        MPI_Type_commit(&types[i]);
        check_packing(DEVICE, DEVICE, 2, types[i]);
        MPI_Type_free(&types[i]);
    }
#else
    skip("this MPI has no large-count constructors");
#endif
}

// Narrowed to an int, the negative count would be 3, and the positive one negative.
CASE(count_past_32_bits_is_not_narrowed) {
    MPI_Comm comm = recording_comm();
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    int (*send)(void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm) = exported("MPI_Send_c");
    for (int i = 0; i < 2; i++) {
        Data data = data_new(i ? DEVICE : HOST, 3, MPI_INT, 0);
        CHECK_EQ(class_of(send(data.at, 3 - (1LL << 32), MPI_INT, MPI_PROC_NULL, 0, comm)), MPI_ERR_COUNT);
        CHECK_EQ(send(data.at, 3 + (1LL << 31), MPI_INT, MPI_PROC_NULL, 0, comm), MPI_SUCCESS);
        FINISH(data);
    }
    MPI_Comm_free(&comm);
}
