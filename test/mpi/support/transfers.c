#include "transfers.h"

void pack_and_check(Data *items, Data *packed, int position) {
    int expected = pack_mirror(items, packed->mirror_at, position);
    MPI_Pack(DATA(*items), packed->at, packed->count, &position, WORLD);
    CHECK_EQ(position, expected);
    CHECK_DATA(*packed);
    CHECK_DATA(*items);
}

void unpack_and_check(Data *packed, int position, Data *items) {
    int expected = unpack_mirror(packed->mirror_at, position, items);
    MPI_Unpack(packed->at, packed->count, &position, DATA(*items), WORLD);
    CHECK_EQ(position, expected);
    CHECK_DATA(*items);
    CHECK_DATA(*packed);
}

void check_packing(Kind items_kind, Kind packed_kind, int count, MPI_Datatype type) {
    Data source = data_new(items_kind, count, type, 1), target = data_new(items_kind, count, type, 2);
    Data packed = data_new(packed_kind, bytes_of(count, type), MPI_BYTE, 3);
    pack_and_check(&source, &packed, 0);
    unpack_and_check(&packed, 0, &target);
    data_free(&source);
    data_free(&target);
    data_free(&packed);
}

void exchange(Data *out, Data *in) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(DATA(*in), peer, 0, WORLD, &requests[0]);
    MPI_Isend(DATA(*out), peer, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    CHECK_STATUS(statuses[0], peer, 0, bytes_of(out->count, out->type), MPI_BYTE);
    expect_message(in, out->count, out->type, peer);
}

void check_exchange(Kind kind, int count, MPI_Datatype type) {
    Data out = data_new(kind, count, type, rank), in = data_new(kind, count, type, ranks);
    exchange(&out, &in);
    FINISH(in);
    FINISH(out);
}

MPI_Datatype absolute_type(int count, const Data *parts) {
    int lengths[count];
    MPI_Aint addresses[count];
    MPI_Datatype types[count], type;
    for (int i = 0; i < count; i++) {
        lengths[i] = parts[i].count;
        types[i] = parts[i].type;
        MPI_Get_address(parts[i].at, &addresses[i]);
    }
    MPI_Type_create_struct(count, lengths, addresses, types, &type);
    return committed(type);
}
