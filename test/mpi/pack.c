// MPI_Pack and MPI_Unpack.
#include "data.h"

CASE(appends_at_the_position) {
    MPI_Datatype type = strided(10, 3);
    Data items = data_new(DEVICE, 2, type, 1), packed = data_new(DEVICE, 1000, MPI_BYTE, 2);
    int position = 7, expected = 7;
    MPI_Pack(DATA(items), packed.at, packed.count, &position, WORLD);
    LIBRARY(PMPI_Pack)(items.mirror_at, 2, type, packed.mirror_at, packed.count, &expected, WORLD);
    CHECK_EQ(position, expected);
    FINISH(items);
    FINISH(packed);
    MPI_Type_free(&type);
}
