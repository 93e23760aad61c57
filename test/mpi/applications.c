// How public applications use point-to-point calls on GPU memory.
#include "forms.h"
#include "shapes.h"
#include "transfers.h"

// Kernel speed: the driver is given a few launches and copies for a message, however many blocks it has.
static long long driver_work(void) { return sim_count("launches") + sim_count("copies"); }

// Both ways at once, by Issend, Irecv and Waitall.
static void swap_and_free(void *out, void *in, MPI_Datatype type) {
    MPI_Request requests[2];
    long long before = driver_work();
    MPI_Irecv(in, 1, type, peer, 0, WORLD, &requests[0]);
    MPI_Issend(out, 1, type, peer, 0, WORLD, &requests[1]);
    MPI_Type_free(&type);
    wait_all(2, requests);
    CHECK_SIM(driver_work() - before, <=, 2 * 3); // with a table's upload
}

static void check_type_made_each_time(MPI_Datatype (*make)(int variant), int variants) {
    for (int variant = 0; variant < variants; variant++) {
        describe("variant %d", variant);
        MPI_Datatype type = committed(make(variant));
        Data out = data_new(DEVICE, 1, type, rank), in = data_new(DEVICE, 1, type, 9);
        for (int round = 0; round < 2; round++) {
            swap_and_free(out.at, in.at, committed(make(variant)));
        }
        FINISH(out);
        FINISH_RECEIVED(in, peer);
        MPI_Type_free(&type);
    }
}

// 2decomp&fft and uDALES: 1 to 3 doubles from each row of 16 planes of a grid.
static MPI_Datatype thin_face(int variant) {
    MPI_Datatype type;
    MPI_Type_vector(256 * 16, 1 + variant, 256 + 2 * (1 + variant), MPI_DOUBLE, &type);
    return type;
}

CASE(thin_faces) { check_type_made_each_time(thin_face, 3); }

// Kokkos Comm: a strided view of 1 to 5 dimensions.
static MPI_Datatype nested_hvectors(int variant) {
    MPI_Datatype type, inner;
    MPI_Type_dup(MPI_FLOAT, &type);
    for (int dimension = 0, stride = 8; dimension <= variant; dimension++, stride *= 7) {
        inner = type;
        MPI_Type_create_hvector(3 + dimension % 3, 1, stride, inner, &type);
        MPI_Type_free(&inner);
    }
    return type;
}

CASE(one_hvector_a_dimension) { check_type_made_each_time(nested_hvectors, 5); }

// MILC's vectors of six floats, then SPECFEM3D's scattered floats and triples.
static MPI_Datatype sites(int variant) {
    MPI_Datatype type, inner;
    if (variant == 0) {
        MPI_Type_vector(64, 6, 24, MPI_FLOAT, &inner);
        MPI_Type_create_hvector(8, 1, 12288, inner, &type);
        MPI_Type_free(&inner);
        return type;
    }
    int offsets[900], length = variant == 1 ? 1 : 3;
    for (int i = 0; i < LENGTH(offsets); i++) {
        offsets[i] = i * i % 1999 * length; // Squares below half a prime are distinct.
    }
    MPI_Type_create_indexed_block(LENGTH(offsets), length, offsets, MPI_FLOAT, &type);
    return type;
}

CASE(lattice_sites_and_mesh_points) { check_type_made_each_time(sites, 3); }

static MPI_Datatype fortran_box(int axis) {
    int sizes[] = {20, 18, 16}, part[] = {18, 16, 14};
    MPI_Datatype type;
    part[axis] = 2;
    MPI_Type_create_subarray(3, sizes, part, (int[]){1, 1, 1}, MPI_ORDER_FORTRAN, MPI_DOUBLE, &type);
    return committed(type);
}

// Comb. One side unpacks, and the other receives the packed message straight into the type.
CASE(pack_then_send_as_packed) {
    for (int axis = 0; axis < 3; axis++) {
        MPI_Datatype type = fortran_box(axis);
        int bytes = bytes_of(1, type), position = 0;
        Data out = data_new(DEVICE, 1, type, rank), in = data_new(DEVICE, 1, type, 9);
        Data packed = data_new(DEVICE, 2 * bytes, MPI_PACKED, 8);
        MPI_Request requests[2];
        rank == 0 ? MPI_Irecv(packed.at + bytes, bytes, MPI_PACKED, peer, 0, WORLD, &requests[0])
                  : MPI_Recv_init(DATA(in), peer, 0, WORLD, &requests[0]) ?: MPI_Start(&requests[0]);
        MPI_Pack(DATA(out), packed.at, bytes, &position, WORLD);
        MPI_Isend(packed.at, position, MPI_PACKED, peer, 0, WORLD, &requests[1]);
        wait_all(2, requests);
        if (rank == 0) {
            MPI_Unpack(packed.at, 2 * bytes, &position, DATA(in), WORLD);
        }
        free_all(2, requests);
        data_free(&packed);
        FINISH(out);
        FINISH_RECEIVED(in, peer);
        MPI_Type_free(&type);
    }
}

// WRF's subarrays and LAMMPS's indexed blocks.
CASE(struct_of_fields_from_bottom) {
    MPI_Datatype types[] = {fortran_box(0), fortran_box(2), committed(sites(1)), committed(sites(2))};
    Data out[LENGTH(types)], in[LENGTH(types)];
    for (int i = 0; i < LENGTH(types); i++) {
        out[i] = data_new(DEVICE, 1, types[i], 2 * i + rank), in[i] = data_new(DEVICE, 1, types[i], 99);
    }
    MPI_Datatype sent = absolute_type(LENGTH(types), out), received = absolute_type(LENGTH(types), in);
    long long before = driver_work();
    MPI_Sendrecv(MPI_BOTTOM, 1, sent, peer, 0, MPI_BOTTOM, 1, received, peer, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_SIM(driver_work() - before, <=, 2 * (2 + LENGTH(types)));
    for (int i = 0; i < LENGTH(types); i++) {
        FINISH(out[i]);
        FINISH_RECEIVED(in[i], 2 * i + peer);
        MPI_Type_free(&types[i]);
    }
    MPI_Type_free(&sent);
    MPI_Type_free(&received);
}

enum { PIECES = 6 };

// heFFTe and QUDA use each contiguous piece, some of them empty, as soon as Waitany names it.
CASE(contiguous_pieces_by_waitany) {
    Data out[PIECES], in[PIECES];
    MPI_Request receives[PIECES];
    for (int i = 0; i < PIECES; i++) {
        out[i] = data_new(DEVICE, i % 3 * 5000, MPI_DOUBLE, 2 * i + rank),
        in[i] = data_new(DEVICE, out[i].count, MPI_DOUBLE, 99);
        MPI_Irecv(DATA(in[i]), peer, i, WORLD, &receives[i]);
    }
    for (int i = PIECES - 1; i >= 0; i--) {
        MPI_Send(DATA(out[i]), peer, i, WORLD);
        FINISH(out[i]);
    }
    for (int i = 0, index; i < PIECES; i++) {
        MPI_Waitany(PIECES, receives, &index, MPI_STATUS_IGNORE);
        FINISH_RECEIVED(in[index], 2 * index + peer);
    }
}

// dtFFT sends rows as they lie, and transposes them in the receive's type.
CASE(transposes_by_startall_and_waitsome) {
    MPI_Datatype type = committed(transpose(33, 20, MPI_C_DOUBLE_COMPLEX));
    Data out = data_new(DEVICE, 33 * 20, MPI_C_DOUBLE_COMPLEX, rank), in[PIECES];
    MPI_Request requests[2 * PIECES];
    for (int i = 0; i < PIECES; i++) {
        in[i] = data_new(DEVICE, 1, type, 99);
        MPI_Recv_init(DATA(in[i]), peer, i, WORLD, &requests[i]);
        MPI_Send_init(DATA(out), peer, i, WORLD, &requests[PIECES + i]);
    }
    MPI_Startall(2 * PIECES, requests);
    for (int left = PIECES, found, indices[PIECES]; left > 0; left -= found) {
        MPI_Waitsome(PIECES, requests, &found, indices, (MPI_Status[PIECES]){0});
        for (int i = 0; i < found; i++) {
            expect_message(&in[indices[i]], out.count, out.type, peer);
            FINISH(in[indices[i]]);
        }
    }
    wait_all(2 * PIECES, requests);
    free_all(2 * PIECES, requests);
    FINISH(out);
    MPI_Type_free(&type);
}

// Heat. The types are still there at MPI_Finalize.
CASE(types_that_are_never_freed) {
    for (int i = 0; i < 200; i++) {
        check_exchange(DEVICE, 1, strided(2 + i % 50, 3));
    }
}

// Marian, which also runs as one process.
CASE(synchronous_send_with_errors_returned) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    Data out = data_new(DEVICE, 100000, MPI_FLOAT, rank), in = data_new(DEVICE, 100000, MPI_FLOAT, 9);
    MPI_Request request;
    CHECK_EQ(MPI_Irecv(DATA(in), peer, 0, WORLD, &request), MPI_SUCCESS);
    CHECK_EQ(MPI_Ssend(DATA(out), peer, 0, WORLD), MPI_SUCCESS);
    CHECK_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
    FINISH(out);
    FINISH_RECEIVED(in, peer);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}
